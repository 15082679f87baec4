"""`sherpa report`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from sherpa_py.cli.base import SINCE, Command, format_option
from sherpa_py.cli.client import call, group_option, route
from sherpa_py.cli.output import print_columns, print_json, say, say_wrapped
from sherpa_py.support.text import duration, moment

Row = dict[str, Any]
_TITLES = ("Covered", "Peak", "Used", "Fixed", "Saved", "At max", "Outs", "Ins")


@click.command(
    cls=Command, examples=["sherpa report --since 7d", "sherpa report shop --since 24h --format json"]
)
@click.argument("job", required=False)
@click.option(
    "--since",
    type=SINCE,
    default="7d",
    show_default=True,
    help="How far back, up to 14d, or from what time in UTC.",
)
@group_option
@click.option(
    "--namespace",
    help="One namespace; by default, all that the server watches, or with JOB, the server's own.",
)
@format_option
def report(job: str | None, since: float, group_name: str | None, namespace: str | None, form: str) -> None:
    """Add up what each group and pool has used, against a fixed count at its peak."""
    if group_name and not job:
        raise click.UsageError("--group needs a JOB")
    reply = call("GET", route("report", job, group_name), since=since, namespace=namespace)
    if form == "json":
        print_json(reply)
        return
    for note in reply["Notes"]:
        say(note, err=True)
    if not reply["Groups"]:
        say("There is no history of that time. It is kept of each group and pool that has a policy.")
        return
    say(f"From {moment(reply['Since'])} to {moment(reply['Until'])}.")
    pools = [row for row in reply["Groups"] if row["Kind"] == "pool"]
    groups = [row for row in reply["Groups"] if row["Kind"] != "pool"]
    _print_table(groups, "allocation-hours", _names_of_groups(groups))
    _print_table(pools, "node-hours", ["Pool", *(row["Job"] for row in pools)])
    say()
    say_wrapped("Fixed is what the peak count would have used in the time that the history covers.")


def _names_of_groups(rows: Sequence[Row]) -> list[str]:
    """The first column, with its title."""
    if len({row["Namespace"] for row in rows}) > 1:
        return ["Namespace/Job:Group", *(f"{row['Namespace']}/{row['Job']}:{row['Group']}" for row in rows)]
    return ["Job:Group", *(f"{row['Job']}:{row['Group']}" for row in rows)]


def _print_table(rows: Sequence[Row], unit: str, names: Sequence[str]) -> None:
    if not rows:
        return
    cells = [_TITLES, *(tuple(_cells(row)) for row in rows)]
    say()
    print_columns([(name, *rest) for name, rest in zip(names, cells, strict=True)])
    used = sum(row["UsedHours"] for row in rows)
    fixed = sum(row["FixedHours"] for row in rows)
    say(f"In all, {_hours(used)} {unit} against {_hours(fixed)}, which saves {_saved(used, fixed)}.")


def _cells(row: Row) -> Iterator[str]:
    yield _span(row["CoveredSeconds"])
    yield str(row["Peak"])
    yield _hours(row["UsedHours"])
    yield _hours(row["FixedHours"])
    yield _saved(row["UsedHours"], row["FixedHours"])
    yield _span(row["SecondsAtMax"])
    yield str(row["ScaleOuts"])
    yield str(row["ScaleIns"])


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"


def _saved(used: float, fixed: float) -> str:
    share = max(1 - used / fixed, 0) if fixed else 0
    return f"{share:.0%}"


def _span(seconds: float) -> str:
    """Leaves out the seconds of a span of an hour or more."""
    return duration(round(seconds / 60) * 60 if seconds >= 3600 else seconds)
