"""Runs one of nomad-autoscaler's external plugins.

It starts at the first call. One task owns each run, from the handshake to the clean-up, so a caller that
gives up leaves nothing half started. A run ends when the plugin exits or stops answering, and the next call
after a pause begins another.

A plugin does not notice that its host has died, and might go on draining nodes beside the next leader's. So
it shares a process group with a shell that reads a pipe of ours, and kills the group when that closes.
"""

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from importlib import import_module
from math import inf
from pathlib import Path
from typing import Any

import structlog

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig, Plugin
from sherpa_py.compat.nomad_autoscaler.keys import KEYS
from sherpa_py.support import values
from sherpa_py.support.children import child_environment, without_secrets
from sherpa_py.support.endpoint import Endpoint
from sherpa_py.support.tasks import backoff, in_thread, monotonic
from sherpa_py.support.text import quoted

log = structlog.get_logger()

START_LIMIT = 60
PING_EVERY = 10
PING_LIMIT = 30
STOP_LIMIT = 2
LONGEST_PAUSE = 30

# An action's directions.
NONE = 1
DOWN = 2
UP = 3

# go-plugin's channels.
STDOUT = 1
STDERR = 2

_KINDS = {"apm": 1, "strategy": 2, "target": 3}
_HANDSHAKE = re.compile(rb"1\|1\|unix\|(?P<socket>[^|]+)\|grpc(\|.*)?\s*")  # the first line that it prints
_COOKIE = "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3"
_GREETING = {"PLUGIN_PROTOCOL_VERSIONS": "1", "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE": _COOKIE}
# The shell starts a child that kills the group once our pipe closes, and then becomes the plugin.
_TETHER = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'
# The settings of the `nomad` block that a plugin inherits, each with the variable that stands in for it.
_INHERITED = {name.removeprefix("nomad."): key.variable for name, key in KEYS.items() if key.variable}


class PluginError(Exception):
    """A call to a plugin has failed. If it was `refused`, it has certainly changed nothing."""

    def __init__(self, text: str, refused: bool = False) -> None:
        super().__init__(text)
        self.refused = refused


def pairs(settings: Mapping[str, str]) -> list[dict[str, str]]:
    """Returns settings in the form that a map has on the wire."""
    return [{"key": key, "value": value} for key, value in settings.items()]


def nomad_keys(config: AgentConfig, nomad: Endpoint) -> dict[str, str]:
    """Returns the settings that tell a plugin how to reach our Nomad, with the token of the moment."""
    in_block = config.nomad if config.as_agent else {}
    keys = {}
    for name, variable in _INHERITED.items():
        in_config = in_block[name].value if name in in_block else None
        # The agent's nomad.ca_cert is a plugin's nomad_ca-cert.
        key = "nomad_" + name.replace("_", "-")
        keys[key] = in_config or os.environ.get(variable, "").strip()
    keys |= {"nomad_address": nomad.shown, "nomad_token": nomad.headers_now().get("X-Nomad-Token", "")}
    if "," in keys["nomad_namespace"]:
        keys["nomad_namespace"] = "*"  # only Sherpa takes a list
    return {key: value for key, value in keys.items() if value}


def missing(config: AgentConfig, block: Plugin) -> str | None:
    """Says what to do if the block's driver is no program in the plugins' folder, or returns None."""
    program = config.plugin_dir / block.driver
    if os.access(program, os.X_OK) and program.is_file():
        return None
    fix = "put it there, or set plugin_dir"
    return f"is not part of Sherpa, and {quoted(str(program), 300)} is no program; {fix}"


