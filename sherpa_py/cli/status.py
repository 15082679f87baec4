"""`sherpa status` and `sherpa explain`."""

import json
import sys
import time
from typing import Any

import click

from sherpa_py.cli.base import Command, Failure, format_option
from sherpa_py.cli.client import call, group_option, namespace_option, route
from sherpa_py.cli.output import columns, print_json, say
from sherpa_py.support.text import moment, printable, quoted

WATCH_EVERY = 2


@click.command(
    cls=Command, examples=["sherpa status", "sherpa status --watch", "sherpa status --format json"]
)
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@click.option("--namespace", help="One namespace; by default, all that the server watches.")
@format_option
def status(watch: bool, namespace: str | None, form: str) -> None:
    """Show every group's count, load and last decision, trouble first."""

    def look(first: bool = False) -> list[tuple[str, str]]:
        try:
            reply = call("GET", route("status"), namespace=namespace)
        except Failure as error:
            if first:
                raise
            return [(printable(error.message), "red")]
        return _lines(reply) if form == "text" else [(json.dumps(reply, indent=2), "")]

    lines = look(first=True)
    if watch and form == "text" and sys.stdout.isatty():
        from rich.live import Live
        from rich.text import Text

        with Live(auto_refresh=False, screen=True) as live:
            while True:
                shown = Text("\n", no_wrap=True, overflow="ellipsis").join(Text(*line) for line in lines)
                live.update(shown, refresh=True)
                time.sleep(WATCH_EVERY)
                lines = look()
    while True:
        for text, colour in lines:
            click.secho(text, fg=colour or None)
        if not watch:
            return
        time.sleep(WATCH_EVERY)
        lines = look()


def _lines(reply: dict[str, Any]) -> list[tuple[str, str]]:
    """Each line with its colour."""
    lines = [(printable(problem), "red") for problem in reply["Problems"]]
    lines += [(printable(note), "yellow") for note in reply.get("Notes", ())]
    if reply["DryRun"]:
        lines.append(("This server is a dry run, and changes nothing.", "yellow"))
    groups = reply["Groups"]
    if not groups:
        return [*lines, ('No group has a policy. Add sherpa_enabled = "true" to a task group\'s meta.', "")]
    rows = [("Namespace", "Job:Group", "Count", "Min", "Max", "CPU", "Memory", "Reason", "Decision")]
    rows += map(_row, groups)
    namespaces = {group["Namespace"] for group in groups}
    several = len(namespaces) > 1 or "@pools" in namespaces
    colours = ["", *("red" if group["Trouble"] else "" for group in groups)]
    hint = (
        [("`sherpa explain JOB` says what to do about trouble.", "")]
        if "red" in colours and sys.stdout.isatty()
        else []
    )
    return [*lines, *zip(columns(row if several else row[1:] for row in rows), colours, strict=True), *hint]


def _row(group: dict[str, Any]) -> Any:
    notes = [group["Summary"], *group["Findings"], *group["Warnings"]]
    if group["Pause"] and group["Reason"] != "paused":
        notes.append(f"Paused {until(group['Pause'])}.")
    if group["Pin"]:
        notes.append(f"Pinned {until(group['Pin'])}.")
    counts = ("-" if group[name] is None else group[name] for name in ("Count", "Min", "Max"))
    about = "~" if group.get("Estimated") else ""
    usage = (
        "-" if group[name] is None else f"{about}{group[name]:.0f}%"
        for name in ("CPUPercent", "MemoryPercent")
    )
    return (
        group["Namespace"],
        f"{group['Job']}:{group['Group']}",
        *counts,
        *usage,
        group["Reason"],
        " ".join(notes),
    )


def until(override: dict[str, Any]) -> str:
    end = f"until {moment(override['Until'])}" if override["Until"] else "until it is resumed"
    return f"{end} ({quoted(override['Reason'], 500)})" if override["Reason"] else end


@click.command(cls=Command, examples=["sherpa explain shop", "sherpa explain shop --group-name web"])
@click.argument("job")
@group_option
@namespace_option
@format_option
def explain(job: str, group_name: str | None, namespace: str | None, form: str) -> None:
    """Say why a job's groups have the counts that they have."""
    reply = call("GET", route("explain", job, group_name), namespace=namespace)
    if form == "json":
        print_json(reply)
        return
    for group in reply["Groups"]:
        click.secho(printable(f"{group['Job']}:{group['Group']} ({group['Reason']})"), bold=True)
        for section in group["Explanation"]:
            say(f"  {section['Title']}")
            for sentence in section["Sentences"]:
                say(f"    {sentence}")
        say()
