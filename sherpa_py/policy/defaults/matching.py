"""Which groups a `match` or an `except` block is for."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sherpa_py.policy.jobs import Job
from sherpa_py.policy.kept_meta import Missing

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

    def holds_for(self, job: Job, group: str) -> bool | None:
        """None if that depends on a part of the meta that is not kept."""
        if self.job and not self.job.match(job.key.job):
            return False
        if self.namespace and not self.namespace.match(job.key.namespace):
            return False
        if self.group and not self.group.match(group):
            return False
        holds: bool | None = True
        for key, wanted in self.meta:
            value = _value_in_meta(job, group, key)
            if value is Missing.NOT_KEPT:
                holds = None
            elif value is Missing.ABSENT or not wanted.match(value):
                return False
        return holds


def _value_in_meta(job: Job, group: str, key: str) -> str | Missing:
    """As in Nomad, a group's key takes the place of its job's."""
    value = job.groups[group].whole_meta.get(key)
    return job.whole_meta.get(key) if value is Missing.ABSENT else value
