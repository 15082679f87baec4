"""What operators and webhooks may ask of the leader."""

from enum import Enum, auto

from sherpa_py.decide.bounds import bounds_of
from sherpa_py.decide.census import Census, Unknown
from sherpa_py.decide.decision import cooldown_ends
from sherpa_py.decide.model import Override, Snapshot
from sherpa_py.decide.reasons import Reason
from sherpa_py.engine.facts import EVERYTHING
from sherpa_py.engine.gate import BlockedError
from sherpa_py.engine.scaler import Step
from sherpa_py.engine.term import Term
from sherpa_py.policy.model import GroupKey, JobKey
from sherpa_py.policy.parse import Parsed
from sherpa_py.store.records import COMPLETED, FROM_API, Event
from sherpa_py.store.tables import Edit
from sherpa_py.support.text import did_you_mean, quoted
from sherpa_py.support.values import MAX_COUNT


class Refusal(Enum):
    BAD_REQUEST = auto()
    FORBIDDEN = auto()
    NOT_FOUND = auto()
    CONFLICT = auto()
    UNAVAILABLE = auto()


class RefusedError(Exception):
    def __init__(self, refusal: Refusal, text: str) -> None:
        super().__init__(text)
        self.refusal = refusal


_DEPLOYING = "scale forbidden, job group currently deploying"
_UNREAD = Unknown("not sampled")


async def scale(term: Term, key: GroupKey, direction: str, by: int, meta: dict[str, str]) -> Event:
    """`by` is 0 for the policy's step."""
    facts = term.facts
    before = facts.state.latest.get(key)
    count = 0

    async def plan() -> Step:
        nonlocal count
        view, snapshot = facts.fleet.jobs.get(key.job_key), None
        if view and key.group in view.job.groups:
            census = Census(0, _UNREAD, _UNREAD, allocations=tuple(facts.allocations(key)))
            snapshot = await facts.snapshot(view, key, census, {})
        count = _judge(term, key, snapshot, direction, by)
        # Requests that arrive together, as from several Alertmanagers, are one request.
        if (latest := facts.state.latest.get(key)) != before and latest and latest.Status == COMPLETED:
            raise RefusedError(Refusal.CONFLICT, "job group was scaled while this request waited")
        return Step(count, FROM_API, f"Sherpa: scaling {direction} on request", meta)

    try:
        event = await term.scaler.scale(key, plan)
    except BlockedError as error:
        raise _refused(error, count) from None
    if not event:
        raise RefusedError(Refusal.NOT_FOUND, "job not found")
    return event


def _judge(term: Term, key: GroupKey, snapshot: Snapshot | None, direction: str, by: int) -> int:
    """The new count. The refusals, their order and their texts are Sherpa 0.4.2's."""
    facts, out = term.facts, direction == "out"
    parsed, strict, now = facts.source(key).parsed, facts.settings.strict, facts.now()
    policy = parsed.policy
    if snapshot and snapshot.deploying:
        raise RefusedError(Refusal.FORBIDDEN, _DEPLOYING)
    if parsed.faults:
        raise RefusedError(Refusal.CONFLICT, f"job group scaling policy is invalid: {parsed.problem}")
    if strict and not policy:
        raise RefusedError(Refusal.FORBIDDEN, f"scale {direction} forbidden, no scaling policy found")
    timing = snapshot or Snapshot(0, Census(0, _UNREAD, _UNREAD), last_scaled=facts.last_scaled(key))
    if policy and cooldown_ends(policy, timing, out, now):
        raise RefusedError(Refusal.CONFLICT, "job group is currently in scaling cooldown")
    if not by and policy:
        by = policy.scale_out_count if out else policy.scale_in_count
    if not by:
        raise RefusedError(Refusal.BAD_REQUEST, "no policy configured, specify a count to scale by")
    if key.job_key not in facts.fleet.jobs:
        raise RefusedError(Refusal.NOT_FOUND, "job not found")
    if strict and policy and not policy.enabled:
        raise RefusedError(Refusal.CONFLICT, "job group scaling policy is currently disabled")
    if not snapshot:
        raise RefusedError(Refusal.CONFLICT, "job group not found on Nomad cluster")

    count = snapshot.count + (by if out else -by)
    floor, ceiling = snapshot.native_bounds or (0, MAX_COUNT)
    if strict and policy:
        bounds = bounds_of(policy, now + snapshot.clock_jump, snapshot.pin, snapshot.native_bounds)
        floor, ceiling = bounds.floor, bounds.ceiling
    if snapshot.job_ceiling is not None and out and ceiling >= count > snapshot.job_ceiling:
        raise RefusedError(Refusal.CONFLICT, "scaling action will break Nomad's job_max_count")
    if count > ceiling if out else count < floor:
        limit = "maximum" if out else "minimum"
        raise RefusedError(Refusal.CONFLICT, f"scaling action will break job group {limit} threshold")
    if why := facts.unscalable(key):
        raise RefusedError(Refusal.CONFLICT, f"job group can't be scaled: {why}")
    if snapshot.failed_release:
        raise RefusedError(Refusal.CONFLICT, "job has a failed release, whose rollout scaling would restart")
    return count


