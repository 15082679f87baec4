"""`sherpa pause`, `sherpa pin`, and the commands that end them."""

from typing import Any

import click

from sherpa_py.cli.base import COUNT, DURATION, Command
from sherpa_py.cli.client import call, group_option, namespace_option, route
from sherpa_py.cli.output import say
from sherpa_py.cli.status import until

_for_option = click.option("--for", type=DURATION, help="End by itself after this long, such as 1h.")
_reason_option = click.option("--reason", help="A note for whoever reads the status.")
_all_option = click.option("--all", "everything", is_flag=True, help="Every job, in every namespace.")


def _scope(job: str | None, group: str | None, namespace: str | None, everything: bool) -> str:
    if everything == (job is not None) or (everything and (group is not None or namespace)):
        raise click.UsageError("name a job, or give --all by itself")
    return "every job" if everything else f"{job}:{group}" if group else str(job)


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
    scope = _scope(job, group_name, namespace, everything)
    reply = call("POST", route("pause", job, group_name), body, namespace=namespace)
    say(f"Paused {scope} {until(reply)}.")


@click.command(cls=Command, examples=['sherpa pin shop --group-name web --min 8 --for 2h --reason "launch"'])
@click.argument("job")
@click.option("--group-name", required=True, help="The task group to pin; for a node pool, nodes.")
@click.option("--min", type=COUNT, help="The floor.")
@click.option("--max", type=COUNT, help="The ceiling. A count above it comes down, whatever the load.")
@_for_option
@_reason_option
@namespace_option
def pin(job: str, group_name: str, namespace: str | None, **body: Any) -> None:
    """Override a group's floor, ceiling or both, with no redeploy."""
    low, high = body["min"], body["max"]
    if low is None and high is None:
        raise click.UsageError("give --min, --max or both")
    if low is not None and high is not None and low > high:
        raise click.UsageError(f"--min {low} is above --max {high}")
    reply = call("POST", route("pin", job, group_name), body, namespace=namespace)
    say(f"Pinned {job}:{group_name} {until(reply)}.")
    if "Waits" in reply:
        say(reply["Waits"])


def _ending(verb: str, kinds: str, meaning: str) -> click.Command:
    @click.command(verb, cls=Command, help=meaning, examples=[f"sherpa {verb} shop", f"sherpa {verb} --all"])
    @click.argument("job", required=False)
    @group_option
    @_all_option
    @click.option("--reason", help="A note for the audit trail.")
    @namespace_option
    def command(job: str | None, group_name: str | None, everything: bool, **query: str | None) -> None:
        scope = _scope(job, group_name, query["namespace"], everything)
        reply = call("POST", route(verb, job, group_name), None, **query)
        done = f"{verb.capitalize()}{'ned' if verb == 'unpin' else 'd'} {scope}."
        say(done if reply["Ended"] else f"There was no {kinds} to end for {scope}.")
        # On standard error, so that what `resume` prints for scripts stays as it was.
        for held in reply.get("Overrides", ()):
            label = ":".join(filter(None, (held["Job"], held["Group"])))
            covered = f"{label} in {held['Namespace']}" if label else "every job"
            say(f"Ended the {held['Kind']} of {covered}, set {until(held['Override'])}.", err=True)
        if reply["StillPaused"] and verb != "unpin":
            say(f"A wider pause still covers it; {verb} the whole job, or give --all.")

    return command


resume = _ending(
    "resume", "pause or pin", "End the pauses and pins of a group, of a job and its groups, or of everything."
)
unpause = _ending("unpause", "pause", "End pauses, and leave pins as they are.")
unpin = _ending("unpin", "pin", "End pins, and leave pauses as they are.")
