"""`sherpa audit`."""

from typing import Any

import click

from sherpa_py.cli.base import Command, format_option
from sherpa_py.cli.client import call, route
from sherpa_py.cli.output import print_columns, print_json, say
from sherpa_py.support.text import moment


@click.command(cls=Command, examples=["sherpa audit", "sherpa audit shop --format json"])
@click.argument("job", required=False)
@click.option("--namespace", help="One namespace; by default, all that the server watches.")
@format_option
def audit(job: str | None, namespace: str | None, form: str) -> None:
    """List who paused, pinned, ended, scaled or changed a policy, newest first."""
    reply = call("GET", route("audit"), job=job, namespace=namespace)
    if form == "json":
        print_json(reply)
    elif reply["Entries"]:
        titles = ("Time", "Who", "From", "Action", "Namespace", "Job:Group", "Detail", "Reason")
        print_columns([titles, *map(_row, reply["Entries"])])
    else:
        say("Nothing is on record.")


def _row(entry: dict[str, Any]) -> list[str]:
    return [
        moment(entry["Time"]),
        entry["Who"],
        entry["From"],
        entry["Action"],
        entry["Namespace"] or "*",
        f"{entry['Job'] or '*'}:{entry['Group'] or '*'}",
        entry["Detail"] or "-",
        entry["Reason"] or "-",
    ]
