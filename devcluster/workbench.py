"""What the demo and the sandbox share: a scratch folder, a file for a second terminal, and Ctrl-C."""

import os
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from devcluster.binaries import binary

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


@contextmanager
def second_terminal(
    file: Path, folder: Path, env: Mapping[str, str], programs: Sequence[Path] = ()
) -> Iterator[None]:
    """Keeps a file that a shell can source, to work in `folder` with `sherpa`, `nomad` and these programs."""
    on_path = [Path(sys.executable), binary("nomad"), *programs]
    path = os.pathsep.join(str(program.parent) for program in on_path)
    lines = [
        # A token, a namespace or a store of a real cluster must not apply here.
        r"unset $(env | sed -nE 's/^((NOMAD|CONSUL|SHERPA)_[A-Z0-9_]*)=.*/\1/p') STATE_DIRECTORY",
        f'export PATH={shlex.quote(path)}:"$PATH"',
        *(f"export {name}={shlex.quote(value)}" for name, value in env.items()),
        f"cd {shlex.quote(str(folder))}",
    ]
    file.write_text("\n".join(lines) + "\n")
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def _stop(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def run_until_interrupted(run: Callable[[ExitStack, Path], None]) -> None:
    """Calls `run` with a scratch folder, and afterwards ends all that it has put on the stack."""
    for number in _SIGNALS:
        signal.signal(number, _stop)
    try:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sherpa-demo-"))).resolve()
            folder.chmod(0o755)
            run(stack, folder)
    except KeyboardInterrupt:
        print("\nStopped.")
    except FileNotFoundError as error:
        sys.exit(str(error))
