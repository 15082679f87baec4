"""`sherpa agent`."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from sherpa_py.agent.keys import KEYS, Key, flag_of
from sherpa_py.cli.base import Command
from sherpa_py.cli.flags import SERVER_FLAGS
from sherpa_py.cli.server import serve
from sherpa_py.support import values

# The server's flags for what the agent has settings of its own.
_REPLACED = (
    *(key.becomes for key in KEYS.values() if key.becomes.startswith("--")),
    *("--config", "--log-level", "--log-format", "--autoscaler-evaluation-interval", "--policy-dir"),
    *("--policy-engine-api", "--policy-engine-nomad", "--telemetry-prometheus"),
)


def _option(name: str, key: Key) -> click.Option:
    flag = flag_of(name)
    shown = f"  [default: {key.default}]" if key.default else ""
    boolean: dict[str, Any] = {"is_flag": False, "flag_value": "true", "metavar": "[true|false]"}
    return click.Option(
        [flag, f"-{flag}", name.replace(".", "_")],
        multiple=name == "nomad.namespace",
        hidden=bool(key.unused),
        help=key.meaning + shown,
        **(boolean if key.read is values.boolean else {}),
    )


@click.command(
    cls=Command,
    params=[
        click.Option(["-config", "--config"], multiple=True, help="A file, or a folder of them. It repeats."),
        *(_option(name, key) for name, key in KEYS.items()),
        *(flag for flag in SERVER_FLAGS if not flag.opts[0].startswith(_REPLACED)),
    ],
    context_settings={"help_option_names": ["-h", "-help", "--help"]},
    examples=["sherpa agent -config autoscaler.hcl", "sherpa agent -config autoscaler.hcl --dry-run --ui"],
)
def agent(config: tuple[str, ...], **flags: Any) -> None:
    """Run in place of `nomad-autoscaler agent`, with its flags and config files.

    It reads jobs' scaling blocks and policy files. The flags with one dash are nomad-autoscaler's.
    """
    from sherpa_py.agent.config import load_config
    from sherpa_py.agent.server import can_be_made, server_flags, variables

    given = {name: flags.pop(name.replace(".", "_")) for name in KEYS}
    loaded = load_config(config, {name: raw for name, raw in given.items() if raw}, as_agent=True)
    as_server, warnings = server_flags(loaded, flags, os.environ), []
    with ExitStack() as stack:
        # nomad-autoscaler writes no file, so its user may have nowhere to put one.
        if (path := as_server["storage_path"]) != flags["storage_path"] and not can_be_made(path):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sherpa-"))
            as_server["storage_path"] = str(Path(folder, "sherpa.db"))
            as_server["storage_is_temporary"] = True
            warnings.append(
                f"can't write {path}, so events are not kept, and pauses are refused; set --storage-path"
            )
        serve(as_server, variables(loaded, os.environ), loaded, warnings)
