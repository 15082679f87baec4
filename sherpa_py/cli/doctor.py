"""`sherpa doctor`."""

import os
from typing import Any

import click

from sherpa_py.cli.base import BOOLEAN, EXIT_FAULTS, Command, format_option
from sherpa_py.cli.flags import SERVICE_FLAGS
from sherpa_py.cli.output import print_json, say
from sherpa_py.support.text import printable

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command(
    cls=Command,
    params=list(SERVICE_FLAGS),
    examples=["sherpa doctor", "sherpa doctor --storage-consul-enabled --format json"],
)
@click.option(
    "--agent",
    type=BOOLEAN,
    is_flag=False,
    flag_value="true",
    help="Check as `sherpa agent` would run. Implied by a --config that sets what only the agent reads.",
)
@format_option
def doctor(form: str, **flags: Any) -> None:
    """Check Nomad, the policies, the store and the metric sources. Exits 1 for a fault.

    Give it the server's variables. It needs no running server, and changes nothing.
    """
    from sherpa_py.doctor.examine import examine

    results = examine(flags, os.environ)
    if form == "json":
        print_json([{name.title(): value for name, value in result._asdict().items()} for result in results])
    for result in results if form == "text" else ():
        level = click.style(f"{result.level:<8}", fg=_COLOURS[result.level])
        click.echo(f"{level} {printable(f'{result.subject}: {result.finding}')}")
        if result.fix:
            say(f"{'':<8} Fix: {result.fix}")
    if any(result.level == "fault" for result in results):
        raise click.exceptions.Exit(EXIT_FAULTS)
