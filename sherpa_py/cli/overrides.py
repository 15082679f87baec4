"""`sherpa pause`, `sherpa pin` and `sherpa resume`."""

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
@click.option("--group-name", required=True, help="The task group to pin.")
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


@click.command(cls=Command, examples=["sherpa resume shop", "sherpa resume --all"])
@click.argument("job", required=False)
@group_option
@_all_option
@namespace_option
def resume(job: str | None, group_name: str | None, everything: bool, namespace: str | None) -> None:
    """End the pauses and pins of a group, of a job and its groups, or of everything."""
    scope = _scope(job, group_name, namespace, everything)
    reply = call("POST", route("resume", job, group_name), namespace=namespace)
    say(f"Resumed {scope}." if reply["Ended"] else f"There was no pause or pin to end for {scope}.")
    if reply["StillPaused"]:
        say("A wider pause still covers it; resume the whole job, or give --all.")
