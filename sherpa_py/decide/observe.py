"""What each snapshot adds to the memory, whatever is then decided."""

from collections.abc import Sequence

from msgspec.structs import replace

from sherpa_py.decide.census import STARTING_LIMIT, Unknown
from sherpa_py.decide.model import Capacity, Check, Kept, Memory, Role, Snapshot
from sherpa_py.policy.model import Policy

LOWERED_REPORTED_FOR = 3600
MEMORY_FALL = 2  # percentage points that count as memory having fallen
FIRST_RETRY, LONGEST_RETRY = 15, 600


def since(began: float | None, holds: object, now: float) -> float | None:
    """Since when a condition has held."""
    return (now if began is None else began) if holds else None


def observe(policy: Policy, snapshot: Snapshot, memory: Memory, now: float) -> tuple[Capacity, Memory]:
    census, count = snapshot.census, snapshot.count
    unplaced = snapshot.shortage.unplaced if snapshot.shortage else 0
    # Places with no allocation at all: just ordered, or lost with their node and about to be replaced.
    missing = max(count - census.serving - census.starting - census.failing - unplaced, 0)
    missing_since = since(memory.missing_since, missing, now)
    overdue = missing if missing_since is not None and now - missing_since > STARTING_LIMIT else 0
    capacity = Capacity(census.starting + missing - overdue, census.failing + overdue)

    made_up = memory.made_up
    if made_up and (not capacity.failing or count <= made_up[0] or census.serving > made_up[2]):
        made_up = None

    steps = tuple(step for step in memory.memory_steps if step[0] < count)
    if (
        steps
        and not isinstance(census.memory, Unknown)
        and census.memory.percent < steps[-1][1] - MEMORY_FALL
    ):
        steps = ()

    retries, retry_at = (memory.retries if unplaced or missing else 0), None
    if unplaced and snapshot.deployment_failed:
        retry_at = memory.retry_at
        if retry_at is None:
            retry_at = now + min(FIRST_RETRY * 2 ** min(retries, 10), LONGEST_RETRY)
            retries += 1

    return capacity, replace(
        memory,
        kept=_keep(policy, snapshot, memory.kept, unplaced, now),
        missing_since=missing_since,
        made_up=made_up,
        memory_steps=steps,
        retries=retries,
        retry_at=retry_at,
    )


def _keep(policy: Policy, snapshot: Snapshot, kept: Kept, unplaced: int, now: float) -> Kept:
    count, scaling = snapshot.count, snapshot.last_scaling
    lowered_from, lowered_at = kept.lowered_from, kept.lowered_at
    if lowered_from is not None and (
        count >= lowered_from
        or (scaling and scaling.time >= lowered_at)
        or (not policy.restore_count and now - lowered_at > LOWERED_REPORTED_FOR)
    ):
        lowered_from, lowered_at = None, 0
    # An automatic revert brings back an older version with its older time, and is no redeploy.
    if kept.count is not None and snapshot.submitted_at > kept.submitted_at:
        # Scale calls leave an event, so a fall that no event explains came from a job file.
        before = scaling.count if scaling and scaling.time > kept.submitted_at else kept.count
        if count < before:
            lowered_from, lowered_at = max(before, lowered_from or 0), snapshot.submitted_at

    overflow_base = None
    if snapshot.overflow:
        overflow_base = count if kept.overflow_base is None else kept.overflow_base
    return Kept(
        count,
        snapshot.submitted_at,
        lowered_from,
        lowered_at,
        unplaced,
        since(kept.unplaced_since, unplaced, now),
        overflow_base,
        kept.waiting,
    )


def blindness(count: int, checks: Sequence[Check]) -> str | None:
    """Whether `all` signals are unknown, or at a count of 0, `some` that could wake the group."""
    unknown = [check for check in checks if isinstance(check.value, Unknown)]
    if unknown and len(unknown) == len(checks):
        return "all"
    return "some" if not count and any(check.role is not Role.IN for check in unknown) else None
