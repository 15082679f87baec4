"""`sherpa simulate`: try a policy on a load history."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from sherpa_py.cli.base import DURATION, Command, Failure, Typed, format_option
from sherpa_py.cli.files import read_file
from sherpa_py.cli.output import print_json, print_pairs, say
from sherpa_py.decide.spec import Spec
from sherpa_py.policy import parse
from sherpa_py.simulate import report, run
from sherpa_py.simulate.traces import read_trace
from sherpa_py.support import values
from sherpa_py.support.text import did_you_mean, duration, quoted

_LONG_RUN = 2 * 86400
_LARGEST_TRACE_MIB = 256


def _load(raw: object) -> float:
    fix = "write the load that one allocation serves at full CPU, such as 100"
    value = values.number(raw, fix)
    if not 1e-9 <= value <= 1e18:
        raise ValueError(fix)
    return value


@click.command(
    cls=Command,
    examples=[
        "sherpa simulate policy.json requests.csv --per-allocation 100",
        "sherpa simulate policy.json grafana.csv --per-allocation 40 --column api --report run.html",
    ],
)
@click.argument("policy_file", metavar="POLICY")
@click.argument("trace_file", metavar="TRACE.csv")
@click.option(
    "--per-allocation",
    type=Typed("number", _load),
    required=True,
    help="The load that one allocation serves at 100% CPU, in the trace's unit.",
)
@click.option(
    "--startup",
    type=DURATION,
    default="30s",
    show_default=True,
    help="How long an allocation takes to serve.",
)
@click.option(
    "--column", metavar="NAME", help="The column with the load, by name or number, if there are several."
)
@click.option(
    "--dates",
    type=click.Choice(["day-first", "month-first"], case_sensitive=False),
    help="How to read a date such as 01/02/2024, if the trace does not show it.",
)
@click.option("--group", metavar="NAME", help="The group to simulate, if POLICY holds several.")
@click.option("--report", "report_file", metavar="FILE.html", help="Also draw demand against capacity.")
@format_option
def simulate(
    policy_file: str,
    trace_file: str,
    per_allocation: float,
    startup: float,
    column: str | None,
    dates: str | None,
    group: str | None,
    report_file: str | None,
    form: str,
) -> None:
    """Replay a load history through a policy, with no server.

    POLICY is a JSON policy, and TRACE.csv has a time and a load in each row. Either may be - for
    standard input.
    """
    if policy_file == trace_file == "-":
        raise click.UsageError("only one of POLICY and TRACE.csv can be standard input")
    with _reading(policy_file):
        policy, document = _read_policy(read_file(policy_file), group)
    with _reading(trace_file):
        data = read_file(trace_file, _LARGEST_TRACE_MIB)
        trace = read_trace(data, column, dates == "day-first" if dates else None)
    with _reading(policy_file):
        policy, notes = run.modelled(policy, trace)
    if report_file:
        _check_destination(report_file, policy_file, trace_file)

    with _progress(trace.seconds) as progress:
        outcome = run.simulate(policy, trace, per_allocation, startup, progress)
    peak = max(trace.values) / per_allocation
    if peak > (most := max(count for _, count in outcome.counts)) >= policy.max_count:
        notes.append(
            f"the peak load would fill {peak:,.1f} allocations, and the max held the count at {most}"
        )
    for note in notes:
        say(f"Note: {note}", err=True)

    if report_file:
        settings = [("Load for each allocation", f"{per_allocation:g}"), ("Start-up", duration(startup))]
        settings += [
            (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for name, value in document.items()
            if name != "Enabled"
        ]
        title = f"{Path(policy_file).name} on {Path(trace_file).name}"
        try:
            page = report.page(title, trace, outcome, per_allocation, settings, notes)
            Path(report_file).write_text(page, encoding="utf-8")
        except OSError as error:
            raise Failure(f"can't write {report_file}: {error.strerror}") from None
    if form == "json":
        print_json(report.as_json(outcome))
    else:
        print_pairs(report.figures(trace, outcome))


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Failure(f"{'standard input' if path == '-' else path}: {error}") from None


def _read_policy(data: bytes, group: str | None) -> tuple[Spec, dict[str, object]]:
    document = values.json_document(data)
    if parse.holds_groups(document):
        names = ", ".join(map(quoted, document))
        if group is None and len(document) > 1:
            raise ValueError(f"it holds several groups; choose one with --group: {names}")
        if group is not None and group not in document:
            hint = did_you_mean(group, document) or f"; choose from {names}"
            raise ValueError(f"it has no group {quoted(group)}{hint}")
        document = document[next(iter(document)) if group is None else group]
    parsed = parse.from_json(document)
    if not parsed.spec:
        raise ValueError(parsed.problem)
    for warning in parsed.warnings:
        say(f"Warning: {warning}", err=True)
    return parsed.spec, parsed.document or {}


def _check_destination(path: str, *inputs: str) -> None:
    """Before the run, which may be long."""
    try:
        Path(path).absolute().parent.stat()
        if Path(path).exists() and any(name != "-" and Path(path).samefile(name) for name in inputs):
            raise Failure(f"the report would overwrite {path}, which is an input; choose another name")
    except OSError as error:
        raise Failure(f"can't write {path}: {error.strerror}") from None


@contextmanager
def _progress(seconds: float) -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=seconds < _LONG_RUN or not console.is_terminal
    ) as bar:
        task = bar.add_task("Simulating", total=seconds)
        yield lambda done: bar.update(task, completed=done)
