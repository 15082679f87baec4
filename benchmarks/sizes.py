"""Sherpa's sizes against models of two other rules: `python -m benchmarks.sizes TRACE`.

For each task and each day from the fourth on, a rule advises from all the days before, and that size is held
for the day. Sherpa's figures come from the product's own code. The others are short models of the published
rules of Kubernetes' Vertical Pod Autoscaler and of Robusta's KRR, and not those programs.
"""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from statistics import fmean, quantiles
from typing import NamedTuple

import click

from sherpa_py.kinds.size.decide.advice import advise
from sherpa_py.kinds.size.decide.days import DAY
from sherpa_py.kinds.size.decide.demand import Demand, demand_of
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Size
from sherpa_py.simulate.usage import UsageRow, read_usage

FIRST_DAYS = 3  # that are only learnt from
SHARE_OF_DAYS_OVER = 0.7  # of the VPA's, at most
RESAMPLES = 2000
_BUCKET_ENDS = list(accumulate(10 * 1.05**number for number in range(250)))


class DayOfUse(NamedTuple):
    times: list[float]
    cpu: list[float]
    memory: list[float]


class DaySize(NamedTuple):
    cpu: float
    memory: float


class Score(NamedTuple):
    memory_slack: float
    days_over: int
    cpu_slack: float
    time_over: float
    resizes: int  # days on which a task's size differs from that of the day before


SizingRule = Callable[[Sequence[DayOfUse]], Iterator[DaySize]]  # gives a size for each day that is scored


