"""Runs the commands of a remedy or of the manual as an operator would: pasted into a shell, at a terminal."""

import asyncio
import os
import pty
import re
import select
import shlex
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from aiohttp import web

from devcluster.process import clean_environment
from devcluster.sherpa import COMMAND
from sherpa_py.support.renewal import Secret
from sherpa_py.web.app import build_app
from sherpa_py.web.context import WebSettings

ROOT = Path(__file__).parents[2]
TOKEN = "the-operators-own-token"
PATIENCE = 120  # real seconds, for one command


def about(*reasons):
    """Gives a test its `reason`, and counts it as that reason's case."""
    return pytest.mark.parametrize("reason", reasons)


def commands_in(remedy):
    return re.findall("`([^`]*)`", remedy)


def command_in(remedy, beginning):
    (found,) = (command for command in commands_in(remedy) if command.startswith(beginning))
    return found


def named(pattern, remedy):
    """What the remedy has in the place of the pattern's group, such as the key to edit."""
    found = re.search(pattern, remedy)
    assert found, remedy
    return found[1]


class Shell:
    """A shell in which `sherpa`, and `nomad` if it is given, are the real programs. It says yes if asked."""

    def __init__(self, folder, env, nomad=None):
        self.folder = folder
        self._working_folder = folder
        self.env = clean_environment() | {"PYTHONPATH": str(ROOT)} | dict(env)
        self._preamble = f'sherpa() {{ {shlex.join(COMMAND)} "$@"; }}\n'
        self._preamble += f'nomad() {{ {shlex.quote(str(nomad or "false"))} "$@"; }}\n'

    @contextmanager
    def _running(self, command):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n")
        try:
            with (self.folder / "output").open("w") as output:
                process = subprocess.Popen(
                    ["bash", "-c", self._preamble + command],
                    cwd=self._working_folder,
                    env=self.env,
                    stdin=terminal,
                    stdout=output,
                    stderr=output,
                    process_group=0,
                )
            try:
                yield process
            finally:
                process.kill()
                process.wait()
        finally:
            os.close(keyboard)
            os.close(terminal)

    def printed(self):
        """What the last command has printed so far."""
        return (self.folder / "output").read_text()

    def _output(self, command, process, exits):
        output = self.printed()
        assert process.returncode == exits, f"{command}\n{output}"
        return output

    def paste(self, command, exits=0):
        """Returns what the command printed."""
        with self._running(command) as process:
            process.wait(PATIENCE)
        return self._output(command, process, exits)


class Terminal(Shell):
    """Each command has the variables, PATH included, and the working folder that the last one left.

    Any line of a command that fails makes it fail. What it starts in the background runs until `close`.
    """

    def __init__(self, folder, working_folder):
        super().__init__(folder, {"COLUMNS": "200"})
        folder.mkdir()
        self._working_folder = working_folder
        self._state = folder / "state"
        self._groups = []
        self._preamble = "set -o allexport -o errexit -o pipefail\n"
        self._preamble += f"trap {shlex.quote(f'env -0 > {shlex.quote(str(self._state))}')} EXIT\n"
        # The packages that run this test are installed already.
        self._preamble += 'make() { command make --old-file=.venv/installed "$@"; }; export -nf make\n'

    def attempt(self, command):
        """Returns the exit status, and what the command printed."""
        with self._running(command) as process:
            self._groups.append(process.pid)
            process.wait(PATIENCE)
        self.env = dict(entry.split("=", 1) for entry in self._state.read_text().split("\0") if entry)
        self._working_folder = Path(self.env["PWD"])
        return process.returncode, self.printed()

    @contextmanager
    def until_ctrl_c(self, command):
        with self._running(command) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGINT)
                process.wait(PATIENCE)

    def close(self):
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)


class VirtualShell(Shell):
    """Its `sherpa` calls the real routes of a world in virtual time, which stands still between the calls."""

    def __init__(self, folder, world):
        super().__init__(folder, {"SHERPA_API_TOKEN": TOKEN})
        self._world = world

    async def paste(self, command, exits=0):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self.env["SHERPA_ADDR"] = address
            app = build_app(self._world.engine, WebSettings(address, Secret("token", (), lambda: TOKEN)))
            app.cleanup_ctx.clear()  # It asks a real Nomad about callers without the token.
            runner = web.AppRunner(app)
            await runner.setup()
            with self._running(command) as process:
                while process.poll() is None:
                    if select.select([listener], [], [], 0.05)[0]:
                        await _answer(runner, listener.accept()[0])
            await runner.cleanup()
        return self._output(command, process, exits)


async def _answer(runner, client):
    """The request is read whole first, since virtual time would race ahead while the loop waited for it."""
    with client, client.makefile("rb") as reader:
        client.settimeout(PATIENCE)
        head = b"".join(iter(reader.readline, b"\r\n"))
        length = re.search(rb"Content-Length: (\d+)", head)
        body = reader.read(int(length[1])) if length else b""
        ours, theirs = socket.socketpair()
        with ours:
            ours.sendall(head + b"Connection: close\r\n\r\n" + body)
            ours.setblocking(False)
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(runner.server, theirs)
            while reply := await loop.sock_recv(ours, 1 << 16):
                client.sendall(reply)
