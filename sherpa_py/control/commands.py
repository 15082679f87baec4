"""What operators and webhooks may ask of the leader."""

import contextlib
import uuid
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.control import audit
from sherpa_py.control.actuator import CallFailedError, Step
from sherpa_py.control.audit import Actor
from sherpa_py.control.term import Term
from sherpa_py.decide.limits import Override, bounds_of
from sherpa_py.decide.model import Observation, ScaleInRequest, StoredState
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Spec
from sherpa_py.policy.model import EVERYTHING, POOLS, GroupKey, JobKey, Parsed, pool_key
from sherpa_py.store.backend import StoreError
from sherpa_py.store.records import COMPLETED, FROM_API, AuditEntry, Event, group_of
from sherpa_py.store.tables import Edit, Table
from sherpa_py.support.text import did_you_mean, moment, quoted
from sherpa_py.support.values import MAX_COUNT
from sherpa_py.targets.base import BlockedError, Revision, Target
from sherpa_py.targets.group.fleet import JOB_MAX_COUNT


class RefusedError(Exception):
    """Its status and headers are HTTP's."""

    def __init__(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.status, self.headers = status, headers


Kind = Literal["pause", "pin"]
BOTH: tuple[Kind, ...] = ("pause", "pin")
NOBODY = Actor()


class Held(Struct, frozen=True):
    """A pause or a pin, with what it covers. An empty name stands for all."""

    Kind: Kind
    Namespace: str
    Job: str
    Group: str
    Override: Override

    @property
    def key(self) -> GroupKey:
        return GroupKey(self.Namespace, self.Job, self.Group)


_DEPLOYING = "scale forbidden, job group currently deploying"
_NO_POLICY = Spec(min_count=0, max_count=MAX_COUNT, request_step_out=0, request_step_in=0)


async def scale(
    term: Term,
    key: GroupKey,
    direction: str,
    by: int,
    meta: dict[str, str],
    actor: Actor = NOBODY,
    force: bool = False,
) -> Event | ScaleInRequest:
    """`by` is 0 for the policy's step. Unless it is forced, a scale-in waits for the policy's drain."""
    target, before, count = term.target(key), term.state.latest.get(key), 0
    _check_not_a_pool(key.job_key)

    draining: ScaleInRequest | None = None

    async def plan() -> Step | None:
        nonlocal count, draining
        exists = isinstance(target.revision(), Revision)
        seen = await target.observe(_NO_POLICY, StoredState()) if exists else None
        count = _judge(term, target, seen, direction, by)
        # Requests that arrive together, as from several Alertmanagers, are one request.
        if (latest := term.state.latest.get(key)) != before and latest and latest.Status == COMPLETED:
            raise RefusedError(409, "job group was scaled while this request waited")
        spec = target.policy().running
        if seen and spec and spec.graceful and direction == "in" and not force:
            term.gate.check(key, spec)
            draining = await _store_request(term, key, seen.count, count, meta)
            return None
        return Step(count, FROM_API, f"Sherpa: scaling {direction} on request", meta)

    async def record(detail: str) -> None:
        entry = actor.entry(term.now(), audit.SCALE, key, detail, meta.get("reason", ""))
        audit.write_to_log([entry])
        with contextlib.suppress(StoreError):  # the call has been made, and the log has it
            await term.state.write(*audit.edits(term.state, [entry]))

    try:
        event = await term.actuator.scale(target, plan)
    except BlockedError as error:
        if isinstance(error, CallFailedError):
            await record(f"{direction} to {count}, which ended as {error.reason}")
        raise _refused(error, count) from None
    if draining:
        await record(
            f"in from {draining.previous} to {draining.count} after a drain, event {draining.event_id}"
        )
        term.reconsider(key.job_key)
        return draining
    if not event:
        raise RefusedError(404, "job not found")
    forced = ", forced" if force else ""
    await record(f"{direction} from {event.From} to {event.To}{forced}, event {event.ID}")
    return event


async def _store_request(
    term: Term, key: GroupKey, previous: int, count: int, meta: dict[str, str]
) -> ScaleInRequest:
    """The group's own loop carries it out. A repeat, as from a webhook, is the same request."""
    if waiting := term.state.requests.get(key):
        if (waiting.previous, waiting.count) == (previous, count):
            return waiting
        raise RefusedError(
            409, f"job group is draining for an earlier request, to a count of {waiting.count}"
        )
    request = ScaleInRequest(str(uuid.uuid4()), term.now(), previous, count, meta, term.settings.strict)
    await term.state.write(term.state.requests.put(key, request))
    return request


def _check_not_a_pool(job: JobKey) -> None:
    if job.namespace == POOLS:
        raise RefusedError(
            409, "a node pool takes its policy from a file, and no scale requests; pin it instead"
        )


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


async def write_policies(term: Term, job: JobKey, policies: dict[str, Parsed], actor: Actor = NOBODY) -> None:
    _check_not_a_pool(job)
    table, edits, entries = term.state.policies, [], []
    for name, parsed in policies.items():
        key = job.group(name)
        change = audit.policy_change(term.target(key).policy().parsed.document, parsed.document)
        edits.append(table.put(key, parsed))
        entries.append(actor.entry(term.now(), "write-policy", key, change))
    await _change(term, job, edits, entries)


async def delete_policies(term: Term, job: JobKey, group: str | None, actor: Actor = NOBODY) -> None:
    table = term.state.policies
    keys = [group_of(name) for name in table if name[:2] == job and group in (None, name[2])]
    entries = [actor.entry(term.now(), "delete-policy", key, "") for key in keys]
    await _change(term, job, list(map(table.drop, keys)), entries)


async def set_override(term: Term, scope: GroupKey, override: Override, actor: Actor = NOBODY) -> None:
    """A pause of any scope, or with a min or max, a pin of one group."""
    kind: Kind = "pause" if override.min is None and override.max is None else "pin"
    if scope != EVERYTHING:
        known_groups(term, scope.job_key, scope.group or None)
    if term.forgets:
        for_now = "for now, edit the policy: enabled = false stops it"
        raise RefusedError(409, f"a {kind} would be lost {term.forgets}; {for_now}")
    if kind == "pin" and not ((spec := term.target(scope).policy().parsed.spec) and spec.enabled):
        raise RefusedError(409, "a pin needs a valid, enabled policy, and this group has none")
    if scope.is_pool and (name := term.target(pool_key(scope.job)).policy().parsed.pool_name):
        override = replace(override, instances=name.instances)
    entry = actor.entry(term.now(), kind, scope, _terms(override), override.reason)
    await _change(term, scope.job_key, [_table(term, kind).put(scope, override)], [entry])


def in_force(term: Term, scope: GroupKey, kinds: Sequence[Kind] = BOTH) -> list[Held]:
    """The pauses and pins within the scope."""
    within = tuple(filter(None, scope))
    return [
        Held(kind, *group_of(name), override)
        for kind in kinds
        for name, override in sorted(_table(term, kind).items())
        if name[: len(within)] == within and override.lasts(term.now())
    ]


async def resume(term: Term, scope: GroupKey, kinds: Sequence[Kind] = BOTH, actor: Actor = NOBODY) -> int:
    """Ends those in force, and returns how many there were."""
    ended = in_force(term, scope, kinds)
    if not ended and scope != EVERYTHING:
        known_groups(term, scope.job_key, scope.group or None)
    entries = [actor.entry(term.now(), f"un{h.Kind}", h.key, f"it was {_terms(h.Override)}") for h in ended]
    await _change(term, scope.job_key, [_table(term, h.Kind).drop(h.key) for h in ended], entries)
    return len(ended)


def _table(term: Term, kind: Kind) -> Table[Override]:
    return term.state.pauses if kind == "pause" else term.state.pins


def _terms(override: Override) -> str:
    bounds = [f"{name} {at}" for name, at in (("min", override.min), ("max", override.max)) if at is not None]
    return ", ".join([*bounds, f"until {moment(override.until)}" if override.until else "with no end"])


async def _change(term: Term, job: JobKey, edits: list[Edit], entries: list[AuditEntry]) -> None:
    try:
        await term.state.write(*edits, *audit.edits(term.state, entries))
        audit.write_to_log(entries)
    finally:
        term.reconsider(job if job.job else None, [group_of(e.name) for e in edits if e.name[2] and job.job])


def known_groups(term: Term, job: JobKey, group: str | None) -> list[str]:
    """The job's groups, or the one named. An unknown name is refused with the nearest known one."""
    names = {key.group for key in term.keys(job)}
    if not names and isinstance(unread := term.target(job.group("")).revision(), Unknown):
        cause = unread.cause or "try again in a moment"
        raise RefusedError(503, f"Nomad's jobs have not been read yet: {cause}")
    if not names:
        hint = did_you_mean(job.job, (key.job for key in term.keys(None) if key.namespace == job.namespace))
        raise RefusedError(404, f"there is no job {quoted(job.job)}{hint}")
    if group is not None and group not in names:
        hint = did_you_mean(group, names, 0)
        raise RefusedError(404, f"the job has no group {quoted(group)}{hint}")
    return [group] if group is not None else sorted(names)
