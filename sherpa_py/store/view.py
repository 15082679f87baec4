"""The leader's typed view of the store. It is read once for each term, and written through.

Opening reads all that scaling depends on, in one snapshot. Past events, sizes and history, of which there
may be any amount, follow while the term runs (see late.py). One task writes, so that writes land in the
order in which they were made; whatever happens to that task, everyone who waits for it gets an answer.
"""

import asyncio
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec
import structlog

from sherpa_py.store import schema
from sherpa_py.store.backend import LARGEST_WRITE, Changes, NotLeaderError, Store, StoreError, parts
from sherpa_py.store.late import LateTable
from sherpa_py.store.schema import ClusterIdentity, Name
from sherpa_py.store.tables import Edit, Tables
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.tasks import backoff, monotonic
from sherpa_py.support.text import quoted

log = structlog.get_logger()

T = TypeVar("T")
ATOMIC_EDITS = LARGEST_WRITE // 2  # an edit may also delete its value's old key
BATCH_BYTES = 2**17
LOSS_SHOWN_FOR = 3600


class _Write(NamedTuple):
    """Changes that go to the store in one call."""

    changes: Changes
    edits: Sequence[Edit] = ()  # applied to the tables once the changes are stored


class _QueuedWrite(NamedTuple):
    changes: Changes
    edits: Sequence[Edit]
    done: asyncio.Future[None]


