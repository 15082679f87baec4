"""What each observation adds to a group's state, whatever is then decided.

`take_stock` runs before any vote. It sorts the count into allocations that serve, are on the way or fail,
which is the `Situation` that strategies see. It also moves on what spans several evaluations: how long
allocations have been missing, whether steps have lowered memory use, when to retry a failed deployment, and
whether a redeploy has lowered the count.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.heap import MEMORY_MOVE, fixed_heap
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState, MemoryStep
from sherpa_py.kinds.group.decide.stored import FixedHeap, StoredGroup
from sherpa_py.kinds.group.decide.unwritten_bounds import highest_count
from sherpa_py.model.allocations import STARTING_LIMIT, Phase
from sherpa_py.model.readings import Answer, Unknown, Usage
from sherpa_py.scaling.choice import Constraints
from sherpa_py.scaling.spec import Signal, Situation

LOWERED_REPORTED_FOR = 3600
REPLACED_WITHIN = 30  # seconds, for an allocation whose node has disconnected
FIRST_RETRY = 15
LONGEST_RETRY = 600


def since(began: float | None, holds: object, now: float) -> float | None:
    """Returns since when a condition has held, or None if it does not. `began` is the previous answer."""
    if not holds:
        return None
    return now if began is None else began


def take_stock(
    spec: GroupSpec, seen: GroupObservation, constraints: Constraints, state: GroupState, now: float
) -> tuple[Situation, GroupState]:
    """Returns the group's situation, and its state after this observation."""
    census = seen.census
    count = seen.count
    if state.stored.job_created not in (0, seen.job_created):
        state = GroupState(forecast=state.forecast)  # It is a new job under an old name.
    unplaced = seen.shortage.unplaced if seen.shortage else 0
    # Places with no allocation at all: just ordered, or lost with their node and about to be replaced.
    missing = max(count - census.serving - census.starting - census.failing - unplaced, 0)
    missing_since = since(state.missing_since, missing, now)
    overdue = 0 if missing_since is None else _overdue(missing, now - missing_since, seen.disconnected)

    steps = state.memory_steps
    heap = state.stored.fixed_heap
    if steps or heap:
        steps = _futile_steps(steps, heap, count, census.memory)
        heap = fixed_heap(spec, heap, steps, count, census.memory)

    # Steps are given back however small they were.
    giving_back = heap and count == heap.reached
    at = Situation(
        now,
        count,
        coming=census.starting + missing - overdue,
        warming=census.warming,
        failing=census.failing + overdue,
        startup=census.startup,
        since_scaled=now - constraints.last_scaled,
        smallest_step_in=1 if giving_back else spec.smallest_step_in(count),
        may_stop=spec.may_stop,
        unplaced=unplaced,
        time_of_day=constraints.time_of_day,
        finished=seen.finished,
    )

    retries, retry_at = _next_retry(seen, state, unplaced, now)
    stored = _to_store(spec, seen, state.stored, unplaced, now)
    if heap is not stored.fixed_heap:
        stored = replace(stored, fixed_heap=heap)
    # A new or rescheduled allocation serves until its second crash, so only more that go on serving end this.
    made_up = stored.made_up
    more_serve = made_up and census.serving > made_up.serving
    mended_since = since(state.mended_since, more_serve, now)
    mended = mended_since is not None and now - mended_since > STARTING_LIMIT
    done_making_up = made_up and (count <= made_up.count or mended)
    if done_making_up:
        stored = replace(stored, made_up=None)
    return at, replace(
        state,
        stored=stored,
        mended_since=mended_since,
        missing_since=missing_since,
        memory_steps=steps,
        retries=retries,
        retry_at=retry_at,
    )


def _overdue(missing: int, missing_for: float, disconnected: int) -> int:
    """Returns how many of the missing allocations no longer count as on the way."""
    if missing_for <= REPLACED_WITHIN:
        return 0
    if missing_for > STARTING_LIMIT:
        return missing
    return min(missing, disconnected)


