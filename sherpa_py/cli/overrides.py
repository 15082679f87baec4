"""`sherpa pause`, `sherpa pin`, and the commands that end them."""

from typing import Any, NamedTuple

import click
import msgspec

from sherpa_py.cli.base import COUNT, DURATION, Command, GroupOption
from sherpa_py.cli.client import call, group_option, namespace_option, route
from sherpa_py.cli.output import say
from sherpa_py.model.keys import whole_namespace
from sherpa_py.model.limits import Override, lasting, pinned_to

_for_option = click.option("--for", type=DURATION, help="End by itself after this long, such as 1h.")
_reason_option = click.option("--reason", help="A note for whoever reads the status.")
_all_option = click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Every job in every namespace, or in the one that --namespace names.",
)


class _Scope(NamedTuple):
    """What a command covers."""

    words: str
    path: str  # of the command's route
    namespace: str | None = None  # for the query


def _scope(verb: str, job: str | None, group: str | None, namespace: str | None, everything: bool) -> _Scope:
    """A command must be given either a job or `--all`, so that a name left out never widens it."""
    if job is not None and not everything:
        return _Scope(f"{job}:{group}" if group else job, route(verb, job, group), namespace)
    if not everything or job is not None or group is not None:
        raise click.UsageError("name a job, or give --all for every job, or --all --namespace NAME")
    if namespace in (None, "*"):
        return _Scope("every job", route(verb))
    if not namespace:
        raise click.UsageError("--namespace is empty; leave it out to cover every namespace")
    return _Scope(whole_namespace(namespace).scope_in_words, route("namespace", namespace, verb))


def _override(document: dict[str, Any]) -> Override:
    return msgspec.convert(document, Override)


@click.command(
    cls=Command,
    examples=[
        'sherpa pause shop --for 1h --reason "database migration"',
        "sherpa pause --all",
        "sherpa pause --all --namespace payments",
    ],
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
    """Stop all scaling of a group, a job, a namespace or everything, by requests too."""
    scope = _scope("pause", job, group_name, namespace, everything)
    reply = call("POST", scope.path, body, namespace=scope.namespace)
    say(f"Paused {scope.words} {lasting(_override(reply))}.")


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
    pinned = _override(reply)
    say(f"Pinned {job}:{reply['Group']} to {pinned_to(pinned)} {lasting(pinned)}.")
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

    examples = [f"sherpa {verb} shop", f"sherpa {verb} --all", f"sherpa {verb} --all --namespace payments"]

    @click.command(verb, cls=Command, help=meaning, examples=examples)
    @click.argument("job", required=False)
    @group_option
    @_all_option
    @click.option("--only", is_flag=True, help="Leave those that were set for anything within what is named.")
    @click.option("--reason", help="A note for the audit trail.")
    @namespace_option
    def command(
        job: str | None,
        group_name: str | None,
        everything: bool,
        only: bool,
        reason: str | None,
        namespace: str | None,
    ) -> None:
        scope = _scope(verb, job, group_name, namespace, everything)
        reply = call("POST", scope.path, None, namespace=scope.namespace, reason=reason, only=only or None)
        if reply["Ended"]:
            say(f"{past_tense} {scope.words}.")
        else:
            say(f"There was no {kinds} to end for {scope.words}.")
        for ended in reply["Overrides"]:
            say(_ended_in_words(ended), err=True)  # apart from what scripts read
        if reply["StillPaused"] and verb != "unpin":
            say("A wider pause still covers it; `sherpa status` shows which.")

    return command


def _ended_in_words(ended: dict[str, Any]) -> str:
    label = ":".join(filter(None, (ended["Job"], ended["Group"])))
    covered = "every job"
    if label:
        covered = f"{label} in {ended['Namespace']}"
    elif ended["Namespace"]:
        covered = whole_namespace(ended["Namespace"]).scope_in_words
    return f"Ended the {ended['Kind']} of {covered}, set {lasting(_override(ended['Override']))}."


resume = _ending_command(
    "resume",
    "Resumed",
    "pause or pin",
    "End the pauses and pins of a group, of a job and its groups, of a namespace, or of everything.",
)
unpause = _ending_command("unpause", "Unpaused", "pause", "End pauses, and leave pins as they are.")
unpin = _ending_command("unpin", "Unpinned", "pin", "End pins, and leave pauses as they are.")
