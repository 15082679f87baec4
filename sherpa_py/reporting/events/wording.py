"""Events in plain words. The command line uses these too, so this imports none of the server."""

import re
from collections.abc import Iterator, Sequence

from sherpa_py.model.account import Cause, CauseKind
from sherpa_py.model.events import EventKind, ListedEvent
from sherpa_py.support.text import duration, moment, quoted, sentence

LAST_ACTIONS = 5
LONGEST_QUOTE = 600


def change_in_words(event: ListedEvent) -> str:
    """Says what happened in a few words, such as "out by 2, from 3 to 5"."""
    if event.Kind is EventKind.HOLD:
        so_far = " so far" if event.Ongoing else ""
        return f"held for {duration(event.Seconds or 0)}{so_far}"
    if not event.Direction:
        return "failed" if event.Error else "done"
    text = f"{event.Direction} by {event.Change}"
    if event.To is not None:
        text += f", from {event.From} to {event.To}"
    return f"failed: {text}" if event.Error else text


def why_in_words(event: ListedEvent) -> str:
    """Gives the decision's sentence, with what was behind it, and how it failed if it did."""
    return " ".join(_sentences(event))


def _sentences(event: ListedEvent) -> Iterator[str]:
    yield event.Summary
    if event.Behind:
        yield from _of_the_cause(event.Behind, event.Summary)
    if "drain-timeout" in event.Meta:
        yield sentence(event.Meta["drain-timeout"])
    if event.Error:
        yield sentence(f"it failed: {event.Error}")


def _of_the_cause(cause: Cause, summary: str) -> Iterator[str]:
    """Says what the decision's sentence leaves out of the cause, or of the reason that was given for it."""
    reason = quoted(cause.reason, LONGEST_QUOTE)
    name = quoted(cause.name, LONGEST_QUOTE)
    if cause.kind is CauseKind.REQUEST:
        who = cause.name or "a caller who is not on record"
        yield f"Requested by {who}: {reason}." if cause.reason else f"Requested by {who}."
    elif cause.kind is CauseKind.SCHEDULE:
        if name not in summary:
            yield f"The schedule {name} was in force."
    elif not re.search(rf"\b{cause.kind}", summary):
        yield f"A {cause.kind} was in force: {reason}." if cause.reason else f"A {cause.kind} was in force."
    elif cause.reason and reason not in summary:
        yield f"The reason for the {cause.kind} was {reason}."


def last_actions(events: Sequence[ListedEvent]) -> list[str]:
    """Words the last scalings and other actions, ours and others'. `events` are newest first."""
    actions = [event for event in events if event.Kind is not EventKind.HOLD]
    lines = [f"{moment(event.Time)}: {why_in_words(event)}" for event in actions[:LAST_ACTIONS]]
    return lines or ["None on record."]
