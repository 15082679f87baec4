"""Advice as the rows and totals of `sherpa sizes`, for a server's tasks and a file's alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sherpa_py.kinds.size.decide.advice import Advice
from sherpa_py.kinds.size.decide.documents import Figures, SizeList, Swing, TaskSize, Totals, Verdict
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Size


class Prices(NamedTuple):
    """What a reservation costs for a month."""

    cpu: float | None = None  # for 1,000 MHz
    memory: float | None = None  # for 1 GiB

    def of(self, cpu: int, memory: int) -> float | None:
        """Returns the price of so many MHz and MiB, or None if there is no price at all."""
        if self.cpu is None and self.memory is None:
            return None
        return round(cpu / 1000 * (self.cpu or 0) + memory / 1024 * (self.memory or 0), 2)


# Without prices, waste is ranked as clouds charge: a core of 2,500 MHz costs about as much as 7.5 GiB.
_USUAL_PRICES = Prices(cpu=3000, memory=1000)


def figures_of(size: Size) -> Figures:
    cpu = None if size.cores else size.cpu
    return Figures(cpu, size.memory, size.memory_max or None)


def task_size(
    advice: Advice,
    model: UsageModel,
    reserved: Size | None,
    allocations: int,
    prices: Prices,
    with_use: bool,
    namespace: str | None,
    job: str | None,
    group: str | None,
    task: str,
) -> TaskSize:
    """`with_use` adds the points of the chart."""
    before = figures_of(reserved) if reserved else Figures()
    saved_cpu = allocations * _saved(before.CPU, advice.provisional.CPU or advice.advised.CPU)
    saved_memory = allocations * _saved(
        before.MemoryMB, advice.provisional.MemoryMB or advice.advised.MemoryMB
    )
    return TaskSize(
        Namespace=namespace,
        Job=job,
        Group=group,
        Task=task,
        CPU=advice.advised.CPU,
        MemoryMB=advice.advised.MemoryMB,
        MemoryMaxMB=advice.advised.MemoryMaxMB,
        Verdict=advice.verdict,
        Allocations=allocations,
        Reserved=before,
        Used=advice.used,
        Provisional=advice.provisional,
        ReadyAt=advice.ready_at,
        SavedCPU=saved_cpu,
        SavedMemoryMB=saved_memory,
        SavedMoney=prices.of(saved_cpu, saved_memory) if reserved else None,
        Why=list(advice.why),
        Use=model.points() if with_use else [],
    )


def size_list(
    tasks: Iterable[TaskSize], swings: Iterable[Swing], notes: Iterable[str], prices: Prices
) -> SizeList:
    """Puts the tasks at risk first, the one that lacks most at the top, and then the largest waste."""
    weights = prices if prices.cpu and prices.memory else _USUAL_PRICES
    ordered = sorted(tasks, key=lambda task: _rank(task, weights))
    return SizeList(Tasks=ordered, Swings=list(swings), Totals=_totals(ordered), Notes=list(notes))


def _saved(before: int | None, after: int | None) -> int:
    if before is None or after is None:
        return 0
    return before - after


def _rank(task: TaskSize, weights: Prices) -> tuple[int, float, int, tuple[str, ...]]:
    name = (task.Namespace or "", task.Job or "", task.Group or "", task.Task)
    verdict = list(Verdict).index(task.Verdict)
    if task.Verdict is Verdict.AT_RISK:
        # Too little memory kills, and too little CPU only slows.
        return 0, min(task.SavedMemoryMB, 0), min(task.SavedCPU, 0), name
    waste = weights.of(task.SavedCPU, task.SavedMemoryMB) or 0
    return 1, -waste, verdict, name


def _totals(tasks: Sequence[TaskSize]) -> Totals:
    money = [task.SavedMoney for task in tasks if task.SavedMoney is not None]
    return Totals(
        Reserved=_summed([(task.Reserved, task.Allocations) for task in tasks]),
        Used=_summed([(task.Used, task.Allocations) for task in tasks]),
        SavedCPU=sum(task.SavedCPU for task in tasks),
        SavedMemoryMB=sum(task.SavedMemoryMB for task in tasks),
        SavedMoney=round(sum(money), 2) if money else None,
        ProvisionalCPU=sum(task.SavedCPU for task in tasks if task.Provisional.CPU),
        ProvisionalMemoryMB=sum(task.SavedMemoryMB for task in tasks if task.Provisional.MemoryMB),
    )


def _summed(counted: Sequence[tuple[Figures, int]]) -> Figures:
    """A figure that no task has stays unknown."""
    cpu = [figures.CPU * count for figures, count in counted if figures.CPU is not None]
    memory = [figures.MemoryMB * count for figures, count in counted if figures.MemoryMB is not None]
    return Figures(sum(cpu) if cpu else None, sum(memory) if memory else None)
