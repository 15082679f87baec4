"""A program of the operator's as a provider: `status`, `resize N` and `remove ID…`."""

import asyncio
import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Sequence
from math import inf
from typing import IO, Annotated

import msgspec

from sherpa_py.kinds.providers import Config, Provider, ProviderError
from sherpa_py.model.nodes import Machines
from sherpa_py.policy.pools import ARGS_EXAMPLE, POOL_LABEL, call_timeout, command_arguments
from sherpa_py.support.children import child_environment
from sherpa_py.support.text import duration, quoted, scrubbed
from sherpa_py.support.values import MAX_COUNT, json_document

STATUS_TIMEOUT = 20  # at most, since each evaluation waits for it
GRACE = 5  # seconds from SIGTERM to SIGKILL
LONGEST_OUTPUT = 4 * 2**20
SHORTEST_SECRET = 4  # characters; hiding shorter arguments would garble what the program says

_OPTION_NAME = re.compile(r"--[a-z][a-z-]*")
# An ID comes back as an argument, where a leading hyphen would make it an option.
_Id = Annotated[str, msgspec.Meta(pattern=r"\A[^\s\x00-\x1f-][^\s\x00-\x1f]*\Z", max_length=256)]


class _PrintedStatus(msgspec.Struct):
    """What the program prints for `status`."""

    desired: Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
    instances: list[_Id]
    protected: list[str] = []
    changed_at: float = -inf
    error: str = ""
    sold_out: bool = False


class CommandProvider(Provider):
    async def status(self, config: Config) -> Machines:
        output = await _run(config, ["status"], STATUS_TIMEOUT)
        try:
            status = msgspec.convert(json_document(output), _PrintedStatus)
            if len(set(status.instances)) < len(status.instances):
                raise ValueError("an instance is listed twice")
        except (ValueError, msgspec.ValidationError) as error:
            form = '{"desired": 1, "instances": ["i-1"]}'
            why = _without_arguments(str(error), config)
            raise ProviderError(f"`status` must print JSON like {form}: {why[:200]}") from None
        return Machines(
            status.desired,
            tuple(status.instances),
            frozenset(status.protected),
            launch_error=_launch_error(status, config),
            sold_out=status.sold_out,
            changed_at=status.changed_at,
        )

    async def resize(self, config: Config, count: int, previous: int) -> None:
        await _run(config, ["resize", str(count)])

    async def remove(self, config: Config, instances: Sequence[str]) -> None:
        await _run(config, ["remove", *instances])


def _launch_error(status: _PrintedStatus, config: Config) -> str:
    if status.error.strip():
        return quoted(_without_arguments(status.error, config), 300)
    return "it is sold out" if status.sold_out else ""


def _without_arguments(text: str, config: Config) -> str:
    """Returns what the program said as one line, without the policy's `args`, which may hold secrets.

    A program may repeat just a part of one, such as the value in `--token=VALUE`, so their words go too.
    """
    parts = set()
    for argument in command_arguments(config):
        parts.add(argument)
        parts.update(re.split(r"""[\s"'=:,;@]+""", argument))
    long_enough = (part for part in parts if len(part.strip()) >= SHORTEST_SECRET)
    secrets = [part for part in long_enough if not _OPTION_NAME.fullmatch(part)]
    return scrubbed(secrets, text)


async def _run(config: Config, call: list[str], at_most: float = inf) -> bytes:
    """Runs the program, and returns what it printed. Raises ProviderError unless it ends well in time."""
    program = config.get("command", "").strip()
    verb = f"`{call[0]}`"
    with contextlib.ExitStack() as files:
        try:
            limit = min(call_timeout(config), at_most)
            # Output goes to files, since a machine that the program starts would hold a pipe open.
            output = files.enter_context(tempfile.TemporaryFile())
            errors = files.enter_context(tempfile.TemporaryFile())
            process = await _start(program, call, config, output, errors)
        except (OSError, ValueError) as error:
            raise ProviderError(_why_it_did_not_start(program, error), refused=True) from None
        try:
            async with asyncio.timeout(limit):
                await _wait(process, verb, output, errors)
        except TimeoutError:
            raise ProviderError(f"{verb} took over {duration(limit)}, and was killed") from None
        finally:
            if process.returncode is None:
                await _end(process)
        if process.returncode:
            last_words = _last_words(errors, config)
            raise ProviderError(f"{verb} ended with status {process.returncode}{last_words}")
        return _read(output)


async def _start(
    program: str, call: list[str], config: Config, output: IO[bytes], errors: IO[bytes]
) -> asyncio.subprocess.Process:
    environment = child_environment() | {"SHERPA_POOL": config.get(POOL_LABEL, "")}
    return await asyncio.create_subprocess_exec(
        program,
        *command_arguments(config),
        *call,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=output,
        stderr=errors,
        env=environment,
        start_new_session=True,  # so that whatever it starts can be ended with it
    )


def _why_it_did_not_start(program: str, error: Exception) -> str:
    why = getattr(error, "strerror", None) or error
    if " " not in program or not isinstance(error, FileNotFoundError):
        return f"{quoted(program, 200)} can't be run: {why}"
    first_word, _, _ = program.partition(" ")  # The rest may be arguments, with secrets in them.
    fix = f"command is only a path, and its arguments go in a list such as {ARGS_EXAMPLE}"
    return f"{quoted(f'{first_word} …', 200)} can't be run: {why}; {fix}"


def _last_words(errors: IO[bytes], config: Config) -> str:
    """Returns the last line of the program's stderr, as the end of an error's text."""
    _, _, last_line = _read(errors).decode(errors="replace").strip().rpartition("\n")
    last_line = _without_arguments(last_line, config)
    return f": {quoted(last_line, 200)}" if last_line else ""


async def _wait(process: asyncio.subprocess.Process, verb: str, *files: IO[bytes]) -> None:
    """Waits for the program to end. Raises ProviderError if it prints too much."""
    while process.returncode is None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.1)
        if any(os.fstat(file.fileno()).st_size > LONGEST_OUTPUT for file in files):
            raise ProviderError(f"{verb} printed over {LONGEST_OUTPUT // 2**20} MiB")


async def _end(process: asyncio.subprocess.Process) -> None:
    """Ends the process group with SIGTERM first: a killed tool may leave a lock, or a machine half made."""
    try:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            os.killpg(process.pid, signal.SIGTERM)
            async with asyncio.timeout(GRACE):
                while True:  # a wrapper script ends before the tool that it runs
                    await asyncio.sleep(0.05)
                    os.killpg(process.pid, 0)  # It raises once the whole group has ended.
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), 1)


def _read(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), LONGEST_OUTPUT, 0)
