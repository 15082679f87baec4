"""Which groups a `match` or an `except` block is for."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sherpa_py.policy.jobs import Job

Globs = re.Pattern[str]


def globs(patterns: Iterable[str]) -> Globs:
    """Matches what any of the patterns does. Only `*` and `?` are special, so a bracket is itself."""
    return re.compile("|".join(fnmatch.translate(pattern.replace("[", "[[]")) for pattern in patterns))


@dataclass(frozen=True)
class Match:
    """All of its conditions must hold. One that is left out holds for every group."""

    namespace: Globs | None = None
    job: Globs | None = None
    group: Globs | None = None
    meta: tuple[tuple[str, Globs], ...] = ()  # by key

    def holds_for(self, job: Job, group: str) -> bool:
        if self.job and not self.job.match(job.key.job):
            return False
        if self.namespace and not self.namespace.match(job.key.namespace):
            return False
        if self.group and not self.group.match(group):
            return False
        for key, wanted in self.meta:
            # As in Nomad, a group's key takes the place of its job's.
            value = job.groups[group].whole_meta.get(key, job.meta.get(key))
            if value is None or not wanted.match(value):
                return False
        return True
