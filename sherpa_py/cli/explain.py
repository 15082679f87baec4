"""`sherpa explain`."""

import json
from typing import Any

import click

from sherpa_py.cli.base import Command, format_option
from sherpa_py.cli.client import call, group_option, namespace_option, route
from sherpa_py.cli.explanation import print_explanation
from sherpa_py.cli.output import print_columns, print_json, say
from sherpa_py.support.text import moment


@click.command(
    cls=Command,
    examples=[
        "sherpa explain shop",
        "sherpa explain shop --group web",
        "sherpa explain shop --record > shop.json",
        "sherpa explain shop --record --which change > shop.json",
    ],
)
@click.argument("job")
@group_option
@namespace_option
@click.option("--record", is_flag=True, help="Print the last action's record, for `sherpa replay`.")
@click.option(
    "--which",
    metavar="action|change|latest|NUMBER",
    help="Print the record of the last action, the last change of reason, the latest decision, or by number.",
)
@click.option("--list-records", is_flag=True, help="List the records that the leader has of the job.")
@format_option
def explain(
    job: str,
    group_name: str | None,
    namespace: str | None,
    record: bool,
    which: str | None,
    list_records: bool,
    form: str,
) -> None:
    """Say why a job's groups have the counts that they have."""
    wants_a_record = record or which is not None
    if wants_a_record and list_records:
        raise click.UsageError("--list-records lists records and --record prints one; give one of the two")
    if wants_a_record:
        document = call("GET", route("record", job, group_name), namespace=namespace, which=which)
        # In ASCII, which no terminal obeys and no shell's redirection changes.
        click.echo(json.dumps(document, separators=(",", ":")))
        return
    reply = call("GET", route("records" if list_records else "explain", job, group_name), namespace=namespace)
    if form == "json":
        print_json(reply)
    elif list_records:
        _print_records(reply["Records"])
    else:
        for group in reply["Groups"]:
            print_explanation(group)


def _print_records(records: list[dict[str, Any]]) -> None:
    if not records:
        say("This leader has no record of the job. `--which latest` makes one of the latest decision.")
        return
    rows = [
        (one["Number"], moment(one["Time"]), one["Group"], one["Occasion"], one["Reason"]) for one in records
    ]
    print_columns([("Number", "Time", "Group", "Occasion", "Reason"), *rows])
