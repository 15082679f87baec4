"""Pairs each of a group's kills for memory with the task's last reading.

A kill wakes its group, whose samples are then still from before it. The reading is taken from them at once,
since the next ones are of a task that has started again. Without the event stream, a kill is known only from
the next listing, so the samples of the last few evaluations are kept as well.
"""

from collections.abc import Mapping, Sequence

from sherpa_py.kinds.group.decide.kills import KillSeries, with_kill
from sherpa_py.model.allocations import Sample
from sherpa_py.model.readings import Unknown
from sherpa_py.model.sizes import MIB, Kill

Samples = Mapping[str, Sample | Unknown]

EARLIER_READINGS = 2
OLDEST_READING = 300  # seconds before the kill


class KillWatch:
    __slots__ = ("_earlier", "kills", "series")

    def __init__(self) -> None:
        self.kills: Sequence[Kill] = ()
        self.series: KillSeries | None = None
        self._earlier: tuple[Samples, ...] = ()  # newest first

    def note(self, kills: Sequence[Kill], samples: Samples, now: float) -> None:
        """`kills` are all that the cache has of the group."""
        if not kills:
            self.series = None  # Its job was purged, or they are long past.
        for kill in kills:
            if kill not in self.kills:
                reading = _last_reading(kill, kills, (samples, *self._earlier))
                self.series = with_kill(self.series, kill, reading, now)
        self.kills = kills

    def keep(self, samples: Samples) -> None:
        """Keeps samples that are about to be replaced."""
        self._earlier = (dict(samples), *self._earlier)[:EARLIER_READINGS]


def _last_reading(kill: Kill, kills: Sequence[Kill], readings: Sequence[Samples]) -> float | None:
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
