"""Keeps every target's history, in the store and within a fixed size.

To rewrite each target's history every minute would take too many writes, and to do it seldom would lose the
last hours with their leader. So a slot goes through three places:

1. It is *fresh*, and only in memory, for up to a minute.
2. Then the fresh slots of all targets are written together, as a page of the *journal*. The slots that only
   the journal has of a target are its *tail*.
3. About once an hour, a target's tail is *folded* into its own stored value, which is thinned to its share of
   the size. A page is deleted once all of its slots have been folded.

Scaling waits for none of this. A new leader reads the history while its term runs, and only then writes.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from math import inf

import structlog
from msgspec.structs import replace

from sherpa_py.model.history import DAY, HOUR, KEPT_FOR, Slot, in_parts, merged
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.report import Report
from sherpa_py.reporting.history_size import LARGEST_VALUE, Shares, fitted
from sherpa_py.reporting.slots import slot_of
from sherpa_py.store import history as stored_as
from sherpa_py.store.backend import StoreError, parts
from sherpa_py.store.history import StoredHistory
from sherpa_py.store.schema import Name, key_of
from sherpa_py.store.tables import Edit
from sherpa_py.store.view import StoreView
from sherpa_py.support.tasks import Clock, breathing, wait_for

log = structlog.get_logger()

MOST_PAGES = 2000
MOST_FRESH = 50_000  # slots, which gather while the store fails


TARGETS_ON_A_PAGE = 1000
PAGE_EVERY = 6  # intervals
SLOTS_A_SECOND = 33  # in the journal; a larger fleet gets wider slots, and its pages come less often
FOLD_AFTER = HOUR
FOLD_ALL_WITHIN = 2 * HOUR
LONGEST_PAUSE = 4  # seconds between two folds
WAIT_FOR_READING = 5  # seconds


@dataclass(slots=True)
class _Tail:
    first_page: int
    began: float
    rows: bytes


class History:
    def __init__(
        self, store: StoreView, reports: Mapping[TargetKey, Report], interval: float, now: Clock
    ) -> None:
        self.is_whole = asyncio.Event()  # once what earlier leaders stored has been read
        self.failure: str | None = None  # why the last page could not be stored
        self._store = store
        self._reports = reports
        self._interval = interval
        self._now = now
        self._fresh: dict[TargetKey, list[Slot]] = {}
        self._tails: dict[TargetKey, _Tail] = {}
        self._scalings: dict[TargetKey, Counter[str]] = {}  # by direction, that no slot has yet
        self._last_page = 0
        self._unwritten: list[Edit] = []  # pages
        self._writing = asyncio.Lock()

    # Taking it down

    def add(self, report: Report, until: float) -> None:
        """Takes a report that has held until this time."""
        slot = self._slot_of(report, until)
        self._scalings.pop(report.key, None)
        if not slot:
            return
        fresh = self._fresh.setdefault(report.key, [])
        if fresh and slot.start - fresh[-1].start < self._narrowest():
            fresh[-1] = merged([fresh[-1], slot])
        else:
            fresh.append(slot)

    def count_scaling(self, key: TargetKey, direction: str) -> None:
        if key in self._reports:
            self._scalings.setdefault(key, Counter())[direction] += 1

    def _slot_of(self, report: Report, until: float) -> Slot | None:
        if not report.logic.unit:
            return None
        scalings = self._scalings.get(report.key)
        if report.first_evaluated is None and not scalings:
            return None
        slot = slot_of(report, until, self._interval)
        if scalings:
            return replace(slot, scale_outs=scalings["out"], scale_ins=scalings["in"])
        return slot

    def _narrowest(self) -> float:
        return len(self._reports) / SLOTS_A_SECOND

    # Reading it

    async def until_whole(self) -> bool:
        """Waits a little for the stored history to be read, and says whether it has been."""
        await wait_for(self.is_whole, WAIT_FOR_READING)
        return self.is_whole.is_set()

    def targets(self) -> set[TargetKey]:
        """The targets that have a history, those that are gone too."""
        present = (key for key, report in self._reports.items() if report.logic.unit)
        return {*map(key_of, self._store.history), *self._tails, *self._fresh, *present}

    def of(self, key: TargetKey, since: float = -inf) -> list[Slot]:
        """A target's slots that end after `since`, up to this moment."""
        now = self._now()
        slots = [*self._stored(key), *self._tail(key), *self._fresh.get(key, ())]
        report = self._reports.get(key)
        if report and (latest := self._slot_of(report, now)):
            slots.append(latest)
        since = max(since, now - KEPT_FOR)
        return [slot for slot in slots if slot.end > since and slot.start <= now]

    def _stored(self, key: TargetKey) -> list[Slot]:
        table = self._store.history
        if key not in table:
            return []
        try:
            return stored_as.unpack(table[key])
        except ValueError as error:
            self._store.set_aside(table, key, str(error))
            return []

    def _tail(self, key: TargetKey) -> list[Slot]:
        if key not in self._tails:
            return []
        try:
            return stored_as.read_rows(self._tails[key].rows)
        except ValueError as error:
            log.warning("a part of the stored history can't be read", **key._asdict(), error=str(error))
            del self._tails[key]
            return []

    @property
    def size(self) -> int:
        """The bytes that it takes in the store."""
        own = sum(len(stored.rows) for stored in list(self._store.history.values()))
        journal = sum(len(page.targets) for page in list(self._store.journal.values()))
        return (own + journal) * 4 // 3

    # Storing it

    async def run(self) -> None:
        await self._load()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._repeat(self._keep_journal), name="journal of history")
            tasks.create_task(self._repeat(self._fold_due), name="folding of history")

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(max(PAGE_EVERY * self._interval, self._narrowest()))
            try:
                await chore()
            except Exception as error:  # History only explains, so no fault in it may end the term.
                log.exception("the history could not be stored, and will be tried again")
                self.failure = f"the history can't be stored ({type(error).__name__}); report this"

    async def finish(self) -> None:
        """Stores all that is known, ahead of a shutdown."""
        if not self.is_whole.is_set():
            return
        now = self._now()
        for report in self._reports.values():
            self.add(report, now)
        self._reports = {}  # Their latest slots have been taken.
        with contextlib.suppress(StoreError):
            await self._write_fresh()

    async def _load(self) -> None:
        store = self._store
        await store.read_history()
        async for number, name in breathing(self._pages(), 1):
            try:
                self._extend_tails(number, stored_as.read_page(store.journal[name]), began=-inf)
            except ValueError as error:
                store.set_aside(store.journal, name, str(error))
            self._last_page = number
        self._last_page = max([self._last_page, *(stored.page for stored in store.history.values())])
        self.is_whole.set()

    def _pages(self) -> list[tuple[int, Name]]:
        """The journal's pages with their numbers, oldest first."""
        return sorted((int(name[1]), name) for name in self._store.journal if name[1].isdecimal())

    def _extend_tails(self, number: int, rows_by_target: Mapping[TargetKey, bytes], began: float) -> None:
        for key, rows in rows_by_target.items():
            stored = self._store.history.get(key)
            if stored and stored.page >= number:
                continue
            if key in self._tails:
                self._tails[key].rows = stored_as.joined(self._tails[key].rows, rows)
            else:
                self._tails[key] = _Tail(number, began, rows)

    async def _keep_journal(self) -> None:
        try:
            await self._write_fresh()
            await self._drop_folded_pages()
            self.failure = None
        except StoreError as error:
            self.failure = f"the newest history can't be stored: {error}"
            self._thin_fresh()

    async def _write_fresh(self) -> None:
        async with self._writing:
            await self._write_pages()
            for keys in parts(list(self._fresh), TARGETS_ON_A_PAGE):
                self._make_pages({key: stored_as.write_rows(self._fresh.pop(key)) for key in keys})
                await self._write_pages()

    def _make_pages(self, rows_by_target: dict[TargetKey, bytes]) -> None:
        """Moves the rows to the tails, and puts them on as many pages as they need."""
        page = stored_as.write_page(rows_by_target)
        fits = len(page.targets) <= LARGEST_VALUE
        if not fits and len(rows_by_target) > 1:
            rows = list(rows_by_target.items())
            half = len(rows) // 2
            self._make_pages(dict(rows[:half]))
            self._make_pages(dict(rows[half:]))
            return
        self._last_page += 1
        self._extend_tails(self._last_page, rows_by_target, self._now())
        if fits:
            self._unwritten.append(self._store.journal.put(stored_as.page_name(self._last_page), page))

    async def _write_pages(self) -> None:
        while self._unwritten:
            await self._store.write(self._unwritten[0])
            del self._unwritten[0]

    def _thin_fresh(self) -> None:
        most = max(MOST_FRESH // max(len(self._fresh), 1), 2)
        for key, slots in self._fresh.items():
            self._fresh[key] = in_parts(slots, most)

    async def _drop_folded_pages(self) -> None:
        """Many are done with at once, but go only a little faster than new ones come, to even out writes."""
        pages = self._pages()
        first_needed = min((tail.first_page for tail in self._tails.values()), default=inf)
        done = [name for number, name in pages if number < first_needed]
        crowded_out = [name for _, name in pages[:-MOST_PAGES]]
        at_once = 2 + len(self._reports) // TARGETS_ON_A_PAGE * 2
        await self._store.write(*map(self._store.journal.drop, (crowded_out or done)[:at_once]))

    async def _fold_due(self) -> None:
        due = self._due()
        if not due:
            return
        shares = Shares.of(self._store.history, self._tails, self._now())
        pause = min(FOLD_ALL_WITHIN / max(len(self._tails), 1), LONGEST_PAUSE)
        with contextlib.suppress(StoreError):  # The journal's next page reports the failure.
            for key in due:
                await self._fold(key, shares.bytes_for(key))
                await asyncio.sleep(pause)

    def _due(self) -> list[TargetKey]:
        """The targets with an old tail, oldest first, and then those that have not been thinned for a day."""
        now = self._now()
        tails = self._tails
        old = [key for key, tail in tails.items() if now - tail.began >= FOLD_AFTER]
        old.sort(key=lambda key: tails[key].first_page)
        unthinned = [name for name, stored in self._store.history.items() if abs(now - stored.written) >= DAY]
        return list(dict.fromkeys([*old, *map(key_of, unthinned)]))

    async def _fold(self, key: TargetKey, share: int) -> None:
        """Writes a target's own value anew, with its tail. Raises StoreError while the store fails."""
        store = self._store
        async with self._writing:
            now = self._now()
            slots, rows = fitted([*self._stored(key), *self._tail(key)], now, share)
            edit = store.history.drop(key)
            if slots:
                edit = store.history.put(key, StoredHistory(now, slots[-1].end, self._last_page, rows))
            try:
                if not store.is_unreadable(store.history, key):  # Such a value is left in place.
                    await store.write(edit)
            except StoreError as error:
                if store.failure:
                    raise
                # The store refuses this one value, which must not keep the journal from being cleared.
                log.warning("a target's history can't be stored", **key._asdict(), error=str(error))
            self._tails.pop(key, None)
