"""Which groups make up for which others' unplaced allocations. It reads only their reports."""

from collections.abc import Mapping

from sherpa_py.decide.model import StoredState
from sherpa_py.decide.spec import Spec
from sherpa_py.policy.model import GroupKey
from sherpa_py.policy.resolver import Resolver, overflow_target
from sherpa_py.reporting.report import Report
from sherpa_py.support.tasks import Clock
from sherpa_py.support.text import quoted
from sherpa_py.targets.group.fleet import Fleet


class Overflow:
    def __init__(
        self, fleet: Fleet, resolver: Resolver, reports: Mapping[GroupKey, Report], now: Clock
    ) -> None:
        self._fleet, self._resolver, self._reports, self._now = fleet, resolver, reports, now
        self._targets: dict[GroupKey, GroupKey] = {}
        self._sources: dict[GroupKey, set[GroupKey]] = {}

    def update(self, key: GroupKey, spec: Spec | None) -> None:
        if old := self._targets.pop(key, None):
            self._sources[old].discard(key)
            if not self._sources[old]:
                del self._sources[old]
        if target := overflow_target(key, spec):
            self._targets[key] = target
            self._sources.setdefault(target, set()).add(key)

    def problem(self, key: GroupKey, locked: bool = False) -> str | None:
        """Why the group's overflow can't work, or is held up by the deployment that has `locked` its job."""
        if not (target := self._targets.get(key)) or not self._fleet.loaded:
            return None
        path = [key]
        while (following := self._targets.get(path[-1])) and following not in path:
            path.append(following)
        if following == key:
            return f"overflow runs in a loop: {' to '.join(quoted(k.label) for k in (*path, key))}"
        policy = self._resolver.resolve(target, self._fleet.job(target.job_key))
        subject = f"the overflow group {quoted(target.label)}"
        if policy.unscalable:
            return f"{subject} is missing: {policy.unscalable}"
        if not policy.running:
            return f"{subject} has no enabled policy of its own"
        if locked and target.job_key == key.job_key:
            cause = "the job's deployment waits for the unplaced allocations"
            return f"{subject} can't be scaled while {cause}; move it to a job of its own"
        return None

    def into(self, key: GroupKey, stored: StoredState) -> tuple[int, ...] | None:
        """As `GroupObservation.overflow`."""
        if not self._fleet.loaded and stored.overflow_base is not None:
            return (0,)  # the short group may not have been read yet, so keep the base
        if key not in self._sources:
            return None
        shares = []
        for report in filter(None, map(self._reports.get, self._sources[key])):
            short, spec = report.evaluation.state.stored, report.policy.running
            since = short.unplaced_since
            if spec and not spec.dry_run and since is not None and not self.problem(report.key):
                shares.append(short.unplaced if self._now() - since >= spec.overflow_after else 0)
        return tuple(shares)
