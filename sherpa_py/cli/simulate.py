"""`sherpa simulate`: try a policy on a load history."""

import json
from pathlib import Path
from typing import Any

import click

from sherpa_py.cli.base import Command, Failure, format_option
from sherpa_py.cli.output import print_json, print_pairs, say
from sherpa_py.cli.replay import REPLAY_PARAMS, progress_bar, read_inputs
from sherpa_py.simulate import report, run
from sherpa_py.support.text import duration

_LONG_RUN = 2 * 86400


@click.command(
    cls=Command,
    params=list(REPLAY_PARAMS),
    examples=[
        "sherpa simulate policy.json requests.csv --per-allocation 100",
        "sherpa simulate policy.json grafana.csv --per-allocation 40 --column api --report run.html",
        "sherpa simulate shop.nomad.hcl 'sum(rate(requests[2m]))' --prometheus http://127.0.0.1:9090 \\",
        "    --per-allocation 100",
    ],
)
@click.option("--report", "report_file", metavar="FILE.html", help="Also draw demand against capacity.")
@format_option
def simulate(per_allocation: float, startup: float, report_file: str | None, form: str, **given: Any) -> None:
    """Replay a load history through a policy, with no server.

    POLICY is a JSON policy or a job file. TRACE is a CSV file with a time and a load in each row, or a saved
    reply of Prometheus's query_range. Either may be - for standard input.
    """
    policy_file, trace_file = given["policy_file"], given["trace_file"]
    policy, document, _, trace, notes = read_inputs(**given)
    if report_file:
        _check_destination(report_file, policy_file, *(() if given["address"] else (trace_file,)))

    with progress_bar("Simulating", trace.seconds, trace.seconds >= _LONG_RUN) as progress:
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
        title = f"{Path(policy_file).name} on {trace_file if given['address'] else Path(trace_file).name}"
        try:
            page = report.page(title, trace, outcome, per_allocation, settings, notes)
            Path(report_file).write_text(page, encoding="utf-8")
        except OSError as error:
            raise Failure(f"can't write {report_file}: {error.strerror}") from None
    if form == "json":
        print_json(report.as_json(outcome))
    else:
        print_pairs(report.figures(trace, outcome))


def _check_destination(path: str, *inputs: str) -> None:
    """Before the run, which may be long."""
    try:
        Path(path).absolute().parent.stat()
        if Path(path).exists() and any(name != "-" and Path(path).samefile(name) for name in inputs):
            raise Failure(f"the report would overwrite {path}, which is an input; choose another name")
    except OSError as error:
        raise Failure(f"can't write {path}: {error.strerror}") from None
