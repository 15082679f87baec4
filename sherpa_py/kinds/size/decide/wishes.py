"""From a task's advice to the size to give it: all of the advice, or what a policy allows."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.kinds.size.decide.advice import Advice, advise
from sherpa_py.kinds.size.decide.documents import Figures
from sherpa_py.kinds.size.decide.observation import TaskFacts
from sherpa_py.kinds.size.decide.stored import Setback
from sherpa_py.model.sizes import ResizePolicy, Resource, Size
from sherpa_py.support.text import moment

# Without a max in the policy, raises stop at so many times the owner's size, or a leak would fill its node.
MOST_GROWTH = 4
RELEASE_SEEN_AFTER = 24 * 3600
HOURS_TO_SEE = 23  # of the last 24; the present one may have no sample yet


def advice_for(facts: TaskFacts, setbacks: Sequence[Setback]) -> Advice:
    """The advice, without any change that has failed before."""
    advice = advise(facts.demand, facts.size, facts.held, facts.oversubscribed)
    wished = advised_size(facts.size, advice, provisional=True)
    repeats = {
        setback.resource: setback_in_words(setback)
        for setback in setbacks
        if _repeats(setback, facts.size, wished)
    }
    if not repeats:
        return advice
    return advise(facts.demand, facts.size, {**repeats, **facts.held}, facts.oversubscribed)


def setback_in_words(setback: Setback) -> str:
    verb = "lowering" if setback.was_lowered else "raising"
    return f"{verb} it was taken back on {moment(setback.time)}, as {setback.why}"


def advised_size(size: Size, advice: Advice, provisional: bool = False) -> Size:
    """The size with every advised figure, and if asked for, every provisional one."""
    advised = _with_figures(size, advice.advised)
    return _with_figures(advised, advice.provisional) if provisional else advised


def _with_figures(size: Size, figures: Figures) -> Size:
    cpu = size.cpu if size.cores else figures.CPU or size.cpu
    memory = figures.MemoryMB or size.memory
    return _valid(Size(cpu, memory, figures.MemoryMaxMB or size.memory_max, size.cores))


def _valid(size: Size) -> Size:
    """Nomad refuses a limit that is below the reservation."""
    if 0 < size.memory_max < size.memory:
        return replace(size, memory_max=size.memory)
    return size


def _repeats(setback: Setback, size: Size, wished: Size) -> bool:
    """Whether the resource is as far as it may go, and the wish would take it further."""
    present = size.of(setback.resource)
    if setback.was_lowered:
        return wished.of(setback.resource) < present <= setback.kept
    return wished.of(setback.resource) > present >= setback.kept


def has_seen_its_release(facts: TaskFacts, now: float) -> bool:
    """Whether the task has been sampled for a day as it is, so that the model knows this release."""
    has_run_for_a_day = facts.running_since is not None and now - facts.running_since >= RELEASE_SEEN_AFTER
    return has_run_for_a_day and facts.hours_seen >= HOURS_TO_SEE and not facts.is_partly_silent


class _Range(NamedTuple):
    least: int
    most: int

    def towards(self, present: int, wished: int) -> int:
        """A bound stops a change, and never causes one."""
        if wished > present:
            return max(min(wished, self.most), present)
        return min(max(wished, self.least), present)


def allowed_size(
    size: Size,
    wished: Size,
    policy: ResizePolicy,
    original: Size,
    setbacks: Sequence[Setback],
    may_lower: bool,
) -> Size:
    """How far towards the wished size the policy lets Sherpa go by itself."""
    original_limit = max(original.memory, original.memory_max)
    ranges: dict[Resource, _Range] = {
        "cpu": _Range(policy.min_cpu or 0, policy.max_cpu or MOST_GROWTH * original.cpu),
        "memory": _Range(policy.min_memory or 0, policy.max_memory or MOST_GROWTH * original_limit),
    }
    for resource, allowed in ranges.items():
        narrowed = _narrowed(allowed, [setback for setback in setbacks if setback.resource == resource])
        ranges[resource] = narrowed if may_lower else narrowed._replace(least=size.of(resource))

    cpu = ranges["cpu"].towards(size.cpu, wished.cpu)
    memory = ranges["memory"].towards(size.memory, wished.memory)
    memory_max = size.memory_max
    if memory != size.memory and wished.memory_max > size.memory_max:
        limit = ranges["memory"].towards(max(size.memory_max, memory), wished.memory_max)
        memory_max = limit if limit > memory else size.memory_max
    return _valid(Size(cpu, memory, memory_max, size.cores))


def _narrowed(allowed: _Range, setbacks: Sequence[Setback]) -> _Range:
    floors = [setback.kept for setback in setbacks if setback.was_lowered]
    ceilings = [setback.kept for setback in setbacks if not setback.was_lowered]
    return _Range(max([allowed.least, *floors]), min([allowed.most, *ceilings]))
