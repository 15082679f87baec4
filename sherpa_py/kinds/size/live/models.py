"""Every task's model of its use, and its checkpoint in the store."""

import asyncio
from collections.abc import Callable

from msgspec import DecodeError, Struct, json

from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.model.keys import TargetKey
from sherpa_py.store.backend import StoreError
from sherpa_py.store.schema import key_of
from sherpa_py.store.tables import Edit
from sherpa_py.store.view import StoreView
from sherpa_py.support.tasks import breathing
from sherpa_py.support.text import quoted

BETWEEN_WRITES = 1.25  # seconds


class GroupUse(Struct, rename="pascal", omit_defaults=True):
    """The models of one group's tasks, by their names. It is stored as one value."""

    tasks: dict[str, UsageModel] = {}
    has_past: bool = False  # Prometheus has been asked for the time before the first sample


_DECODER = json.Decoder(GroupUse)


class Models:
    def __init__(self, store: StoreView) -> None:
        self.loaded = False
        self.groups: dict[TargetKey, GroupUse] = {}
        self.failure: str | None = None  # of the last round of writes
        self._store = store
        self._changed: dict[TargetKey, None] = {}  # since they were last written, the earliest first

    async def load(self) -> None:
        await self._store.read_sizes()
        table = self._store.sizes
        async for name, stored in breathing(list(table.items()), 100):
            try:
                self.groups[key_of(name)] = _DECODER.decode(stored)
            except DecodeError as error:
                self._store.set_aside(table, name, str(error))
        self.loaded = True

    def of_task(self, key: TargetKey, task: str) -> UsageModel | None:
        use = self.groups.get(key)
        return use.tasks.get(task) if use else None

    def to_change(self, key: TargetKey) -> GroupUse:
        """The group's models, which the next round of writes will store."""
        self._changed[key] = None
        if key not in self.groups:
            self.groups[key] = GroupUse()
        return self.groups[key]

    def task_to_change(self, key: TargetKey, task: str) -> UsageModel:
        tasks = self.to_change(key).tasks
        if task not in tasks:
            tasks[task] = UsageModel()
        return tasks[task]

    def forget(self, is_gone: Callable[[TargetKey, str, UsageModel], bool]) -> None:
        for key, use in self.groups.items():
            for task in [task for task, model in use.tasks.items() if is_gone(key, task, model)]:
                del use.tasks[task]
                self._changed[key] = None

    async def store_changes(self) -> None:
        """One round of writes, a group at a time. What fails is left for the next round."""
        failure = None
        for key in list(self._changed):
            edit = self._edit(key)
            del self._changed[key]
            if not edit:
                continue
            try:
                await self._store.write(edit)
            except StoreError as error:
                self._changed[key] = None
                failure = f"the history of task sizes can't be stored, as for {quoted(key.label)}: {error}"
                if self._store.failure:  # It is the store, and not this one value.
                    break
            await asyncio.sleep(BETWEEN_WRITES)
        self.failure = failure

    def _edit(self, key: TargetKey) -> Edit | None:
        table = self._store.sizes
        if self._store.is_unreadable(table, key):
            return None  # A value that can't be read is left in place.
        use = self.groups[key]
        if use.tasks:
            return table.put(key, json.encode(use))
        del self.groups[key]
        return table.drop(key) if key in table else None
