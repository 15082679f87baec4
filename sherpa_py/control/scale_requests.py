"""An operator's or a webhook's request to scale a task group.

A request goes through the same actuator as the autoscaler's own actions. A scale-in that must drain first is
stored instead, and the group's own loop carries it out. The refusals, their order and their texts are Sherpa
0.4.2's.
"""

import contextlib
import uuid
from dataclasses import dataclass

from sherpa_py.cluster.cache import JOB_MAX_COUNT
from sherpa_py.control import audit
from sherpa_py.control.audit import Actor
from sherpa_py.control.commands import NOBODY, RefusedError, check_has_a_count, check_is_a_job
from sherpa_py.core.actuator import CallFailedError
from sherpa_py.core.target import BlockedError, Revision
from sherpa_py.core.term import Term
from sherpa_py.kinds.group.decide import unwritten_bounds
from sherpa_py.kinds.group.decide.decision import SetCount
from sherpa_py.kinds.group.decide.logic import ON_REQUEST
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.stored import ScaleInRequest, StoredGroup
from sherpa_py.kinds.group.live.groups import Groups
from sherpa_py.kinds.group.live.target import GroupTarget
from sherpa_py.model.account import Account
from sherpa_py.model.commands import nomad_command
from sherpa_py.model.decision import Step
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Bounds, Limit, Rank, bounds_of
from sherpa_py.model.reasons import Reason
from sherpa_py.reporting.events.accounts import account_of_request
from sherpa_py.scaling import ceiling
from sherpa_py.scaling.choice import Constraints, Observation
from sherpa_py.store.backend import StoreError
from sherpa_py.store.schema import COMPLETED, Event
from sherpa_py.support.values import MAX_COUNT

_DEPLOYING = "scale forbidden, job group currently deploying"
_NO_POLICY = GroupSpec(min_count=0, max_count=MAX_COUNT, request_step_out=0, request_step_in=0)


async def scale(
    term: Term,
    key: TargetKey,
    direction: str,
    by: int,
    meta: dict[str, str],
    actor: Actor = NOBODY,
    force: bool = False,
) -> Event | ScaleInRequest:
    """Returns the event, or the request if it waits for the policy's drain. Raises RefusedError.

    `by` is 0 for the policy's step. With `force` a scale-in skips the drain.
    """
    check_is_a_job(term, key.job_key)
    check_has_a_count(term, key)
    groups = term.kind(key)
    if not isinstance(groups, Groups):
        dispatch = nomad_command("job dispatch", key.namespace, key.job)
        raise RefusedError(409, f"a parameterized job takes no scale requests; use {dispatch}")
    target = groups.target(key)
    strict = groups.services.settings.strict
    account = account_of_request(actor.hide(actor.who), actor.hide(meta.get("reason") or actor.reason))
    request = _Request(term, target, direction, by, meta, account, force, strict, term.store.latest.get(key))

    async def note(detail: str) -> None:
        entry = actor.entry(term.now(), audit.SCALE, key, detail, meta.get("reason", ""))
        audit.write_to_log([entry])
        with contextlib.suppress(StoreError):  # The call has been made, and the log has it.
            await term.store.write(*audit.edits(term.store, [entry]))

    try:
        event = await term.actuator.act(target, request.plan)
    except BlockedError as error:
        if isinstance(error, CallFailedError):
            await note(f"{direction} to {request.count}, which ended as {error.reason}")
        raise _refused(error, request.count) from None
    draining = request.draining
    if draining:
        await note(
            f"in from {draining.previous} to {draining.count} after a drain, event {draining.event_id}"
        )
        term.reconsider(key.job_key)
        return draining
    if not event:
        raise RefusedError(404, "job not found")
    forced = ", forced" if force else ""
    await note(f"{direction} from {event.From} to {event.To}{forced}, event {event.ID}")
    return event


