"""What `explain` says of a policy's schedules."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from sherpa_py.model.limits import Schedule
from sherpa_py.support.cron import latest_start
from sherpa_py.support.text import duration, moment, quoted

A_YEAR = 366 * 24 * 60  # in minutes


def schedules_in_words(schedules: Sequence[Schedule], now: float) -> Iterator[str]:
    """Yields a sentence for each schedule that is in force, and one for the next to start."""
    upcoming = []
    for schedule in schedules:
        name = _with_bounds(schedule)
        if end := schedule.ends(now):
            yield f"The schedule {name} is in force until {moment(end)}."
        if start := _next_start(schedule, now):
            upcoming.append((start, name, schedule.lasts))
    if upcoming:
        start, name, lasts = min(upcoming)
        yield f"The next schedule is {name}, at {moment(start)} for {duration(lasts)}."


def _with_bounds(schedule: Schedule) -> str:
    bounds = {"min": schedule.min_count, "max": schedule.max_count}
    stated = ", ".join(f"{name} {count}" for name, count in bounds.items() if count is not None)
    return f"{quoted(schedule.name)} ({stated})"


def _next_start(schedule: Schedule, now: float) -> float | None:
    """Found through the function that decisions use, so that the two agree when the clocks change."""
    minutes = range(int(now // 60), int(now // 60) + A_YEAR)
    at = bisect_left(
        minutes, True, key=lambda minute: latest_start(schedule.cron, schedule.zone, minute) > now
    )
    return 60 * minutes[at] if at < A_YEAR else None