class StoreView(Tables):
    """The tables of a store that this server leads, and the one way to write them."""

    def __init__(self, store: Store, home: str, watches: Callable[[str], bool] = lambda _: True) -> None:
        super().__init__(home)
        self.failure: str | None = None  # of the last write
        self.values: dict[str, bytes] = {}  # what is stored, byte for byte, but for the late tables
        self._late_events = LateTable(self.events, schema.PAST, "past events")
        self._late_sizes = LateTable(self.sizes, schema.SIZES, "the stored use of tasks")
        self._late_history = (
            LateTable(self.history, schema.HISTORY, "the stored history"),
            LateTable(self.journal, schema.JOURNAL, "the newest stored history"),
        )
        self._late_event_pages = LateTable(self.event_pages, schema.EVENT_PAGES, "holds and others' scalings")
        self._bulky = (self._late_event_pages, self._late_sizes, *self._late_history)
        self._late = (self._late_events, *self._bulky)
        self.has_all_events = self._late_events.is_whole
        self.has_all_sizes = self._late_sizes.is_whole
        self._reading = asyncio.Lock()  # One table at a time, so that connections stay free for writes.
        self._store = store
        self._watches = watches  # whether this server scales a namespace
        self._queue: deque[_QueuedWrite] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._closed = False
        self._in_doubt: dict[str, None] = {}  # the keys of writes that failed but may have landed, in order
        self._loss: str | None = None
        self._loss_shown_until = 0.0

    @property
    def notices(self) -> list[str]:
        """What an operator should know of the store, besides unreadable values and a failed write."""
        found = []
        if self._loss is not None and monotonic() < self._loss_shown_until:
            found.append(self._loss)
        stranded = self.stranded(self._watches)
        if stranded:
            found.append(stranded)
        if not self.has_all_events.is_set():
            failure = self._late_events.failure
            cause = f": {failure}" if failure else ""
            found.append(f"past events are still being read, so lists of them are incomplete{cause}")
        found += (f"{late.title} can't be read yet: {late.failure}" for late in self._bulky if late.failure)
        return found

    def show_loss(self, text: str) -> None:
        self._loss = text
        self._loss_shown_until = monotonic() + LOSS_SHOWN_FOR

    async def open(
        self, values: Mapping[str, bytes], cluster_name: str | None, put_back: "StoreView | None" = None
    ) -> None:
        """Loads the values under `schema.CURRENT`, and stores what they lack.

        That is the identity of a new store, or what an emptied one held: the values of `put_back`.
        """
        check_identity(values, cluster_name)
        cluster = ClusterIdentity(str(uuid.uuid4()), cluster_name or f"sherpa-{uuid.uuid4()}")
        wanted = {
            schema.FORMAT_KEY: msgspec.json.encode(schema.FORMAT_VERSION),
            schema.CLUSTER_KEY: msgspec.json.encode(cluster),
            schema.HOME_KEY: msgspec.json.encode(self.layout.home),
        }
        if put_back:
            wanted |= put_back.values
            for ours, theirs in zip(self._late, put_back._late, strict=True):
                ours.to_put_back = list(theirs.table.items())
        missing = {key: value for key, value in wanted.items() if key not in values}
        self.values = dict(values)
        await self._store_missing(missing)
        self._read(self.values)

    async def _store_missing(self, missing: dict[str, bytes]) -> None:
        # The namespace goes first, since it says where the other keys belong.
        home = missing.pop(schema.HOME_KEY, None)
        if home:
            await self._send([_Write({schema.HOME_KEY: home})])
        # The identity goes last, so that a store which is half put back still counts as emptied.
        identity = {key: missing.pop(key) for key in schema.IDENTITY if key in missing}
        await self._send([_Write({key: value}) for key, value in missing.items()])
        if identity:
            await self._send([_Write(identity)])

    def _read(self, values: Mapping[str, bytes]) -> None:
        self.load(values)
        for key in values.keys() & self.unreadable.keys():
            log.warning(
                "a stored value can't be read, and is left in place", key=key, error=self.unreadable[key]
            )

    async def read_events(self) -> None:
        """Reads the past events, and tries again until it has them all."""
        await self._read_late(self._late_events)

    async def read_event_pages(self) -> None:
        """Reads the holds and others' scalings, and tries again until it has them all."""
        await self._read_late(self._late_event_pages)

    async def read_sizes(self) -> None:
        """Reads the sizes, and tries again until it has them all. Nothing else reads them."""
        await self._read_late(self._late_sizes)

    async def read_history(self) -> None:
        """Reads the history and its journal, and tries again until it has them whole."""
        for late in self._late_history:
            await self._read_late(late)

    async def _read_late(self, late: LateTable) -> None:
        failures = 0
        while not late.is_whole.is_set():
            try:
                async with self._reading:
                    await self._read_pages(late)
                    await self._put_back(late)
                late.finish()
            except StoreError as error:
                failures += 1
                late.failure = str(error)
                await asyncio.sleep(backoff(failures, 60))

    async def _read_pages(self, late: LateTable) -> None:
        async for page in self._store.pages(late.prefixes):
            self._read({key: raw for key, raw in page.items() if key not in late.written})
            late.failure = None

    async def _put_back(self, late: LateTable) -> None:
        """A value leaves the list only once it is stored, so the next try carries on after a failure."""
        table = late.table
        while late.to_put_back:
            part = late.to_put_back[-ATOMIC_EDITS:]
            await self.write(*(table.put(name, value) for name, value in part if name not in table))
            del late.to_put_back[-ATOMIC_EDITS:]

    async def write(self, *edits: Edit) -> None:
        """Stores the edits, atomically for each target. Writes that arrive together share a call.

        Bulky values, and the deletions of past events, follow the rest and are each written by themselves.
        """
        urgent: list[Edit] = []
        can_wait: list[Edit] = []
        for edit in edits:
            is_expired_event = edit.table is self.events and edit.value is None
            if is_expired_event or any(edit.table is late.table for late in self._bulky):
                can_wait.append(edit)
            else:
                urgent.append(edit)
        await self._send([self._write_of(part) for part in _by_target(urgent, lambda edit: edit.name)])
        # One part at a time, or an intent could wait behind a month of events.
        for part in parts(can_wait, ATOMIC_EDITS):
            await self._send([self._write_of([edit]) for edit in part])

    async def repair(self) -> None:
        """A write that failed may have landed all the same. Put back what we believe is stored."""
        if not self._queue:  # or a write in flight could be undone
            doubts = list(filter(self._has_read, self._in_doubt))
            await self._send(
                [_Write({key: self._believed(key) for key in part}) for part in self._apart(doubts)]
            )
        await self._store.review()

    def _apart(self, keys: Sequence[str]) -> Iterator[Sequence[str]]:
        """Yields the keys in parts that can each be one write. Many bulky ones would be too large."""
        yield from _by_target([key for key in keys if not key.startswith(schema.BULKY)], self._name_in)
        yield from ([key] for key in keys if key.startswith(schema.BULKY))

    def _late_table_of(self, key: str) -> LateTable | None:
        for late in self._late:
            if key.startswith(late.prefixes):
                return late
        return None

    def _has_read(self, key: str) -> bool:
        """Whether we know what the store held under this key."""
        late = self._late_table_of(key)
        return not late or late.is_whole.is_set()

    def _believed(self, key: str) -> bytes | None:
        """Returns what we believe that the store holds under this key."""
        late = self._late_table_of(key)
        if not late:
            return self.values.get(key)
        value = late.table.get(self._name_in(key))
        return None if value is None else late.table.encode(value)

    def _name_in(self, key: str) -> Name:
        """Returns the name that a key stands for, which is empty if the key is of no table."""
        parsed = self.layout.parse(key)
        if not parsed:
            return ()
        _, name = parsed
        return name

    def _write_of(self, edits: Sequence[Edit]) -> _Write:
        changes: dict[str, bytes | None] = {}
        for table, name, value in edits:
            old_key = self.found_at.get((table.name, name))
            if old_key:
                changes[old_key] = None
            key = self.layout.key(table.name, name)
            changes[key] = None if value is None else table.encode(value)
        return _Write(changes, edits)

    async def _send(self, writes: Sequence[_Write]) -> None:
        """Queues the writes and waits for all their answers. Then it raises the first failure, if any."""
        if not writes:
            return
        if self._closed:
            raise NotLeaderError
        for write in writes:  # now, or it would fail the writes that share its call
            self._store.check(write.changes)
        loop = asyncio.get_running_loop()
        queued = [_QueuedWrite(write.changes, write.edits, loop.create_future()) for write in writes]
        self._queue += queued
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_queue(), name="store writer")
        for failure in await asyncio.gather(*(write.done for write in queued), return_exceptions=True):
            if failure:
                raise failure

    async def _write_queue(self) -> None:
        """Works through the queue. A write stays in it until it has its answer, so that `close` finds it."""
        while self._queue:
            changes: dict[str, bytes | None] = {}
            try:
                changes, taken = self._next_batch()
                await self._store.write(changes)
                self._stored(changes, taken)
            except Exception as error:
                self.failure = str(error)
                if not isinstance(error, StoreError):
                    log.exception("a write to the store failed")
                    self.failure = f"a write to the store failed: {type(error).__name__}"
                self._in_doubt |= dict.fromkeys(changes)
                # Those behind would each wait out the same time limit.
                self._refuse_all(self.failure)

    def _next_batch(self) -> tuple[dict[str, bytes | None], int]:
        """Merges the first writes of the queue, one at least. Returns their changes and their number."""
        changes: dict[str, bytes | None] = {}
        for taken, write in enumerate(self._queue):
            merged = {**changes, **write.changes}
            if taken and not _fits_one_call(merged):
                return changes, taken
            changes = merged
        return changes, len(self._queue)

    def _stored(self, changes: Changes, taken: int) -> None:
        """Notes that the first `taken` writes of the queue have landed, and tells those who wait for them."""
        self.failure = None
        for key, raw in changes.items():
            self._in_doubt.pop(key, None)
            late = self._late_table_of(key)
            if late:
                late.note_write(key)
            elif raw is None:
                self.values.pop(key, None)
            else:
                self.values[key] = raw
        for _ in range(taken):
            for edit in self._queue[0].edits:
                self.apply(edit)
            answer = self._queue.popleft().done
            if not answer.done():  # Its caller may have been cancelled.
                answer.set_result(None)

    def _refuse_all(self, why: str) -> None:
        while self._queue:
            answer = self._queue.popleft().done
            if not answer.done():
                answer.set_exception(StoreError(why))

    def close(self) -> None:
        self._closed = True
        if self._writer:
            self._writer.cancel()
        self._refuse_all(str(NotLeaderError()))


