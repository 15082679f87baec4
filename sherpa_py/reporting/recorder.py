"""Keeps a record of each action and each change of reason, in the leader's memory.

A record is written down at once, without its secrets, and kept compressed, so its size is known and it holds
on to nothing else. Actions and changes of reason have separate shelves, so that no flapping reason can push
out an action. Kinds whose decisions see the whole cluster have a larger pair of their own.

Writing takes time. A large record is therefore written in a thread. Changes of reason, of which a whole fleet
can have one at the same moment, are also held to an allowance. Actions never are.
"""

import asyncio
import itertools
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import inf
from typing import NamedTuple

import structlog
from msgspec import json
from msgspec.structs import replace

from sherpa_py import __version__
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.model.report import Report
from sherpa_py.record.file import LARGEST_RECORD_MIB, Occasion, Recorded, RecordFile
from sherpa_py.record.values import TooManyItemsError, ValueWriter
from sherpa_py.reporting.shelf import Entry, Shelf
from sherpa_py.reporting.status import LAST_ACTIONS, decision_sections
from sherpa_py.support.hiding import Hider

log = structlog.get_logger()

KIB = 2**10
MIB = 2**20
LAST_CHANGES = 10  # of each target
ITEMS_ON_THE_LOOP = 500  # A record with more in its lists and maps is written in the thread.
LARGEST_SHARE = 0.75  # of its shelf, that one record may take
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


class Draft(NamedTuple):
    """All that a record is written from."""

    report: Report
    occasion: Occasion
    time_of_day: float
    event_id: str | None = None


def write_record(draft: Draft, most_items: float = inf) -> bytes:
    """Returns the record's file. Raises TooManyItemsError."""
    report = draft.report
    hider = Hider()
    # These two come first, as they tell the hider which words are secret.
    policy = _without_secrets(report.policy, hider)
    masks = report.logic.masks(report, hider)
    recorded = Recorded(
        key=report.key,
        evaluation=report.evaluation,
        policy=policy,
        pause=report.pause,
        pin=report.pin,
        since=report.since,
        blocked=report.blocked,
        time_of_day=draft.time_of_day,
    )
    content = ValueWriter(hider, masks, most_items).write(recorded)
    sections = decision_sections(report, draft.time_of_day)
    explanation = {section.Title: list(map(hider.cleaned, section.Sentences)) for section in sections}
    file = RecordFile(__version__, report.logic.name, draft.occasion, draft.event_id, explanation, content)
    return json.encode(file)


def _without_secrets(policy: Resolved, hider: Hider) -> Resolved:
    written = policy.parsed.written
    parsed = replace(policy.parsed, document=None, written=written and written.masked(hider))
    return replace(policy, parsed=parsed)


class Recorder:
    def __init__(self, time_of_day: Callable[[], float]) -> None:
        self.skipped = 0  # changes of reason that the allowance had no room for
        self._time_of_day = time_of_day
        self._ordinary = _Keeping(ORDINARY)
        self._heavy = _Keeping(HEAVY)
        self._numbers = itertools.count(1)
        self._thread = ThreadPoolExecutor(1, "records")
        self._has_used_thread = False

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

    async def entries(self, key: TargetKey) -> list[Entry]:
        """The target's records, newest first, once those that are being written are done."""
        if self._has_used_thread:
            await asyncio.wrap_future(self._thread.submit(lambda: None))
        entries = [entry for shelf in self._shelves() for entry in shelf.of(key)]
        return sorted(entries, key=lambda entry: -entry.number)

    async def latest(self, report: Report) -> Entry:
        """A record of the target's latest decision, which is made on request and is not kept."""
        draft = Draft(report, Occasion.LATEST, self._time_of_day())
        entry, _ = await asyncio.wrap_future(self._thread.submit(_entry, draft, 0, HEAVY.actions, inf))
        return entry

    def _shelves(self) -> tuple[Shelf, ...]:
        return self._ordinary.actions, self._ordinary.changes, self._heavy.actions, self._heavy.changes

    def _keep(self, draft: Draft, is_news: bool) -> None:
        number = next(self._numbers)
        if not draft.report.logic.heavy:
            try:
                self._write(draft, number, is_news, ITEMS_ON_THE_LOOP)
                return
            except TooManyItemsError:
                pass
        self._has_used_thread = True
        self._thread.submit(self._write, draft, number, is_news, inf)

    def _write(self, draft: Draft, number: int, is_news: bool, most_items: float) -> None:
        keeping = self._heavy if draft.report.logic.heavy else self._ordinary
        if draft.occasion is Occasion.ACTION:
            entry, _ = _entry(draft, number, keeping.actions.most_bytes, most_items)
            keeping.actions.put(entry)
        elif keeping.allows(draft.report.evaluation.time, is_news):
            entry, written = _entry(draft, number, keeping.changes.most_bytes, most_items)
            keeping.charge(written)
            keeping.changes.put(entry)
        else:
            self.skipped += 1


def _entry(draft: Draft, number: int, shelf_bytes: int, most_items: float) -> tuple[Entry, int]:
    """Returns the record or why there is none, and the bytes of text written. Raises TooManyItemsError."""
    report = draft.report
    evaluation = report.evaluation
    entry = Entry(number, report.key, draft.occasion, evaluation.time, report.reason.value, draft.event_id)
    try:
        text = write_record(draft, most_items)
        namespaces = report.logic.namespaces_recorded(evaluation)
    except TooManyItemsError:
        raise
    except Exception as error:  # A fault in a record must not keep a target from scaling.
        log.exception("a decision could not be recorded", **report.key._asdict())
        problem = f"Sherpa failed to write it ({type(error).__name__}); report this"
        return replace(entry, problem=problem), MIB
    packed = zlib.compress(text)
    most_packed = LARGEST_SHARE * shelf_bytes
    if len(text) > LARGEST_RECORD_MIB * MIB or len(packed) > most_packed:
        size = f"{len(text) / MIB:.1f} MiB, or {len(packed) / MIB:.1f} MiB compressed"
        limits = f"{LARGEST_RECORD_MIB} MiB and {most_packed / MIB:g} MiB"
        return replace(entry, problem=f"it was too large: {size}, where the limits are {limits}"), len(text)
    return replace(entry, packed=packed, namespaces=namespaces), len(text)