@dataclass
class _Request:
    """One request, which the actuator turns into a step once the job is free."""

    term: Term
    target: GroupTarget
    direction: str
    by: int
    meta: dict[str, str]
    account: Account
    force: bool
    strict: bool  # the group must have an enabled policy, and is held to its bounds
    latest_event: Event | None  # as the request arrived
    count: int = 0  # that it comes to
    draining: ScaleInRequest | None = None

    async def plan(self) -> Step | None:
        """Runs in the actuator, with the job locked and freshly read."""
        key = self.target.key
        exists = isinstance(self.target.revision(), Revision)
        seen = await self.target.look(_NO_POLICY, StoredGroup()) if exists else None
        self.count = self._new_count(seen)
        # Requests that arrive together, as from several Alertmanagers, are one request.
        latest = self.term.store.latest.get(key)
        has_a_newer_event = latest != self.latest_event
        was_completed = latest is not None and latest.Status == COMPLETED
        if has_a_newer_event and was_completed:
            raise RefusedError(409, "job group was scaled while this request waited")
        spec = self._policy_that_drains()
        if seen and spec:
            self.term.gate.check(key, spec)
            self.draining = await self._store(seen.count)
            return None
        message = ON_REQUEST.format(direction=self.direction)
        return Step(
            action=SetCount(self.count),
            count=self.count,
            message=message,
            meta=self.meta,
            requested=True,
            account=self.account,
        )

    def _policy_that_drains(self) -> GroupSpec | None:
        """Returns the group's policy, if this request must wait for its drain."""
        if self.direction != "in" or self.force:
            return None
        spec = self.target.policy().running_as(GroupSpec)
        return spec if spec and spec.graceful else None

    async def _store(self, previous: int) -> ScaleInRequest:
        """Stores the request for the group's loop. A repeat, as from a webhook, is the same request."""
        store = self.term.store
        waiting = store.requests.get(self.target.key)
        if waiting:
            if (waiting.previous, waiting.count) == (previous, self.count):
                return waiting
            raise RefusedError(
                409, f"job group is draining for an earlier request, to a count of {waiting.count}"
            )
        cause = self.account.cause
        assert cause
        request = ScaleInRequest(
            str(uuid.uuid4()),
            self.term.now(),
            previous,
            self.count,
            self.meta,
            self.strict,
            cause.name,
            cause.reason,
        )
        await store.write(store.requests.put(self.target.key, request))
        return request

    def _new_count(self, seen: GroupObservation | None) -> int:
        """Returns the count that the request comes to. Raises RefusedError if it must not be set."""
        policy = self.target.policy()
        spec = policy.parsed.spec_as(GroupSpec) or _NO_POLICY
        is_out = self.direction == "out"
        if seen and seen.deploying:
            raise RefusedError(403, _DEPLOYING)
        if policy.parsed.faults:
            raise RefusedError(409, f"job group scaling policy is invalid: {policy.parsed.problem}")
        if self.strict and not policy.parsed.spec:
            raise RefusedError(403, f"scale {self.direction} forbidden, no scaling policy found")
        constraints = self.target.constraints(seen or Observation(0))
        if constraints.cooldown_ends(spec, is_out, self.term.now()):
            raise RefusedError(409, "job group is currently in scaling cooldown")
        by = self.by or (spec.request_step_out if is_out else spec.request_step_in)
        if not by:
            raise RefusedError(400, "no policy configured, specify a count to scale by")
        if not self._job_exists():
            raise RefusedError(404, "job not found")
        if self.strict and not spec.enabled:
            raise RefusedError(409, "job group scaling policy is currently disabled")
        if not seen:
            raise RefusedError(409, "job group not found on Nomad cluster")

        count = seen.count + by if is_out else seen.count - by
        if self.strict:
            stored = self.target.first_state().stored
            limits = unwritten_bounds.fitted(constraints.limits(spec, seen), spec, seen.count, stored)
            limits += self._limits_of_a_query(spec, seen.count)
        else:
            limits = Constraints().limits(_NO_POLICY, seen)
        _check_bounds(count, is_out, bounds_of(*limits))
        if policy.unscalable:
            raise RefusedError(409, f"job group can't be scaled: {policy.unscalable}")
        if seen.failed_release:
            raise RefusedError(409, "job has a failed release, whose rollout scaling would restart")
        return count

    def _limits_of_a_query(self, spec: GroupSpec, count: int) -> list[Limit]:
        """Only the autoscaler reads a query for a ceiling."""
        if not self.term.settings.autoscale:
            return []
        return ceiling.limits(spec, self.target.first_state().stored.ceiling, count)

    def _job_exists(self) -> bool:
        groups = self.term.keys(self.target.key.job_key)
        return any(isinstance(self.term.target(key).revision(), Revision) for key in groups)


def _check_bounds(count: int, is_out: bool, bounds: Bounds) -> None:
    if is_out and count > bounds.ceiling:
        broken = JOB_MAX_COUNT if bounds.ceiling_by == JOB_MAX_COUNT else "job group maximum threshold"
        if bounds.ceiling_rank is Rank.QUERY:
            broken += f" of {bounds.ceiling}, set by {bounds.ceiling_by}"
        raise RefusedError(409, f"scaling action will break {broken}")
    if not is_out and count < bounds.floor:
        raise RefusedError(409, "scaling action will break job group minimum threshold")


def _refused(error: BlockedError, count: int) -> RefusedError:
    refusals = {
        Reason.DEPLOYING: (403, _DEPLOYING),
        Reason.PAUSED: (409, "job group scaling is currently paused"),
        Reason.DRY_RUN: (409, f"dry run: job group would be scaled to {count}"),
        Reason.UNSETTLED: (503, f"a scale call's outcome is not known yet {error.detail}".strip()),
        Reason.STORE_FAILED: (503, f"the intent can't be stored: {error.detail}"),
    }
    status, text = refusals.get(error.reason, (503, error.detail))
    return RefusedError(status, text)
