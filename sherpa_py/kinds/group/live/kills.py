"""Pairs each of a group's kills for memory with the task's last reading.

A kill wakes its group, whose samples are then still from before it. The reading is taken from them at once,
since the next ones are of a task that has started again. Without the event stream, a kill is known only from
the next listing, so the samples of the last few evaluations are kept as well.
"""

from collections.abc import Mapping, Sequence

from sherpa_py.cluster.kills import reading_before
from sherpa_py.kinds.group.decide.kills import KillSeries, with_kill
from sherpa_py.model.allocations import Sample
from sherpa_py.model.readings import Unknown
from sherpa_py.model.sizes import Kill

Samples = Mapping[str, Sample | Unknown]

EARLIER_READINGS = 2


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
                reading = reading_before(kill, kills, (samples, *self._earlier))
                self.series = with_kill(self.series, kill, reading, now)
        self.kills = kills

    def keep(self, samples: Samples) -> None:
        """Keeps samples that are about to be replaced."""
        self._earlier = (dict(samples), *self._earlier)[:EARLIER_READINGS]
