"""`sherpa status`."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from sherpa_py.cli.base import Command, Failure, format_option
from sherpa_py.cli.client import call, route
from sherpa_py.cli.output import columns
from sherpa_py.support.text import printable

WATCH_EVERY = 2
_TITLES = ("Namespace", "Job:Group", "Count", "Min", "Max", "CPU", "Memory", "Reason", "Decision")


class _Line(NamedTuple):
    text: str
    colour: str = ""


@click.command(
    cls=Command, examples=["sherpa status", "sherpa status --watch", "sherpa status --format json"]
)
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@click.option("--namespace", help="One namespace; by default, all that the server watches.")
@format_option
def status(watch: bool, namespace: str | None, form: str) -> None:
    """Show every group's count, load and last decision, trouble first."""
    if not watch:
        _print(_fetch(namespace, form))
    elif form == "text" and sys.stdout.isatty():
        _show_on_one_screen(_refreshed(namespace, form))
    else:
        for lines in _refreshed(namespace, form):
            _print(lines)


def _fetch(namespace: str | None, form: str) -> list[_Line]:
    reply = call("GET", route("status"), namespace=namespace)
    if form == "json":
        return [_Line(json.dumps(reply, indent=2))]
    return [*_notices(reply), *_table(reply["Groups"]), *_first_steps(reply["Groups"])]


def _refreshed(namespace: str | None, form: str) -> Iterator[list[_Line]]:
    """Yields the status again and again. Only a failure of the first call ends it; later ones are shown."""
    yield _fetch(namespace, form)
    while True:
        time.sleep(WATCH_EVERY)
        try:
            yield _fetch(namespace, form)
        except Failure as error:
            yield [_Line(printable(error.message), "red")]


def _print(lines: list[_Line]) -> None:
    for line in lines:
        click.secho(line.text, fg=line.colour or None)


def _show_on_one_screen(updates: Iterator[list[_Line]]) -> None:
    from rich.live import Live
    from rich.text import Text

    lines = next(updates)  # before the screen is taken over, so that a failure leaves it alone
    with Live(auto_refresh=False, screen=True) as live:
        while True:
            texts = [Text(line.text, line.colour) for line in lines]
            live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(texts), refresh=True)
            lines = next(updates)


def _notices(reply: dict[str, Any]) -> list[_Line]:
    """What concerns the whole server."""
    lines = [_Line(printable(problem), "red") for problem in reply["Problems"]]
    lines += [_Line(printable(note), "yellow") for note in reply["Notes"]]
    lines += [_Line(printable(pause["Sentence"]), "yellow") for pause in reply["Pauses"]]
    if reply["DryRun"]:
        lines.append(_Line("This server is a dry run, and changes nothing.", "yellow"))
    return lines


def _table(groups: list[dict[str, Any]]) -> list[_Line]:
    if not groups:
        return []
    rows = [_TITLES, *map(_row, groups)]
    namespaces = {group["Namespace"] for group in groups}
    if len(namespaces) == 1 and "@pools" not in namespaces:
        rows = [row[1:] for row in rows]
    header, *texts = columns(rows)
    lines = [_Line(header)]
    for group, text in zip(groups, texts, strict=True):
        lines.append(_Line(text, "red" if group["Trouble"] else ""))
    if sys.stdout.isatty() and any(group["Trouble"] for group in groups):
        lines.append(_Line("`sherpa explain JOB` says what to do about trouble."))
    return lines


def _first_steps(groups: list[dict[str, Any]]) -> list[_Line]:
    """What to try on a cluster with no policy. A job's sizes have a row without one."""
    if any(group["Kind"] != "size" for group in groups):
        return []
    if groups:
        return [
            _Line("A row with @sizes is about what a job's tasks reserve, which `sherpa sizes` shows."),
            _Line('No count is being scaled. For that, add sherpa_enabled = "true" to a task group\'s meta.'),
        ]
    return [
        _Line('No group has a policy. Add sherpa_enabled = "true" to a task group\'s meta.'),
        _Line("`sherpa sizes` needs none: it says what each task should reserve."),
    ]


def _row(group: dict[str, Any]) -> tuple[str, ...]:
    notes = [group["Summary"], *group["Findings"], *group["Warnings"], *group["OverrideNotes"]]
    return (
        group["Namespace"],
        f"{group['Job']}:{group['Group']}",
        _count(group["Count"]),
        _count(group["Min"]),
        _count(group["Max"]),
        _percentage(group["CPUPercent"], group["Estimated"]),
        _percentage(group["MemoryPercent"], group["Estimated"]),
        group["Reason"],
        " ".join(notes),
    )


def _count(count: int | None) -> str:
    return "-" if count is None else str(count)


def _percentage(percent: float | None, estimated: bool) -> str:
    if percent is None:
        return "-"
    return f"~{percent:.0f}%" if estimated else f"{percent:.0f}%"