def _fits_one_call(changes: Changes) -> bool:
    if len(changes) > LARGEST_WRITE:
        return False
    return sum(len(value or b"") for value in changes.values()) <= BATCH_BYTES


def _by_target(items: Sequence[T], name_of: Callable[[T], Name]) -> Iterator[Sequence[T]]:
    """Yields the items in parts of up to `ATOMIC_EDITS`, which split no target that fits into one."""
    if len(items) <= ATOMIC_EDITS:
        return parts(items, ATOMIC_EDITS)
    targets: dict[Name, list[T]] = {}
    for item in items:
        target = name_of(item)[:3]  # namespace, job and group
        targets.setdefault(target, []).append(item)
    return (part for of_one_target in targets.values() for part in parts(of_one_target, ATOMIC_EDITS))


def cluster_in(values: Mapping[str, bytes]) -> ClusterIdentity | None:
    try:
        return msgspec.json.decode(values.get(schema.CLUSTER_KEY, b""), type=ClusterIdentity)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def check_identity(values: Mapping[str, bytes], cluster_name: str | None) -> None:
    """Refuse a store that belongs to another cluster, or to a later release."""
    version = values.get(schema.FORMAT_KEY, b"").strip()
    is_a_number = version.isdigit() and len(version) < 10
    if is_a_number and int(version) > schema.FORMAT_VERSION:
        raise SettingError(
            f"the store has format {int(version)}, and this release reads up to "
            f"{schema.FORMAT_VERSION}; run a later release"
        )
    stored = cluster_in(values)
    if not stored or not stored.Name:
        return
    if cluster_name and cluster_name != stored.Name:
        raise SettingError(
            f"--cluster-name (SHERPA_CLUSTER_NAME) is {quoted(cluster_name)}, "
            f"but the store belongs to the cluster {quoted(stored.Name)}"
        )
