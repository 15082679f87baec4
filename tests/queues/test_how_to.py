"""docs/queues.md, followed as it stands, in one shell.

An `sh` block is run once. A command in a `console` block only reads, and is repeated until its output has
the lines that the page shows.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from textwrap import indent

import pytest

from devcluster.binaries import binary
from devcluster.process import clean_environment, free_port, wait_until
from devcluster.redis import Redis

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs/queues.md").read_text(), re.MULTILINE | re.DOTALL)
END = "the command's status:"


class Shell:
    def __init__(self, folder, env):
        self._bash = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, commands):
        """The output, and the status of the last command."""
        print(f'{commands}\necho "{END} $?"', file=self._bash.stdin, flush=True)
        lines = []
        for line in self._bash.stdout:
            if line.startswith(END):
                return lines, int(line.removeprefix(END))
            lines.append(line.rstrip())
        raise AssertionError(f"the shell ended after {lines}")

    def close(self):
        """Ends the shell, and whatever it has left in the background."""
        with suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGKILL)
        self._bash.communicate()


@pytest.fixture
def open_redis(stack, folders):
    return stack.enter_context(Redis(folders("redis"), password=""))


@pytest.fixture
def shell(stack, nomad, namespace, open_redis, tmp_path):
    port = free_port()
    programs = (sys.executable, binary("nomad"), open_redis.cli_program)
    env = clean_environment() | nomad.client_env
    env |= {
        "PATH": os.pathsep.join([*(str(Path(program).parent) for program in programs), os.defpath]),
        "NOMAD_NAMESPACE": namespace,
        "REDIS_URL": open_redis.address,
        "SHERPA_ADDR": f"http://127.0.0.1:{port}",
        "SHERPA_BIND_PORT": str(port),
        "SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "1",
        "STATE_DIRECTORY": str(tmp_path),
    }
    shell = Shell(shutil.copytree(ROOT / "config", tmp_path / "config"), env)
    stack.callback(shell.close)
    return shell


def wait_for_output(shell, command, shown):
    def has_the_lines():
        lines, _ = shell.run(command)
        print(f"$ {command}", *lines, sep="\n")
        return all(line in lines for line in shown)

    wait_until(has_the_lines, f"{command} to print {shown}", timeout=180, every=1)


def test_the_how_to_leads_from_a_queue_to_workers_that_scale_from_zero(shell, open_redis, tmp_path):
    waits = 0
    for language, text in BLOCKS:
        if language == "sh":
            lines, status = shell.run(text)
            assert status == 0, lines
        elif language == "console":
            with_our_port = text.replace(":6379", f":{open_redis.port}")
            for session in re.split(r"^\$ ", with_our_port, flags=re.MULTILINE)[1:]:
                command, *shown = session.splitlines()
                wait_for_output(shell, command, shown)
                waits += 1

    assert waits == 4
    assert open_redis.call("DBSIZE") == "0"
    assert "Traceback" not in (tmp_path / "config/sherpa.log").read_text()


def test_the_how_tos_excerpts_are_from_the_examples_files():
    excerpts = dict(BLOCKS)
    assert excerpts["python"] in (ROOT / "config/redis-worker.py").read_text()
    assert indent(excerpts["hcl"], "    ") in (ROOT / "config/redis-worker.nomad.hcl").read_text()
