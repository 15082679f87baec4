"""A task's use over the last two weeks, small enough to store.

track.py sums up each resource's samples, and days.py keeps the days. This module guards them from samples
that can't be right, and remembers a kill. The fields of all three are stored data: add to them, with a
default, and change none.
"""

from copy import deepcopy
from math import ceil
from typing import NamedTuple

from msgspec import Struct, field

from sherpa_py.kinds.size.decide.days import DAY, DAYS_KEPT, HOUR
from sherpa_py.kinds.size.decide.documents import UsePoint
from sherpa_py.kinds.size.decide.track import CpuTrack, MemoryTrack, Track
from sherpa_py.model.sizes import Kill

LARGEST_READING = 2**25  # 32 TiB, or ten thousand cores
_LAST_TIME = 2**37  # in the year 6325


class MemoryReading(NamedTuple):
    time: float
    memory: int  # MiB


class UseSample(Struct, frozen=True, omit_defaults=True, gc=False):
    time: int
    cpu: int | None = None
    memory: int | None = None
    cpu_is_partial: bool = False
    is_of_a_part: bool = False


class UsageModel(Struct, omit_defaults=True):
    """It changes in place. msgspec writes it as JSON and reads it back. `UsageModel()` is an empty one."""

    cpu: CpuTrack = field(default_factory=CpuTrack)
    memory: MemoryTrack = field(default_factory=MemoryTrack)
    doubted: UseSample | None = None  # Its time is far from the others', and the next one must bear it out.
    kill: Kill | None = None  # the one at the highest limit, and the latest of those
    days_since_kill: int = 0  # whole ones. They are counted, since the kill's time is on another clock.

    def add(
        self,
        time: float,
        cpu: float | None,
        memory: float | None,
        cpu_is_partial: bool = False,
        is_of_a_part: bool = False,
    ) -> None:
        """Takes in one allocation's sample, in MHz and MiB. None is unknown.

        Partial CPU is a lower bound. So are both figures while only a part of the task's allocations answer.
        """
        if not 0 <= time < _LAST_TIME:
            return
        sample = UseSample(
            int(time), _reading(cpu), _reading(memory), cpu_is_partial or is_of_a_part, is_of_a_part
        )
        if sample.cpu is None and sample.memory is None:
            return
        if self.doubted and self._bears_out(sample, self.doubted):
            self.believe_doubted()
        self.doubted = None
        if self._is_far_off(sample):
            self.doubted = sample
        else:
            self._take(sample)

    def believe_doubted(self) -> None:
        """Takes in the sample that waits for another to bear its time out, if there is one."""
        if self.doubted:
            self._take(self.doubted)
        self.doubted = None

    def note_kill(self, kill: Kill) -> None:
        """Telling it of the same kill again changes nothing."""
        if self._is_news(kill):
            self.kill = kill
            self.days_since_kill = 0

    def extend_back(self, older: "UsageModel") -> None:
        """Takes over what another model knows of the time before this one's first sample."""
        if self.cpu.is_empty:
            self.cpu = deepcopy(older.cpu)
        if self.memory.is_empty:
            self.memory = deepcopy(older.memory)
        self.cpu.extend_back(older.cpu)
        self.memory.extend_back(older.memory)
        if older.remembered_kill:
            self.note_kill(older.remembered_kill)

    @property
    def last_seen(self) -> float | None:
        """The time of the latest sample."""
        times = [track.last_time for track in (self.cpu, self.memory) if not track.is_empty]
        return max(times, default=None)

    @property
    def last_memory(self) -> MemoryReading | None:
        """The latest reading of any of the task's allocations."""
        if self.memory.last_value is None:
            return None
        return MemoryReading(self.memory.last_time, self.memory.last_value)

    @property
    def remembered_kill(self) -> Kill | None:
        """The kill, until two weeks of whole days have been seen since."""
        return self.kill if self.days_since_kill <= DAYS_KEPT else None

    def hours_seen(self, now: float) -> int:
        """How many of the last 24 hours have samples of both resources, or of the only one that has any."""
        first = now // HOUR - 23
        tracks = [track for track in (self.cpu, self.memory) if not track.is_empty]
        return min((sum(hour >= first for hour in track.by_hour()) for track in tracks), default=0)

    def points(self) -> list[UsePoint]:
        """Returns a point for the start of each hour of the last day, and of each day before that."""
        cpu_by_hour = self.cpu.by_hour()
        memory_by_hour = self.memory.by_hour()
        hours = sorted(cpu_by_hour | memory_by_hour)
        if not hours:
            return []
        hours = [hour for hour in hours if hour > hours[-1] - 24]  # One resource's may have ended earlier.
        cpu_by_day = self.cpu.by_day()
        memory_by_day = self.memory.by_day()
        points = []
        for day in sorted(cpu_by_day | memory_by_day):
            # The day in which the hours begin is cut short there.
            seconds = min(hours[0] * HOUR - day * DAY, DAY)
            if seconds > 0:
                points.append(UsePoint(day * DAY, cpu_by_day.get(day), memory_by_day.get(day), seconds))
        for hour in hours:
            points.append(UsePoint(hour * HOUR, cpu_by_hour.get(hour), memory_by_hour.get(hour), HOUR))
        return points

    def _is_far_off(self, sample: UseSample) -> bool:
        last_seen = self.last_seen
        return last_seen is not None and not -HOUR <= sample.time - last_seen <= DAY

    def _bears_out(self, sample: UseSample, doubted: UseSample) -> bool:
        """Whether time goes on from the doubted sample, as after a long stop or a clock that was set."""
        return self._is_far_off(sample) and sample.time >= doubted.time - HOUR

    def _take(self, sample: UseSample) -> None:
        if sample.cpu is not None:
            self.cpu.add(_in_order(sample.time, self.cpu), sample.cpu, sample.cpu_is_partial)
        if sample.memory is None:
            return
        ended_whole_day = self.memory.add(
            _in_order(sample.time, self.memory), sample.memory, sample.is_of_a_part
        )
        if ended_whole_day and self.remembered_kill:
            self.days_since_kill += 1

    def _is_news(self, kill: Kill) -> bool:
        if self.kill is None or kill.limit > self.kill.limit:
            return True
        if kill.limit < self.kill.limit and self.remembered_kill:
            return False
        return kill.time > self.kill.time


def _reading(value: float | None) -> int | None:
    """A value that can't be a reading, such as NaN, is unknown."""
    if value is None or not 0 <= value <= LARGEST_READING:
        return None
    return ceil(value)


def _in_order(time: int, track: Track) -> int:
    """A sample that is a little late counts as taken with the latest."""
    is_late = 0 < track.last_time - time <= HOUR
    return track.last_time if is_late else time
