"""What operators and webhooks may ask of the leader."""

from sherpa_py.control.actuator import Step
from sherpa_py.control.term import Term
from sherpa_py.decide.limits import Override, bounds_of
from sherpa_py.decide.model import Observation, StoredState
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Spec
from sherpa_py.policy.model import EVERYTHING, GroupKey, JobKey, Parsed
from sherpa_py.store.records import COMPLETED, FROM_API, Event, group_of
from sherpa_py.store.tables import Edit
from sherpa_py.support.text import did_you_mean, quoted
from sherpa_py.support.values import MAX_COUNT
from sherpa_py.targets.base import BlockedError, Revision, Target
from sherpa_py.targets.group.fleet import JOB_MAX_COUNT


class RefusedError(Exception):
    """Its status is HTTP's."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


_DEPLOYING = "scale forbidden, job group currently deploying"
_NO_POLICY = Spec(min_count=0, max_count=MAX_COUNT, request_step_out=0, request_step_in=0)


async def scale(term: Term, key: GroupKey, direction: str, by: int, meta: dict[str, str]) -> Event:
    """`by` is 0 for the policy's step."""
    target, before, count = term.target(key), term.state.latest.get(key), 0

    async def plan() -> Step:
        nonlocal count
        exists = isinstance(target.revision(), Revision)
        seen = await target.observe(_NO_POLICY, StoredState()) if exists else None
        count = _judge(term, target, seen, direction, by)
        # Requests that arrive together, as from several Alertmanagers, are one request.
        if (latest := term.state.latest.get(key)) != before and latest and latest.Status == COMPLETED:
            raise RefusedError(409, "job group was scaled while this request waited")
        return Step(count, FROM_API, f"Sherpa: scaling {direction} on request", meta)

    try:
        event = await term.actuator.scale(target, plan)
    except BlockedError as error:
        raise _refused(error, count) from None
    if not event:
        raise RefusedError(404, "job not found")
    return event


def _judge(term: Term, target: Target, seen: Observation | None, direction: str, by: int) -> int:
    """The new count. The refusals, their order and their texts are Sherpa 0.4.2's."""
    policy, strict, out = target.policy(), term.settings.strict, direction == "out"
    spec = policy.parsed.spec or _NO_POLICY
    if seen and seen.deploying:
        raise RefusedError(403, _DEPLOYING)
    if policy.parsed.faults:
        raise RefusedError(409, f"job group scaling policy is invalid: {policy.parsed.problem}")
    if strict and not policy.parsed.spec:
        raise RefusedError(403, f"scale {direction} forbidden, no scaling policy found")
    constraints = term.gate.constraints(target.key, spec, seen or Observation(0))
    if constraints.cooldown_ends(spec, out, term.now()):
        raise RefusedError(409, "job group is currently in scaling cooldown")
    if not (by := by or (spec.request_step_out if out else spec.request_step_in)):
        raise RefusedError(400, "no policy configured, specify a count to scale by")
    if not any(isinstance(term.target(key).revision(), Revision) for key in term.keys(target.key.job_key)):
        raise RefusedError(404, "job not found")
    if strict and not spec.enabled:
        raise RefusedError(409, "job group scaling policy is currently disabled")
    if not seen:
        raise RefusedError(409, "job group not found on Nomad cluster")

    count = seen.count + (by if out else -by)
    bounds = bounds_of(*(constraints.limits if strict else (*_NO_POLICY.limits_at(0), *seen.limits)))
    if count > bounds.ceiling if out else count < bounds.floor:
        limit = f"job group {'maximum' if out else 'minimum'} threshold"
        broken = JOB_MAX_COUNT if out and bounds.ceiling_by == JOB_MAX_COUNT else limit
        raise RefusedError(409, f"scaling action will break {broken}")
    if policy.unscalable:
        raise RefusedError(409, f"job group can't be scaled: {policy.unscalable}")
    if seen.failed_release:
        raise RefusedError(409, "job has a failed release, whose rollout scaling would restart")
    return count


def _refused(error: BlockedError, count: int) -> RefusedError:
    status, text = {
        Reason.DEPLOYING: (403, _DEPLOYING),
        Reason.PAUSED: (409, "job group scaling is currently paused"),
        Reason.DRY_RUN: (409, f"dry run: job group would be scaled to {count}"),
        Reason.UNSETTLED: (503, f"a scale call's outcome is not known yet {error.detail}".strip()),
        Reason.STORE_FAILED: (503, f"the intent can't be stored: {error.detail}"),
    }.get(error.reason, (503, error.detail))
    return RefusedError(status, text)


async def write_policies(term: Term, job: JobKey, policies: dict[str, Parsed]) -> None:
    table = term.state.policies
    await _change(term, job, [table.put(job.group(name), parsed) for name, parsed in policies.items()])


async def delete_policies(term: Term, job: JobKey, group: str | None) -> None:
    table = term.state.policies
    await _change(
        term, job, [table.drop(name) for name in table if name[:2] == job and group in (None, name[2])]
    )


async def set_override(term: Term, scope: GroupKey, override: Override) -> None:
    """A pause of any scope, or with a min or max, a pin of one group."""
    state, pins = term.state, override.min is not None or override.max is not None
    if scope != EVERYTHING:
        known_groups(term, scope.job_key, scope.group or None)
    if pins and not ((spec := term.target(scope).policy().parsed.spec) and spec.enabled):
        raise RefusedError(409, "a pin needs a valid, enabled policy, and this group has none")
    await _change(term, scope.job_key, [(state.pins if pins else state.pauses).put(scope, override)])


async def resume(term: Term, scope: GroupKey) -> int:
    """Ends the pauses and pins within the scope, and returns how many there were."""
    state, now = term.state, term.now()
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
        await term.state.write(*edits)
    finally:
        term.reconsider(job if job.job else None, [group_of(e.name) for e in edits if e.name[2] and job.job])


def known_groups(term: Term, job: JobKey, group: str | None) -> list[str]:
    """The job's groups, or the one named. An unknown name is refused with the nearest known one."""
    names = {key.group for key in term.keys(job)}
    if not names and isinstance(unread := term.target(job.group("")).revision(), Unknown):
        cause = unread.cause or "try again in a moment"
        raise RefusedError(503, f"Nomad's jobs have not been read yet: {cause}")
    if not names:
        jobs = term.keys(None)
        hint = did_you_mean(job.job, (key.job for key in jobs if key.namespace == job.namespace))
        if elsewhere := sorted(key.namespace for key in jobs if key.job == job.job):
            hint = f"; there is one in the namespace {quoted(elsewhere[0])}"
        raise RefusedError(404, f"there is no job {quoted(job.job)}{hint}")
    if group is not None and group not in names:
        hint = did_you_mean(group, names, 0)
        raise RefusedError(404, f"the job has no group {quoted(group)}{hint}")
    return [group] if group is not None else sorted(names)
