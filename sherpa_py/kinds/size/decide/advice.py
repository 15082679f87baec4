"""From what a task needs and what it reserves to the size that it should have.

A resource is raised when use has reached its reservation, which takes a few minutes of samples, or at once
after a kill. It is lowered only when every hour of the day has been seen, and the saving is worth a restart.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.kinds.size.decide.days import DAY
from sherpa_py.kinds.size.decide.demand import Demand, ResourceDemand, demand_of, rounded_up
from sherpa_py.kinds.size.decide.documents import Figures, Verdict
from sherpa_py.model.sizes import Kill, Resource, Size
from sherpa_py.support.text import duration, moment, plural, sentence

__all__ = ["Advice", "Demand", "advise", "demand_of"]

KILL_FACTOR = 1.25
KILL_STEP = 100  # MiB, at least
LIMIT_FACTOR = 1.5  # `memory_max` over `memory`
_NO_LIMIT = -1


class _Terms(NamedTuple):
    """How one resource is named, and which changes to it are worth a restart."""

    name: str
    unit: str
    figure: str
    risky_share: float  # of the reservation. Use from here on is a reason to raise it.
    evidence: int  # seconds of samples that a raise needs
    least_need: int  # Use that needs less than this beyond the reservation is no reason.
    least_raise_share: float
    least_cut: int
    least_cut_share: float


_CPU = _Terms(
    name="CPU",
    unit="MHz",
    figure="95th percentile",
    risky_share=1.0,
    evidence=600,
    least_need=25,
    least_raise_share=0,
    least_cut=50,
    least_cut_share=0.1,
)
_MEMORY = _Terms(
    name="memory",
    unit="MiB",
    figure="peak",
    risky_share=0.95,
    evidence=120,
    least_need=1,
    least_raise_share=0.1,
    least_cut=32,
    least_cut_share=0.1,
)


class Advice(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    advised: Figures  # as in `TaskSize`
    used: Figures
    provisional: Figures
    ready_at: float | None
    kill: Kill | None  # for which memory is raised; None once the reservation has been raised past it
    why: tuple[str, ...]


class _ResourceAdvice(NamedTuple):
    verdict: Verdict
    size: int | None
    why: tuple[str, ...]  # clauses
    provisional: int | None = None
    ready_at: float | None = None


def advise(
    demand: Demand, reserved: Size | None, held: Mapping[Resource, str], oversubscribed: bool
) -> Advice:
    """`held` says, in a clause, why a resource must stay as it is. Memory is raised after a kill even so."""
    kill = None
    if reserved is None:
        cpu = _without_reservation(_CPU, demand.cpu)
        memory = _without_reservation(_MEMORY, demand.memory)
    else:
        kill = _unanswered(demand.kill, reserved, oversubscribed)
        cpu = _for_cpu(demand, reserved, held.get("cpu"))
        memory = _for_memory(demand, reserved, held.get("memory"), kill)

    limit = _limit_for(memory.size, reserved, oversubscribed)
    provisional_limit = None
    if memory.provisional:
        provisional_limit = _limit_for(memory.provisional, reserved, oversubscribed)
    ready_at = max((part.ready_at for part in (cpu, memory) if part.ready_at), default=None)

    why = [*cpu.why, *memory.why]
    if kill:
        why = [*memory.why, *cpu.why]
    if reserved and limit != (reserved.memory_max or None):
        why.append(_why_limit(limit, oversubscribed))
    if ready_at:
        wait = "a provisional figure is advised once every hour of the day has been seen"
        why.append(f"{wait}, which is at {moment(ready_at)} if the task keeps running")
    return Advice(
        verdict=min(cpu.verdict, memory.verdict, key=list(Verdict).index),
        advised=Figures(cpu.size, memory.size, limit),
        used=Figures(_used(demand.cpu), _used(demand.memory)),
        provisional=Figures(cpu.provisional, memory.provisional, provisional_limit),
        ready_at=ready_at,
        kill=kill,
        why=tuple(map(sentence, why)),
    )


def _used(demand: ResourceDemand | None) -> int | None:
    return demand.used if demand else None


def _without_reservation(terms: _Terms, demand: ResourceDemand | None) -> _ResourceAdvice:
    if demand is None:
        return _without_samples(terms)
    use = _use(terms, demand)
    size = f"{demand.size} {terms.unit}"
    if demand.ready_at is None:
        return _ResourceAdvice(Verdict.FITS, demand.size, (f"{use}, so it needs {size}",))
    why = (f"{use}, so it provisionally needs {size}",)
    return _ResourceAdvice(Verdict.PROVISIONAL, None, why, demand.size, demand.ready_at)


def _without_samples(terms: _Terms) -> _ResourceAdvice:
    return _ResourceAdvice(Verdict.NO_DATA, None, (f"there is no sample of its {terms.name}",))


def _for_cpu(demand: Demand, reserved: Size, hold: str | None) -> _ResourceAdvice:
    if reserved.cores:
        why = f"it reserves {plural(reserved.cores, 'whole core')} in place of MHz, so it gets no CPU advice"
        return _ResourceAdvice(Verdict.NO_DATA, None, (why,))
    if demand.cpu is None:
        return _without_samples(_CPU)
    return _by_use(_CPU, demand.cpu, reserved.cpu, hold)


def _for_memory(demand: Demand, reserved: Size, hold: str | None, kill: Kill | None) -> _ResourceAdvice:
    """`kill` is the one that the reservation has not been raised past."""
    if kill:
        return _after_kill(kill, demand.memory)
    if demand.memory is None:
        return _without_samples(_MEMORY)
    if demand.kill is None or demand.memory.size >= _size_after(demand.kill):
        return _by_use(_MEMORY, demand.memory, reserved.memory, hold)
    least = _size_after(demand.kill)
    advice = _by_use(_MEMORY, demand.memory, reserved.memory, hold, least)
    why = f"it was killed for memory at {demand.kill.limit} MiB, so it is not lowered below {least} MiB"
    return advice._replace(why=(*advice.why, why))


def _unanswered(kill: Kill | None, reserved: Size, oversubscribed: bool) -> Kill | None:
    """Returns the kill unless the task's limit is now above the one that it hit."""
    if kill is None:
        return None
    limit = reserved.memory
    if oversubscribed:
        limit = max(limit, reserved.memory_max)
    has_no_limit = oversubscribed and reserved.memory_max == _NO_LIMIT
    if has_no_limit and not kill.unlimited:
        return None
    return kill if limit <= kill.limit else None


