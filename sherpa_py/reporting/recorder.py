"""Keeps a record of each action and each change of reason, in the leader's memory.

A record is written down at once, without its secrets, and kept compressed, so its size is known and it holds
on to nothing else. Actions and changes of reason have separate shelves, so that no flapping reason can push
out an action. Kinds whose decisions see the whole cluster have a larger pair of their own.

Writing takes time. A large record is therefore written in a thread. Changes of reason, of which a whole fleet
can have one at the same moment, are also held to an allowance. Actions never are.
"""

import asyncio
import contextlib
import itertools
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.report import Report
from sherpa_py.record.file import LARGEST_RECORD_MIB, Occasion
from sherpa_py.record.values import TooManyItemsError
from sherpa_py.reporting.drafts import Draft, write_record
from sherpa_py.reporting.events.wording import LAST_ACTIONS
from sherpa_py.reporting.shelf import Shelf, ShelvedRecord

log = structlog.get_logger()

KIB = 2**10
MIB = 2**20
LAST_CHANGES = 10  # of each target
ITEMS_ON_THE_LOOP = 500  # A record with more in its lists and maps is written in the thread.
LARGEST_SHARE = 0.75  # of its shelf, that one record may take
PRIMER_BYTES = 32 * KIB  # the most that zlib looks back
FLAPPING_WITHIN = 60  # seconds


class Limits(NamedTuple):
    """In bytes."""

    actions: int
    changes: int
    changes_at_once: int  # of text, before it is compressed
    changes_each_second: int


ORDINARY = Limits(4 * MIB, 2 * MIB, changes_at_once=4 * MIB, changes_each_second=32 * KIB)
HEAVY = Limits(32 * MIB, 16 * MIB, changes_at_once=64 * MIB, changes_each_second=256 * KIB)


class _Keeping:
    """One pair of shelves, and its allowance for changes of reason."""

    def __init__(self, limits: Limits) -> None:
        self.actions = Shelf(limits.actions, LAST_ACTIONS)
        self.changes = Shelf(limits.changes, LAST_CHANGES)
        self._limits = limits
        self._allowance: float = limits.changes_at_once
        self._allowed_at = -inf

    def allows(self, now: float, is_news: bool) -> bool:
        """Half of the allowance is kept for news, which first decisions and flapping reasons are not."""
        most = self._limits.changes_at_once
        if now > self._allowed_at:
            earned = (now - self._allowed_at) * self._limits.changes_each_second
            self._allowance = min(self._allowance + earned, most)
            self._allowed_at = now
        return self._allowance > (0 if is_news else most / 2)

    def charge(self, written: int) -> None:
        self._allowance -= written


class _Order(NamedTuple):
    """A record that is to be written and kept."""

    draft: Draft
    number: int
    is_news: bool