def _futile_steps(
    steps: tuple[MemoryStep, ...], heap: FixedHeap | None, count: int, memory: Usage | Unknown
) -> tuple[MemoryStep, ...]:
    """Returns the steps out for memory that still stand and have not lowered its use."""
    if heap:
        return ()
    steps = tuple(step for step in steps if step.count < count)
    use_has_fallen = steps and isinstance(memory, Usage) and memory.percent < steps[-1].percent - MEMORY_MOVE
    return () if use_has_fallen else steps


def _next_retry(
    seen: GroupObservation, state: GroupState, unplaced: int, now: float
) -> tuple[int, float | None]:
    """Returns how many retries of a failed deployment have been planned, and when one is due, if any is.

    Once a deployment has failed, Nomad neither places nor replaces allocations until the next version.
    """
    census = seen.census
    unsettled = census.serving < seen.count or seen.deploying
    retries = state.retries if unsettled else 0
    stranded = seen.deployment_failed and (
        unplaced or any(a.phase is Phase.FAILED for a in census.allocations)
    )
    if not stranded:
        return retries, None
    if state.retry_at is not None:
        return retries, state.retry_at
    wait = min(FIRST_RETRY * 2 ** min(retries, 10), LONGEST_RETRY)
    return retries + 1, now + wait


def _lowered_by_redeploy(
    spec: GroupSpec, seen: GroupObservation, stored: StoredGroup, now: float
) -> tuple[int | None, float]:
    """Returns the count from which a redeploy lowered the group, and when. The count is None if none did."""
    scaling = seen.last_scaling
    lowered_from = stored.lowered_from
    lowered_at = stored.lowered_at
    if lowered_from is not None:
        scaled_since = scaling and scaling.time >= lowered_at
        old_news = not spec.restores and now - lowered_at > LOWERED_REPORTED_FOR
        is_over = seen.count >= lowered_from or scaled_since or old_news
        if is_over:
            lowered_from = None
            lowered_at = 0
    # An automatic revert brings back an older version with its older time, and is no redeploy.
    if stored.count is None or seen.submitted_at <= stored.submitted_at:
        return lowered_from, lowered_at
    # Scale calls leave an event, so a fall that no event explains came from a job file.
    before = scaling.count if scaling and scaling.time > stored.submitted_at else stored.count
    if seen.count < before:
        return max(before, lowered_from or 0), seen.submitted_at
    return lowered_from, lowered_at


def _to_store(
    spec: GroupSpec, seen: GroupObservation, stored: StoredGroup, unplaced: int, now: float
) -> StoredGroup:
    count = seen.count
    lowered_from, lowered_at = _lowered_by_redeploy(spec, seen, stored, now)
    if not seen.overflow:
        overflow_base = None
    elif stored.overflow_base is None:
        overflow_base = count
    else:
        overflow_base = stored.overflow_base
    return replace(
        stored,
        count=count,
        submitted_at=seen.submitted_at,
        lowered_from=lowered_from,
        lowered_at=lowered_at,
        unplaced=unplaced,
        unplaced_since=since(stored.unplaced_since, unplaced, now),
        overflow_base=overflow_base,
        job_created=seen.job_created,
        policy_file=seen.policy_file,
        parked=stored.parked and not count,
        highest_count=highest_count(spec, count, stored),
    )


def blind_at_zero(
    spec: GroupSpec, count: int, readings: Mapping[Signal, Answer], stored: StoredGroup, overdue: bool
) -> tuple[str, ...]:
    """Returns the waking queries whose series exist only while the group runs. They could never wake it."""
    found = set()
    for signal in spec.waking:
        was_blind = signal.query in stored.blind_at_zero
        if _is_blind_at_zero(readings.get(signal), count=count, was_blind=was_blind, overdue=overdue):
            found.add(signal.query)
    return tuple(sorted(found))


def _is_blind_at_zero(answer: Answer | None, *, count: int, was_blind: bool, overdue: bool) -> bool:
    if count:
        return was_blind  # It can only be found out while the group is stopped.
    if not isinstance(answer, Unknown):
        return False
    return was_blind or (overdue and answer.empty)
