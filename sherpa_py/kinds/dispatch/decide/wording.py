"""Decisions on dispatching, in plain sentences."""

from collections.abc import Iterator

from sherpa_py.kinds.dispatch.decide.failures import Failures
from sherpa_py.kinds.dispatch.decide.observation import DispatchObservation
from sherpa_py.model.children import ChildState
from sherpa_py.model.decision import Finding
from sherpa_py.model.limits import Bounds
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.window import TimedValue
from sherpa_py.scaling.wording import reading
from sherpa_py.support.text import duration, figure, moment, quoted, sentence

IN_VAIN = 4  # dispatches that left the backlog exactly as it was

_SENTENCES = {
    Reason.DISPATCH: "Dispatching {more}: {backlog}; {active}{limited}.",
    Reason.STEADY: "Not dispatching: {backlog}; {active}.",
    Reason.PENDING: "Not evaluated yet.",
    Reason.COOLDOWN: "Waiting to dispatch {more}: the job is in cooldown until {until}.",
    Reason.PAUSED: "Not dispatching: it is paused {detail}.",
    Reason.DRY_RUN: "Dry run: it would dispatch {more}, because {backlog}; {active}.",
    Reason.AT_MAX: "Not dispatching: {backlog}; {active}{limited}.",
    Reason.UNPLACED: "Waiting for Nomad to place children: {backlog}; {active}.",
    Reason.NO_DATA: "Not dispatching, for lack of data: {backlog}.",
    Reason.FAILING: "Waiting to dispatch, because children keep failing; the next try is at {until}.",
    Reason.INVALID_POLICY: "Not dispatching, because the policy is invalid: {detail}.",
    Reason.UNREADY: "Dispatched fewer than {more}: {detail}.",
    Reason.UNSETTLED: "Waiting to dispatch {more}: an earlier dispatch may still take effect{aside}.",
    Reason.NOMAD_FAILED: "Not dispatching, because a call to Nomad failed: {detail}.",
    Reason.STORE_FAILED: "Not dispatching, because the store failed: {detail}.",
    Reason.ERROR: "The evaluation failed, from a fault in Sherpa: {detail}.",
}
_OTHERWISE = "Not dispatching: {detail}."


def children(number: int) -> str:
    return "1 child" if number == 1 else f"{number} children"


def summary(choice: Choice) -> str:
    bounds = choice.bounds or Bounds(0, 0)
    backlog = " and ".join(map(reading, choice.votes)) or "the policy does not apply at this time"
    if bounds.floor > choice.previous:
        backlog += f", and {bounds.floor_by} asks for {bounds.floor}"
    text = _SENTENCES.get(choice.reason, _OTHERWISE).format(
        more=children(choice.wanted - choice.previous),
        backlog=backlog,
        active=_active(choice.previous),
        limited=_limited(choice, bounds),
        until=moment(choice.until) if choice.until else "",
        detail=choice.detail.rstrip("."),
        aside=f" ({choice.detail})" if choice.detail else "",
    )
    return sentence(text.removesuffix("."))  # The detail may end in a question.


def _active(count: int) -> str:
    if not count:
        return "no child is pending or running"
    verb = "is" if count == 1 else "are"
    return f"{children(count)} {verb} pending or running"


def _limited(choice: Choice, bounds: Bounds) -> str:
    """What keeps a dispatch from covering the whole backlog, if anything does."""
    if all(choice.count >= (vote.wants or 0) for vote in choice.votes):
        return ""
    if choice.count >= bounds.ceiling:
        return f", and the ceiling is {bounds.ceiling}, set by {bounds.ceiling_by}"
    return ", and the rest follow in further steps"


def findings(
    seen: DispatchObservation, failures: Failures | None, level: TimedValue | None
) -> Iterator[Finding]:
    if failures:
        latest = quoted(failures.latest, 300)
        yield Finding(
            "failing",
            f"{_failed(failures.in_a_row)} {latest}. "
            f"Until one succeeds, only one is dispatched every {duration(failures.wait)}.",
        )
    if seen.waiting:
        why = f" ({seen.waiting.why})" if seen.waiting.why else ""
        outdated = (
            " The oldest is a copy of an earlier version of the job." if seen.waiting.is_outdated else ""
        )
        yield Finding("unplaced", f"Nomad has no room for {children(seen.unplaced)}{why}.{outdated}")
    if level and _dispatches_that_succeeded(seen, since=level.time) >= IN_VAIN:
        yield Finding(
            "backlog_not_falling",
            f"Children succeed, but the backlog has stayed at {figure(level.value, digits=6)} "
            f"since {moment(level.time)}.",
        )


def _failed(in_a_row: int) -> str:
    """Opens a sentence that ends with a child's name."""
    if in_a_row == 1:
        return "The last child to end failed:"
    return f"The last {in_a_row} children to end all failed, such as"


def _dispatches_that_succeeded(seen: DispatchObservation, since: float) -> int:
    succeeded = (child for child in seen.ended if child.state is ChildState.SUCCEEDED)
    return len({child.batch for child in succeeded if child.submitted_at > since})


def of_children(seen: DispatchObservation) -> list[str]:
    """The section of `explain` on the children."""
    lines = [f"Running: {seen.running}. Pending: {seen.count - seen.running}."]
    if seen.ended:
        states = [child.state for child in seen.ended]
        succeeded = states.count(ChildState.SUCCEEDED)
        failed = states.count(ChildState.FAILED)
        lines.append(
            f"Of the last {children(len(states))} to end, {succeeded} succeeded and {failed} failed."
        )
    return lines
