"""The forecast: a floor from the pattern of earlier days.

Demand is kept as ten-minute means for two weeks. A day is predicted by the median of the days that resemble
the same day of last week, so that weekends sort themselves from working days in any time zone, and a lone
spike is outvoted. The same prediction is made for each of the last seven days from the days before it. Only
if enough of those were good does it set a floor, so the history alone decides, whoever recorded it.

A slot is one of those ten-minute periods. Slots and days are numbered from the epoch. A prediction is judged
against the flat guess: that demand is always at its mean.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil, inf, isnan, nan
from statistics import fmean, median_low
from zlib import crc32

from msgspec import Struct

from sherpa_py.decide.limits import Limit, Rank
from sherpa_py.decide.spec import Rule, Spec, Vote
from sherpa_py.support.text import duration, plural

SLOT = 600
DAY = 86400
SLOTS = DAY // SLOT  # in a day
KEPT_DAYS = 14
CHECKED_DAYS = 7
SIMILAR_DAYS = 5  # the most that a prediction is made from
SIMILAR = 0.6  # Two days are similar within this share of the flat guess's squared error.
GOOD = 0.8  # A prediction was good under this share of it.
ABSENT = 0.5  # Demand under this share of the prediction sets it aside,
ABSENT_SLOTS = 3  # when measured over this many slots.
FAINT = 0.05  # of an allocation: less wakes no group, and rounds down
HIDDEN_SLOTS = 6  # the most that are corrected after CPU has been at its limit
MISSES = 2  # times the usual error, on top of a prediction
_LARGEST = 60000  # that a 16-bit float holds

Day = Sequence[float]  # NaN where nothing is known


class History(Struct, frozen=True, rename="pascal"):
    """One signal's demand, in allocations at the target."""

    signal: int  # a checksum of what was read
    target: float
    end: int = 0  # the slot after the last, counted from the epoch
    means: bytes = b""  # 16-bit floats

    @property
    def slots(self) -> dict[int, float]:
        """The mean demand in each slot for which it is known."""
        means = struct.unpack_from(f"<{len(self.means) // 2}e", self.means)
        first = self.end - len(means)
        return {slot: mean for slot, mean in enumerate(means, first) if 0 <= mean < inf}


class Learned(Struct, frozen=True, rename="pascal"):
    """What is stored for a group."""

    time: float = 0
    startup: float = 0
    histories: dict[str, History] = {}  # by rule


class Plan(Struct, frozen=True):
    """One signal's prediction for today and tomorrow, and how its like have fared."""

    day: int = -1
    demand: Day = ()
    good: int = 0  # how many of the checked days were predicted well
    checked: int = 0
    miss: float = 0  # the median error on those days

    @property
    def trusted(self) -> bool:
        """Whether at least half of the checked days were good."""
        return self.checked > 0 and 2 * self.good >= self.checked

    def needed(self, first: int, last: int) -> float:
        """Returns the highest demand from the first slot to the last, with a margin on top."""
        demand = max(self.between(first, last), default=0)
        margin = min(MISSES * self.miss, demand)  # It wakes no group for which nothing is predicted.
        return demand + margin

    def between(self, first: int, last: int) -> list[float]:
        """Returns the predictions that it has from the first slot to the last, both included."""
        midnight = self.day * SLOTS
        start = max(first - midnight, 0)
        end = max(last + 1 - midnight, 0)
        return [demand for demand in self.demand[start:end] if not isnan(demand)]


