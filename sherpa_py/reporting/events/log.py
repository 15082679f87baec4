"""All the events of a term's store: ours, others' scalings and long holds."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from operator import attrgetter

import structlog
from msgspec import Struct

from sherpa_py.model.events import EventKind, ListedEvent
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.report import Report
from sherpa_py.reporting.events.accounts import account_of_others
from sherpa_py.reporting.events.holds import HoldWatch
from sherpa_py.reporting.events.listing import kind_of, listed_action, listed_note
from sherpa_py.reporting.events.noted import NotedEvents
from sherpa_py.reporting.events.retention import ALWAYS_KEPT, Sized, fair_share, over_the_share
from sherpa_py.store.backend import StoreError, parts
from sherpa_py.store.event_pages import NotedEvent
from sherpa_py.store.room import size_of
from sherpa_py.store.schema import Event, Name, key_of
from sherpa_py.store.view import StoreView
from sherpa_py.support.tasks import Clock, breathing

log = structlog.get_logger()

LOOK_EVERY = 20  # seconds, at the holds
TRIM_EVERY = 3600  # seconds, unless the retention is short
AT_ONCE = 2000  # events that are gone through before other tasks get a turn
NEARLY_FULL = 0.95


class OthersScaling(Struct, frozen=True):
    """A change of a target's count that Sherpa did not make."""

    time: float  # the same for whichever leader sees it, if the platform gives one
    previous: int
    count: int
    reason: str
    summary: str


class KeptEvent(Struct, frozen=True, gc=False):
    """An event as it is kept. There may be very many, so it is put into words only if it is shown."""

    time: float
    key: TargetKey
    stored: Event | NotedEvent

    @property
    def id(self) -> str:
        return self.stored.ID if isinstance(self.stored, Event) else self.stored.id

    @property
    def kind(self) -> EventKind:
        return kind_of(self.stored)

    def listed(self, now: float) -> ListedEvent:
        if isinstance(self.stored, Event):
            return listed_action(self.key, self.stored)
        return listed_note(self.stored, now)


class EventLog:
    def __init__(
        self,
        store: StoreView,
        reports: Mapping[TargetKey, Report],
        retention: float,
        interval: float,
        now: Clock,
    ) -> None:
        self.noted = NotedEvents(store, now)
        self.crowded: dict[
            TargetKey, float
        ] = {}  # those that fill their share, and their oldest event's time
        self._store = store
        self._reports = reports
        self._retention = retention
        self._interval = interval
        self._now = now

    @property
    def is_whole(self) -> bool:
        """Whether all stored events have been read."""
        return self.noted.is_whole and self._store.has_all_events.is_set()

    def of(self, key: TargetKey) -> list[ListedEvent]:
        """Returns a target's events, newest first. Our latest action is among them, however old it is."""
        kept = [KeptEvent(event.seconds, key, event) for event in self.actions_of(key)]
        kept += (
            KeptEvent(event.time, key, event) for event in self.noted.by_id.values() if event.target == key
        )
        kept.sort(key=lambda event: -event.time)
        now = self._now()
        return [event.listed(now) for event in kept]

    def actions_of(self, key: TargetKey) -> list[Event]:
        """Returns our own events of a target, newest first, or else its latest, which outlasts them."""
        events = [event for name, event in self._store.events.items() if name[:3] == key]
        if not events and key in self._store.latest:
            return [self._store.latest[key]]
        return sorted(events, key=lambda event: -event.Time)

    async def select(self, is_wanted: Callable[[TargetKey], bool], since: float = 0) -> list[KeptEvent]:
        """Returns the wanted targets' events, newest first. A hold counts if it reached beyond `since`."""

        @cache
        def key_if_wanted(name: Name) -> TargetKey | None:
            key = key_of(name)
            return key if is_wanted(key) else None

        found = []
        for part in parts(list(self._store.events), AT_ONCE):
            for name in part:
                key = key_if_wanted(name[:3])
                action = self._store.events.get(name) if key else None
                if key and action and action.seconds >= since:
                    found.append(KeptEvent(action.seconds, key, action))
            await asyncio.sleep(0)
        now = self._now()
        async for event in breathing(list(self.noted.by_id.values()), AT_ONCE):
            if _last_moment(event, now) >= since and key_if_wanted(event.target):
                found.append(KeptEvent(event.time, event.target, event))
        return sorted(found, key=attrgetter("time"), reverse=True)

    def note_scaling(self, key: TargetKey, scaling: OthersScaling) -> None:
        """Keeps a scaling by others. It does no harm to note one again, under this leader or the next."""
        if scaling.time < self._now() - self._retention:
            return
        counts = (scaling.previous, scaling.count)
        event_id = str(uuid.uuid5(uuid.NAMESPACE_OID, repr((*key, float(scaling.time), *counts))))
        if event_id not in self.noted.by_id:
            account = account_of_others(scaling.reason, scaling.summary)
            self.noted.add(NotedEvent(key, event_id, scaling.time, account, counts))

    async def run(self) -> None:
        term_began = self._now()
        await self.noted.read()
        holds = HoldWatch(self.noted, self._reports, self._interval, term_began)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.noted.keep_writing(), name="event pages")
            looking = _repeat(lambda: holds.look(self._now()), min(2 * self._interval, LOOK_EVERY))
            tasks.create_task(looking, name="holds")
            await self._store.has_all_events.wait()
            await _repeat(self._trim, min(max(self._retention / 20, 1), TRIM_EVERY))

    async def _trim(self) -> None:
        """Drops the events that are too old, and those for which there is no room."""
        now = self._now()
        dropped, may_go = await self._weigh(now)
        sizes = {key: sum(event.size for event in events) for key, events in may_go.items()}
        share = fair_share(sizes.values())
        self.crowded = {}
        for key, events in may_go.items():
            if sizes[key] < NEARLY_FULL * share:
                continue
            over = over_the_share(events, share)
            dropped += (event.name for event in over)
            self.crowded[key] = over[-1].time if over else min(event.time for event in events)
        self.noted.drop(name for name in dropped if isinstance(name, str))
        await self._store.write(
            *(self._store.events.drop(name) for name in dropped if isinstance(name, tuple))
        )

    async def _weigh(self, now: float) -> tuple[list[Name | str], dict[TargetKey, list[Sized]]]:
        """Returns the names of the expired events, and by target, the events that may go for room."""
        oldest = now - self._retention
        expired: list[Name | str] = []
        may_go: defaultdict[TargetKey, list[Sized]] = defaultdict(list)
        async for name, action in breathing(list(self._store.events.items()), AT_ONCE):
            if action.seconds < oldest:
                expired.append(name)
            elif action.seconds < now - ALWAYS_KEPT:
                may_go[key_of(name)].append(Sized(action.seconds, size_of((name, action)), name))
        async for event in breathing(list(self.noted.by_id.values()), AT_ONCE):
            last_moment = _last_moment(event, now)
            if last_moment < oldest:
                expired.append(event.id)
            elif not event.goes_on:
                may_go[event.target].append(Sized(last_moment, size_of(event), event.id))
        return expired, may_go


def _last_moment(event: NotedEvent, now: float) -> float:
    return now if event.goes_on else event.ended or event.time


async def _repeat(chore: Callable[[], Awaitable[None]], every: float) -> None:
    """Events only explain, so no fault in keeping them may end the term."""
    while True:
        try:
            await chore()
        except StoreError as error:
            log.debug("old events can't be dropped yet", error=str(error))
        except Exception:
            log.exception("keeping the events failed, and will be tried again")
        await asyncio.sleep(every)
