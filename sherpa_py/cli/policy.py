"""`sherpa policy`."""

from typing import Any

import click

from sherpa_py.cli.base import EXIT_FAULTS, Failure, Group, format_option
from sherpa_py.cli.client import RefusedError, call, namespace_option, route
from sherpa_py.cli.files import read_file
from sherpa_py.cli.flags import CROSS_NAMESPACE_FLAG
from sherpa_py.cli.output import print_columns, print_json, print_pairs, say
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

_group_option = click.option("--policy-group-name", "group", help="Act on this task group alone.")
_reason_option = click.option("--reason", help="A note for the audit trail.")


@click.group(cls=Group, examples=["sherpa policy list", "sherpa policy validate shop.nomad.hcl"])
def policy() -> None:
    """Read, write and check scaling policies."""


def _invalid(namespace: str | None, job: str | None = None, group: str | None = None) -> list[str]:
    """The policy routes leave invalid policies out, so their faults come from the status."""
    try:
        if not namespace:
            watched = call("GET", route("system", "info")).get("Namespace", "")
            namespace = watched.partition(",")[0].replace("*", "default")
        rows = call("GET", route("status"), namespace=namespace)["Groups"]
    except RefusedError:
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
    """List the policies in force. Invalid ones are named on standard error."""
    jobs = call("GET", route("policies"), namespace=namespace) or {}
    if form == "json":
        print_json(jobs)
    else:
        every = namespace == "*"
        rows = [
            (space, f"{job}:{name}", *map(one.get, _COLUMNS))
            for space, in_it in (jobs if every else {"": jobs}).items()
            for job, groups in in_it.items()
            for name, one in groups.items()
        ]
        table = [("Namespace", "Job:Group", *_COLUMNS), *sorted(rows, key=lambda row: row[:2])]
        print_columns(table if every else [row[1:] for row in table])
    for line in _invalid(namespace):
        say(line, err=True)


@policy.command(examples=["sherpa policy read shop", "sherpa policy read shop --policy-group-name web"])
@click.argument("job")
@_group_option
@namespace_option
@format_option
def read(job: str, group: str | None, namespace: str | None, form: str) -> None:
    """Show a job's policies."""
    faults = _invalid(namespace, job, group)
    try:
        reply = call("GET", route("policy", job, group), namespace=namespace)
    except RefusedError as error:
        if error.status != 404:
            raise
        missing = f"no policy found for {job}{f':{group}' if group else ''}: {error.message}"
        raise Failure("; ".join(faults) or missing) from None
    if form == "json":
        print_json(reply)
    else:
        for name, one in sorted(({group: reply} if group else reply).items()):
            _print_policy(name, one)
    for line in faults:
        say(line, err=True)


def _print_policy(group: str, fields: dict[str, Any]) -> None:
    checks, schedules = fields.pop("ExternalChecks", None), fields.pop("Schedules", {})
    print_pairs([("Group", group), *fields.items(), *((f"Schedule {n}", s) for n, s in schedules.items())])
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


@policy.command(examples=["sherpa policy write shop policy.json --policy-group-name web"])
@click.argument("job")
@click.argument("file", type=click.Path(readable=False))
@_group_option
@_reason_option
@namespace_option
def write(job: str, file: str, group: str | None, reason: str | None, namespace: str | None) -> None:
    """Write policies from a JSON file.

    The file maps group names to policies, or with --policy-group-name, holds one policy.
    """
    from sherpa_py.policy.parse import from_request
    from sherpa_py.policy.zeros import without_nulls

    with values.faults_at(file, Failure):
        document = values.json_document(read_file(file))
        policies = from_request(document, group)
    body = without_nulls(document) if group else {name: without_nulls(one) for name, one in document.items()}
    call("POST", route("policy", job, group), body, namespace=namespace, reason=reason)
    for name, parsed in policies.items():
        for warning in parsed.warnings:
            say(f"Warning: {name}: {warning}", err=True)
    say(f"Successfully wrote job {'group ' if group else ''}scaling policy")


@policy.command(examples=["sherpa policy delete shop", "sherpa policy delete shop --policy-group-name web"])
@click.argument("job")
@_group_option
@_reason_option
@namespace_option
def delete(job: str, group: str | None, reason: str | None, namespace: str | None) -> None:
    """Delete policies that were written through the API."""
    call("DELETE", route("policy", job, group), namespace=namespace, reason=reason)
    say(f"Successfully deleted job {'group ' if group else ''}scaling policy")


@policy.command(
    params=[CROSS_NAMESPACE_FLAG],
    examples=[
        "sherpa policy validate policy.json jobs/*.nomad.hcl",
        "sherpa policy validate --strict policies/*.hcl",
    ],
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--strict", is_flag=True, help="Also exit 1 for a warning, or for a policy with bounds alone.")
@click.option(
    "--config", multiple=True, metavar="PATH", help="An agent's configuration, whose labels the policies use."
)
@format_option
def validate(
    files: tuple[str, ...],
    strict: bool,
    config: tuple[str, ...],
    form: str,
    policy_allow_cross_namespace: bool,
) -> None:
    """Check policies, Nomad jobs and nomad-autoscaler's files. Exits 1 if any has a fault.

    It needs no Sherpa server. Job files in HCL are parsed by the Nomad at NOMAD_ADDR.
    """
    from sherpa_py.agent.config_files import load_config
    from sherpa_py.doctor.files import check_file, refuse_clashes
    from sherpa_py.policy.autoscaler.model import NO_CONFIG

    dialect = load_config(config).dialect if config else NO_CONFIG
    results = [check_file(file, strict, dialect, policy_allow_cross_namespace) for file in files]
    refuse_clashes(results)
    if form == "json":
        print_json([{"File": r.file, "Faults": r.faults, "Warnings": r.warnings} for r in results])
    for result in results if form == "text" else ():
        lines = [*(f"fault: {f}" for f in result.faults), *(f"warning: {w}" for w in result.warnings)]
        for line in lines or ["ok"]:
            say(f"{result.file}: {line}")
    if any(result.faults or (strict and result.warnings) for result in results):
        raise click.exceptions.Exit(EXIT_FAULTS)