class Outlook(Struct, frozen=True):
    """What the forecast asks of a group now, and the plans behind that."""

    floor: int
    lead: float  # how far ahead it looks
    plans: tuple[tuple[str, Plan, bool], ...]  # with its signal's title, and whether demand has stayed away

    @property
    def limit(self) -> Limit:
        return Limit(Rank.NEED, "the forecast", self.floor)

    @property
    def trusted(self) -> bool:
        return any(plan.trusted for _, plan, _ in self.plans)

    def points(self, start: float, end: float) -> list[tuple[float, float]]:
        """The predicted demand from each time on, in allocations, as far as it is trusted."""
        plans = [plan for _, plan, _ in self.plans if plan.trusted]
        points = []
        for slot in range(int(start // SLOT), int(end // SLOT) + 1):
            demands = [demand for plan in plans for demand in plan.between(slot, slot)]
            if demands:
                points.append((max(slot * SLOT, start), max(demands)))
        return points

    @property
    def sentences(self) -> Iterator[str]:
        if self.floor:
            needs = plural(self.floor, "allocation")
            yield f"On days like this one, the next {duration(self.lead)} needed {needs}."
        for title, plan, absent in self.plans:
            record = f"was good on {plan.good} of the last {plural(plan.checked, 'day')}"
            if not plan.checked:
                yield f"The forecast of {title} is learning: it needs two days of history."
            elif not plan.trusted:
                yield f"The forecast of {title} {record}, so it sets no floor."
            elif absent:
                yield f"The forecast of {title} is set aside while demand stays far below it."
            else:
                yield f"The forecast of {title} {record}."


class _Learner:
    """Keeps one rule's history and plan."""

    def __init__(self, rule: Rule, task: str | None, known: History | None) -> None:
        self.target = rule.strategy.limit
        self.signal = crc32(repr((rule.signal.source, rule.signal.query, task)).encode())
        self.history = History(self.signal, self.target)
        self.plan = Plan()
        self.absent = False  # whether demand has stayed far below the plan
        self._readings: list[float] = []  # in the present slot
        self._hidden_from: int | None = None  # the slot since which CPU has been at its limit
        self._revealed: dict[int, float] = {}  # the true demand in such slots
        if known is None or known.signal != self.signal:
            return
        if known.target > 0:
            # Demand is counted in allocations at the target, which may have changed.
            self.record({at: mean * known.target / self.target for at, mean in known.slots.items()})

    def record(self, slots: Mapping[int, float]) -> None:
        """Makes these means the history, as far as they are recent enough to be kept."""
        end = max(slots, default=-1) + 1
        start = max(min(slots, default=0), end - (KEPT_DAYS + 1) * SLOTS)
        means = [min(slots.get(at, nan), _LARGEST) for at in range(start, end)]
        self.history = History(self.signal, self.target, end, struct.pack(f"<{len(means)}e", *means))

    def read(self, demand: float, saturated: bool, slot: int) -> None:
        # CPU at its limit hid the demand. The first reading after that shows what it was.
        if saturated and self._hidden_from is None:
            self._hidden_from = slot
        elif not saturated and self._hidden_from is not None:
            hidden = range(max(self._hidden_from, slot - HIDDEN_SLOTS), slot)
            self._revealed |= dict.fromkeys(hidden, demand)
            self._hidden_from = None
        self._readings.append(demand)

    def begin_slot(self, ended: int, slot: int) -> None:
        """Adds the readings of the slot that has ended to the history, and plans anew on a new day."""
        # Slots ahead of the clock came from one that was wrong.
        slots = {at: mean for at, mean in self.history.slots.items() if at < slot}
        if self._readings:
            slots[ended] = fmean(self._readings)
        slots |= {at: max(mean, slots.get(at, 0)) for at, mean in self._revealed.items()}
        self._readings = []
        self._revealed = {}
        self.record(slots)
        today = slot // SLOTS
        if self.plan.day != today:
            self.plan = _plan(slots, today)
        recent = [at for at in range(slot - ABSENT_SLOTS, slot) if at in slots]
        predicted = sum(sum(self.plan.between(at, at)) for at in recent)
        seen = sum(slots[at] for at in recent)
        self.absent = seen < ABSENT * predicted


class Forecaster:
    """One group's forecast. It is told each evaluation's votes, and does its work when a slot ends."""

    def __init__(self, spec: Spec, learned: Learned) -> None:
        self._learners = {
            rule: _Learner(rule, spec.task, learned.histories.get(rule.name)) for rule in spec.forecast
        }
        self._startup = learned.startup
        self._warmup = spec.warmup
        self._slot = -1  # the present one; -1 before the first outlook
        self._reach = -1  # the last slot that the outlook covers; -1 if it must be made again
        self._outlook = Outlook(0, 0, ())

    def learned(self, now: float) -> Learned:
        histories = {rule.name: learner.history for rule, learner in self._learners.items()}
        return Learned(now, self._startup, histories)

    def lacks_history(self, rule: Rule) -> bool:
        return len(self._learners[rule].history.slots) < (CHECKED_DAYS + 1) * SLOTS

    def seed(self, rule: Rule, totals: Iterable[tuple[float, float]]) -> None:
        """Fills the gaps in a history. A total is a query's value, or the sum of allocations' percentages."""
        learner = self._learners[rule]
        found: dict[int, list[float]] = {}
        for time, total in totals:
            found.setdefault(int(time // SLOT), []).append(max(total, 0) / learner.target)
        means = {slot: fmean(demands) for slot, demands in found.items()}
        learner.record(means | learner.history.slots)
        learner.plan = Plan()
        self._begin_slot(self._slot)

    def learn(self, votes: Iterable[Vote], startup: float) -> None:
        """Takes in the votes of the evaluation that followed the latest outlook."""
        self._startup = startup or self._startup  # a group at 0 has none to measure
        for vote in votes:
            if vote.demand is None or vote.partial:
                continue
            learner = self._learners.get(vote.rule)
            if learner:
                learner.read(vote.demand, vote.saturated, self._slot)

    def outlook(self, now: float) -> Outlook:
        # A rise within a slot shows in full only in the next one's mean.
        lead = self._startup + self._warmup + SLOT
        slot = int(now // SLOT)
        reach = int((now + lead) // SLOT)
        if slot != self._slot:
            self._begin_slot(slot)
        if reach != self._reach:
            self._outlook = self._look_ahead(slot, reach, lead)
            self._reach = reach
        return self._outlook

    def _look_ahead(self, slot: int, reach: int, lead: float) -> Outlook:
        learners = self._learners.values()
        usable = [learner.plan for learner in learners if learner.plan.trusted and not learner.absent]
        demand = max((plan.needed(slot, reach) for plan in usable), default=0)
        plans = tuple((rule.title, learner.plan, learner.absent) for rule, learner in self._learners.items())
        return Outlook(ceil(demand - FAINT), lead, plans)

    def _begin_slot(self, slot: int) -> None:
        if slot >= 0:
            for learner in self._learners.values():
                learner.begin_slot(self._slot, slot)
        self._slot = slot
        self._reach = -1


def _plan(slots: Mapping[int, float], today: int) -> Plan:
    """Predicts today and tomorrow, and checks how the same method would have done on the last days."""
    days = _known_days(slots, today)
    if not days:
        return Plan(today)
    flat = [fmean(slots.values())] * SLOTS
    # The oldest day has none before it to be predicted from.
    checked = [day for day in days if day >= today - CHECKED_DAYS and day > min(days)]
    good = 0
    misses: list[float] = []
    for day in checked:
        predicted = _predict(days, day, flat)
        seen = days[day]
        if _error(predicted, seen) < GOOD * _error(flat, seen):
            good += 1
        misses += [abs(a - b) for a, b in zip(predicted, seen, strict=True) if not isnan(a + b)]
    demand = (*_predict(days, today, flat), *_predict(days, today + 1, flat))
    return Plan(today, demand, good, len(checked), median_low(misses or [0]))


def _known_days(slots: Mapping[int, float], today: int) -> dict[int, Day]:
    """Returns the days before today of which at least half is known."""
    days: dict[int, Day] = {}
    for day in range(today - KEPT_DAYS, today):
        means = [slots.get(slot, nan) for slot in range(day * SLOTS, (day + 1) * SLOTS)]
        unknown = sum(map(isnan, means))
        if 2 * unknown <= SLOTS:
            days[day] = means
    return days


def _predict(days: Mapping[int, Day], day: int, flat: Day) -> Day:
    """Predicts a day from the days before it."""
    earlier = {number: means for number, means in days.items() if number < day}
    last_week = earlier.get(day - 7)
    week_before = earlier.get(day - 14)
    similar = _most_similar(earlier, last_week or earlier[max(earlier)], flat)
    usual = [_median_of_known(means) for means in zip(*similar, strict=True)]
    if last_week is None or week_before is None:
        return usual
    # What came on this day of the week twice running is no lone spike, though the other days lack it.
    weekly = zip(usual, last_week, week_before, strict=True)
    return [min(one, other) if one > mean and other > mean else mean for mean, one, other in weekly]


def _most_similar(days: Mapping[int, Day], model: Day, flat: Day) -> list[Day]:
    """Returns the days that resemble the model, which is one of them, closest first."""
    errors = {number: _error(means, model) for number, means in days.items()}
    largest_error = SIMILAR * _error(flat, model)
    closest_first = sorted(errors, key=errors.__getitem__)
    similar = [days[number] for number in closest_first if errors[number] <= largest_error]
    return similar[:SIMILAR_DAYS]


def _median_of_known(means: Iterable[float]) -> float:
    known = [mean for mean in means if not isnan(mean)]
    return median_low(known) if known else nan


def _error(one: Day, other: Day) -> float:
    """Returns the mean squared difference, over the slots that both days know."""
    squares = [(a - b) ** 2 for a, b in zip(one, other, strict=True) if not isnan(a + b)]
    return fmean(squares) if squares else inf
