"""The pools of a policy source, under the names that the store has for them."""

from collections.abc import Iterable, Mapping

from sherpa_py.decide.limits import Override
from sherpa_py.policy.autoscaler.pool_names import named
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.model import GroupKey, Parsed, PoolName, refused
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.store.records import GroupRecord, Name
from sherpa_py.support.text import quoted


class NamedPools:
    def __init__(
        self, source: PolicySource, records: Mapping[Name, GroupRecord], *overrides: Mapping[Name, Override]
    ) -> None:
        """`overrides` are the store's pauses and its pins."""
        self.origin = source.origin
        self._source, self._records, self._overrides = source, records, overrides

    def named(self) -> Iterable[GroupKey]:
        return self._all()

    def find(self, key: GroupKey, job: Job | None) -> Parsed | None:
        parsed = self._source.find(key, None)
        # Most pools are alone with their label and have it as their name, so the others need no look.
        if not (parsed and self._is_plainly(key, parsed.pool_name)):
            parsed = self._all().get(key)
        if parsed and parsed.pool_name and (other := self._held_by_another(key, parsed.pool_name)):
            return refused(
                f"the name {quoted(key.job)} still has a removal of the instances {quoted(other, 200)} "
                "stored; this policy starts once that is over, or at once under another name"
            )
        return parsed

    def _is_plainly(self, key: GroupKey, name: PoolName | None) -> bool:
        if name is None or key != name.short:
            return False
        return self._stands_for(name.long) is None and self._reserved_for(key) in (None, name.instances)

    def _all(self) -> dict[GroupKey, Parsed]:
        found: dict[GroupKey, Parsed] = {}
        by_label: dict[str, list[tuple[PoolName, Parsed]]] = {}
        for key in self._source.named():
            parsed = self._source.find(key, None) if key.is_pool else None
            if parsed and parsed.pool_name:
                by_label.setdefault(parsed.pool_name.label, []).append((parsed.pool_name, parsed))
            elif parsed:
                found[key] = parsed
        for policies in by_label.values():
            found |= named(policies, self._stands_for, self._reserved_for)
        return found

    def _stands_for(self, key: GroupKey) -> str | None:
        return self._records.get(key, GroupRecord()).instances

    def _reserved_for(self, key: GroupKey) -> str | None:
        for table in self._overrides:
            if override := table.get(key) or table.get(key.job_key.group("")):
                return override.instances or self._stands_for(key)
        return None

    def _held_by_another(self, key: GroupKey, name: PoolName) -> str | None:
        """A provider doesn't list another's instances, so it would take their removal for finished."""
        record = self._records.get(key, GroupRecord())
        removing = record.kept.pool and record.kept.pool.leaving
        return record.instances if removing and record.instances != name.instances else None
