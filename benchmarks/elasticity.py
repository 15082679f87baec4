"""Target tracking beside models of other autoscalers: `python -m benchmarks.elasticity FOLDER`."""

import csv
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks import peers
from sherpa_py.cli.base import DURATION
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.policy.parse import from_json
from sherpa_py.simulate.plant import SimulatedRun, Trace
from sherpa_py.simulate.run import simulate
from sherpa_py.simulate.traces import read_trace
from sherpa_py.support.text import printable
from sherpa_py.support.values import MAX_COUNT

TARGET = 70
MEAN_ALLOCATIONS = 20
COST_TOLERANCE = 0.005
# Above about 90, CPU that stops at 100% never leaves the HPA's tolerance.
HPA_TARGETS = (5.0, 90.0)


class Comparison(NamedTuple):
    sherpa: SimulatedRun
    matched_hpa: SimulatedRun
    matched_target: float
    hpa: SimulatedRun
    nomad_autoscaler: SimulatedRun
    old_sherpa: SimulatedRun


def series(folder: Path) -> Iterator[tuple[str, Trace]]:
    """Every load in the folder's files, which have a header, and the time in their first column."""
    for path in sorted(folder.glob("*.csv")):
        data = path.read_bytes()
        columns = next(csv.reader(data.decode(errors="replace").splitlines()), [])[1:]
        for column in columns if len(columns) > 1 else [None]:
            try:
                yield printable(f"{path.stem} {column or ''}".strip()), read_trace(data, column)
            except ValueError as error:
                raise click.ClickException(f"{printable(path.name)}: {error}") from None


def prepared(trace: Trace, half: str) -> Trace:
    """One half of the trace, in allocations, with a mean over time of `MEAN_ALLOCATIONS`."""
    middle = bisect_left(trace.times, trace.times[0] + trace.seconds / 2)
    part = slice(middle + 1) if half == "first" else slice(middle, None)
    times, loads = trace.times[part], trace.values[part]
    total = sum(
        (a + b) / 2 * (end - begin) for (begin, a), (end, b) in pairwise(zip(times, loads, strict=True))
    )
    if not total:
        raise ValueError(f"its {half} half has no load")
    scale = MEAN_ALLOCATIONS * (times[-1] - times[0]) / total
    return Trace(times, tuple(load * scale for load in loads))


def cost(outcome: SimulatedRun) -> float:
    assert outcome.cost_ratio is not None
    return outcome.cost_ratio


def compare(trace: Trace, startup: float) -> Comparison:
    policy = from_json({"MinCount": 1, "MaxCount": MAX_COUNT, "TargetCPUPercentage": TARGET}).spec_as(
        GroupSpec
    )
    assert policy
    ours = simulate(policy, trace, 1, startup)
    hpa = peers.hpa(trace, startup, TARGET)
    target, matched = _hpa_at_cost(trace, startup, cost(ours), hpa)
    others = peers.nomad_autoscaler(trace, startup, TARGET), peers.old_sherpa(trace, startup)
    return Comparison(ours, matched, target, hpa, *others)


def _hpa_at_cost(
    trace: Trace, startup: float, wanted: float, at_default: SimulatedRun
) -> tuple[float, SimulatedRun]:
    """The HPA's target that costs most nearly the same. Cost is roughly inverse to the target."""
    target: float = TARGET
    low, high = HPA_TARGETS
    tried = {target: at_default}
    while abs((ratio := cost(tried[target]) / wanted) - 1) > COST_TOLERANCE and len(tried) < 12:
        low, high = (target, high) if ratio > 1 else (low, target)
        target = target * ratio if low < target * ratio < high else (low + high) / 2
        tried[target] = peers.hpa(trace, startup, target)
    return min(tried.items(), key=lambda item: abs(cost(item[1]) - wanted))


def _row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")


def _header(*cells: str) -> None:
    _row(*cells)
    click.echo("|---" * len(cells) + "|")


def _figures(outcome: SimulatedRun) -> str:
    return f"{outcome.unserved_percent:.3f}% / {cost(outcome):.2f} / {outcome.actions}"


def _share(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.2f}" if theirs else "both 0" if not ours else "HPA 0"


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--half", type=click.Choice(["first", "second"]), default="second", help="Tune on the first.")
@click.option("--startup", "startups", type=DURATION, multiple=True, default=["30s", "120s"])
def main(folder: Path, half: str, startups: tuple[float, ...]) -> None:
    """Replay every CSV trace in FOLDER, and print Markdown tables."""
    traces = {}
    for name, trace in series(folder):
        try:
            traces[name] = prepared(trace, half)
        except ValueError as error:
            raise click.ClickException(f"{name}: {error}") from None
    if not traces:
        raise click.ClickException(f"{folder} holds no .csv file")

    click.echo(f"Unserved demand / cost / actions, on the {half} half of each trace\n")
    _header("Trace", "Start-up", "Sherpa", "HPA at our cost", "HPA at 70", "nomad-autoscaler", "Sherpa 0.4.2")
    shares = []
    for startup in startups:
        for name, trace in traces.items():
            ours, matched, target, hpa, *others = compare(trace, startup)
            case = name, f"{startup:g} s"
            tuned = f"{_figures(matched)} (target {target:.0f})"
            _row(*case, _figures(ours), tuned, *map(_figures, (hpa, *others)))
            unserved = _share(ours.unserved_percent, matched.unserved_percent)
            shares.append(
                (*case, unserved, _share(ours.actions, matched.actions), _share(cost(ours), cost(hpa)))
            )

    click.echo("\nSherpa's figure over the HPA's\n")
    _header("Trace", "Start-up", "Unserved, at our cost", "Actions, at our cost", "Cost, both at 70")
    for row in shares:
        _row(*row)


if __name__ == "__main__":
    main()
