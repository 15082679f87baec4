"""Events in plain words. The command line uses these too, so this imports none of the server."""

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
    if event.Behind and _adds_to(event.Summary, event.Behind):
        yield _cause_in_words(event.Behind)
    if "drain-timeout" in event.Meta:
        yield sentence(event.Meta["drain-timeout"])
    if event.Error:
        yield sentence(f"it failed: {event.Error}")


def _adds_to(summary: str, cause: Cause) -> bool:
    """Whether the decision's sentence leaves the cause out, or the reason that was given for it."""
    if cause.kind is CauseKind.REQUEST:
        return True
    words = (cause.kind, cause.name, cause.reason)
    return not all(word in summary for word in words)


def _cause_in_words(cause: Cause) -> str:
    name = quoted(cause.name, LONGEST_QUOTE)
    reason = f": {quoted(cause.reason, LONGEST_QUOTE)}" if cause.reason else ""
    if cause.kind is CauseKind.REQUEST:
        return f"Requested by {cause.name or 'a caller who is not on record'}{reason}."
    if cause.kind is CauseKind.SCHEDULE:
        return f"The schedule {name} was in force."
    return f"A {cause.kind} was in force{reason}."


def last_actions(events: Sequence[ListedEvent]) -> list[str]:
    """Words the last scalings and other actions, ours and others'. `events` are newest first."""
    actions = [event for event in events if event.Kind is not EventKind.HOLD]
    lines = [f"{moment(event.Time)}: {why_in_words(event)}" for event in actions[:LAST_ACTIONS]]
    return lines or ["None on record."]
