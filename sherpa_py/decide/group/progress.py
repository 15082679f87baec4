"""What each observation adds to a group's state, whatever is then decided."""

from collections.abc import Mapping

from msgspec.structs import replace

from sherpa_py.decide.group.census import STARTING_LIMIT, Phase
from sherpa_py.decide.group.heap import MEMORY_MOVE, fixed_heap
from sherpa_py.decide.group.observation import GroupObservation
from sherpa_py.decide.model import Constraints, ControllerState, StoredState
from sherpa_py.decide.readings import Answer, Unknown, Usage
from sherpa_py.decide.spec import Signal, Situation, Spec

LOWERED_REPORTED_FOR = 3600
REPLACED_WITHIN = 30  # seconds, for an allocation whose node has disconnected
FIRST_RETRY, LONGEST_RETRY = 15, 600


def since(began: float | None, holds: object, now: float) -> float | None:
    """Since when a condition has held."""
    return (now if began is None else began) if holds else None


def take_stock(
    spec: Spec, seen: GroupObservation, constraints: Constraints, state: ControllerState, now: float
) -> tuple[Situation, ControllerState]:
    census, count = seen.census, seen.count
    if state.stored.job_created not in (0, seen.job_created):
        state = ControllerState()
    unplaced = seen.shortage.unplaced if seen.shortage else 0
    # Places with no allocation at all: just ordered, or lost with their node and about to be replaced.
    missing = max(count - census.serving - census.starting - census.failing - unplaced, 0)
    missing_since = since(state.missing_since, missing, now)
    overdue = 0
    if missing_since is not None and now - missing_since > REPLACED_WITHIN:
        overdue = missing if now - missing_since > STARTING_LIMIT else min(missing, seen.disconnected)

    steps, heap = state.memory_steps, state.stored.fixed_heap
    if steps or heap:
        steps = tuple(step for step in steps if step.count < count and not heap)
        if (
            steps
            and isinstance(census.memory, Usage)
            and census.memory.percent < steps[-1].percent - MEMORY_MOVE
        ):
            steps = ()
        heap = fixed_heap(spec, heap, steps, count, census.memory)

    # Drains go one by one, and steps are given back however small they were.
    banded = not (spec.graceful or (heap and count == heap.reached))
    at = Situation(
        now,
        count,
        coming=census.starting + missing - overdue,
        warming=census.warming,
        failing=census.failing + overdue,
        startup=census.startup,
        since_scaled=now - constraints.last_scaled,
        smallest_step_in=max(round(count * spec.dead_band), 1) if banded else 1,
        may_stop=spec.may_stop,
        unplaced=unplaced,
        time_of_day=constraints.time_of_day,
        finished=seen.finished,
    )

    # Once a deployment has failed, Nomad neither places nor replaces allocations until the next version.
    retries, retry_at = (state.retries if census.serving < count or seen.deploying else 0), None
    if seen.deployment_failed and (unplaced or any(a.phase is Phase.FAILED for a in census.allocations)):
        retry_at = state.retry_at
        if retry_at is None:
            retry_at = now + min(FIRST_RETRY * 2 ** min(retries, 10), LONGEST_RETRY)
            retries += 1

    stored = _to_store(spec, seen, state.stored, unplaced, now)
    if heap is not stored.fixed_heap:
        stored = replace(stored, fixed_heap=heap)
    # A new or rescheduled allocation serves until its second crash, so only more that go on serving end this.
    mended_since = since(
        state.mended_since, (made_up := stored.made_up) and census.serving > made_up.serving, now
    )
    mended = mended_since is not None and now - mended_since > STARTING_LIMIT
    if made_up and (count <= made_up.count or mended):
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


def _to_store(
    spec: Spec, seen: GroupObservation, stored: StoredState, unplaced: int, now: float
) -> StoredState:
    count, scaling = seen.count, seen.last_scaling
    lowered_from, lowered_at = stored.lowered_from, stored.lowered_at
    if lowered_from is not None and (
        count >= lowered_from
        or (scaling and scaling.time >= lowered_at)
        or (not spec.restores and now - lowered_at > LOWERED_REPORTED_FOR)
    ):
        lowered_from, lowered_at = None, 0
    # An automatic revert brings back an older version with its older time, and is no redeploy.
    if stored.count is not None and seen.submitted_at > stored.submitted_at:
        # Scale calls leave an event, so a fall that no event explains came from a job file.
        before = scaling.count if scaling and scaling.time > stored.submitted_at else stored.count
        if count < before:
            lowered_from, lowered_at = max(before, lowered_from or 0), seen.submitted_at

    overflow_base = None
    if seen.overflow:
        overflow_base = count if stored.overflow_base is None else stored.overflow_base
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
    )


def blind_at_zero(
    spec: Spec, count: int, readings: Mapping[Signal, Answer], stored: StoredState, overdue: bool
) -> tuple[str, ...]:
    """The waking queries whose series exist only while the group runs. They could never wake it."""
    found = set()
    for signal in spec.waking:
        answer, known = readings.get(signal), signal.query in stored.blind_at_zero
        if known if count else isinstance(answer, Unknown) and (known or (overdue and answer.empty)):
            found.add(signal.query)
    return tuple(sorted(found))
