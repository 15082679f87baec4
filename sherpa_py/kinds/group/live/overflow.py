"""Which groups make up for which others' unplaced allocations.

A group's shortage is read from its checkpoint. So a new leader knows of it before evaluating that group.
"""

from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.stored import GroupCheckpoint, StoredGroup
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.resolver import Resolver, overflow_target
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.tables import Tables
from sherpa_py.support.tasks import Clock
from sherpa_py.support.text import quoted


class Overflow:
    def __init__(self, cache: ClusterCache, resolver: Resolver, store: Tables, now: Clock) -> None:
        self._cache = cache
        self._resolver = resolver
        self._store = store
        self._now = now
        self.knows_every_policy = False
        # These two are by the group that overflows.
        self._specs: dict[TargetKey, GroupSpec] = {}
        self._targets: dict[TargetKey, TargetKey] = {}
        self._sources: dict[TargetKey, set[TargetKey]] = {}  # by the group that takes their overflow

    def update(self, key: TargetKey, spec: GroupSpec | None) -> None:
        """Is told a group's running policy."""
        if old := self._targets.pop(key, None):
            self._sources[old].discard(key)
            if not self._sources[old]:
                del self._sources[old]
        target = overflow_target(key, spec)
        if spec and target:
            self._specs[key] = spec
            self._targets[key] = target
            self._sources.setdefault(target, set()).add(key)
        elif old:
            del self._specs[key]

    def has_sources(self, key: TargetKey) -> bool:
        return key in self._sources

    def may_wake(self, key: TargetKey) -> bool:
        """Whether a policy names the group for its overflow, or one that is still unread might."""
        return key in self._sources or not self.knows_every_policy

    def problem(self, key: TargetKey, locked: bool = False) -> str | None:
        """Why the group's overflow can't work, or is held up by the deployment that has `locked` its job."""
        target = self._targets.get(key)
        if not target or not self._cache.loaded:
            return None
        path = [key]
        while (following := self._targets.get(path[-1])) and following not in path:
            path.append(following)
        if following == key:
            return f"overflow runs in a loop: {' to '.join(quoted(k.label) for k in (*path, key))}"
        policy = self._resolver.resolve(target, self._cache.job(target.job_key))
        subject = f"the overflow group {quoted(target.label)}"
        if policy.unscalable:
            return f"{subject} is missing: {policy.unscalable}"
        if not policy.running:
            return f"{subject} has no enabled policy of its own"
        if locked and target.job_key == key.job_key:
            cause = "the job's deployment waits for the unplaced allocations"
            return f"{subject} can't be scaled while {cause}; move it to a job of its own"
        return None

    def into(self, key: TargetKey, stored: StoredGroup) -> tuple[int, ...] | None:
        """What each short group asks this one to make up for, or None if no policy names this one."""
        if not self.knows_every_policy and stored.overflow_base is not None:
            return (0,)  # the short group may not have been read yet, so keep the base
        if key not in self._sources:
            return None
        shares = []
        for source in self._sources[key]:
            spec = self._specs[source]
            short = read_checkpoint(self._store, source, GroupCheckpoint).kept
            if short.unplaced_since is None or spec.dry_run or self.problem(source):
                continue
            is_due = max(self._now() - short.unplaced_since, 0) >= spec.overflow_after
            shares.append(short.unplaced if is_due else 0)
        return tuple(shares)
