"""`sherpa doctor`."""

import os
from typing import TYPE_CHECKING, Any

import click

from sherpa_py.cli.base import BOOLEAN, EXIT_FAULTS, Command, format_option
from sherpa_py.cli.flags import SERVICE_FLAGS
from sherpa_py.cli.output import print_json, say
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.support.foreground import run_in_foreground
from sherpa_py.support.text import printable

if TYPE_CHECKING:
    from sherpa_py.compat.nomad_autoscaler.config import AgentConfig

_COLOURS = {OK: "green", WARNING: "yellow", FAULT: "red"}


@click.command(
    cls=Command,
    params=list(SERVICE_FLAGS),
    examples=["sherpa doctor", "sherpa doctor shop", "sherpa doctor --storage-consul-enabled --format json"],
)
@click.argument("job", required=False)
@click.option("--namespace", help="The namespace that you expect to be watched, or JOB to be in.")
@click.option(
    "--agent",
    type=BOOLEAN,
    is_flag=False,
    flag_value="true",
    help="Check as `sherpa agent` would run. Implied by a --config that sets what only the agent reads.",
)
@format_option
def doctor(job: str | None, namespace: str | None, form: str, agent: bool | None, **flags: Any) -> None:
    """Check Nomad, the policies, the store and the metric sources. Exits 1 for a fault.

    Give it the server's variables. It needs no running server, and changes nothing. With JOB, it also says
    whether that job is in a namespace that is watched.
    """
    from sherpa_py.cli.settings import read_settings
    from sherpa_py.doctor.examine import examine

    config = _config_to_check(flags["config"], flags["policy_dir"], agent)
    results = run_in_foreground(examine(read_settings(flags, os.environ, config), job, namespace))
    if form == "json":
        print_json([{name.title(): value for name, value in result._asdict().items()} for result in results])
    else:
        for result in results:
            _print_result(result)
    if any(result.level == FAULT for result in results):
        raise click.exceptions.Exit(EXIT_FAULTS)


def _config_to_check(paths: tuple[str, ...], policy_dir: str | None, as_agent: bool | None) -> "AgentConfig":
    """Reads the config as the agent or as the server would. If the user doesn't say which, its keys do."""
    from sherpa_py.compat.nomad_autoscaler.config_files import load_config

    config = load_config(paths)
    if as_agent is None:
        as_agent = bool(config.only_for_an_agent)
    if as_agent:
        return load_config(paths, {"policy.dir": policy_dir or ""}, as_agent=True)
    return config


def _print_result(result: Result) -> None:
    level = click.style(f"{result.level:<8}", fg=_COLOURS[result.level])
    finding = printable(f"{result.subject}: {result.finding}")
    click.echo(f"{level} {finding}")
    if result.fix:
        say(f"{'':<8} Fix: {result.fix}")