class Recorder:
    def __init__(self, time_of_day: Callable[[], float]) -> None:
        self.skipped = 0  # changes of reason that the allowance had no room for
        self._time_of_day = time_of_day
        self._ordinary = _Keeping(ORDINARY)
        self._heavy = _Keeping(HEAVY)
        self._numbers = itertools.count(1)
        self._primers: dict[str, bytes] = {}  # by kind
        self._thread = ThreadPoolExecutor(1, "records")
        # For the thread. A target's newer record takes the place of one that still waits, so a thread that
        # falls behind holds on to no more than one action and one change of each.
        self._waiting: dict[tuple[TargetKey, Occasion], _Order] = {}
        self._last_written: Future[None] | None = None

    @property
    def size(self) -> int:
        """The bytes that all records take."""
        return sum(shelf.size for shelf in self._shelves())

    def keep_action(self, report: Report, event_id: str) -> None:
        """Records the decision behind a call that is about to be made."""
        self.forget_action(report.key, event_id)  # A call that is repeated is still one action.
        self._keep(Draft(report, Occasion.ACTION, self._time_of_day(), event_id), is_news=True)

    def forget_action(self, key: TargetKey, event_id: str) -> None:
        for keeping in (self._ordinary, self._heavy):
            keeping.actions.discard(key, event_id)

    def keep_change(self, report: Report, before: Report) -> None:
        """Records a decision whose reason differs from that of the one before."""
        has_lasted = report.evaluation.time - before.since >= FLAPPING_WITHIN
        self._keep(Draft(report, Occasion.CHANGE, self._time_of_day()), is_news=has_lasted)

    def forget(self, key: TargetKey) -> None:
        for shelf in self._shelves():
            shelf.discard(key)

    async def entries(self, key: TargetKey) -> list[ShelvedRecord]:
        """The target's records, newest first, once those that are being written are done."""
        if self._last_written and not self._last_written.done():
            await asyncio.shield(asyncio.wrap_future(self._last_written))
        entries = [entry for shelf in self._shelves() for entry in shelf.of(key)]
        return sorted(entries, key=lambda entry: -entry.number)

    async def latest(self, report: Report) -> ShelvedRecord:
        """A record of the target's latest decision, which is made on request and is not kept."""
        draft = Draft(report, Occasion.LATEST, self._time_of_day())
        entry, _ = await asyncio.wrap_future(self._thread.submit(self._entry, draft, 0, HEAVY.actions, inf))
        return entry

    def _shelves(self) -> tuple[Shelf, ...]:
        return self._ordinary.actions, self._ordinary.changes, self._heavy.actions, self._heavy.changes

    def _keep(self, draft: Draft, is_news: bool) -> None:
        order = _Order(draft, next(self._numbers), is_news)
        if not draft.report.logic.heavy:
            with contextlib.suppress(TooManyItemsError):
                self._write(order, ITEMS_ON_THE_LOOP)
                return
        place = (draft.report.key, draft.occasion)
        self._waiting[place] = order
        self._last_written = self._thread.submit(self._write_waiting, place)

    def _write_waiting(self, place: tuple[TargetKey, Occasion]) -> None:
        if order := self._waiting.pop(place, None):
            self._write(order, inf)

    def _write(self, order: _Order, most_items: float) -> None:
        draft = order.draft
        keeping = self._heavy if draft.report.logic.heavy else self._ordinary
        if draft.occasion is Occasion.ACTION:
            entry, _ = self._entry(draft, order.number, keeping.actions.most_bytes, most_items)
            keeping.actions.put(entry)
        elif keeping.allows(draft.report.evaluation.time, order.is_news):
            entry, written = self._entry(draft, order.number, keeping.changes.most_bytes, most_items)
            keeping.charge(written)
            keeping.changes.put(entry)
        else:
            self.skipped += 1

    def _entry(
        self, draft: Draft, number: int, shelf_bytes: int, most_items: float
    ) -> tuple[ShelvedRecord, int]:
        """Returns the record or why there is none, and the bytes of its text. Raises TooManyItemsError."""
        report = draft.report
        evaluation = report.evaluation
        entry = ShelvedRecord(
            number, report.key, draft.occasion, evaluation.time, report.reason.value, draft.event_id
        )
        try:
            text = write_record(draft, most_items)
            namespaces = report.logic.namespaces_recorded(evaluation)
        except TooManyItemsError:
            raise
        except Exception as error:  # A fault in a record must not keep a target from scaling.
            log.exception("a decision could not be recorded", **report.key._asdict())
            problem = f"Sherpa failed to write it ({type(error).__name__}); report this"
            return replace(entry, problem=problem), MIB
        primer = self._primer(report, text)
        compressor = zlib.compressobj(zdict=primer)
        packed = compressor.compress(text) + compressor.flush()
        if problem := _excess(len(text), len(packed), LARGEST_SHARE * shelf_bytes):
            return replace(entry, problem=problem), len(text)
        return replace(entry, packed=packed, primer=primer, namespaces=namespaces), len(text)

    def _primer(self, report: Report, text: bytes) -> bytes:
        """Records of one kind are much alike, so the kind's first decision helps to compress the others."""
        if not report.evaluation.basis:
            return self._primers.get(report.logic.name, b"")
        return self._primers.setdefault(report.logic.name, text[:PRIMER_BYTES])


def _excess(written: int, packed: int, most_packed: float) -> str:
    """Why a record of these sizes is not kept, if it is not."""
    if written <= LARGEST_RECORD_MIB * MIB and packed <= most_packed:
        return ""
    size = f"{written / MIB:.1f} MiB, or {packed / MIB:.1f} MiB compressed"
    limits = f"{LARGEST_RECORD_MIB} MiB and {most_packed / MIB:g} MiB"
    return f"it was too large: {size}, where the limits are {limits}"
