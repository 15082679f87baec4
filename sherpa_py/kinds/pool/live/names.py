"""The pools of a policy source, under the names that the store has for them.

A pool is named by its policy's label, or by a longer name if several policies have that label. A name that
the store already has for a pool's instances is kept, so that its removals, pauses and pins stay with it.
The rules are in policy/autoscaler/pool_names.py; this module tells them what the store holds.
"""

from collections.abc import Iterable

from sherpa_py.kinds.pool.decide.stored import PoolCheckpoint
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Parsed, refused
from sherpa_py.model.pool_keys import PoolName, is_pool
from sherpa_py.policy.autoscaler.pool_names import named
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.tables import Tables
from sherpa_py.support.text import quoted


class NamedPools:
    """A policy source that gives the pools of another source their final names."""

    def __init__(self, source: PolicySource, store: Tables) -> None:
        self.origin = source.origin
        self._source = source
        self._store = store

    def named(self) -> Iterable[TargetKey]:
        return self._all()

    def find(self, key: TargetKey, job: Job | None) -> Parsed | None:
        parsed = self._source.find(key, None)
        # Most pools are alone with their label and have it as their name, so the others need no look.
        if not (parsed and self._has_its_short_name(key, parsed.pool_name)):
            parsed = self._all().get(key)
        if not parsed or not parsed.pool_name:
            return parsed
        if other := self._instances_being_removed_by_another(key, parsed.pool_name):
            return refused(
                f"the name {quoted(key.job)} still has a removal of the instances {quoted(other, 200)} "
                "stored; this policy starts once that is over, or at once under another name"
            )
        return parsed

    def _has_its_short_name(self, key: TargetKey, name: PoolName | None) -> bool:
        """Whether the pool has this key whatever other policies there are."""
        if name is None or key != name.short:
            return False
        return self._stands_for(name.long) is None and self._reserved_for(key) in (None, name.instances)

    def _all(self) -> dict[TargetKey, Parsed]:
        found: dict[TargetKey, Parsed] = {}
        by_label: dict[str, list[tuple[PoolName, Parsed]]] = {}
        for key in self._source.named():
            parsed = self._source.find(key, None) if is_pool(key) else None
            if parsed and parsed.pool_name:
                by_label.setdefault(parsed.pool_name.label, []).append((parsed.pool_name, parsed))
            elif parsed:
                found[key] = parsed
        for policies in by_label.values():
            found |= named(policies, self._stands_for, self._reserved_for)
        return found

    def _stands_for(self, key: TargetKey) -> str | None:
        """Returns the instances that the key's checkpoint is for."""
        return read_checkpoint(self._store, key, PoolCheckpoint).instances

    def _reserved_for(self, key: TargetKey) -> str | None:
        """Returns the instances that a pause or a pin of this key was meant for."""
        for table in (self._store.pauses, self._store.pins):
            override = table.get(key) or table.get(key.job_key.group(""))
            if override:
                return override.instances or self._stands_for(key)
        return None

    def _instances_being_removed_by_another(self, key: TargetKey, name: PoolName) -> str | None:
        """A provider doesn't list another's instances, so it would take their removal for finished."""
        checkpoint = read_checkpoint(self._store, key, PoolCheckpoint)
        if checkpoint.stored.leaving and checkpoint.instances != name.instances:
            return checkpoint.instances
        return None
