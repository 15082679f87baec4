"""Decisions in plain sentences."""

from collections.abc import Iterator
from typing import NamedTuple

from sherpa_py.decide.census import LeftOut, Unknown
from sherpa_py.decide.direction import memory_is_stuck
from sherpa_py.decide.model import CPU, MEMORY, Bounds, Check, Decision, Evaluation, Override, Role
from sherpa_py.decide.reasons import Reason
from sherpa_py.support.text import moment, plural, quoted

_SENTENCES = {
    Reason.SCALE_OUT: "Scaling out from {previous} to {count}: {causes}.",
    Reason.SCALE_IN: "Scaling in from {previous} to {count}: {causes}.",
    Reason.BELOW_FLOOR: "Raising the count from {previous} to {count}, the floor set by {floor_by}.",
    Reason.ABOVE_CEILING: (
        "Lowering the count from {previous} to {count}: the ceiling is {ceiling}, set by {ceiling_by}."
    ),
    Reason.RETRY_PLACEMENT: "Asking again for {count} after the scale-out's deployment failed: {shortage}.",
    Reason.STEADY: "Staying at {count}: {steady}.",
    Reason.AT_MIN: "Staying at {count}: load is low, but that is the floor set by {floor_by}.",
    Reason.DISABLED: "Not scaling: {detail}.",
    Reason.PENDING: "Not evaluated yet.",
    Reason.COOLDOWN: "Waiting to go from {previous} to {wanted}: the group is in cooldown until {until}.",
    Reason.SCALE_IN_DELAY: "Waiting to go from {previous} to {wanted}: load must stay low until {until}.",
    Reason.STARTING: "Staying at {count} until the allocations on the way have started and warmed up.",
    Reason.WOULD_OVERLOAD: "Staying at {count}: a check is low, but fewer allocations would be overloaded.",
    Reason.DEPLOYING: "Waiting to go from {previous} to {wanted}: a deployment of the job is under way.",
    Reason.DRAINING: (
        "Waiting to go from {previous} to {wanted}: allocation {waiting_for} has been busy since "
        "{waiting_since}, and has until {until}."
    ),
    Reason.PAUSED: "Staying at {count}: scaling is paused {pause}.",
    Reason.DRY_RUN: "Dry run: it would go from {previous} to {wanted}{because}.",
    Reason.AT_MAX: "Overloaded at {count}, the ceiling set by {ceiling_by}: {causes}.",
    Reason.ABOVE_MAX: (
        "Staying at {count}, above the ceiling of {ceiling} set by {ceiling_by}, "
        "until the readings show that fewer allocations are enough."
    ),
    Reason.NO_DATA: "Staying at {count} for lack of data: {unknown}.",
    Reason.MEMORY_NOT_FALLING: "Staying at {count}: two scale-outs in a row have not lowered memory use.",
    Reason.FAILING: "Staying at {count}: some allocations are failing{aside}{retry}.",
    Reason.UNPLACED: "Staying at {count}: {shortage}{retry}.",
    Reason.FAILED_RELEASE: (
        "Leaving the job alone: a release failed with older allocations still running, "
        "and scaling would restart its rollout."
    ),
    Reason.INVALID_POLICY: "Not scaling, because the policy is invalid: {detail}.",
    Reason.NOT_SCALABLE: "Not scaling: {detail}.",
    Reason.UNSETTLED: "Waiting to go from {previous} to {wanted}: a scale call may still land{aside}.",
    Reason.NOMAD_FAILED: "{staying}, because a call to Nomad failed: {detail}.",
    Reason.STORE_FAILED: "Not going from {previous} to {wanted}: the intent can't be stored ({detail}).",
    Reason.ERROR: "The evaluation failed: {detail}.",
}


class Finding(NamedTuple):
    """Something to report beside the decision."""

    kind: str
    sentence: str


def causes(decision: Decision) -> list[Check]:
    """The checks that ask for the direction in which the decision is heading."""
    count, out = decision.previous, decision.wanted > decision.previous
    return [
        c for c in decision.checks if c.wants is not None and c.wants != count and (c.wants > count) == out
    ]


