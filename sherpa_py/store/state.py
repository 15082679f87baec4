"""The leader's typed view of the store. It is read once for each term, and written through."""

import asyncio
import uuid
from collections.abc import Iterable

import msgspec
import structlog

from sherpa_py.store import records
from sherpa_py.store.backend import LARGEST_WRITE, Backend, StoreError
from sherpa_py.store.records import Cluster
from sherpa_py.store.tables import Edit, Tables
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.text import quoted

log = structlog.get_logger()


class State(Tables):
    def __init__(self, backend: Backend, home: str) -> None:
        super().__init__(home)
        self.failure: str | None = None  # of the last write
        self._backend = backend
        self._queue: list[tuple[list[Edit], asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._in_doubt: dict[str, Edit] = {}

    async def open(self, cluster_name: str | None) -> None:
        values = await self._backend.read()
        check_identity(values, cluster_name)
        self.load(values)
        for key, why in self.unreadable.items():
            log.warning("a stored value can't be read, and is left in place", key=key, error=why)
        cluster = Cluster(str(uuid.uuid4()), cluster_name or f"sherpa-{uuid.uuid4()}")
        wanted = {records.FORMAT_KEY: records.FORMAT_VERSION, records.CLUSTER_KEY: cluster}
        if missing := {key: msgspec.json.encode(value) for key, value in wanted.items() if key not in values}:
            await self._backend.write(missing)

    async def write(self, *edits: Edit) -> None:
        """Atomic for up to half of `LARGEST_WRITE` edits. Writes that arrive together share a transaction."""
        loop, size = asyncio.get_running_loop(), LARGEST_WRITE // 2
        parts = [(list(edits[at : at + size]), loop.create_future()) for at in range(0, len(edits), size)]
        self._queue += parts
        if parts and (not self._writer or self._writer.done()):
            self._writer = asyncio.create_task(self._write_queue(), name="store writer")
        for failure in await asyncio.gather(*(done for _, done in parts), return_exceptions=True):
            if failure:
                raise failure

    async def repair(self) -> None:
        """A write that failed may have landed all the same. Put back what we believe is stored."""
        if not self._writer or self._writer.done():  # or a write in flight could be undone
            await self.write(
                *(Edit(table, name, table.get(name)) for table, name, _ in self._in_doubt.values())
            )

    async def _write_queue(self) -> None:
        while self._queue:
            batch: list[tuple[list[Edit], asyncio.Future[None]]] = []
            changes: dict[str, bytes | None] = {}
            while self._queue:
                more = changes | dict(self._changes(self._queue[0][0]))
                if batch and (len(more) > LARGEST_WRITE or sum(len(v or b"") for v in more.values()) > 2**17):
                    break
                changes = more
                batch.append(self._queue.pop(0))
            edits = {self.layout.key(e.table.name, e.name): e for part, _ in batch for e in part}
            try:
                await self._backend.write(changes)
            except StoreError as error:
                self.failure = str(error)
                self._in_doubt |= edits
                # Those behind would each wait out the same time limit.
                batch, self._queue = batch + self._queue, []
            else:
                self.failure = None
                self._apply(edits)
            for _, done in batch:
                if not done.done():
                    done.set_exception(StoreError(self.failure)) if self.failure else done.set_result(None)

    def _changes(self, edits: Iterable[Edit]) -> Iterable[tuple[str, bytes | None]]:
        for table, name, value in edits:
            if other := self.found_at.get((table.name, name)):
                yield other, None
            yield self.layout.key(table.name, name), None if value is None else table.encode(value)

    def _apply(self, edits: dict[str, Edit]) -> None:
        for key, (table, name, value) in edits.items():
            self._in_doubt.pop(key, None)
            self.unreadable.pop(key, None)
            self.found_at.pop((table.name, name), None)
            if value is None:
                table.pop(name, None)
            else:
                table[name] = value

    def close(self) -> None:
        if self._writer:
            self._writer.cancel()
        for _, done in self._queue:
            done.cancel()


def check_identity(values: dict[str, bytes], cluster_name: str | None) -> None:
    """Refuse a store that belongs to another cluster, or to a later release."""
    version = values.get(records.FORMAT_KEY, b"").strip()
    if version.isdigit() and int(version) > records.FORMAT_VERSION:
        raise SettingError(
            f"the store has format {int(version)}, and this release reads up to "
            f"{records.FORMAT_VERSION}; run a later release"
        )
    try:
        stored = msgspec.json.decode(values.get(records.CLUSTER_KEY, b""), type=Cluster).Name
    except msgspec.DecodeError:
        return
    if cluster_name and stored and cluster_name != stored:
        raise SettingError(
            f"--cluster-name (SHERPA_CLUSTER_NAME) is {quoted(cluster_name)}, "
            f"but the store belongs to the cluster {quoted(stored)}"
        )
