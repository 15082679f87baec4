"""Keeps the events that Sherpa sees and does not make, and stores them without holding anything up.

A change shows at once, and only marks the event's page. One page is written at a time, with a rest after
each, so a whole fleet in trouble costs no more writes a second than one group does.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Iterable
from math import inf

import structlog

from sherpa_py.store.backend import StoreError
from sherpa_py.store.event_pages import EventPage, NotedEvent, page_name
from sherpa_py.store.room import ROOM, size_of
from sherpa_py.store.schema import Name
from sherpa_py.store.view import StoreView
from sherpa_py.support.tasks import Clock

log = structlog.get_logger()

WRITE_EVERY = 4  # seconds


class NotedEvents:
    def __init__(self, store: StoreView, now: Clock) -> None:
        self.by_id: dict[str, NotedEvent] = {}
        self.namespaces: set[str] = set()  # that have had any
        self.is_whole = False
        self.written_at = -inf  # of the last page, by any leader
        self._store = store
        self._now = now
        self._early: dict[str, NotedEvent] = {}  # noted before the stored ones were read
        self._pages: dict[Name, set[str]] = {}  # the IDs on each
        self._page_of: dict[str, Name] = {}
        self._newest_page: Name = ()
        self._room = 0  # bytes that are left on the newest page
        # The pages to write, in order. Those that have only lost events wait for the others.
        self._changed: dict[Name, None] = {}
        self._thinned: dict[Name, None] = {}
        self._has_work = asyncio.Event()

    async def read(self) -> None:
        """Reads the stored pages, and tries again until it has them all."""
        await self._store.read_event_pages()
        for name, page in sorted(self._store.event_pages.items(), key=lambda item: item[1].written):
            self._pages[name] = set()
            for event in page.events:
                self._place(event, name)
            self._newest_page = name
            self._room = ROOM - size_of(page)
            self.written_at = min(page.written, self._now())
        self.is_whole = True
        for event in self._early.values():
            self.add(event)
        self._early.clear()

    def add(self, event: NotedEvent) -> None:
        """Keeps the event, unless this leader or an earlier one has done so."""
        if not self.is_whole:
            self._early.setdefault(event.id, event)
        elif event.id not in self.by_id:
            self.put(event)

    def put(self, event: NotedEvent) -> None:
        """Keeps the event, in place of any with its ID."""
        page = self._page_of.get(event.id) or self._page_with_room(size_of(event))
        self._place(event, page)
        self._mark(self._changed, page)

    def drop(self, event_ids: Iterable[str]) -> None:
        for event_id in event_ids:
            del self.by_id[event_id]
            page = self._page_of.pop(event_id)
            self._pages[page].remove(event_id)
            self._mark(self._thinned, page)

    def touch(self) -> None:
        """Has a page written although nothing is new, which tells the next leader that this one was there."""
        page = next((name for name, ids in reversed(self._pages.items()) if ids), None)
        if page:
            self._mark(self._changed, page)

    def _page_with_room(self, size: int) -> Name:
        if size > self._room or self._newest_page not in self._pages:
            self._newest_page = page_name(uuid.uuid4().hex)
            self._pages[self._newest_page] = set()
            self._room = ROOM
        self._room -= size
        return self._newest_page

    def _place(self, event: NotedEvent, page: Name) -> None:
        self.by_id[event.id] = event
        self.namespaces.add(event.target.namespace)
        self._page_of[event.id] = page
        self._pages[page].add(event.id)

    def _mark(self, queue: dict[Name, None], page: Name) -> None:
        queue[page] = None
        self._has_work.set()

    async def keep_writing(self) -> None:
        while True:
            await self._has_work.wait()
            page = next(iter(self._changed or self._thinned), None)
            if not page:
                self._has_work.clear()
                continue
            try:
                await self._write(page)
            except StoreError as error:  # The store reports that itself.
                log.debug("a page of events was not stored, and will be tried again", error=str(error))
            except Exception:  # Events only explain, so no fault here may end the term.
                log.exception("a page of events could not be stored")
            await asyncio.sleep(WRITE_EVERY)

    async def finish(self) -> None:
        """Writes what is new without a rest, ahead of a shutdown."""
        with contextlib.suppress(StoreError):
            while self._changed:
                await self._write(next(iter(self._changed)))

    async def _write(self, page: Name) -> None:
        # First, so that a change during the write marks the page again.
        self._changed.pop(page, None)
        self._thinned.pop(page, None)
        table = self._store.event_pages
        now = self._now()
        events = tuple(self.by_id[event_id] for event_id in self._pages.get(page, ()))
        if not events:
            self._pages.pop(page, None)
        try:
            await self._store.write(table.put(page, EventPage(now, events)) if events else table.drop(page))
        except StoreError:
            self._mark(self._changed, page)
            raise
        if events:
            self.written_at = now
