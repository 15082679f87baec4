"""`sherpa pause`, `sherpa pin`, and the commands that end them."""

from typing import Any

import click

from sherpa_py.cli.base import COUNT, DURATION, Command, GroupOption
from sherpa_py.cli.client import call, group_option, namespace_option, route
from sherpa_py.cli.output import say
from sherpa_py.cli.status import until

_for_option = click.option("--for", type=DURATION, help="End by itself after this long, such as 1h.")
_reason_option = click.option("--reason", help="A note for whoever reads the status.")
_all_option = click.option("--all", "everything", is_flag=True, help="Every job, in every namespace.")


def _scope_in_words(job: str | None, group: str | None, namespace: str | None, everything: bool) -> str:
    """Names what a command covers. It must be given either a job or `--all`."""
    names_something = job is not None or group is not None or namespace
    if everything and not names_something:
        return "every job"
    if everything or job is None:
        raise click.UsageError("name a job, or give --all by itself")
    return f"{job}:{group}" if group else job


@click.command(
    cls=Command, examples=['sherpa pause shop --for 1h --reason "database migration"', "sherpa pause --all"]
)
@click.argument("job", required=False)
@group_option
@_all_option
@_for_option
@_reason_option
@namespace_option
def pause(
    job: str | None, group_name: str | None, everything: bool, namespace: str | None, **body: Any
) -> None:
    """Stop all scaling of a job or group, by requests too."""
    scope = _scope_in_words(job, group_name, namespace, everything)
    reply = call("POST", route("pause", job, group_name), body, namespace=namespace)
    say(f"Paused {scope} {until(reply)}.")


@click.command(
    cls=Command,
    examples=[
        "sherpa pin workers --min 3",
        'sherpa pin shop --group web --min 8 --for 2h --reason "launch"',
    ],
)
@click.argument("job")
@click.option(
    "--group",
    "group_name",
    cls=GroupOption,
    help="The task group to pin, if several of the job's have a policy.",
)
@click.option("--min", type=COUNT, help="The floor.")
@click.option("--max", type=COUNT, help="The ceiling. A count above it comes down, whatever the load.")
@_for_option
@_reason_option
@namespace_option
def pin(job: str, group_name: str | None, namespace: str | None, **body: Any) -> None:
    """Override a group's floor, ceiling or both, with no redeploy.

    JOB may also be the name of a node pool.
    """
    _check_bounds(body["min"], body["max"])
    reply = call("POST", route("pin", job, group_name), body, namespace=namespace)
    say(f"Pinned {job}:{reply['Group']} {until(reply)}.")
    if "Waits" in reply:
        say(reply["Waits"])


def _check_bounds(floor: int | None, ceiling: int | None) -> None:
    if floor is None and ceiling is None:
        raise click.UsageError("give --min, --max or both")
    if floor is None or ceiling is None:
        return
    if floor > ceiling:
        raise click.UsageError(f"--min {floor} is above --max {ceiling}")


def _ending_command(verb: str, past_tense: str, kinds: str, meaning: str) -> click.Command:
    """Makes a command that ends overrides of these `kinds`, through the route that is named `verb`."""

    @click.command(verb, cls=Command, help=meaning, examples=[f"sherpa {verb} shop", f"sherpa {verb} --all"])
    @click.argument("job", required=False)
    @group_option
    @_all_option
    @click.option("--reason", help="A note for the audit trail.")
    @namespace_option
    def command(job: str | None, group_name: str | None, everything: bool, **query: str | None) -> None:
        scope = _scope_in_words(job, group_name, query["namespace"], everything)
        reply = call("POST", route(verb, job, group_name), None, **query)
        if reply["Ended"]:
            say(f"{past_tense} {scope}.")
        else:
            say(f"There was no {kinds} to end for {scope}.")
        for ended in reply["Overrides"]:
            say(_ended_in_words(ended), err=True)  # apart from what scripts read
        if reply["StillPaused"] and verb != "unpin":
            say(f"A wider pause still covers it; {verb} the whole job, or give --all.")

    return command


def _ended_in_words(ended: dict[str, Any]) -> str:
    label = ":".join(filter(None, (ended["Job"], ended["Group"])))
    covered = f"{label} in {ended['Namespace']}" if label else "every job"
    return f"Ended the {ended['Kind']} of {covered}, set {until(ended['Override'])}."


resume = _ending_command(
    "resume",
    "Resumed",
    "pause or pin",
    "End the pauses and pins of a group, of a job and its groups, or of everything.",
)
unpause = _ending_command("unpause", "Unpaused", "pause", "End pauses, and leave pins as they are.")
unpin = _ending_command("unpin", "Unpinned", "pin", "End pins, and leave pauses as they are.")
