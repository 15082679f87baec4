"""The marks that events leave on a group's chart."""

from collections.abc import Sequence

from sherpa_py.charts.panel import Label
from sherpa_py.reporting.status import Foreign
from sherpa_py.store.schema import COMPLETED, Event
from sherpa_py.support.text import moment


def marks_of(events: Sequence[Event], others: Sequence[Foreign]) -> list[Label]:
    by_others = [Label(other.time, f"{moment(other.time)}: {other}", "other") for other in others]
    return [*map(_mark, events), *by_others]


def _mark(event: Event) -> Label:
    done = event.Status == COMPLETED
    details = event.Details
    verb = "scaled" if done else "failed to scale"
    text = f"{verb} {details.Direction} by {details.Count}"
    if isinstance(event.To, int):
        text += f", from {event.From} to {event.To}"
    kind = details.Direction if done else "failed"
    return Label(event.seconds, f"{moment(event.seconds)}: {text}", kind)
