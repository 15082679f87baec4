"""From the two forms in which events are stored to the one in which they are listed."""

from sherpa_py.model.account import ON_REQUEST, Account, Cause, CauseKind
from sherpa_py.model.events import EventKind, ListedEvent
from sherpa_py.model.keys import TargetKey
from sherpa_py.store.event_pages import NotedEvent
from sherpa_py.store.schema import COMPLETED, FROM_AUTOSCALER, Event
from sherpa_py.support.text import sentence

_PERCENTAGES = {"nomad-cpu": "CPU", "nomad-memory": "memory"}


def kind_of(event: Event | NotedEvent) -> EventKind:
    if isinstance(event, NotedEvent):
        return EventKind.HOLD if event.is_hold else EventKind.OTHER
    return EventKind.AUTOSCALER if event.Source == FROM_AUTOSCALER else EventKind.REQUEST


def listed_action(key: TargetKey, event: Event) -> ListedEvent:
    """Returns one of our own events. Those of Sherpa 0.4.2 have only their meta to say why."""
    is_automatic = event.Source == FROM_AUTOSCALER
    meta = dict(event.Meta or {})
    error = "" if event.Status == COMPLETED else meta.pop("error", "no cause is on record")
    reason = meta.pop("reason", "")
    if is_automatic:
        from_meta = Account(reason, readings=_take_readings(meta))
    else:
        from_meta = Account(ON_REQUEST, cause=Cause(CauseKind.REQUEST, reason=reason))
    account = event.Why or from_meta
    if event.deed:  # Such an action keeps its own bookkeeping in the meta too.
        meta = {name: text for name, text in meta.items() if not name.startswith("sherpa_")}
    return ListedEvent(
        Namespace=key.namespace,
        Job=key.job,
        Group=key.group,
        ID=event.ID,
        Kind=kind_of(event),
        Time=event.seconds,
        Direction=event.Details.Direction,
        Change=event.Details.Count,
        From=event.From if isinstance(event.From, int) else None,
        To=event.To if isinstance(event.To, int) else None,
        Reason=account.reason,
        Summary=sentence(event.deed) if event.deed else account.summary or _bare_summary(event),
        Readings=account.readings,
        Behind=account.cause,
        Error=error,
        Meta=meta,
    )


def _bare_summary(event: Event) -> str:
    if isinstance(event.To, int):
        return f"Scaling {event.Details.Direction} from {event.From} to {event.To}."
    return f"Scaling {event.Details.Direction} by {event.Details.Count}."


def _take_readings(meta: dict[str, str]) -> tuple[str, ...]:
    """Takes each rule's value and threshold out of the meta, and words them with their unit."""
    readings = []
    for rule in [name.removesuffix("-value") for name in meta if name.endswith("-value")]:
        unit = "%" if rule in _PERCENTAGES else ""
        value = meta.pop(f"{rule}-value").removesuffix(".00")
        threshold = meta.pop(f"{rule}-threshold", "").removesuffix(".00")
        against = f", against {threshold}{unit}" if threshold else ""
        readings.append(f"{_PERCENTAGES.get(rule, rule)} is {value}{unit}{against}.")
    return tuple(readings)


def listed_note(event: NotedEvent, now: float) -> ListedEvent:
    previous, count = event.counts or (None, None)
    change = event.counts[1] - event.counts[0] if event.counts else 0
    direction = "in" if change < 0 else "out"
    length = max((event.ended or now) - event.time, 0)
    return ListedEvent(
        Namespace=event.target.namespace,
        Job=event.target.job,
        Group=event.target.group,
        ID=event.id,
        Kind=kind_of(event),
        Time=event.time,
        Direction=direction if change else "",
        Change=abs(change),
        From=previous,
        To=count,
        Seconds=round(length) if event.is_hold else None,
        Ongoing=event.goes_on,
        Reason=event.account.reason,
        Summary=event.account.summary,
        Readings=event.account.readings,
        Behind=event.account.cause,
    )
