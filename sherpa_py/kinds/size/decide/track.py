"""One resource's samples, summed up by the hour and then by the day.

The samples of the current hour are tallied by their number. When the hour ends, they share the time that it
was watched for, and join the day's tally. So an hour weighs the same however many allocations ran in it, and
however often they were sampled.

CPU's figure for a day is the level that it passed for 72 minutes, which is a whole day's 95th percentile.
Read in that way, the figure of a day that is not over can only rise, and quiet hours can't water it down.
But gaps may leave two days with half of a peak each. So the hours of such days are also pieced together into
one, each hour once. Memory's figure is its peak, which needs none of that.
"""

from typing import ClassVar

from msgspec import Struct, field

from sherpa_py.kinds.size.decide.days import ALL_HOURS, DAY, HOUR, Day, Days
from sherpa_py.kinds.size.decide.tally import Tally, shared

LONGEST_STEP = 1.1 * HOUR  # A longer time between two samples is a gap, and was not watched.
_LONE_SAMPLE = 60  # seconds that the first sample after a gap stands for
_SHORTEST_DAY = 5 * HOUR  # A day that was watched for less has no percentile yet, and runs on into the next.
_BOOT = 6 * 60  # seconds; longer than one sample of Prometheus stands for


class OpenDay(Struct, frozen=True, omit_defaults=True, gc=False):
    """Hours that have ended, and are not summed up as a day yet."""

    top: Tally = field(default_factory=Tally)  # the highest readings, weighted in seconds
    seconds: int = 0  # watched
    usual: float = 0
    hours: int = 0


class Track(Struct, omit_defaults=True, gc=False):
    SPARED: ClassVar[float]  # the share of the time for which use may lie above a figure

    first_time: int = 0
    last_time: int = 0
    last_value: int | None = None  # None if there has been no sample
    seconds: int = 0  # watched in all
    hour: Tally = field(default_factory=Tally)  # the current one, weighted in samples
    hour_seconds: int = 0
    hour_is_partial: bool = False  # It had a lower bound, so it does not count as seen.
    hourly: list[int | None] = []  # the figures of the 23 hours before it, oldest first
    today: OpenDay = field(default_factory=OpenDay)
    pieced: OpenDay | None = None  # from the days that lacked an hour, since the last that had all
    days: Days = Days()

    def __post_init__(self) -> None:
        self.hourly = [figure and shared(figure) for figure in self.hourly]

    @property
    def is_empty(self) -> bool:
        return self.last_value is None

    def add(self, time: int, value: int, is_partial: bool = False) -> bool:
        """Returns whether a whole day has ended."""
        step = time - self.last_time
        ended_whole_day = False
        if self.is_empty:
            self.first_time = time
            step = _LONE_SAMPLE
        elif time // HOUR != self.last_time // HOUR:
            ended_whole_day = self._end_hour(time)
        if not 0 <= step <= LONGEST_STEP:
            step = _LONE_SAMPLE
        self.first_time = min(self.first_time, time)
        self.last_time = time
        self.last_value = value
        self.seconds += step
        self.hour_seconds += step
        self.hour_is_partial |= is_partial
        self.hour.add(value, 1)
        if not self.SPARED:
            self.hour.keep_top(0)
        self.hour.shrink()
        return ended_whole_day

    def days_so_far(self) -> Days:
        """Returns the days with the current one. The track must not be empty."""
        today = self._with_this_hour(self.today)
        spared = self.SPARED * DAY
        if self.SPARED and not self.days.numbers:
            # A new task can't wait for 72 minutes. It is spared its boot, or half of its very first minutes.
            least = min(_BOOT, (today.seconds - 1) / 2)
            spared = min(spared, max(self.SPARED * today.seconds, least))
        return self.days.followed_by(self._summed_up(today, self._pieced_so_far(), spared))

    def by_hour(self) -> dict[int, int]:
        """Returns the figures of the last day of samples, by the hour's number since 1970."""
        if self.is_empty:
            return {}
        first = self.last_time // HOUR - len(self.hourly)
        figures = enumerate([*self.hourly, self._hour_figure()], first)
        return {hour: figure for hour, figure in figures if figure is not None}

    def by_day(self) -> dict[int, int]:
        """Returns the figures of the days that have ended, by the day's number since 1970."""
        return dict(zip(self.days.numbers, self.days.highs, strict=True))

    def extend_back(self, older: "Track") -> None:
        """Puts the days and hours that `older` has from before the first sample in front of its own."""
        adds_little = older.seconds <= _BOOT or older.first_time >= self.first_time
        if adds_little:
            return
        earlier = [day for day in older.days_so_far().listed() if day.number <= self.first_time // DAY]
        if not earlier:
            return
        days = Days()
        for day in (*earlier, *self.days.listed()):
            days = days.followed_by(day)
        self.days = days
        figures = older.by_hour() | self.by_hour()
        hour = self.last_time // HOUR
        self.hourly = [figures.get(before) for before in range(hour - 23, hour)]
        self.seconds += min(older.seconds, self.first_time - older.first_time)
        self.first_time = older.first_time

    def _end_hour(self, time: int) -> bool:
        hours_on = time // HOUR - self.last_time // HOUR
        if 0 < hours_on < 24:
            skipped = [None] * (hours_on - 1)
            self.hourly = [*self.hourly, self._hour_figure(), *skipped][-23:]
        else:
            self.hourly = []
        self.today = self._with_this_hour(self.today)
        self.pieced = self._pieced_so_far()
        self.hour = Tally()
        self.hour_seconds = 0
        self.hour_is_partial = False

        is_another_day = time // DAY != self.last_time // DAY
        if not is_another_day or self.today.seconds < _SHORTEST_DAY:
            return False
        self.days = self.days.followed_by(self._summed_up(self.today, self.pieced, self.SPARED * DAY))
        pieced = self.pieced or self.today
        self.pieced = pieced if self.SPARED and pieced.hours != ALL_HOURS else None
        self.today = OpenDay()
        return not self.days.missing_hours

    def _hour_figure(self) -> int:
        return self.hour.highest_after(self.SPARED * sum(self.hour.weights))

    def _this_hour(self) -> int:
        """Returns the set of hours that holds the current one, if that counts as seen."""
        return 0 if self.hour_is_partial else 1 << (self.last_time % DAY // HOUR)

    def _pieced_so_far(self) -> OpenDay | None:
        if self.pieced and self._this_hour() & ~self.pieced.hours:
            return self._with_this_hour(self.pieced)
        return self.pieced

    def _with_this_hour(self, before: OpenDay) -> OpenDay:
        samples = sum(self.hour.weights)
        top = Tally(list(before.top.values), list(before.top.weights))
        for value, count in zip(self.hour.values, self.hour.weights, strict=True):
            top.add(value, max(round(self.hour_seconds * count / samples), 1))
        top.keep_top(self.SPARED * DAY)
        top.shrink()

        added = max(self.hour_seconds, 1)
        seconds = before.seconds + added
        usual = (before.usual * before.seconds + self._hour_figure() * added) / seconds
        return OpenDay(top, seconds, round(usual, 1), before.hours | self._this_hour())

    def _summed_up(self, today: OpenDay, pieced: OpenDay | None, spared: float) -> Day:
        high = today.top.highest_after(spared)
        if pieced and pieced.hours == ALL_HOURS:
            high = max(high, pieced.top.highest_after(spared))
        return Day(self.last_time // DAY, high, min(round(today.usual), high), today.hours)


class CpuTrack(Track):
    SPARED = 0.05


class MemoryTrack(Track):
    SPARED = 0.0
