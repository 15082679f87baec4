"""A fixed heap above a memory target: the steps that lowered nothing are given back."""

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import MemoryStep
from sherpa_py.kinds.group.decide.stored import FixedHeap
from sherpa_py.model.readings import Unknown, Usage
from sherpa_py.scaling.spec import MEMORY, Role, Vote

MEMORY_MOVE = 2  # percentage points that count as a step having changed memory use
HEAP_MOVE = 5  # and as a heap not being fixed after all; more, or noise would repeat the steps


def fixed_heap(
    spec: GroupSpec,
    known: FixedHeap | None,
    steps: tuple[MemoryStep, ...],
    count: int,
    memory: Usage | Unknown,
) -> FixedHeap | None:
    """Returns the `known` heap while it stays fixed, or one that the memory `steps` have just shown."""
    if not any(rule.signal == MEMORY and rule.strategy.role is Role.TARGET for rule in spec.rules):
        return None
    if isinstance(memory, Unknown) or memory.answering < count:
        return known
    if known:
        still_fixed = abs(memory.percent - known.percent) <= HEAP_MOVE
        return known if still_fixed else None
    # Use that has risen may be load that grows as fast as the count.
    if len(steps) >= 2 and memory.percent <= steps[0].percent + MEMORY_MOVE:
        return FixedHeap(steps[0].count, count, memory.percent)
    return None


def discounted(vote: Vote, heap: FixedHeap, count: int) -> Vote:
    """Makes a memory target ask for the count from before its steps, and no more."""
    is_memory_target = vote.rule.signal == MEMORY and vote.role is Role.TARGET
    if not is_memory_target or vote.least <= heap.count:
        return vote
    wants = heap.count if count > heap.count else None
    return replace(vote, wants=wants, least=heap.count, futile=True)
