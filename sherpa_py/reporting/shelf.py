"""Keeps packed records within a size, and picks those that go when it is full.

A target's older records go before any target's newest. Among equals, a job that holds more than its share
loses first, and after that the oldest goes. So a busy job, or one with many groups, pushes out its own
records before those of others.
"""

import threading
import zlib
from collections import Counter

from msgspec import Struct

from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.record.file import Occasion

SHARES = 64  # A job's share is this part of a shelf.
LEFT_FREE = 0.1  # of a shelf that was full, so that the records are not sorted again for each new one
ENTRY_BYTES = 500  # what a record takes in memory beside its packed text


class ShelvedRecord(Struct, frozen=True):
    """A record, and what is known of it without unpacking it."""

    number: int  # counts up through a leader's term
    key: TargetKey
    occasion: Occasion
    time: float
    reason: str
    event_id: str | None = None
    packed: bytes = b""  # the file, compressed
    primer: bytes = b""  # that it was compressed with, and which many records share
    problem: str = ""  # why it has no file
    namespaces: frozenset[str] | None = None  # those whose jobs it tells of, if it looks beyond its own

    @property
    def size(self) -> int:
        return len(self.packed) + ENTRY_BYTES

    def file(self) -> bytes:
        return zlib.decompressobj(zdict=self.primer).decompress(self.packed)


class Shelf:
    """Safe to use from any thread."""

    def __init__(self, most_bytes: int, most_each: int) -> None:
        self.most_bytes = most_bytes
        self.size = 0
        self._most_each = most_each
        self._entries: dict[TargetKey, list[ShelvedRecord]] = {}  # oldest first
        self._lock = threading.Lock()

    def of(self, key: TargetKey) -> list[ShelvedRecord]:
        """The target's records, oldest first."""
        with self._lock:
            return list(self._entries.get(key, ()))

    def put(self, entry: ShelvedRecord) -> None:
        with self._lock:
            entries = self._entries.setdefault(entry.key, [])
            entries.append(entry)
            entries.sort(key=lambda one: one.number)
            self.size += entry.size
            if len(entries) > self._most_each:
                self._remove(entries[0])
            if self.size > self.most_bytes:
                self._make_room()

    def discard(self, key: TargetKey, event_id: str | None = None) -> None:
        """Drops the target's records, or only those of one event."""
        with self._lock:
            for entry in list(self._entries.get(key, ())):
                if event_id in (None, entry.event_id):
                    self._remove(entry)

    def _remove(self, entry: ShelvedRecord) -> None:
        entries = self._entries[entry.key]
        entries.remove(entry)
        if not entries:
            del self._entries[entry.key]
        self.size -= entry.size

    def _make_room(self) -> None:
        newest = [entries[-1] for entries in self._entries.values()]
        older = [entry for entries in self._entries.values() for entry in entries[:-1]]
        for entry in (*self._in_order_of_going(older), *self._in_order_of_going(newest)):
            if self.size <= (1 - LEFT_FREE) * self.most_bytes:
                return
            self._remove(entry)

    def _in_order_of_going(self, entries: list[ShelvedRecord]) -> list[ShelvedRecord]:
        share = self.most_bytes // SHARES
        held: Counter[JobKey] = Counter()
        shares_before: dict[int, int] = {}  # by a record's number, the shares that its job's newer ones fill
        for entry in sorted(entries, key=lambda one: -one.number):
            job = entry.key.job_key
            shares_before[entry.number] = held[job] // share
            held[job] += entry.size
        return sorted(entries, key=lambda one: (-shares_before[one.number], one.number))
