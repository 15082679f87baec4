"""The tables that are read after a term has begun: past events, the use of tasks, and history.

They may hold any number of values, and scaling depends on none of them. So they are read a page at a time
while the term runs, and their values are kept nowhere but in their tables.
"""

import asyncio
from typing import Any

from sherpa_py.store.schema import Name
from sherpa_py.store.tables import Table


class LateTable:
    """How far the reading of one such table has come."""

    def __init__(self, table: Table[Any], prefixes: tuple[str, ...], title: str) -> None:
        self.table = table
        self.prefixes = prefixes
        self.title = title
        self.is_whole = asyncio.Event()
        self.failure: str | None = None  # of the last try
        self.to_put_back: list[tuple[Name, Any]] = []  # what an emptied store held
        self.written: set[str] = set()  # the keys that were written before it was whole

    def note_write(self, key: str) -> None:
        """A page may have been read before a write and arrive after it, and must not undo that write."""
        if not self.is_whole.is_set():
            self.written.add(key)

    def finish(self) -> None:
        self.written.clear()
        self.failure = None
        self.is_whole.set()
