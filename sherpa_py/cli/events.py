"""`sherpa events`."""

import click
import msgspec

from sherpa_py.cli.base import COUNT, SINCE, Command, format_option
from sherpa_py.cli.client import call, group_option, route
from sherpa_py.cli.output import columns, print_json, say, say_wrapped
from sherpa_py.model.events import ListedEvent
from sherpa_py.reporting.events.wording import change_in_words, why_in_words
from sherpa_py.support.text import duration, moment, plural

_INDENT = "    "


@click.command(
    cls=Command,
    examples=["sherpa events --since 7d", "sherpa events shop --group web --since 12h --format json"],
)
@click.argument("job", required=False)
@group_option
@click.option("--namespace", help="One namespace; by default, all that the server watches.")
@click.option(
    "--since",
    type=SINCE,
    help="How far back, such as 7d, or from what time in UTC; by default, all that is kept.",
)
@click.option("--limit", type=COUNT, help="The most events to list; by default 1000, and 0 for all.")
@format_option
def events(
    job: str | None,
    group_name: str | None,
    namespace: str | None,
    since: float | None,
    limit: int | None,
    form: str,
) -> None:
    """List scalings, ours and others', and long holds, with why. The newest come first."""
    if "" in (job, group_name):
        raise click.UsageError("a job ID or group name can't be empty")
    reply = call(
        "GET", route("events"), job=job, group=group_name, namespace=namespace, since=since, limit=limit
    )
    if form == "json":
        print_json(reply)
        return
    if reply["Events"]:
        _print_events(msgspec.convert(reply["Events"], list[ListedEvent]))
    else:
        say(
            "No event is on record."
            if since is None
            else f"No event is on record for the last {duration(since)}."
        )
    if reply["Older"]:
        say(f"The list leaves out {plural(reply['Older'], 'older event')}; --limit 0 lists all.", err=True)
    for note in reply["Notes"]:
        say(note, err=True)


def _print_events(listed: list[ListedEvent]) -> None:
    """Prints a row for each event, and under it the sentences that say why."""
    rows = [("Time", "Namespace", "Job:Group", "Change", "Reason")]
    for event in listed:
        rows.append(
            (moment(event.Time), event.Namespace, event.key.label, change_in_words(event), event.Reason)
        )
    header, *lines = columns(rows)
    say(header)
    for line, event in zip(lines, listed, strict=True):
        say(line)
        say_wrapped(why_in_words(event), _INDENT)
