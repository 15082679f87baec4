"""`sherpa policy validate`, the one policy command that works on files and needs no Sherpa server."""

import os
from typing import TYPE_CHECKING, Any

import click

from sherpa_py.cli.base import EXIT_FAULTS, Command, format_option
from sherpa_py.cli.flags import CROSS_NAMESPACE_FLAG
from sherpa_py.cli.output import print_json, say
from sherpa_py.support.files import read_bytes

if TYPE_CHECKING:
    from sherpa_py.doctor.files import CheckedFile
    from sherpa_py.doctor.job_variables import JobVariables
    from sherpa_py.doctor.preview import Matched


class _Assignment(click.ParamType[tuple[str, str]]):
    """NAME=VALUE. An error doesn't repeat it, since the value may be a secret."""

    name = "NAME=VALUE"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        name, equals, text = value.partition("=")
        if not equals or not name.strip():
            self.fail("write NAME=VALUE, as in -var image=shop:2", param, ctx)
        return name.strip(), text


@click.command(
    cls=Command,
    params=[CROSS_NAMESPACE_FLAG],
    examples=[
        "sherpa policy validate policy.json jobs/*.nomad.hcl",
        "sherpa policy validate --strict policies/*.hcl",
        "sherpa policy validate --policy-dir /etc/sherpa/policies web-tier.hcl",
        "sherpa policy validate -var-file prod.vars -var max=20 shop.nomad.hcl",
    ],
)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--strict", is_flag=True, help="Also exit 1 for a warning, or for a policy with bounds alone.")
@click.option(
    "--config",
    multiple=True,
    metavar="PATH",
    help="A configuration, against whose sources to check the queries.",
)
@click.option(
    "--policy-dir",
    type=click.Path(exists=True, file_okay=False),
    help="The server's policy folder, with whose defaults blocks to check jobs and other such files.",
)
@click.option(
    "--var",
    "-var",
    "assignments",
    type=_Assignment(),
    multiple=True,
    help="A variable for jobs in HCL. It repeats.",
)
@click.option(
    "--var-file",
    "-var-file",
    "variable_files",
    multiple=True,
    metavar="PATH",
    help="A file of them. It repeats.",
)
@format_option
def validate(
    files: tuple[str, ...],
    strict: bool,
    config: tuple[str, ...],
    policy_dir: str | None,
    assignments: tuple[tuple[str, str], ...],
    variable_files: tuple[str, ...],
    form: str,
    policy_allow_cross_namespace: bool,
) -> None:
    """Check policies, Nomad jobs and nomad-autoscaler's files. Exits 1 if any has a fault.

    It needs no Sherpa server. Job files in HCL are parsed by the Nomad at NOMAD_ADDR. Their variables
    come from NOMAD_VAR_NAME, then -var-file, then -var, as with `nomad job run`.

    For a file with defaults blocks, it lists the groups in that Nomad which they match, and what would
    change at once. With SHERPA_ADDR set, it also asks that server what it knows of them.
    """
    from sherpa_py.cli.validate_matches import defaults_in, find_matches, print_matches, refuse_cuts
    from sherpa_py.compat.nomad_autoscaler.config_files import load_config
    from sherpa_py.doctor.files import check_file, excuse_overflow_groups, refuse_clashes, refuse_shared_hosts
    from sherpa_py.doctor.job_variables import JobVariables
    from sherpa_py.policy.autoscaler.model import NO_CONFIG

    loaded = load_config(config) if config else None
    variables = JobVariables(os.environ)
    of_variables = {file: _read_variables(file, variables) for file in variable_files}
    variables.add_flags(assignments)
    dialect = loaded.dialect if loaded else NO_CONFIG
    defaults = defaults_in(policy_dir, dialect)
    results = [
        check_file(file, strict, loaded, policy_allow_cross_namespace, variables, defaults) for file in files
    ]
    refuse_clashes(results)
    if policy_dir:
        refuse_cuts(results, policy_dir, dialect)
    refuse_shared_hosts(results)
    excuse_overflow_groups(results)
    matches = find_matches(results, policy_dir, dialect, policy_allow_cross_namespace)
    _note_undeclared(variables, of_variables)
    results += (one for one in of_variables.values() if one.faults or one.warnings)
    if form == "json":
        print_json([_as_json(one, matches.get(one.file)) for one in results])
    else:
        for result in results:
            _print_result(result)
            print_matches(result.file, matches.get(result.file, ()))
            for note in result.notes:
                say(f"{result.file}: note: {note}")
    has_faults = any(result.faults for result in results)
    has_warnings = any(result.warnings for result in results)
    fails_for_a_warning = strict and has_warnings
    if has_faults or fails_for_a_warning:
        raise click.exceptions.Exit(EXIT_FAULTS)


def _read_variables(file: str, variables: "JobVariables") -> "CheckedFile":
    from sherpa_py.doctor.files import CheckedFile

    checked = CheckedFile(file)
    with checked.reading():
        variables.add_file(read_bytes(file), file)
    return checked


def _note_undeclared(variables: "JobVariables", by_origin: dict[str, "CheckedFile"]) -> None:
    """Nomad refuses a variable that its job does not declare. With no such job, it only has no use."""
    from sherpa_py.doctor.files import CheckedFile

    for origin, message in variables.undeclared():
        checked = by_origin.setdefault(origin, CheckedFile(origin))
        if variables.has_served_a_job:
            checked.refuse(message)
        else:
            checked.warn(message)


def _as_json(result: "CheckedFile", matched: "list[Matched] | None") -> dict[str, object]:
    import msgspec

    document: dict[str, object] = {"File": result.file, "Faults": result.faults, "Warnings": result.warnings}
    if result.selectors:
        document |= {"Notes": result.notes, "Matches": msgspec.to_builtins(matched)}
    return document


def _print_result(result: "CheckedFile") -> None:
    for fault in result.faults:
        say(f"{result.file}: fault: {fault}")
    for warning in result.warnings:
        say(f"{result.file}: warning: {warning}")
    if not result.faults and not result.warnings:
        say(f"{result.file}: ok")
