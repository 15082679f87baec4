"""Every command that takes a group calls it `--group`, and takes Sherpa 0.4.2's spellings too."""

import click
import pytest

from sherpa_py.cli.base import OTHER_SPELLINGS_OF_GROUP
from sherpa_py.cli.main import sherpa


def walk(command, path=()):
    yield " ".join(path), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), (*path, name))


def group_options(command):
    """The options that name a group. nomad-autoscaler's `--das-group-label` names a label."""
    return [param for param in command.params if param.opts[0].endswith(("group", "group-name"))]


COMMANDS = dict(walk(sherpa))
WITH_A_GROUP = [name for name, command in COMMANDS.items() if group_options(command)]


def test_the_walk_finds_the_commands_that_take_a_group():
    assert {"explain", "pause", "pin", "policy write", "scale out", "simulate", "tune"} <= set(WITH_A_GROUP)


@pytest.mark.parametrize("spelling", ["--group", *OTHER_SPELLINGS_OF_GROUP])
@pytest.mark.parametrize("name", WITH_A_GROUP)
def test_each_spelling_names_the_group(name, spelling):
    (option,) = group_options(COMMANDS[name])
    context = COMMANDS[name].make_context(name, [spelling, "web"], resilient_parsing=True)
    assert option.opts == ["--group"]
    assert context.params[option.name] == "web"


def test_no_help_shows_another_spelling():
    for name, command in COMMANDS.items():
        assert "group-name" not in command.get_help(click.Context(command)), name


@pytest.mark.parametrize("words", [["shop"], ["shop", "--group-nam", "web"]])
def test_errors_say_group(words):
    with pytest.raises(click.UsageError) as raised:
        COMMANDS["scale out"].make_context("out", words)
    assert "'--group'" in raised.value.format_message()
    assert "--group-name" not in raised.value.format_message()
