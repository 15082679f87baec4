"""The recent kills for memory, by group.

Nomad tells of a kill only in the task's events. It repeats them with every state of the allocation, until ten
later events have pushed them out or the allocation is collected. So the log takes the same kill in many
times, and outlives the allocation. It is not stored: a new server learns what Nomad still knows.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sherpa_py.model.allocations import Sample
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.model.sizes import MIB, Kill
from sherpa_py.nomad.model import Kills

OLDEST_READING = 300  # seconds before a kill

KEPT_FOR = 86400
KEPT_OF_A_TASK = 8


class _Entry(NamedTuple):
    kill: Kill
    create_index: int  # of its allocation


class KillLog:
    def __init__(self, create_index: Callable[[TargetKey], int], time_of_day: Callable[[], float]) -> None:
        """`create_index` gives that of a group's job. An allocation from before it is of a purged job."""
        self._create_index = create_index
        self._time_of_day = time_of_day
        self._groups: dict[TargetKey, list[_Entry]] = {}

    def of(self, key: TargetKey) -> tuple[Kill, ...]:
        """The latest kills of each of the group's tasks, oldest first."""
        entries = self._groups.get(key)
        if not entries:
            return ()
        return tuple(entry.kill for entry in self._worth_keeping(key, entries))

    def groups(self) -> list[TargetKey]:
        """Those that have any kill."""
        return [key for key in self._groups if self.of(key)]

    def note(self, key: TargetKey, told: Kills) -> bool:
        """Takes in what one state of an allocation tells, and returns whether any of it is new."""
        known = self._groups.get(key, [])
        entries = [_Entry(kill, told.create_index) for kill in told.kills]
        unknown = [entry for entry in entries if entry not in known]
        if not unknown:
            return False
        kept = self._worth_keeping(key, known + unknown)
        if kept:
            self._groups[key] = kept
        return any(entry in kept for entry in unknown)

    def tidy_up(self, exists: Callable[[JobKey], bool]) -> None:
        """Drops the kills that are too old, and those of jobs that have gone."""
        for key, entries in list(self._groups.items()):
            kept = self._worth_keeping(key, entries)
            if kept and exists(key.job_key):
                self._groups[key] = kept
            else:
                del self._groups[key]

    def _worth_keeping(self, key: TargetKey, entries: list[_Entry]) -> list[_Entry]:
        """Oldest first."""
        job_created = self._create_index(key)
        earliest = self._time_of_day() - KEPT_FOR
        kept: list[_Entry] = []
        by_task: Counter[str] = Counter()
        for entry in sorted(entries, key=_order, reverse=True):
            if entry.create_index < job_created or entry.kill.time < earliest:
                continue
            by_task[entry.kill.task] += 1
            if by_task[entry.kill.task] <= KEPT_OF_A_TASK:
                kept.append(entry)
        return kept[::-1]


def _order(entry: _Entry) -> tuple[float, str, str]:
    return entry.kill.time, entry.kill.allocation, entry.kill.task


def reading_before(
    kill: Kill, kills: Sequence[Kill], readings: Sequence[Mapping[str, Sample | Unknown]]
) -> float | None:
    """In MiB, from the run of the task that this kill ended. `readings` are newest first."""
    not_before = kill.time - OLDEST_READING
    for other in kills:
        is_of_the_same_task = (other.allocation, other.task) == (kill.allocation, kill.task)
        if is_of_the_same_task and other.time < kill.time:
            not_before = max(not_before, other.time)
    for samples in readings:
        sample = samples.get(kill.allocation)
        taken = sample.tasks.get(kill.task) if isinstance(sample, Sample) else None
        if not taken or isinstance(taken.memory, Unknown):
            continue
        if not_before < taken.taken_at <= kill.time:
            return taken.memory / MIB
    return None
