"""What there is to say of a task group beside its decision: findings, and its sections of `explain`."""

from collections.abc import Iterator
from math import ceil, inf

from sherpa_py.kinds.group.decide import traffic
from sherpa_py.kinds.group.decide.calm import Calm
from sherpa_py.kinds.group.decide.forecast import Forecast, Outlook
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.peers import peer_details, peer_findings
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.allocations import Shortage
from sherpa_py.model.decision import Finding
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Choice
from sherpa_py.support.text import duration, moment, percentage, plural, quoted, sentence

LISTED_ALLOCATIONS = 20


def findings(spec: GroupSpec, seen: GroupObservation, state: GroupState, choice: Choice) -> Iterator[Finding]:
    if seen.killed and choice.reason is not Reason.OUT_OF_MEMORY:
        yield Finding("out_of_memory", sentence(str(seen.killed)))
    if seen.shortage and choice.reason is Reason.PAUSED:
        yield Finding("unplaced", _unplaced(seen.shortage))
    if seen.census.left_out:
        yield from _of_left_out(seen, choice)
    if state.memory_is_stuck and choice.reason is not Reason.MEMORY_NOT_FALLING and not choice.acts:
        yield Finding(
            "memory_not_falling",
            "More allocations did not lower memory use, so none are added for memory until it falls.",
        )
    if seen.disconnected and len(seen.census.allocations) < seen.count:
        yield Finding(
            "disconnected",
            f"Nomad counts {plural(seen.disconnected, 'allocation')} on disconnected nodes towards the "
            "count, and places that many fewer. Bring the nodes back, or stop those allocations.",
        )
    for query in state.stored.blind_at_zero:
        yield Finding(
            "blind_at_zero",
            f"The query {quoted(query, 200)} had no result while the group was at 0, so it can't wake "
            "the group, which stays awake. Use one that is measured outside it, as at its load balancer.",
        )
    if state.stored.lowered_from is not None:
        outcome = "it will be put back" if spec.restores else f"{spec.key_for('restores')} would put it back"
        lowered = f"A redeploy lowered the count from {state.stored.lowered_from} to {seen.count}"
        yield Finding("lowered_by_redeploy", f"{lowered}; {outcome}.")
    if rival := seen.rival:
        yield Finding(
            "another_server",
            f"A Sherpa server with another store scaled this job's group {quoted(rival.group)} to "
            f"{rival.scaling.count} at {moment(rival.scaling.time)}. Stop one, or share a store.",
        )
    if seen.policy_doubt:
        yield Finding("policy_file", f"The group is not scaled in, because {seen.policy_doubt}.")
    if seen.overflow_problem:
        yield Finding("overflow", sentence(seen.overflow_problem))
    if seen.federation:
        yield from peer_findings(state.peers)
    if seen.traffic:
        yield from traffic.findings(seen.traffic)
    if seen.supersede_problem:
        yield Finding("supersede", sentence(seen.supersede_problem))
    if seen.census.boots.measured > spec.warmup:
        took = duration(5 * ceil(seen.census.boots.measured / 5))
        yield Finding(
            "slow_boot",
            f"A new allocation used far more CPU than the others for its first {took}. "
            f"If that is its boot, set {spec.key_for('warmup')} to {took}.",
        )


def _unplaced(shortage: Shortage) -> str:
    return f"{plural(shortage.unplaced, 'allocation')} can't be placed: {shortage.why}."


def _of_left_out(seen: GroupObservation, choice: Choice) -> Iterator[Finding]:
    for kind in ("failing", "silent", "absent"):
        clause = seen.several(kind)
        is_in_the_summary = kind == "silent" and choice.reason is Reason.NO_DATA
        if clause and not is_in_the_summary:
            yield Finding(kind, sentence(clause))


def details(spec: GroupSpec, seen: GroupObservation, state: GroupState) -> dict[str, list[str]]:
    sections = {"Allocations": list(_allocations(seen, state))}
    if seen.traffic:
        sections["Requests"] = list(traffic.details(spec, seen.traffic))
    if seen.federation:
        sections["Regions"] = list(peer_details(spec, seen.federation, state))
    if outlook := outlook_of(spec, state):
        sections["Forecast"] = list(outlook.sentences)
    return sections


def calm_in_words(calm: Calm) -> str:
    ends = []
    for resource, band in (("CPU", calm.cpu), ("memory", calm.memory)):
        if band.low > 0:
            ends.append(f"{resource} is under {percentage(band.low, band.high)}")
        if band.high < inf:
            ends.append(f"{resource} reaches {percentage(band.high, band.low)}")
    return (
        f"The group is calm, so its next decision is due at {moment(calm.until)}. It is still sampled, and "
        f"is decided at once if a sample is missing or suggests a surge, or if {' or '.join(ends)}."
    )


def outlook_of(spec: GroupSpec, state: GroupState) -> Outlook | None:
    """What the forecast asked of the decision that left this state, if the policy has one."""
    if spec.forecast and isinstance(state.forecast, Forecast):
        return state.forecast.outlook
    return None


def _serving(seen: GroupObservation) -> str:
    serving = seen.census.serving
    if not serving and not seen.count:
        return "None runs, since the count is 0."
    if serving <= seen.count:
        return f"{serving} of {plural(seen.count, 'allocation')} running and past warm-up."
    return (
        f"{plural(serving, 'allocation')} running and past warm-up, though the count is {seen.count}. "
        "The extra ones are canaries, or Nomad has yet to stop them."
    )


def _allocations(seen: GroupObservation, state: GroupState) -> Iterator[str]:
    left_out = seen.census.left_out
    yield _serving(seen)
    if seen.finished:
        yield f"The job's count also covers {plural(seen.finished, 'allocation')} that ran to the end."
    if seen.coverage:
        yield str(seen.coverage)
    for left in left_out[:LISTED_ALLOCATIONS]:
        yield f"Allocation {left}."
    if len(left_out) > LISTED_ALLOCATIONS:
        yield f"{len(left_out) - LISTED_ALLOCATIONS} more are left out of the readings."
    if seen.killed and seen.killed.spares_none:
        yield "Every allocation gets killed for memory, so a further one would be killed too."
    if seen.shortage:
        yield _unplaced(seen.shortage)
    for name, since in state.stored.waiting.items():
        yield f"Allocation {name[:8]} has been due to stop since {moment(since)}."
