"""What each snapshot adds to the memory, whatever is then decided."""

from collections.abc import Sequence

from msgspec.structs import replace

from sherpa_py.decide.census import STARTING_LIMIT, Phase, Unknown
from sherpa_py.decide.model import Capacity, Check, Kept, Memory, Role, Snapshot
from sherpa_py.policy.model import Policy

LOWERED_REPORTED_FOR = 3600
MEMORY_FALL = 2  # percentage points that count as memory having fallen
REPLACED_WITHIN = 30  # seconds, for an allocation whose node has disconnected
FIRST_RETRY, LONGEST_RETRY = 15, 600


def since(began: float | None, holds: object, now: float) -> float | None:
    """Since when a condition has held."""
    return (now if began is None else began) if holds else None


def observe(policy: Policy, snapshot: Snapshot, memory: Memory, now: float) -> tuple[Capacity, Memory]:
    census, count = snapshot.census, snapshot.count
    if memory.kept.job_created not in (0, snapshot.job_created):
        memory = Memory()
    targets = (policy.target_cpu_percentage, policy.target_query, policy.target_query_value, policy.task)
    if memory.targets != targets:
        memory = replace(memory, targets=targets, demand={})
    unplaced = snapshot.shortage.unplaced if snapshot.shortage else 0
    # Places with no allocation at all: just ordered, or lost with their node and about to be replaced.
    missing = max(count - census.serving - census.starting - census.failing - unplaced, 0)
    missing_since = since(memory.missing_since, missing, now)
    overdue = 0
    if missing_since is not None and now - missing_since > REPLACED_WITHIN:
        overdue = missing if now - missing_since > STARTING_LIMIT else min(missing, snapshot.disconnected)
    stranded = sum(a.phase is Phase.FAILED for a in census.allocations) if snapshot.deployment_failed else 0
    capacity = Capacity(census.starting + missing - overdue, census.failing + overdue, stranded)

    steps = tuple(step for step in memory.memory_steps if step[0] < count)
    if (
        steps
        and not isinstance(census.memory, Unknown)
        and census.memory.percent < steps[-1][1] - MEMORY_FALL
    ):
        steps = ()

    retries, retry_at = (memory.retries if census.serving < count or snapshot.deploying else 0), None
    if (unplaced or stranded) and snapshot.deployment_failed:
        retry_at = memory.retry_at
        if retry_at is None:
            retry_at = now + min(FIRST_RETRY * 2 ** min(retries, 10), LONGEST_RETRY)
            retries += 1

    # A new or rescheduled allocation serves until its second crash, so only more that go on serving end this.
    kept, made_up = memory.kept, memory.kept.made_up
    mended_since = since(memory.mended_since, made_up and census.serving > made_up.serving, now)
    if made_up and (
        count <= made_up.count or (mended_since is not None and now - mended_since > STARTING_LIMIT)
    ):
        kept = replace(kept, made_up=None)

    return capacity, replace(
        memory,
        kept=_keep(policy, snapshot, kept, unplaced, now),
        mended_since=mended_since,
        missing_since=missing_since,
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
        snapshot.job_created,
        kept.made_up,
        kept.parked and not count,
        kept.blind_at_zero,
    )


def blind_at_zero(
    policy: Policy, snapshot: Snapshot, known: tuple[str, ...], overdue: bool
) -> tuple[str, ...]:
    """The waking queries whose series exist only while the group runs. They could never wake it."""
    waking = {policy.target_query, *(check.query for check in policy.enabled_checks if check.scales_out)}
    if snapshot.count:
        return tuple(query for query in known if query in waking)
    return tuple(
        query
        for query, answer in sorted(snapshot.queries.items())
        if query in waking and isinstance(answer, Unknown) and (query in known or (overdue and answer.empty))
    )


def blindness(count: int, checks: Sequence[Check]) -> str | None:
    """Whether `all` signals are unknown, or at a count of 0, `some` that could wake the group."""
    unknown = [check for check in checks if isinstance(check.value, Unknown)]
    if unknown and len(unknown) == len(checks):
        return "all"
    return "some" if not count and any(check.role is not Role.IN for check in unknown) else None
