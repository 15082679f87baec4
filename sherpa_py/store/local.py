"""Stores for a single server: a SQLite file, and memory for a dry run."""

import asyncio
import fcntl
import sqlite3
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from sherpa_py.store.backend import LARGEST_WRITE, Changes, Store, StoreError, parts
from sherpa_py.support.endpoint import NotYetError, SettingError
from sherpa_py.support.tasks import in_thread

T = TypeVar("T")
_FLAG = "--storage-path"
_UNDER = "key >= ?1 AND key < ?1 || x'ff'"  # a range uses the index, and no UTF-8 holds that byte


class FileStore(Store):
    name = "SQLite"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database_lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock_file = Path(f"{path.resolve()}.lock").open("w")  # noqa: SIM115
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._database = sqlite3.connect(path, check_same_thread=False)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS kv (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
            )
        except BlockingIOError:
            raise SettingError(
                f"another Sherpa server is already using the state file {path}; stop it, give this one "
                f"its own {_FLAG}, or share state with --storage-consul-enabled or "
                "--storage-nomad-enabled"
            ) from None
        except (OSError, sqlite3.Error) as error:
            refusal = NotYetError if _may_pass(error) else SettingError
            raise refusal(f"can't use the state file {path}: {error}; move it with {_FLAG}") from None

    async def read_each(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        def read() -> dict[str, bytes]:
            found: dict[str, bytes] = {}
            for prefix in prefixes:
                found |= _rows(self._database, prefix)
            return found

        return await self._use(read)

    async def pages(self, prefixes: Sequence[str]) -> AsyncIterator[dict[str, bytes]]:
        def keys() -> list[str]:
            query = f"SELECT key FROM kv WHERE {_UNDER}"
            return [key for prefix in prefixes for (key,) in self._database.execute(query, (prefix,))]

        for page in parts(await self._use(keys), LARGEST_WRITE):
            yield await self.read_each(page)

    async def write(self, changes: Changes) -> None:
        def write() -> None:
            with self._database:
                for key, value in changes.items():
                    if value is None:
                        self._database.execute("DELETE FROM kv WHERE key = ?", (key,))
                    else:
                        self._database.execute("REPLACE INTO kv VALUES (?, ?)", (key, value))

        await self._use(write)

    async def _use(self, call: Callable[[], T]) -> T:
        """Runs a call on the database in a thread, while no other call uses it."""

        def locked() -> T:
            try:
                with self._database_lock:
                    return call()
            except sqlite3.Error as error:
                raise StoreError(f"the state file {self._path}: {error}") from None

        return await in_thread(locked)

    def close(self) -> None:
        with self._database_lock:
            self._database.close()
        self._lock_file.close()


def _may_pass(error: OSError | sqlite3.Error) -> bool:
    """A disk that is full, read-only or not mounted yet may be usable at the next start."""
    if isinstance(error, NotADirectoryError | FileExistsError):
        return False
    return isinstance(error, OSError | sqlite3.OperationalError)


def _rows(database: sqlite3.Connection, prefix: str) -> dict[str, bytes]:
    return dict(database.execute(f"SELECT key, CAST(value AS BLOB) FROM kv WHERE {_UNDER}", (prefix,)))


async def copy_of_file(path: Path) -> dict[str, bytes]:
    """Reads all that a state file holds, without locking or changing it."""
    if not path.exists():
        return {}
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            return _rows(database, "")
    except sqlite3.Error as error:
        raise StoreError(f"the state file {path}: {error}") from None


class MemoryStore(Store):
    """Starts as a copy of the real store, so that a dry run sees its policies and cooldowns."""

    name = "In Memory"

    def __init__(self, seed: Callable[[], Awaitable[dict[str, bytes]]] | None = None) -> None:
        self._seed = seed
        self.values: dict[str, bytes] = {}

    async def pages(self, prefixes: Sequence[str]) -> AsyncIterator[dict[str, bytes]]:
        values = await self.read_each(prefixes)
        for page in parts(list(values.items()), LARGEST_WRITE):
            yield dict(page)
            await asyncio.sleep(0)

    async def read_each(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        if self._seed:
            self.values = await self._seed()
            self._seed = None
        return {key: value for key, value in self.values.items() if key.startswith(tuple(prefixes))}

    async def write(self, changes: Changes) -> None:
        for key, value in changes.items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value
