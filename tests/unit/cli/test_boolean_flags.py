"""A boolean flag may have a value, and never takes an argument for it."""

import shlex

import click
import pytest

from sherpa_py.cli.agent import agent
from sherpa_py.cli.scale import status
from sherpa_py.cli.store import export, import_


def parsed(command, line):
    return command.make_context(command.name, shlex.split(line)).params


@pytest.mark.parametrize("command", [export, import_])
@pytest.mark.parametrize(
    ("line", "enabled", "file"),
    [
        ("--storage-consul-enabled state.json", True, "state.json"),
        ("--storage-consul-enabled -", True, "-"),
        ("state.json --storage-consul-enabled", True, "state.json"),
        ("--storage-consul-enabled=false state.json", False, "state.json"),
        ("--storage-consul-enabled false state.json", False, "state.json"),
        ("--storage-consul-enabled true state.json", True, "state.json"),
        ("--storage-consul-enabled -- false", True, "false"),
    ],
)
def test_a_boolean_flag_leaves_the_files_name(command, line, enabled, file):
    params = parsed(command, line)
    assert (params["storage_consul_enabled"], params["file"]) == (enabled, file)


def test_a_boolean_flag_leaves_an_events_id():
    params = parsed(status, "--latest 3f2a")
    assert (params["latest"], params["name"]) == (True, "3f2a")


def test_the_agents_booleans_keep_their_one_dash():
    params = parsed(agent, "-log-json -high-availability-enabled=false --ui")
    assert (params["log_json"], params["high_availability_enabled"], params["ui"]) == ("true", "false", True)


@pytest.mark.parametrize("line", ["--dry-run=flase", "--dry-run flase"])
def test_a_misspelt_value_is_refused(line):
    with pytest.raises(click.UsageError, match="flase"):
        parsed(agent, line)
