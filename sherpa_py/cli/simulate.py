"""`sherpa simulate`: try a policy on a load history."""

import json
from pathlib import Path
from typing import Any

import click

from sherpa_py.cli.base import Command, Failure, format_option
from sherpa_py.cli.output import print_json, print_pairs, say
from sherpa_py.cli.simulation_options import REPLAY_PARAMS, progress_bar, read_inputs
from sherpa_py.simulate import report, run
from sherpa_py.support.text import duration

_LONG_RUN = 2 * 86400


@click.command(
    cls=Command,
    params=list(REPLAY_PARAMS),
    examples=[
        "sherpa simulate policy.json --job shop",
        "sherpa simulate policy.json requests.csv --per-allocation 100",
        "sherpa simulate policy.json grafana.csv --per-allocation 40 --column api --report run.html",
        "sherpa simulate shop.nomad.hcl 'sum(rate(requests[2m]))' --prometheus http://127.0.0.1:9090 \\",
        "    --per-allocation 100",
    ],
)
@click.option("--report", "report_file", metavar="FILE.html", help="Also draw demand against capacity.")
@format_option
def simulate(startup: float, report_file: str | None, form: str, **given: Any) -> None:
    """Replay a load history through a policy.

    POLICY is a JSON policy or a job file. TRACE is a CSV file with a time and a load in each row, or a saved
    reply of Prometheus's query_range. Either may be - for standard input.

    With --job there is no TRACE: the server gives that job's own history. POLICY is then its present one,
    unless you give another.
    """
    inputs = read_inputs(**given)
    trace = inputs.trace
    per_allocation = inputs.per_allocation
    if report_file:
        _check_destination(report_file, inputs.files)

    with progress_bar("Simulating", trace.seconds, trace.seconds >= _LONG_RUN) as progress:
        outcome = run.simulate(inputs.spec, trace, per_allocation, startup, progress)
    notes = list(inputs.notes)
    needed_at_peak = max(trace.values) / per_allocation
    highest_count = max(count for _, count in outcome.counts)
    if needed_at_peak > highest_count >= inputs.spec.max_count:
        notes.append(
            f"the peak load would fill {needed_at_peak:,.1f} allocations, "
            f"and the max held the count at {highest_count}"
        )
    for note in notes:
        say(f"Note: {note}", err=True)

    if report_file:
        settings = _settings_to_show(inputs.document, per_allocation, startup)
        page = report.page(inputs.title, trace, outcome, per_allocation, settings, notes, inputs.past)
        _write_page(report_file, page)
    if form == "json":
        print_json(report.as_json(trace, outcome, inputs.past))
    else:
        print_pairs(report.figures(trace, outcome, inputs.past))


def _settings_to_show(policy: dict[str, Any], per_allocation: float, startup: float) -> list[tuple[str, str]]:
    settings = [("Load for each allocation", f"{per_allocation:g}"), ("Start-up", duration(startup))]
    for name, value in policy.items():
        if name == "Enabled":
            continue
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        settings.append((name, text))
    return settings


def _write_page(path: str, page: str) -> None:
    try:
        Path(path).write_text(page, encoding="utf-8")
    except OSError as error:
        raise Failure(f"can't write {path}: {error.strerror}") from None


def _check_destination(path: str, inputs: list[str]) -> None:
    """Refuses a report in a missing folder, or over an input. It comes before the run, which may be long."""
    input_files = [name for name in inputs if name != "-"]
    try:
        Path(path).absolute().parent.stat()
        if Path(path).exists() and any(map(Path(path).samefile, input_files)):
            raise Failure(f"the report would overwrite {path}, which is an input; choose another name")
    except OSError as error:
        raise Failure(f"can't write {path}: {error.strerror}") from None
