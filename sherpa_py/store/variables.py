"""The store in Nomad's variables, which have no transactions and can't be fenced by a lock.

All of a target's keys are the items of one variable, so they change together. Each past event, and each
value of sizes or history, has a variable of its own, in folders that a takeover does not read. Paths
are hashes, since Nomad allows few characters in them.

When a target's variable would overflow, its largest values move to variables of their own, and stay there
until they are deleted. So no value can take the room that another needs. A value is written to its own
variable before it leaves the shared one, so where both hold it, its own is the newer.

Every write names the index that it replaces, and that index was learnt while the lease held. So a write
that arrives late fails if the variable has been written since. If it hasn't, the write lands behind the
leader's back, and `review` undoes it. That costs a list now and then, where rewriting every variable at
each takeover would cost a Raft write for each target.
"""

import asyncio
import base64
import hashlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from math import inf
from typing import TypeVar

from sherpa_py.store.backend import LARGEST_WRITE, Changes, NotLeaderError, Store, StoreError, parts
from sherpa_py.store.schema import (
    BULKY,
    EVENT_PAGES,
    HISTORY,
    HOME_KEY,
    JOURNAL,
    PAST,
    SIZES,
    Layout,
    home_in,
)
from sherpa_py.store.variables_api import Variable, VariableChangedError, VariablesApi
from sherpa_py.support.tasks import monotonic
from sherpa_py.support.text import quoted

T = TypeVar("T")
Items = dict[str, str]  # what one variable holds

CURRENT_VALUES = "records/"  # what is read before a term begins
# The other folders, with the prefixes of their keys.
BULKY_FOLDERS = {"sizes/": SIZES, "history/": HISTORY, "journal/": JOURNAL, "event-pages/": EVENT_PAGES}
LATE_FOLDERS = {"events/": PAST, **BULKY_FOLDERS}
LATE_PREFIXES = (*PAST, *BULKY)
CLUSTER = f"{CURRENT_VALUES}cluster"  # the keys that belong to no target
BINARY = "base64:"  # starts the name of an item whose value is not text
LARGEST_VARIABLE = 65536
REVIEW_EVERY = 30


