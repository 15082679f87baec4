"""The marks that events leave on a group's chart."""

from collections.abc import Sequence

from sherpa_py.charts.panel import Label
from sherpa_py.model.events import EventKind, ListedEvent
from sherpa_py.reporting.events.wording import why_in_words
from sherpa_py.support.text import moment


def marks_of(events: Sequence[ListedEvent]) -> list[Label]:
    """Marks each scaling. Holds are left out, since the chart shades trouble itself."""
    return [
        Label(event.Time, f"{moment(event.Time)}: {why_in_words(event)}", _shape(event))
        for event in events
        if event.Kind is not EventKind.HOLD
    ]


def _shape(event: ListedEvent) -> str:
    if event.Kind is EventKind.OTHER:
        return "other"
    return "failed" if event.Error else event.Direction
