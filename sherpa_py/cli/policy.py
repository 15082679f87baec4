"""`sherpa policy`."""

from typing import Any

import click

from sherpa_py.cli.base import CommandGroup, Failure, GroupOption, format_option
from sherpa_py.cli.client import ServerRefusedError, call, namespace_option, route
from sherpa_py.cli.files import read_file
from sherpa_py.cli.output import print_columns, print_json, print_pairs, say
from sherpa_py.cli.validate import validate
from sherpa_py.support import values

_COLUMNS = ("Enabled", "MinCount", "MaxCount", "Cooldown", "ScaleInCount", "ScaleOutCount")
_CHECK_COLUMNS = ("Enabled", "Provider", "ComparisonOperator", "ComparisonValue", "Action", "Query")
_EXAMPLE = {
    "Enabled": True,
    "MinCount": 2,
    "MaxCount": 10,
    "Cooldown": 180,
    "ScaleOutCount": 1,
    "ScaleInCount": 1,
    "ScaleOutCPUPercentageThreshold": 70,
    "ScaleOutMemoryPercentageThreshold": 80,
    "ScaleInCPUPercentageThreshold": 30,
    "ScaleInMemoryPercentageThreshold": 30,
}
_TARGET_EXAMPLE = {"Enabled": True, "MinCount": 2, "MaxCount": 10, "TargetCPUPercentage": 70}

_group_option = click.option("--group", cls=GroupOption, help="Act on this task group alone.")
_reason_option = click.option("--reason", help="A note for the audit trail.")


@click.group(cls=CommandGroup, examples=["sherpa policy list", "sherpa policy validate shop.nomad.hcl"])
def policy() -> None:
    """Read, write and check scaling policies."""


def _default_namespace() -> str:
    """The namespace that the server means where a request names none."""
    watched: str = call("GET", route("system", "info")).get("Namespace", "")  # Sherpa 0.4.2 names none
    return watched.partition(",")[0].replace("*", "default")


def _faults(namespace: str | None, job: str | None = None, group: str | None = None) -> list[str]:
    """A line for each fault of an invalid policy. The policy routes leave those out, so the status tells."""
    try:
        rows = call("GET", route("status"), namespace=namespace or _default_namespace())["Groups"]
    except ServerRefusedError:
        return []  # Sherpa 0.4.2 has no such route
    return [
        f"The policy of {row['Job']}:{row['Group']} is invalid: {fault}"
        for row in rows
        if job in (None, row["Job"]) and group in (None, row["Group"])
        for fault in row["Faults"]
    ]


@policy.command("list", examples=["sherpa policy list", "sherpa policy list --format json"])
@namespace_option
@format_option
def list_policies(namespace: str | None, form: str) -> None:
    """List the policies in force, with what each aims for. Invalid ones are named on standard error."""
    jobs = call("GET", route("policies"), namespace=namespace) or {}
    if form == "json":
        print_json(jobs)
    elif namespace == "*":
        rows = [(name, *row) for name in sorted(jobs) for row in _rows(jobs[name])]
        print_columns([("Namespace", "Job:Group", *_COLUMNS, "Targets"), *rows])
    else:
        print_columns([("Job:Group", *_COLUMNS, "Targets"), *_rows(jobs)])
    for line in _faults(namespace):
        say(line, err=True)


def _rows(jobs: dict[str, Any]) -> list[tuple[Any, ...]]:
    """The policies of one namespace, sorted by job and group."""
    rows = []
    for job, groups in jobs.items():
        for group, fields in groups.items():
            rows.append((f"{job}:{group}", *map(fields.get, _COLUMNS), _targets(fields)))
    return sorted(rows, key=lambda row: row[0])


def _targets(fields: dict[str, Any]) -> str:
    """What a policy aims for. The server says that of a `scaling` block, whose checks it doesn't show."""
    from sherpa_py.policy.aims import aims_of
    from sherpa_py.policy.parse import from_json
    from sherpa_py.scaling.spec import CountSpec

    if "Targets" in fields:
        return str(fields["Targets"])
    spec = from_json(fields).spec_as(CountSpec)
    return aims_of(spec) if spec else ""


@policy.command(examples=["sherpa policy read shop", "sherpa policy read shop --group web"])
@click.argument("job")
@_group_option
@namespace_option
@format_option
def read(job: str, group: str | None, namespace: str | None, form: str) -> None:
    """Show a job's policies."""
    faults = _faults(namespace, job, group)
    try:
        reply = call("GET", route("policy", job, group), namespace=namespace)
    except ServerRefusedError as error:
        if error.status != 404:
            raise
        label = f"{job}:{group}" if group else job
        missing = f"no policy found for {label}: {error.message}"
        raise Failure("; ".join(faults) or missing) from None
    if form == "json":
        print_json(reply)
    elif group:
        _print_policy(group, reply)
    else:
        for name in sorted(reply):
            _print_policy(name, reply[name])
    for line in faults:
        say(line, err=True)


def _print_policy(group: str, fields: dict[str, Any]) -> None:
    checks = fields.pop("ExternalChecks", None)
    schedules = [(f"Schedule {name}", terms) for name, terms in fields.pop("Schedules", {}).items()]
    print_pairs([("Group", group), *fields.items(), *schedules])
    if checks:
        say()
        rows = ((name, *map(check.get, _CHECK_COLUMNS)) for name, check in checks.items())
        print_columns([("External Check", *_CHECK_COLUMNS), *rows])
    say()


@policy.command(examples=["sherpa policy init --target > policy.json", "sherpa policy init"])
@click.option("--target", is_flag=True, help="Start from a CPU target, in place of thresholds.")
def init(target: bool) -> None:
    """Print an example policy for one group."""
    print_json(_TARGET_EXAMPLE if target else _EXAMPLE)


@policy.command(examples=["sherpa policy write shop policy.json --group web"])
@click.argument("job")
@click.argument("file", type=click.Path(readable=False))
@_group_option
@_reason_option
@namespace_option
def write(job: str, file: str, group: str | None, reason: str | None, namespace: str | None) -> None:
    """Write policies from a JSON file.

    The file maps group names to policies, or with --group, holds one policy. A policy for a job or
    a group that is not there yet is kept, with a warning.
    """
    from sherpa_py.compat.sherpa_0_4.zeros import without_nulls
    from sherpa_py.policy.parse import from_request

    with values.faults_at(file, Failure):
        document = values.json_document(read_file(file))
        policies = from_request(document, group)
    body = without_nulls(document) if group else {name: without_nulls(one) for name, one in document.items()}
    path = route("policy", job, group)
    reply = call("POST", path, body, namespace=namespace, reason=reason, warnings="true")
    of_the_file = [f"{name}: {warning}" for name, parsed in policies.items() for warning in parsed.warnings]
    of_the_job = reply["Warnings"] if reply else []  # Sherpa 0.4.2 sends none
    for warning in dict.fromkeys((*of_the_file, *of_the_job)):
        say(f"Warning: {warning}", err=True)
    say(f"Successfully wrote job {'group ' if group else ''}scaling policy")


@policy.command(examples=["sherpa policy delete shop", "sherpa policy delete shop --group web"])
@click.argument("job")
@_group_option
@_reason_option
@namespace_option
def delete(job: str, group: str | None, reason: str | None, namespace: str | None) -> None:
    """Delete policies that were written through the API."""
    call("DELETE", route("policy", job, group), namespace=namespace, reason=reason)
    say(f"Successfully deleted job {'group ' if group else ''}scaling policy")


policy.add_command(validate)
