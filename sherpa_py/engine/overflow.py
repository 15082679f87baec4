"""Which groups make up for which others' unplaced allocations."""

from collections.abc import Callable

from sherpa_py.decide.model import Kept
from sherpa_py.engine.facts import Facts
from sherpa_py.policy.model import GroupKey
from sherpa_py.support.text import quoted


class Overflow:
    def __init__(self, facts: Facts, kept: Callable[[GroupKey], Kept]) -> None:
        self._facts = facts
        self._kept = kept
        self._targets: dict[GroupKey, GroupKey] = {}
        self._sources: dict[GroupKey, set[GroupKey]] = {}

    def update(self, key: GroupKey) -> None:
        """Call when the group's policy may have changed."""
        if old := self._targets.pop(key, None):
            self._sources[old].discard(key)
            if not self._sources[old]:
                del self._sources[old]
        policy = self._facts.source(key).parsed.policy
        if policy and policy.enabled and policy.overflow_group and not self._facts.unscalable(key):
            target = GroupKey(key.namespace, policy.overflow_job or key.job, policy.overflow_group)
            self._targets[key] = target
            self._sources.setdefault(target, set()).add(key)

    def problem(self, key: GroupKey) -> str | None:
        """Why the group's overflow can't work, or is held up."""
        return self._fault(key) or self._held_up(key)

    def _held_up(self, key: GroupKey) -> str | None:
        target, fleet = self._targets.get(key), self._facts.fleet
        view = fleet.jobs.get(key.job_key)
        if not (target and view and target.job_key == key.job_key and self._kept(key).unplaced):
            return None
        if not view.deploying(fleet.deployment(view)):
            return None
        return (
            f"the overflow group {quoted(target.label)} can't be scaled while the job's deployment waits "
            "for the unplaced allocations; move it to a job of its own"
        )

    def _fault(self, key: GroupKey) -> str | None:
        if not (target := self._targets.get(key)) or not self._facts.fleet.loaded:
            return None
        path = [key]
        while (following := self._targets.get(path[-1])) and following not in path:
            path.append(following)
        if following == key:
            return f"overflow runs in a loop: {' to '.join(quoted(k.label) for k in (*path, key))}"
        if why := self._facts.unscalable(target):
            return f"the overflow group {quoted(target.label)} is missing: {why}"
        policy = self._facts.source(target).parsed.policy
        if not policy or not policy.enabled:
            return f"the overflow group {quoted(target.label)} has no enabled policy of its own"
        return None

    def into(self, key: GroupKey) -> tuple[int, ...] | None:
        """As `Snapshot.overflow`."""
        if not self._facts.fleet.loaded and self._kept(key).overflow_base is not None:
            return (0,)  # the short group may not have been read yet, so keep the base
        if key not in self._sources:
            return None
        shares = []
        for source in self._sources[key]:
            kept, policy = self._kept(source), self._facts.source(source).parsed.policy
            if policy and not policy.dry_run and kept.unplaced_since is not None and not self._fault(source):
                due = self._facts.now() - kept.unplaced_since >= policy.overflow_after
                shares.append(kept.unplaced if due else 0)
        return tuple(shares)