def summary(evaluation: Evaluation) -> str:
    decision, snapshot = evaluation.decision, evaluation.snapshot
    bounds = decision.bounds or Bounds(0, 0)
    why = " and ".join(map(reading, causes(decision)))
    if decision.reason is Reason.SCALE_OUT and not why:
        why = "every allocation is failing, perhaps from overload, and that is made up for once"
    waited = decision.waiting_for
    shortage = snapshot.shortage if snapshot else None
    until = moment(decision.until) if decision.until else ""
    return _SENTENCES[decision.reason].format(
        previous=decision.previous,
        count=decision.count,
        staying=f"Staying at {decision.count}" if evaluation.counted else "The count is not known",
        wanted=decision.wanted,
        detail=decision.detail.rstrip("."),
        aside=f" ({decision.detail})" if decision.detail else "",
        until=until,
        floor_by=bounds.floor_by,
        ceiling=bounds.ceiling,
        ceiling_by=bounds.ceiling_by,
        causes=why,
        because=f", because {why}" if why else "",
        steady="nothing asks for a change" if decision.checks else "no check or target applies",
        unknown=_unknown(evaluation) if decision.reason is Reason.NO_DATA else "",
        shortage=f"{plural(shortage.unplaced, 'allocation')} can't be placed ({shortage.why})"
        if shortage
        else "Nomad replaces its failed allocations only in a new job version",
        retry=f"; the next try is at {until}" if until else "",
        pause=lasting(snapshot.pause) if snapshot and snapshot.pause else "now",
        waiting_for=f"{waited.id[:8]} (index {waited.index})" if waited else "",
        waiting_since=moment(evaluation.memory.kept.waiting[waited.id]) if waited else "",
    )


def lasting(override: Override) -> str:
    until = f"until {moment(override.until)}" if override.until else "until it is resumed"
    return f"{until} ({quoted(override.reason, 500)})" if override.reason else until


def _subject(check: Check) -> str:
    if check.external:
        return "the target query" if check.role is Role.TARGET else f"the check {quoted(check.name)}"
    return {CPU: "CPU", MEMORY: "memory"}[check.name]


def reading(check: Check) -> str:
    if isinstance(check.value, Unknown):
        return f"{_subject(check)} is unknown ({check.value.cause})"
    value = f"{check.value:.6g}" if check.external else f"{check.value:.0f}%"
    if check.partial:
        value = f"at least {value} ({check.partial})"
    limit = f"{check.limit:.6g}{'' if check.external else '%'}"
    if check.role is Role.TARGET:
        each = " for each allocation" if check.external else ""
        return f"{_subject(check)} is {value} against a target of {limit}{each}, which needs {check.need}"
    side = "above" if check.value > check.limit else "below" if check.value < check.limit else "at"
    return f"{_subject(check)} is {value}, {side} the scale-{check.role} threshold of {limit}"


def _unknown(evaluation: Evaluation) -> str:
    unknown = {
        reading(check): None for check in evaluation.decision.checks if isinstance(check.value, Unknown)
    }
    if unknown or not evaluation.snapshot:
        return "; ".join(unknown)
    silent = [left for left in evaluation.snapshot.census.left_out if left.kind == "silent"]
    return f"a scale-in must assume that a silent allocation is full, and {_several(silent)}"


def left_out(left: LeftOut) -> str:
    allocation = left.allocation
    return (
        f"{allocation.id[:8]} (index {allocation.index}) on node {allocation.node} is {left.kind}: {left.why}"
    )


def _several(group: list[LeftOut]) -> str:
    more = f", and so are {len(group) - 1} more" if len(group) > 1 else ""
    return f"allocation {left_out(group[0])}{more}" if group else "one is"


def findings(evaluation: Evaluation) -> Iterator[Finding]:
    snapshot, memory, reason = evaluation.snapshot, evaluation.memory, evaluation.decision.reason
    if not snapshot:
        return
    for kind in ("failing", "silent", "absent") if snapshot.census.left_out else ():
        group = [left for left in snapshot.census.left_out if left.kind == kind]
        if group and not (kind == "silent" and reason is Reason.NO_DATA):
            yield Finding(kind, sentence(_several(group)))
    if memory_is_stuck(memory) and reason is not Reason.MEMORY_NOT_FALLING and not evaluation.decision.acts:
        yield Finding("memory_not_falling", "Memory adds no more allocations until its use falls.")
    if snapshot.disconnected and len(snapshot.census.allocations) < snapshot.count:
        yield Finding(
            "disconnected",
            f"Nomad counts {plural(snapshot.disconnected, 'allocation')} on disconnected nodes towards the "
            "count, and places that many fewer. Bring the nodes back, or stop those allocations.",
        )
    for query in memory.kept.blind_at_zero:
        yield Finding(
            "blind_at_zero",
            f"The query {quoted(query, 200)} had no result while the group was at 0, so it can't wake "
            "the group, which stays awake. Use one that is measured outside it, as at its load balancer.",
        )
    if memory.kept.lowered_from is not None:
        restores = evaluation.policy and evaluation.policy.restore_count
        outcome = "it will be put back" if restores else "sherpa_restore_count would put it back"
        yield Finding(
            "lowered_by_redeploy",
            f"A redeploy lowered the count from {memory.kept.lowered_from} to {snapshot.count}; {outcome}.",
        )


def sentence(clause: str) -> str:
    """A key that opens the clause keeps its letter case."""
    first = clause[:1] if "_" in clause.partition(" ")[0] else clause[:1].upper()
    return f"{first}{clause[1:]}{'' if clause.endswith(('.', '?')) else '.'}"
