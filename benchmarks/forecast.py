"""What the forecast gains and costs: `python -m benchmarks.forecast FOLDER`."""

import random
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.elasticity import MEAN_ALLOCATIONS, TARGET, cost, series
from sherpa_py.cli.base import DURATION
from sherpa_py.kinds.group.decide.prediction import DAY
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.policy.parse import from_json
from sherpa_py.simulate.plant import SimulatedRun, Steps, Trace, scored
from sherpa_py.simulate.run import simulate
from sherpa_py.support.values import MAX_COUNT

WEEK = 7 * DAY


def working_days() -> Trace:
    """Two weeks from a Monday, with six times the load from 9 to 17 on five days, and 3% noise."""
    dice, times = random.Random(0), tuple(range(0, 2 * WEEK + 1, 60))
    busy = (time % WEEK < 5 * DAY and 9 <= time % DAY / 3600 < 17 for time in times)
    return Trace(times, tuple((6 if at_work else 1) * dice.gauss(1, 0.03) for at_work in busy))


def compare(trace: Trace, startup: float) -> Iterator[SimulatedRun]:
    """Without and with the forecast, on the second half. Both runs begin a week before it."""
    middle = trace.times[0] + trace.seconds / 2
    learning, measured = (bisect_left(trace.times, time) for time in (middle - WEEK, middle))
    per_allocation = sum(trace.values[measured:]) / len(trace.values[measured:]) / MEAN_ALLOCATIONS
    run, half = (Trace(trace.times[at:], trace.values[at:]) for at in (learning, measured))

    def cut(steps: Steps) -> Steps:
        start = half.times[0]
        return [(start, [n for at, n in steps if at <= start][-1]), *(s for s in steps if s[0] > start)]

    for forecast in (False, True):
        fields = {"MinCount": 1, "MaxCount": MAX_COUNT, "TargetCPUPercentage": TARGET, "Forecast": forecast}
        policy = from_json(fields).spec_as(GroupSpec)
        assert policy
        whole = simulate(policy, run, per_allocation, startup)
        yield scored(half, cut(whole.counts), cut(whole.servings), per_allocation)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--startup", type=DURATION, default="10m")
def main(folder: Path, startup: float) -> None:
    """Replay a working week and every CSV trace in FOLDER of about two weeks or more."""
    click.echo("| Trace | Unserved, without and with | Cost, without and with |\n|---|---|---|")
    for name, trace in (("working days", working_days()), *series(folder)):
        if trace.seconds >= 2 * WEEK - DAY:
            off, on = compare(trace, startup)
            unserved = f"{off.unserved_percent:.3f}%, {on.unserved_percent:.3f}%"
            click.echo(f"| {name} | {unserved} | {cost(off):.2f}, {cost(on):.2f} |")


if __name__ == "__main__":
    main()
