"""From a task's advice to the size to give it: all of the advice, or what a policy allows."""

from collections.abc import Sequence

from msgspec.structs import replace

from sherpa_py.kinds.size.decide.advice import Advice, advise
from sherpa_py.kinds.size.decide.documents import Figures
from sherpa_py.kinds.size.decide.observation import TaskFacts
from sherpa_py.kinds.size.decide.stored import Setback
from sherpa_py.kinds.size.decide.trials import amount
from sherpa_py.model.sizes import ResizePolicy, Size
from sherpa_py.support.text import moment

# Without a max in the policy, raises stop at so many times the owner's size, or a leak would fill its node.
MOST_GROWTH = 4
RELEASE_SEEN_AFTER = 24 * 3600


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


def _repeats(setback: Setback, size: Size, wished: Size) -> bool:
    change = amount(wished, setback.resource) - amount(size, setback.resource)
    return change < 0 if setback.was_lowered else change > 0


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


def has_seen_its_release(facts: TaskFacts, now: float) -> bool:
    """Whether the task has run for a day as it is. Until then, the model may know only its last release."""
    return facts.running_since is not None and now - facts.running_since >= RELEASE_SEEN_AFTER


def allowed_size(
    facts: TaskFacts,
    wished: Size,
    policy: ResizePolicy,
    original: Size,
    setbacks: Sequence[Setback],
    may_lower: bool,
) -> Size:
    """How far towards the wished size the policy lets Sherpa go by itself."""
    size = facts.size
    most_cpu = policy.max_cpu or MOST_GROWTH * original.cpu
    most_memory = policy.max_memory or MOST_GROWTH * max(original.memory, original.memory_max)
    # The advice raises memory after a kill whatever has failed, since an operator may try again.
    if any(setback.resource == "memory" and not setback.was_lowered for setback in setbacks):
        most_memory = size.memory

    cpu = _towards(size.cpu, wished.cpu, policy.min_cpu, most_cpu, may_lower)
    memory = _towards(size.memory, wished.memory, policy.min_memory, most_memory, may_lower)
    memory_max = size.memory_max
    has_other_limit = wished.memory_max != size.memory_max
    if has_other_limit and wished.memory_max > 0:
        limit = max(size.memory_max, size.memory)
        allowed = _towards(limit, wished.memory_max, policy.min_memory, most_memory, may_lower)
        memory_max = size.memory_max if allowed == limit else allowed
    return _valid(Size(cpu, memory, memory_max, size.cores))


def _towards(present: int, wished: int, least: int | None, most: int, may_lower: bool) -> int:
    """A bound stops a change, and never causes one."""
    if wished > present:
        return max(min(wished, most), present)
    if not may_lower:
        return present
    return min(max(wished, least or 0), present)
