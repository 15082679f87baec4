"""`sherpa policy validate`, the one policy command that works on files and calls no Sherpa server."""

from typing import TYPE_CHECKING

import click

from sherpa_py.cli.base import EXIT_FAULTS, Command, format_option
from sherpa_py.cli.flags import CROSS_NAMESPACE_FLAG
from sherpa_py.cli.output import print_json, say

if TYPE_CHECKING:
    from sherpa_py.doctor.files import CheckedFile


@click.command(
    cls=Command,
    params=[CROSS_NAMESPACE_FLAG],
    examples=[
        "sherpa policy validate policy.json jobs/*.nomad.hcl",
        "sherpa policy validate --strict policies/*.hcl",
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
    from sherpa_py.compat.nomad_autoscaler.config_files import load_config
    from sherpa_py.doctor.files import check_file, refuse_clashes, refuse_shared_hosts

    loaded = load_config(config) if config else None
    results = [check_file(file, strict, loaded, policy_allow_cross_namespace) for file in files]
    refuse_clashes(results)
    refuse_shared_hosts(results)
    if form == "json":
        print_json([{"File": one.file, "Faults": one.faults, "Warnings": one.warnings} for one in results])
    else:
        for result in results:
            _print_result(result)
    has_faults = any(result.faults for result in results)
    has_warnings = any(result.warnings for result in results)
    fails_for_a_warning = strict and has_warnings
    if has_faults or fails_for_a_warning:
        raise click.exceptions.Exit(EXIT_FAULTS)


def _print_result(result: "CheckedFile") -> None:
    for fault in result.faults:
        say(f"{result.file}: fault: {fault}")
    for warning in result.warnings:
        say(f"{result.file}: warning: {warning}")
    if not result.faults and not result.warnings:
        say(f"{result.file}: ok")
