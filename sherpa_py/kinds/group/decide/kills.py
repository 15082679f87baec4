"""What a group's kills for memory say about its count.

More copies help a task whose memory follows its load. They don't help one that needs more than its limit, or
that leaks: each new copy is killed too. What tells the two apart is whether some allocations are *spared*,
which is to serve on while others are killed. A new copy proves nothing, since its turn may not have come.

So while none is spared, killed allocations are not made up for, and memory that climbs to the limit asks for
nothing. Only load that the whole count could not carry still adds copies, as do floors.

A kill also lowers the readings: a task starts again with little memory, and a dead one serves no request.
That is not low load, so a scale-in waits.
"""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.figures import use_of
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import Allocation, Sample, Task
from sherpa_py.model.readings import NOT_ASKED, Unknown
from sherpa_py.model.sizes import Kill, Size, killed_in_words
from sherpa_py.scaling.spec import MEMORY, Rule, Situation, Vote
from sherpa_py.support.text import moment

# In seconds.
REPORTED_FOR = 3600
SETTLES_IN = 300  # after a kill, until a restarted task carries its load again
ONE_BLOW = 60  # kills within this time may all come of one spike
LONGEST_GAP = 3600  # between two kills of one series


class KillSeries(Struct, frozen=True):
    """Kills that followed one another. Its times are never later than when we learnt of them."""

    latest: Kill
    last_reading: float | None  # MiB, before the latest
    began: float
    ended: float
    count: int = 1
    longest_gap: float = 0

    def goes_on(self, now: float) -> bool:
        """Whether there has been kill after kill, and it is too early to say that they have stopped."""
        if self.ended - self.began < ONE_BLOW:
            return False
        return now - self.ended < max(2 * self.longest_gap, SETTLES_IN)


def with_kill(series: KillSeries | None, kill: Kill, last_reading: float | None, now: float) -> KillSeries:
    """The series that this kill continues or begins."""
    time = min(kill.time, now)  # Its client's clock may be ahead.
    if not series or time - series.ended > LONGEST_GAP or _had_more_memory(kill, series.latest):
        return KillSeries(kill, last_reading, began=time, ended=time)
    series = replace(series, count=series.count + 1)
    if time < series.ended:
        return series  # We learnt of it late.
    longest_gap = max(series.longest_gap, time - series.ended)
    return replace(series, latest=kill, last_reading=last_reading, ended=time, longest_gap=longest_gap)


def _had_more_memory(kill: Kill, earlier: Kill) -> bool:
    return kill.task == earlier.task and kill.limit > earlier.limit


class Killed(Struct, frozen=True):
    """How a group stands after kills for memory."""

    series: KillSeries
    goes_on: bool
    failing: int  # allocations that fail because they were killed
    is_down: bool  # the kills have left no allocation to serve
    spared: int
    spared_memory: float | None  # their mean use, in percent of the reservation

    @property
    def spares_none(self) -> bool:
        return self.is_down or (self.goes_on and not self.spared)

    def __str__(self) -> str:
        series = self.series
        text = killed_in_words(series.latest, series.last_reading)
        if series.count > 1:
            text += f" ({series.count} kills since {moment(series.began)})"
        return text


def review_kills(
    spec: GroupSpec,
    series: KillSeries,
    kills: Sequence[Kill],
    sizes: Mapping[str, Size],
    census: Census,
    samples: Mapping[str, Sample | Unknown],
    now: float,
) -> Killed | None:
    """Returns None once the kills are past. `sizes` are those that the job asks for now."""
    failing = [left.allocation for left in census.left_out if left.kind == "failing"]
    killed = [allocation for allocation in failing if _fails_for_memory(allocation, kills, now)]
    goes_on = series.goes_on(now)
    is_recent = goes_on or now - series.ended < REPORTED_FOR
    is_past = not is_recent or _was_raised(series.latest, sizes)
    if is_past and not killed:
        return None

    spared = list(_running_since(max(series.began, now - 2 * LONGEST_GAP), spec, census))
    uses = [use_of(each, samples.get(each.id, NOT_ASKED), "memory-allocated", spec.task) for each in spared]
    known = [use for use in uses if not isinstance(use, Unknown)]
    spared_memory = fmean(known) if known else None
    is_between_kills = goes_on and now - series.ended < SETTLES_IN
    is_down = not census.serving and (bool(killed) or is_between_kills)
    return Killed(series, goes_on, len(killed), is_down, len(spared), spared_memory)


def _fails_for_memory(allocation: Allocation, kills: Sequence[Kill], now: float) -> bool:
    """A driver can miss a kill, so one that was just before the task's last end counts too."""
    tasks = {task.name: task for task in allocation.tasks}
    for kill in kills:
        if kill.allocation != allocation.id or kill.task not in tasks:
            continue
        if now - kill.time < SETTLES_IN or _was_its_last_end(kill, tasks[kill.task]):
            return True
    return False


def _was_its_last_end(kill: Kill, task: Task) -> bool:
    if not task.running:
        return task.started_at <= kill.time
    restarts_since = [at for at in task.restarts if at >= kill.time]
    return len(restarts_since) == 1


def _was_raised(kill: Kill, sizes: Mapping[str, Size]) -> bool:
    """Whether the job now gives the task more than it was killed at, or no longer has the task."""
    size = sizes.get(kill.task)
    if not size:
        return True
    had_memory_max = kill.limit > kill.reserved
    return size.memory > kill.limit or (had_memory_max and size.memory_max > kill.limit)


def _running_since(time: float, spec: GroupSpec, census: Census) -> Iterator[Allocation]:
    """The allocations that serve, and whose measured tasks have all run since before this time."""
    not_serving = {left.allocation.id for left in census.left_out if left.kind not in ("silent", "absent")}
    for allocation in census.allocations:
        measured = [task for task in allocation.tasks if task.running and spec.task in (None, task.name)]
        if allocation.id not in not_serving and all(task.started_at < time for task in measured):
            yield allocation


def votes_that_can_help(asking: Sequence[Vote], killed: Killed, at: Situation) -> list[Vote]:
    """Of the votes for more, those that more copies could satisfy."""
    if not killed.spares_none:
        return [vote for vote in asking if not _is_the_climb_to_a_kill(vote, killed)]
    helping = []
    for vote in asking:
        if _reads_memory(vote.rule):
            continue
        if vote.demand is None:
            helping.append(vote)
        elif vote.demand > at.count:
            # A target adds one for each failing allocation.
            helping.append(replace(vote, wants=max((vote.wants or 0) - at.failing, at.count + 1)))
    return helping


def _reads_memory(rule: Rule) -> bool:
    """Whether it reads the group's own memory, as a percentage or as one of nomad-apm's figures."""
    return rule.signal.own and rule.signal.query == MEMORY.query


def _is_the_climb_to_a_kill(vote: Vote, killed: Killed) -> bool:
    """Whether it is only the allocations that keep being killed whose memory asks for more."""
    if not killed.goes_on or vote.rule.signal != MEMORY:
        return False
    return killed.spared_memory is None or killed.spared_memory <= vote.rule.strategy.limit


def scale_in_waits_until(spec: GroupSpec, killed: Killed, now: float) -> float | None:
    """When the readings can be taken for low load again, or None if they can now."""
    series = killed.series
    wait: float = SETTLES_IN
    is_measured = spec.task in (None, series.latest.task)
    if is_measured and any(map(_reads_memory, spec.rules)):
        wait = max(REPORTED_FOR, 2 * series.longest_gap)  # Memory takes its time to fill again.
    until = series.ended + wait
    return until if now < until else None