class PluginHost:
    """Starts the plugin that one block names, keeps it running, and passes calls to it."""

    def __init__(self, config: AgentConfig, kind: str, block: Plugin, nomad: Endpoint) -> None:
        self.name = f"the plugin {quoted(block.driver)}"
        self._config = config
        self._kind = kind
        self._block = block
        self._nomad = nomad
        self._run: asyncio.Task[None] | None = None
        self._started = asyncio.Event()  # It is also set when the start has failed.
        self._connection: Any = None  # a PluginConnection, while the plugin runs
        self._sent: Mapping[str, str] = {}  # the settings that it was last given
        self._last_line = ""  # of what it has printed
        self._failure = ""  # why its last run ended
        self._failures = 0
        self._retry_at = -inf

    async def call(self, name: str, hide: Mapping[str, str] | None = None, **fields: Any) -> Any:
        """Makes a call, with no time limit. `hide` are more settings whose secrets an error must not show."""
        is_running = self._run is not None and not self._run.done()
        if not is_running and monotonic() >= self._retry_at:
            self._started = asyncio.Event()
            self._run = asyncio.create_task(self._live(), name="plugin")
        await self._started.wait()
        if not self._connection:
            raise PluginError(f"{self.name} {self._failure}", refused=True)
        try:
            return await self._connection.call(name, **fields)
        except PluginError as error:
            text = without_secrets(str(error), self._sent, hide or {})
            raise PluginError(f"{self.name} {text}", error.refused) from None

    async def close(self) -> None:
        self._retry_at = inf
        self._started.set()
        if self._run:
            self._run.cancel()
            await asyncio.wait([self._run])

    async def _live(self) -> None:
        """Runs the plugin once, from its start until it has been cleaned up."""
        async with AsyncExitStack() as stack:
            try:
                self._last_line = ""
                async with asyncio.timeout(START_LIMIT):
                    process, self._connection = await self._start(stack)
                self._started.set()
                await self._watch(process)
            except (PluginError, OSError, ValueError) as error:
                self._note_failure(error)
            except asyncio.CancelledError:
                self._failure = "was stopped"
                raise
            finally:
                self._connection = None
                self._started.set()

    def _note_failure(self, error: Exception) -> None:
        text = "stopped answering" if isinstance(error, TimeoutError) else str(error)
        said = f"; it last said {self._last_line}" if self._last_line else ""
        self._failure = without_secrets(text + said, self._sent)
        self._failures += 1
        self._retry_at = monotonic() + backoff(self._failures, LONGEST_PAUSE)
        log.warning(f"{self.name} {self._failure}")

    async def _start(self, stack: AsyncExitStack) -> tuple[asyncio.subprocess.Process, Any]:
        """Returns the plugin's process and the connection to it, once it has taken its settings."""
        why = missing(self._config, self._block)
        if why:
            raise PluginError(why)
        try:
            wire = await in_thread(lambda: import_module("sherpa_py.compat.nomad_autoscaler.plugin_wire"))
        except ImportError:
            raise PluginError("needs gRPC; install sherpa-py[plugins]") from None
        self._sent = self._settings()
        process, logging = await self._spawn(stack)
        assert process.stdout
        line = await process.stdout.readline()
        if not line:
            await asyncio.wait([logging], timeout=STOP_LIMIT)
            raise PluginError("ended as it started")
        socket = self._socket_in(line)
        stack.callback(asyncio.create_task(self._log(process.stdout)).cancel)
        stack.callback(_remove_socket, socket)
        connection = wire.PluginConnection(str(socket))
        stack.callback(connection.close)
        stack.callback(asyncio.create_task(self._log_printed(connection)).cancel)
        stack.push_async_callback(_shut_down, process, connection)
        info = await connection.call("PluginInfo")
        if info.name != self._block.driver:
            raise PluginError(f"calls itself {quoted(info.name)}; give its file and driver that name")
        if info.kind != _KINDS[self._kind]:
            raise PluginError(f"is of another kind, so it belongs in no {self._kind} block")
        await connection.call("SetConfig", config=pairs(self._sent))
        log.info(f"started {self.name}", pid=process.pid)
        return process, connection

    def _socket_in(self, first_line: bytes) -> Path:
        handshake = _HANDSHAKE.fullmatch(first_line)
        if not handshake:
            shown = without_secrets(first_line.decode(errors="replace"), self._sent)
            raise PluginError(f"is not one of nomad-autoscaler 0.3 or later: it printed {quoted(shown)}")
        return Path(os.fsdecode(handshake["socket"]))

    async def _spawn(self, stack: AsyncExitStack) -> tuple[asyncio.subprocess.Process, asyncio.Task[None]]:
        """Starts the program on its tether. Returns its process, and the task that logs its stderr."""
        theirs, ours = os.pipe()
        with open(theirs, "rb") as tether, ExitStack() as on_failure:  # noqa: PTH123
            cut = on_failure.enter_context(open(ours, "wb")).close  # noqa: PTH123
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _TETHER, "sh", self._config.plugin_dir / self._block.driver),
                *self._block.args,
                stdin=tether,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=child_environment() | _GREETING,
                start_new_session=True,
            )
            on_failure.pop_all()
        assert process.stderr
        logging = asyncio.create_task(self._log(process.stderr))
        stack.callback(logging.cancel)
        stack.push_async_callback(_ended, process, STOP_LIMIT)
        stack.callback(cut)
        return process, logging

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        """Pings the plugin, and hands it any renewed token, until it ends. Then it raises PluginError."""
        while not await _ended(process, PING_EVERY):
            async with asyncio.timeout(PING_LIMIT):
                await self._connection.call("PluginInfo")
                settings = self._settings()
                if settings != self._sent:
                    self._sent = settings
                    await self._connection.call("SetConfig", config=pairs(settings))
            self._failures = 0
        raise PluginError(f"ended with status {process.returncode}, and will be started again")

    def _settings(self) -> dict[str, str]:
        with values.faults_at("can't take its nomad_config_inherit", PluginError):
            inherits = values.boolean(self._block.config.get("nomad_config_inherit", True))
        inherited = nomad_keys(self._config, self._nomad) if inherits else {}
        return {**inherited, **self._block.config}

    async def _log_printed(self, connection: Any) -> None:
        """Logs what the plugin prints once it serves.

        That comes in pieces. Only whole lines are logged, or a secret could be cut in two and so shown.
        """
        channels = {STDOUT: asyncio.StreamReader(), STDERR: asyncio.StreamReader()}

        def take(channel: int, data: bytes) -> None:
            channels.get(channel, channels[STDERR]).feed_data(data)

        async with asyncio.TaskGroup() as tasks:
            for lines in channels.values():
                tasks.create_task(self._log(lines))
            await connection.read_output(take)
            for lines in channels.values():
                lines.feed_eof()

    async def _log(self, output: asyncio.StreamReader) -> None:
        while not output.at_eof():
            with suppress(ValueError):  # an overlong line is dropped
                line = await output.readline()
                self._log_line(without_secrets(line.decode(errors="replace"), self._sent))

    def _log_line(self, line: str) -> None:
        if not line:
            return
        # Go follows a panic's cause with its stack, and go-plugin greets at the level debug.
        if not self._last_line.startswith("panic:") and '"@level":"debug"' not in line:
            self._last_line = line
        log.debug(self.name, said=line)


async def _ended(process: asyncio.subprocess.Process, within: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(within):
            await process.wait()
    return process.returncode is not None


async def _shut_down(process: asyncio.subprocess.Process, connection: Any) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(STOP_LIMIT):
            with suppress(PluginError):  # it closes its connections before it answers
                await connection.call("Shutdown")
            await process.wait()


def _remove_socket(path: Path) -> None:
    """Removes the socket that a plugin leaves behind if it is killed."""
    with suppress(OSError):
        if path.is_socket():
            path.unlink()
