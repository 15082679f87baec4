"""`sherpa sizes apply`: show what a job's advice would change, ask, and have the server change it."""

import sys
from typing import TypeVar

import click
import msgspec

from sherpa_py.cli.base import EXIT_DECLINED, Command, Failure
from sherpa_py.cli.client import call, namespace_option, route
from sherpa_py.cli.output import print_pairs, say, say_wrapped
from sherpa_py.kinds.size.decide import display
from sherpa_py.kinds.size.decide.display import size_figure
from sherpa_py.kinds.size.decide.documents import Resized, ResizePlan, SizeList, TaskChange
from sherpa_py.support.text import printable

T = TypeVar("T")

_WHAT_FOLLOWS = (
    "The allocations of these groups restart, as the job's update block says, and the counts stay. "
    "The server takes the resize back if its deployment fails, or if a task that was given less "
    "is killed for memory within a day."
)


def document_of(reply: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(reply, kind)
    except msgspec.ValidationError as error:
        raise Failure(f"can't read the server's reply: {error}; use the same release as the server") from None


@click.command(
    cls=Command,
    examples=["sherpa sizes apply shop", 'sherpa sizes apply shop --yes --reason "monthly review"'],
)
@click.argument("job", required=False, metavar="JOB")
@click.option("--yes", "-y", is_flag=True, help="Don't ask.")
@click.option("--provisional", is_flag=True, help="Also apply the figures that are still provisional.")
@click.option("--reason", help="A note for the audit trail.")
@namespace_option
def apply(job: str | None, yes: bool, provisional: bool, reason: str | None, namespace: str | None) -> None:
    """Give a job's tasks the sizes that are advised, which restarts their allocations.

    It shows Nomad's plan and asks first. If the job changes meanwhile, nothing is applied. It does not wait
    for the deployment.
    """
    if job is None:
        raise click.UsageError('name the job to resize; to see a job "apply", run `sherpa sizes -- apply`')
    planned = call("POST", route("sizes", job, "plan"), {"Provisional": provisional}, namespace=namespace)
    plan = document_of(planned, ResizePlan)
    if not plan.Changes:
        _say_why_nothing_changes(job, namespace, plan)
        return
    _print_plan(job, plan)
    if not yes:
        _ask()
    request = {
        "JobModifyIndex": plan.JobModifyIndex,
        "Changes": planned["Changes"],
        "Provisional": provisional,
        "Reason": reason,
    }
    resized = document_of(call("POST", route("sizes", job, "apply"), request, namespace=namespace), Resized)
    say_wrapped(f"Nomad has the new sizes of {job}. This does not wait for its allocations to restart.")
    print_pairs([("ID", resized.ID), ("EvalID", resized.EvaluationID)])
    say_wrapped(display.JOB_FILE_WINS)


def _print_plan(job: str, plan: ResizePlan) -> None:
    for change in plan.Changes:
        click.secho(printable(f"{job}:{change.Group}/{change.Task}"), bold=True)
        for line in _settings_changed(change):
            say(f"  {line}")
    if plan.Plan:
        say()
        click.secho("Nomad's plan", bold=True)
    for line in plan.Plan:
        say_wrapped(line, "  ")
    say()
    _print_warnings(plan)
    say_wrapped(_WHAT_FOLLOWS)
    say()


def _settings_changed(change: TaskChange) -> list[str]:
    settings = [
        ("cpu", "MHz", change.From.CPU, change.To.CPU),
        ("memory", "MiB", change.From.MemoryMB, change.To.MemoryMB),
        ("memory_max", "MiB", change.From.MemoryMaxMB, change.To.MemoryMaxMB),
    ]
    return [
        f"{name:10}  {_size(before, unit)} -> {_size(after, unit)}"
        for name, unit, before, after in settings
        if before != after
    ]


def _size(size: int | None, unit: str) -> str:
    if not size:
        return "not set"
    return size_figure(size) if size == display.NO_LIMIT else f"{size:,} {unit}"


def _print_warnings(plan: ResizePlan) -> None:
    for warning in plan.Warnings:
        say_wrapped(" ".join(warning.split()), "Warning: ")


def _ask() -> None:
    """Returns if the user agrees, and ends the command if not."""
    if not _has_a_terminal():
        raise click.UsageError("nothing was changed, as there is no terminal to ask at; give --yes to apply")
    # On standard error, so that the question is seen even where the output goes to a file.
    if not click.confirm("Apply these sizes?", err=True):
        say("Nothing was changed.")
        click.get_current_context().exit(EXIT_DECLINED)


def _has_a_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _say_why_nothing_changes(job: str, namespace: str | None, plan: ResizePlan) -> None:
    listing = document_of(call("GET", route("sizes", job), namespace=namespace), SizeList)
    say_wrapped(f"There is nothing to apply to {job}.")
    for task in listing.Tasks:
        verdict = display.verdict_in_words(task)
        click.secho(printable(f"{display.label_of(task)} ({verdict})"), bold=True)
        for reason in task.Why:
            say_wrapped(reason, "  - ")
    _print_warnings(plan)
    for note in listing.Notes:
        say_wrapped(note, "Note: ")
    if any(map(display.is_provisional, listing.Tasks)):
        say_wrapped(display.APPLYING_PROVISIONALLY)
        say(f"  {display.apply_command(job, namespace, provisional=True)}")