class VariableStore(Store):
    name = "Nomad"

    def __init__(self, api: VariablesApi, home: str, leads: Callable[[], bool]) -> None:
        self._api = api
        self._layout = Layout(home)
        self._leads = leads
        self._variables: dict[str, Variable] = {}  # by path, as we last read or wrote them
        # Bulky values are written again and again, and without its index each write would take three calls.
        self._indexes_of_bulky: dict[str, int] = {}  # by path
        self._found_in: dict[str, str] = {}  # by key, where that is not the path that we would choose
        self._moved_out: set[str] = set()  # the keys that belong in a variable of their own
        self._reviewed_at = inf  # No review is due before they have been read.
        self._lock = asyncio.Lock()

    async def read(self, prefix: str) -> dict[str, bytes]:
        variable = await self._api.get(self._path(prefix))
        return _values([variable], (prefix,))

    async def read_each(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        async with self._lock:
            indexes = await self._listed()
            unchanged = {
                path: variable
                for path, variable in self._variables.items()
                if indexes.get(path) == variable.ModifyIndex
            }
            wanted = [path for path in indexes if path not in unchanged]
            fetched = await self._each(self._api.get, wanted)
            self._variables = unchanged | dict(zip(wanted, fetched, strict=True))
            self._reviewed_at = monotonic()
            self._locate_keys()
        # These come last, so that they win over a stale copy in a shared variable.
        own = [self._variables[_own_path(key)] for key in self._moved_out]
        return _values([*self._variables.values(), *own], tuple(prefixes))

    def _locate_keys(self) -> None:
        """Notes the keys that are stored somewhere other than at their usual path."""
        cluster = self._variables.get(CLUSTER, Variable())
        home = home_in(_values([cluster], (HOME_KEY,)))
        if home:
            self._layout = Layout(home)
        self._found_in = {}
        self._moved_out = set()
        for path, variable in self._variables.items():
            for name in variable.Items:
                key = name.removeprefix(BINARY)
                if path == self._path(key):
                    continue
                if path == _own_path(key):
                    self._moved_out.add(key)
                else:
                    self._found_in[key] = path

    async def _listed(self) -> dict[str, int]:
        """Returns the modify index of each variable outside the late folders, by path."""
        # A list without the right to it is empty, so a read, which is refused aloud, vouches for it.
        cluster = await self._api.get(CLUSTER)
        indexes = await self._api.indexes(CURRENT_VALUES)
        if cluster.ModifyIndex and CLUSTER not in indexes:
            raise self._api.lacks("list")
        return indexes

    async def pages(self, prefixes: Sequence[str]) -> AsyncIterator[dict[str, bytes]]:
        wanted = tuple(prefixes)
        if not set(wanted) <= set(LATE_PREFIXES):
            yield await self.read_each(wanted)
        for folder, held in LATE_FOLDERS.items():
            if not any(prefix.startswith(wanted) for prefix in held):
                continue
            indexes = await self._api.indexes(folder)
            if folder in BULKY_FOLDERS:
                self._indexes_of_bulky |= indexes
            for paths in parts(list(indexes), LARGEST_WRITE):
                # Half of the connections stay free for writes.
                variables = await self._each(self._api.get, paths, share=2)
                yield _values(variables, wanted)

    def check(self, changes: Changes) -> None:
        for key, value in changes.items():
            if not value:
                continue
            size = _size(as_text({key: value}))
            if size > LARGEST_VARIABLE:
                raise StoreError(
                    f"the value at {quoted(key, 200)} has {size} bytes with its key, and a Nomad variable "
                    f"holds at most {LARGEST_VARIABLE}"
                )

    async def write(self, changes: Changes) -> None:
        async with self._lock:
            # Events first: while an intent is stored, the next leader writes its event again.
            for stage in self._stages(changes):
                await self._replace_each(stage)
            self._moved_out -= {key for key, value in changes.items() if value is None}
            if HOME_KEY in changes:
                self._locate_keys()

    def _stages(self, changes: Changes) -> list[dict[str, Items]]:
        """Returns the new items by path, in four stages that must be written one after the other."""
        late: dict[str, Items] = {}  # past events, sizes and history
        alone: dict[str, Items] = {}  # values that have a variable of their own
        shared: dict[str, Items] = {}
        deleted: dict[str, Items] = {}  # the variables of values that stood alone
        for path, changes_here in self._by_path(changes).items():
            items = self._items(path, changes_here)
            if not path.startswith(CURRENT_VALUES):
                late[path] = items
                continue
            for name, text in self._take_out(items, changes_here).items():
                alone[_own_path(name.removeprefix(BINARY))] = {name: text}
            # A key that stays here is written even if it looks unchanged: a failed write may have landed.
            keys_that_stay = changes_here.keys() - self._moved_out
            if keys_that_stay or items != self._items(path, {}):
                shared[path] = items
        for key in self._moved_out.intersection(changes):
            if changes[key] is None:
                deleted[_own_path(key)] = {}
        return [late, alone, shared, deleted]

    def _take_out(self, items: Items, changes: Changes) -> Items:
        """Leaves the items that stay in a shared variable, and returns those to write to their own."""
        taken = {}
        for name in list(items):
            key = name.removeprefix(BINARY)
            if key not in self._moved_out:
                continue
            text = items.pop(name)
            is_stale_copy = key not in changes and _own_path(key) in self._variables
            if not is_stale_copy:
                taken[name] = text
        while _size(items) > LARGEST_VARIABLE:
            largest = max(items, key=lambda name: _size({name: items[name]}))
            taken[largest] = items.pop(largest)
            # Already now, so that the next write goes to the same place even if this one fails.
            self._moved_out.add(largest.removeprefix(BINARY))
        return taken

    async def _replace_each(self, items_by_path: Mapping[str, Mapping[str, str]]) -> None:
        await self._each(lambda path: self._replace(path, items_by_path[path]), list(items_by_path))

    async def review(self) -> None:
        if monotonic() - self._reviewed_at < REVIEW_EVERY:
            return
        async with self._lock:
            indexes = await self._listed()
            known = self._variables
            self._reviewed_at = monotonic()
            changed = [
                path
                for path in indexes.keys() | known.keys()
                if indexes.get(path, 0) != known.get(path, Variable()).ModifyIndex
            ]
            await self._each(self._undo, changed[:LARGEST_WRITE])

    async def _undo(self, path: str) -> None:
        """Puts back what we believe that a variable holds."""
        items = self._items(path, {})
        stored = await self._api.get(path)
        if stored.Items == items:  # a rotation of Nomad's keys moves every index
            self._variables[path] = stored
        else:
            await self._replace(path, items)

    async def _replace(self, path: str, items: Mapping[str, str]) -> None:
        async def put(index: int) -> Variable:
            # Checked after the index was learnt, so that it can't be that of a later leader's write.
            if not self._leads():
                raise NotLeaderError
            return await self._api.put(path, items, index)

        try:
            written = await put(self._last_index(path))
        except VariableChangedError:
            stored = await self._api.get(path)
            written = await put(stored.ModifyIndex)
        if not items:
            self._variables.pop(path, None)
            self._indexes_of_bulky.pop(path, None)
        elif path.startswith(CURRENT_VALUES):
            self._variables[path] = written
        elif path.startswith(tuple(BULKY_FOLDERS)):
            self._indexes_of_bulky[path] = written.ModifyIndex

    def _last_index(self, path: str) -> int:
        """Returns the index at which we last saw a variable, or 0 if we don't know of it."""
        if path in self._variables:
            return self._variables[path].ModifyIndex
        return self._indexes_of_bulky.get(path, 0)

    def _path(self, key: str) -> str:
        """Returns the path of the variable that holds a key, unless the key has moved out of it."""
        for folder, prefixes in LATE_FOLDERS.items():
            if key.startswith(prefixes):
                return folder + _hashed(key)
        parsed = self._layout.parse(key)
        if not parsed:
            return self._found_in.get(key) or CLUSTER
        table, name = parsed
        target = name[:3]
        if table == "audit":  # apart, so that it can't take the room that an intent needs
            return CURRENT_VALUES + _hashed((*target, "audit"))
        return self._found_in.get(key) or CURRENT_VALUES + _hashed(target)

    def _by_path(self, changes: Changes) -> dict[str, dict[str, bytes | None]]:
        found: dict[str, dict[str, bytes | None]] = {}
        for key, value in changes.items():
            found.setdefault(self._path(key), {})[key] = value
        return found

    def _items(self, path: str, changes: Changes) -> Items:
        """Returns what a variable would hold after these changes."""
        before = self._variables.get(path, Variable()).Items
        items = {name: text for name, text in before.items() if name.removeprefix(BINARY) not in changes}
        return items | as_text({key: value for key, value in changes.items() if value is not None})

    async def _each(
        self, call: Callable[[str], Awaitable[T]], paths: Sequence[str], share: int = 1
    ) -> list[T]:
        """Makes the call for each path, several at a time, on the connections divided by `share`.

        After a failure no more are begun, and those under way are awaited.
        """
        results: dict[str, T] = {}
        left = list(paths)

        async def work() -> None:
            try:
                while left:
                    path = left.pop()
                    results[path] = await call(path)
            finally:
                left.clear()

        workers = [work() for _ in range(min(self._api.connections // share, len(paths)))]
        for failure in await asyncio.gather(*workers, return_exceptions=True):
            if failure:
                raise failure
        return [results[path] for path in paths]


def _hashed(name: object) -> str:
    return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32]


def _own_path(key: str) -> str:
    return CURRENT_VALUES + _hashed(key)


def _size(items: Mapping[str, str]) -> int:
    """Returns the size of a variable's items, as Nomad counts it."""
    return sum(len(name.encode()) + len(text.encode()) for name, text in items.items())


def as_text(values: Mapping[str, bytes]) -> dict[str, str]:
    """Turns values into text. One that is not UTF-8 is put in base64, under a name that says so."""
    items = {}
    for key, value in values.items():
        try:
            items[key] = value.decode()
        except UnicodeDecodeError:
            items[BINARY + key] = base64.b64encode(value).decode()
    return items


def as_bytes(items: Mapping[str, str]) -> dict[str, bytes]:
    """Undoes `as_text`."""
    values = {}
    for name, text in items.items():
        try:
            value = base64.b64decode(text) if name.startswith(BINARY) else text.encode()
        except ValueError:  # it is reported as unreadable, like any other
            value = text.encode()
        values[name.removeprefix(BINARY)] = value
    return values


def _values(variables: Iterable[Variable], prefixes: tuple[str, ...]) -> dict[str, bytes]:
    every = (pair for variable in variables for pair in as_bytes(variable.Items).items())
    return {key: value for key, value in every if key.startswith(prefixes)}