def days_of(rows: Sequence[UsageRow]) -> list[DayOfUse]:
    days = []
    for _, of_day in groupby(rows, key=lambda row: (row.time - rows[0].time) // DAY):
        day = DayOfUse([], [], [])
        for time, cpu, memory in of_day:
            if cpu is None or memory is None:
                raise click.ClickException("the trace must have no empty cells")
            day.times.append(time)
            day.cpu.append(cpu)
            day.memory.append(memory)
        days.append(day)
    return days


def percentile_95(values: Sequence[float]) -> float:
    return quantiles(values, n=20, method="inclusive")[-1]


def _demands(days: Sequence[DayOfUse]) -> Iterator[Demand]:
    model = UsageModel()
    for seen, day in enumerate(days[:-1], 1):
        for time, cpu, memory in zip(*day, strict=True):
            model.add(time, cpu, memory)
        if seen >= FIRST_DAYS:
            yield demand_of(model, day.times[-1])


def _advised(demand: Demand, reserved: Size | None) -> Size:
    advised = advise(demand, reserved, {}, oversubscribed=False).advised
    if advised.CPU is None or advised.MemoryMB is None:
        raise click.ClickException("the trace must have a sample in every hour")
    return Size(advised.CPU, advised.MemoryMB)


def sherpa_afresh(days: Sequence[DayOfUse]) -> Iterator[DaySize]:
    """What `sherpa sizes --history` prints each day, which knows of no reservation."""
    for demand in _demands(days):
        size = _advised(demand, None)
        yield DaySize(size.cpu, size.memory)


def sherpa_applied(days: Sequence[DayOfUse]) -> Iterator[DaySize]:
    """Each day's advice is the next day's reservation, so small changes are not made."""
    size = None
    for demand in _demands(days):
        size = _advised(demand, size)
        yield DaySize(size.cpu, size.memory)


def _vpa_size(samples: Sequence[tuple[float, float]]) -> float:
    """The end of the bucket of the 90th percentile, plus 15%. A sample is a value and its age in days."""
    ordered = sorted(samples)
    weights = list(accumulate(0.5**age for _, age in ordered))
    value, _ = ordered[bisect_right(weights, 0.9 * weights[-1])]
    return 1.15 * _BUCKET_ENDS[bisect_right(_BUCKET_ENDS, value)]


def vpa(days: Sequence[DayOfUse]) -> Iterator[DaySize]:
    for seen in range(FIRST_DAYS, len(days)):
        now = days[seen].times[0]
        cpu: list[tuple[float, float]] = []
        peaks = []
        for day in days[:seen]:
            ages = [(now - time) / DAY for time in day.times]
            cpu += zip(day.cpu, ages, strict=True)
            peaks.append((max(day.memory), ages[0]))
        yield DaySize(_vpa_size(cpu), _vpa_size(peaks))


def krr(days: Sequence[DayOfUse]) -> Iterator[DaySize]:
    for seen in range(FIRST_DAYS, len(days)):
        cpu = [value for day in days[:seen] for value in day.cpu]
        peak = max(max(day.memory) for day in days[:seen])
        yield DaySize(percentile_95(cpu), 1.15 * peak)


RULES: dict[str, SizingRule] = {
    "Sherpa": sherpa_afresh,
    "Sherpa, applied each day": sherpa_applied,
    "VPA (model)": vpa,
    "KRR (model)": krr,
}


def score(rule: SizingRule, days: Sequence[DayOfUse]) -> Score:
    """Scores one task."""
    sizes = list(rule(days))
    held = list(zip(sizes, days[FIRST_DAYS:], strict=True))
    return Score(
        memory_slack=fmean(1 - percentile_95(day.memory) / size.memory for size, day in held),
        days_over=sum(max(day.memory) > size.memory for size, day in held),
        cpu_slack=fmean(1 - percentile_95(day.cpu) / size.cpu for size, day in held),
        time_over=fmean(value > size.cpu for size, day in held for value in day.cpu),
        resizes=sum(size != before for before, size in pairwise(sizes)),
    )


def overall(scores: Sequence[Score], tasks: Sequence[int]) -> Score:
    """Sums up the tasks with these numbers, which must all be of one length."""
    memory_slack, days_over, cpu_slack, time_over, resizes = zip(*(scores[n] for n in tasks), strict=True)
    return Score(fmean(memory_slack), sum(days_over), fmean(cpu_slack), fmean(time_over), sum(resizes))


def marks(ours: Score, theirs: Score) -> tuple[bool, bool, bool, bool]:
    """Which of the four marks against the VPA's rule are met."""
    return (
        ours.memory_slack <= theirs.memory_slack,
        ours.days_over <= round(SHARE_OF_DAYS_OVER * theirs.days_over, 6),
        ours.cpu_slack <= theirs.cpu_slack,
        ours.time_over <= theirs.time_over,
    )


def _print_scores(scores: dict[str, list[Score]], title: str, tasks: Sequence[int]) -> None:
    click.echo(f"| {title}, {len(tasks)} | Memory slack | Days over | CPU slack | Time over | Resizes |")
    click.echo("|---|--:|--:|--:|--:|--:|")
    for name, by_task in scores.items():
        total = overall(by_task, tasks)
        memory = f"{total.memory_slack:.3f} | {total.days_over}"
        cpu = f"{total.cpu_slack:.3f} | {total.time_over:.2%}"
        click.echo(f"| {name} | {memory} | {cpu} | {total.resizes} |")
    click.echo()


def _print_resampled(scores: dict[str, list[Score]], tasks: Sequence[int]) -> None:
    dice = random.Random(0)
    draws = [dice.choices(tasks, k=len(tasks)) for _ in range(RESAMPLES)]
    theirs = [overall(scores["VPA (model)"], draw) for draw in draws]
    click.echo(
        "| Marks met, tasks drawn anew | Memory slack | Days over | CPU slack | Time over | All four |"
    )
    click.echo("|---|--:|--:|--:|--:|--:|")
    for name in ("Sherpa", "Sherpa, applied each day"):
        met = [marks(overall(scores[name], draw), vpas) for draw, vpas in zip(draws, theirs, strict=True)]
        shares = [*map(fmean, zip(*met, strict=True)), fmean(map(all, met))]
        click.echo(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |")


@click.command()
@click.argument("trace", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(trace: Path) -> None:
    """Score each rule on TRACE, a table of timestamp,task,cpu,memory."""
    history = read_usage(trace.read_bytes())
    tasks = [days_of(history[name]) for name in sorted(history)]
    scores = {name: [score(rule, days) for days in tasks] for name, rule in RULES.items()}
    numbers = range(len(tasks))
    _print_scores(scores, "All tasks", numbers)
    _print_scores(scores, "Tasks that the margins were chosen on", numbers[::2])
    _print_scores(scores, "The other tasks", numbers[1::2])
    _print_resampled(scores, numbers)


if __name__ == "__main__":
    main()