def _refused(error: BlockedError, count: int) -> RefusedError:
    refusal, text = {
        Reason.DEPLOYING: (Refusal.FORBIDDEN, _DEPLOYING),
        Reason.PAUSED: (Refusal.CONFLICT, "job group scaling is currently paused"),
        Reason.DRY_RUN: (Refusal.CONFLICT, f"dry run: job group would be scaled to {count}"),
        Reason.UNSETTLED: (
            Refusal.UNAVAILABLE,
            f"a scale call's outcome is not known yet {error.detail}".strip(),
        ),
        Reason.STORE_FAILED: (Refusal.UNAVAILABLE, f"the intent can't be stored: {error.detail}"),
    }.get(error.reason, (Refusal.UNAVAILABLE, error.detail))
    return RefusedError(refusal, text)


async def write_policies(term: Term, job: JobKey, policies: dict[str, Parsed]) -> None:
    table = term.facts.state.policies
    await _change(term, job, [table.put(job.group(name), parsed) for name, parsed in policies.items()])


async def delete_policies(term: Term, job: JobKey, group: str | None) -> None:
    table = term.facts.state.policies
    await _change(
        term, job, [table.drop(name) for name in table if name[:2] == job and group in (None, name[2])]
    )


async def set_override(term: Term, scope: GroupKey, override: Override) -> None:
    """A pause of any scope, or with a min or max, a pin of one group."""
    state, pins = term.facts.state, override.min is not None or override.max is not None
    if scope != EVERYTHING:
        known_groups(term, scope.job_key, scope.group or None)
    if pins and not ((policy := term.facts.source(scope).parsed.policy) and policy.enabled):
        raise RefusedError(Refusal.CONFLICT, "a pin needs a valid, enabled policy, and this group has none")
    await _change(term, scope.job_key, [(state.pins if pins else state.pauses).put(scope, override)])


async def resume(term: Term, scope: GroupKey) -> int:
    """Ends the pauses and pins within the scope, and returns how many there were."""
    state, now = term.facts.state, term.facts.now()
    within = tuple(filter(None, scope))
    edits = [
        table.drop(name)
        for table in (state.pauses, state.pins)
        for name, override in table.items()
        if name[: len(within)] == within and override.lasts(now)
    ]
    if not edits and scope != EVERYTHING:
        known_groups(term, scope.job_key, scope.group or None)
    await _change(term, scope.job_key, edits)
    return len(edits)


async def _change(term: Term, job: JobKey, edits: list[Edit]) -> None:
    try:
        await term.facts.state.write(*edits)
    finally:
        term.reconsider(job if job.job else None, *(edit.name[2] for edit in edits if edit.name[2]))


def known_groups(term: Term, job: JobKey, group: str | None) -> list[str]:
    """The job's groups, or the one named. An unknown name is refused with the nearest known one."""
    facts = term.facts
    view = facts.fleet.jobs.get(job)
    names = {*(view.job.groups if view else ()), *(key.group for key in term.groups if key.job_key == job)}
    if not names and facts.fleet.has_unread(job):
        cause = facts.fleet.failure or facts.fleet.unreadable.get(job) or "try again in a moment"
        raise RefusedError(Refusal.UNAVAILABLE, f"Nomad's jobs have not been read yet: {cause}")
    if not names:
        jobs = {*facts.fleet.jobs, *(key.job_key for key in term.groups)}
        hint = did_you_mean(job.job, (key.job for key in jobs if key.namespace == job.namespace))
        if elsewhere := sorted(key.namespace for key in jobs if key.job == job.job):
            hint = f"; there is one in the namespace {quoted(elsewhere[0])}"
        raise RefusedError(Refusal.NOT_FOUND, f"there is no job {quoted(job.job)}{hint}")
    if group is not None and group not in names:
        hint = did_you_mean(group, names, 0)
        raise RefusedError(Refusal.NOT_FOUND, f"the job has no group {quoted(group)}{hint}")
    return [group] if group is not None else sorted(names)
