"""Histories of a task's use, for the tests of sizes."""

from collections.abc import Callable

from sherpa_py.kinds.size.decide.advice import Advice, advise, demand_of
from sherpa_py.kinds.size.decide.days import DAY, HOUR
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.sizes import Size

MONDAY = 1704067200  # 2024-01-01 00:00 UTC
Use = float | None | Callable[[float], float | None]  # a function is given the days since MONDAY


def watch(
    model: UsageModel, start: float, end: float, cpu: Use, memory: Use, step: int = 900, partial: bool = False
) -> UsageModel:
    """Samples from `start` until before `end`, which are in days since MONDAY."""
    for second in range(round(start * DAY), round(end * DAY), step):
        cpu_now = cpu(second / DAY) if callable(cpu) else cpu
        memory_now = memory(second / DAY) if callable(memory) else memory
        model.add(MONDAY + second, cpu_now, memory_now, partial)
    return model


def watched(days: float, cpu: Use, memory: Use, step: int = 900) -> UsageModel:
    return watch(UsageModel(), 0, days, cpu, memory, step)


def office_hours(busy: float, quiet: float) -> Callable[[float], float]:
    return lambda day: busy if 9 * HOUR <= round(day % 1 * DAY) < 17 * HOUR else quiet


def advice_for(model: UsageModel, reserved: Size | None = None, oversubscribed: bool = False) -> Advice:
    return advise(demand_of(model, model.last_seen or MONDAY), reserved, {}, oversubscribed)


def sizes_for(model: UsageModel, reserved: Size | None = None) -> tuple[int | None, int | None]:
    advised = advice_for(model, reserved).advised
    return advised.CPU, advised.MemoryMB