def _size_after(kill: Kill) -> int:
    return rounded_up(max(kill.limit * KILL_FACTOR, kill.limit + KILL_STEP))


def _after_kill(kill: Kill, demand: ResourceDemand | None) -> _ResourceAdvice:
    size = max(_size_after(kill), demand.size if demand else 0)
    cause = f"at its limit of {kill.limit} MiB"
    if kill.unlimited:
        cause = f"when its node ran out, and it reserved {kill.reserved} MiB"
    why = f"it was killed for memory {cause}, so raise memory to {size} MiB"
    return _ResourceAdvice(Verdict.AT_RISK, size, (why,))


def _by_use(
    terms: _Terms, demand: ResourceDemand, reserved: int, hold: str | None, least: int = 0
) -> _ResourceAdvice:
    """`least` is the lowest size that it may be cut to."""
    use = f"{_use(terms, demand)}, and it reserves {reserved}"
    is_short = demand.used >= terms.risky_share * reserved and demand.size - reserved >= terms.least_need
    is_at_risk = is_short and demand.watched >= terms.evidence
    if hold:
        verdict = Verdict.AT_RISK if is_at_risk else Verdict.FITS
        return _ResourceAdvice(verdict, reserved, (use, f"{terms.name} stays as it is: {hold}"))
    if is_at_risk:
        # Use that creeps up would otherwise cost a restart each day.
        size = max(demand.size, rounded_up(reserved * (1 + terms.least_raise_share)))
        return _ResourceAdvice(Verdict.AT_RISK, size, (f"{use}, so raise it to {size} {terms.unit}",))
    if is_short:
        why = f"{use}, but that may be its start: a raise needs {duration(terms.evidence)} of samples"
        return _ResourceAdvice(Verdict.FITS, reserved, (why,))
    if demand.is_lower_bound:
        why = f"{use}, but the readings are only a lower bound, so it stays as it is"
        return _ResourceAdvice(Verdict.FITS, reserved, (why,))

    size = max(demand.size, least)
    if reserved - size < max(terms.least_cut, terms.least_cut_share * reserved):
        return _ResourceAdvice(Verdict.FITS, reserved, (f"{use}; no change is worth a restart",))
    if demand.ready_at is None:
        return _ResourceAdvice(Verdict.OVERSIZED, size, (f"{use}, so lower it to {size} {terms.unit}",))
    why = f"{use}, so {size} {terms.unit} may do, provisionally"
    return _ResourceAdvice(Verdict.PROVISIONAL, reserved, (why,), size, demand.ready_at)


def _use(terms: _Terms, demand: ResourceDemand) -> str:
    span = f"over {plural(demand.days, 'day')}"
    if demand.has_fallen:
        span = f"in the {plural(demand.days, 'day')} since its use fell"
    elif demand.watched < DAY:
        span = f"over {duration(demand.watched // 60 * 60)}"
    return f"{terms.name}'s {terms.figure} is {demand.used} {terms.unit} {span}"


def _limit_for(memory: int | None, reserved: Size | None, oversubscribed: bool) -> int | None:
    """Returns the `memory_max` to go with that much memory. One that is set is never lowered."""
    if reserved is None:
        return None
    stays = memory == reserved.memory or reserved.memory_max == _NO_LIMIT
    if memory is None or stays:
        return reserved.memory_max or None
    if not oversubscribed:
        return max(reserved.memory_max, memory) if reserved.memory_max else None
    if reserved.memory_max and memory < reserved.memory:
        return reserved.memory_max
    return max(reserved.memory_max, rounded_up(memory * LIMIT_FACTOR))


def _why_limit(limit: int | None, oversubscribed: bool) -> str:
    if oversubscribed:
        return f"the cluster oversubscribes memory, so a memory_max of {limit} MiB gives it room for a burst"
    return f"memory_max rises to {limit} MiB, since Nomad takes none below memory"
