"""The `command` provider, on real programs."""

import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

from devcluster.process import wait_until
from sherpa_py.kinds.pool.live.providers.command import CommandProvider
from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.nodes import Machines
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.files import read_policy_file
from tests.support.fake_pool import pool_policy

GOOD = '{"desired": 2, "instances": ["i-1"], "protected": ["i-1"], "zone": "a"}'


@pytest.fixture
def program(tmp_path):
    def write(script, **config):
        path = tmp_path / "my pool"
        path.write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{script}\n")
        path.chmod(0o755)
        return {"command": str(path), **config}

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_status_is_read_in_any_unicode_encoding(program, tmp_path, encoding):
    (tmp_path / "out").write_text(GOOD + "\r\n", encoding)
    assert await CommandProvider().status(program("cat out")) == Machines(2, ("i-1",), frozenset({"i-1"}))


async def test_a_status_may_tell_of_a_failed_launch_and_of_the_last_change(program):
    status = '{"desired": 1, "instances": [], "error": "no quota", "changed_at": 1800000000}'
    machines = await CommandProvider().status(program(f"echo '{status}'"))
    assert (machines.launch_error, machines.changed_at) == ('"no quota"', 1_800_000_000)


async def test_ids_are_arguments_and_our_tokens_stay_with_us(program, tmp_path, monkeypatch):
    monkeypatch.setenv("NOMAD_TOKEN", "secret")
    await CommandProvider().remove(program('printf "%s\\n" "$@" "$NOMAD_TOKEN" > out'), ["$(id)", "a;b"])
    assert (tmp_path / "out").read_text() == "remove\n$(id)\na;b\n\n"


async def test_a_machine_that_the_program_leaves_running_holds_nothing_up(program, tmp_path):
    await CommandProvider().resize(program("sleep 600 & echo $! > pid"), 1, 0)
    machine = psutil.Process(int((tmp_path / "pid").read_text()))
    assert machine.is_running()
    machine.kill()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("true", "it is empty"),
        ("echo Done.", "invalid JSON"),
        ("""echo '{"desired": 1}'""", "missing required field `instances`"),
        ("""echo '{"desired": -1, "instances": []}'""", "$.desired"),
        ("""echo '{"desired": true, "instances": []}'""", "$.desired"),
        ("""echo '{"desired": 1, "instances": ["--all"]}'""", "$.instances[0]"),
        ("""echo '{"desired": 1, "instances": ["a b"]}'""", "$.instances[0]"),
        ("""echo '{"desired": 2, "instances": ["a", "a"]}'""", "listed twice"),
        (f"echo '{GOOD}'; printf 'no\\nquota\\033[2J' >&2; exit 3", 'status 3: "quota\\x1b[2J"'),
        ("""echo '{"desired": 1, "instances": [], "sold_out": "yes"}'""", "$.sold_out"),
        ("head -c 5000000 /dev/zero", "printed over 4 MiB"),
    ],
)
async def test_nonsense_is_an_error_with_its_cause(program, script, cause):
    with pytest.raises(ProviderError) as error:
        await CommandProvider().status(program(script))
    assert cause in str(error.value)


async def test_a_program_that_hangs_is_killed_with_its_children(program, tmp_path):
    with pytest.raises(ProviderError, match="took over 2s") as error:
        await CommandProvider().resize(program("sleep 600 & echo $! > pid; wait", timeout="2s"), 1, 0)
    assert not error.value.refused
    status = Path(f"/proc/{int((tmp_path / 'pid').read_text())}/cmdline")
    wait_until(lambda: not status.exists() or not status.read_bytes(), "its child to end")


@pytest.mark.parametrize(("trap", "tidied"), [("sleep 0.2; touch tidied; exit", True), ("", False)])
async def test_a_stop_asks_a_program_to_end_and_then_kills_it(program, tmp_path, monkeypatch, trap, tidied):
    monkeypatch.setattr("sherpa_py.kinds.pool.live.providers.command.GRACE", 60 if tidied else 0.1)
    script = f"trap '{trap}' TERM; echo $$ > new; mv new pid; while :; do sleep 0.1; done"
    call = asyncio.create_task(CommandProvider().resize(program(script), 1, 0))
    await asyncio.to_thread(wait_until, (tmp_path / "pid").exists, "the program")
    call.cancel()
    await asyncio.wait([call])
    wait_until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())), "it to end")
    assert (tmp_path / "tidied").exists() == tidied


async def test_a_command_with_arguments_is_refused():
    with pytest.raises(ProviderError, match="arguments go in a list") as error:
        await CommandProvider().resize({"command": f"{sys.executable} pool.py hunter2"}, 1, 0)
    assert error.value.refused and "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("fields", "sold_out", "launch_error"),
    [
        ({}, False, ""),
        ({"error": "no quota"}, False, '"no quota"'),
        ({"sold_out": True}, True, "it is sold out"),
        ({"sold_out": True, "error": "no quota"}, True, '"no quota"'),
    ],
)
async def test_a_status_may_say_that_it_is_sold_out(program, fields, sold_out, launch_error):
    status = json.dumps({"desired": 1, "instances": [], **fields})
    machines = await CommandProvider().status(program(f"echo '{status}'"))
    assert (machines.sold_out, machines.launch_error) == (sold_out, launch_error)


async def test_a_policys_arguments_come_unchanged_before_the_verb_and_its_label_is_told(
    program, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHERPA_POOL", "inherited")
    path = program('printf "%s\\n" "$SHERPA_POOL" "$@" > out')["command"]
    arguments = ["--zone", "a b", "", " $(id) ", "*", 'é"\\']
    text = pool_policy(target=f"args = {json.dumps(arguments)}", name="spot").replace("/pool", path)
    (policy,) = read_policy_file(text.encode(), "pool.hcl", Dialect()).policies
    await CommandProvider().resize(policy.parsed.spec.pool.config, 2, 0)
    assert (tmp_path / "out").read_text().splitlines() == ["spot", *arguments, "resize", "2"]


@pytest.mark.parametrize(
    ("arguments", "script", "shown"),
    [
        (["--token", "hunter2"], 'echo "bad: $*"', "bad: --token <hidden> status"),
        (["--token=hunter2"], 'echo "bad: ${1#*=}"', "bad: <hidden>"),
        (["first\nhunter2"], 'echo "$1"', "<hidden>"),
        (["hunter2" * 100], 'echo "bad: $1"', "bad: <hidden>"),
        (["-n", "1"], 'echo "bad: $*"', "bad: -n 1 status"),
    ],
)
async def test_arguments_that_a_failed_program_repeats_are_hidden(program, arguments, script, shown):
    with pytest.raises(ProviderError) as error:
        await CommandProvider().status(program(f"{script} >&2; exit 2", args=json.dumps(arguments)))
    assert str(error.value) == f'`status` ended with status 2: "{shown}"'


async def test_arguments_are_hidden_in_a_launch_error(program):
    status = '{"desired": 1, "instances": [], "error": "hunter2 has expired"}'
    machines = await CommandProvider().status(program(f"echo '{status}'", args='["hunter2"]'))
    assert machines.launch_error == '"<hidden> has expired"'
