"""The forecast: a floor from the pattern of earlier days.

Demand is kept as ten-minute means for two weeks. A day is predicted by the median of the days that resemble
the same day of last week, so that weekends sort themselves from working days in any time zone, and a lone
spike is outvoted. The same prediction is made for each of the last seven days from the days before it. Only
if enough of those were good does it set a floor, so the history alone decides, whoever recorded it.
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

SLOT, DAY = 600, 86400
SLOTS = DAY // SLOT
KEPT_DAYS, CHECKED_DAYS, SIMILAR_DAYS = 14, 7, 5
SIMILAR, GOOD = 0.6, 0.8  # shares of a flat guess's squared error
ABSENT, ABSENT_SLOTS = 0.5, 3  # demand under this share of the prediction, for this long, sets it aside
FAINT = 0.05  # of an allocation: less wakes no group, and rounds down
HIDDEN_SLOTS = 6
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
        means = struct.unpack_from(f"<{len(self.means) // 2}e", self.means)
        return {at: mean for at, mean in enumerate(means, self.end - len(means)) if 0 <= mean < inf}


class Learned(Struct, frozen=True, rename="pascal"):
    """What is stored for a group."""

    time: float = 0
    startup: float = 0
    histories: dict[str, History] = {}  # by rule


class Plan(Struct, frozen=True):
    """One signal's prediction for today and tomorrow, and how its like have fared."""

    day: int = -1
    demand: Day = ()
    good: int = 0
    checked: int = 0
    miss: float = 0  # the median error on those days

    @property
    def trusted(self) -> bool:
        return 2 * self.good >= self.checked > 0

    def needed(self, first: int, last: int) -> float:
        """A margin comes on top, but it wakes no group for which nothing is predicted."""
        demand = max(self.between(first, last), default=0)
        return demand + min(MISSES * self.miss, demand)

    def between(self, first: int, last: int) -> list[float]:
        start = self.day * SLOTS
        return [x for x in self.demand[max(first - start, 0) : max(last + 1 - start, 0)] if not isnan(x)]


class Outlook(Struct, frozen=True):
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
        slots = range(int(start // SLOT), int(end // SLOT) + 1)
        known = ((at, [x for plan in plans for x in plan.between(at, at)]) for at in slots)
        return [(max(at * SLOT, start), max(demands)) for at, demands in known if demands]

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
    def __init__(self, rule: Rule, task: str | None, known: History | None) -> None:
        self.target = rule.strategy.limit
        self.signal = crc32(repr((rule.signal.source, rule.signal.query, task)).encode())
        self.history = History(self.signal, self.target)
        self.plan, self.absent = Plan(), False
        self._readings: list[float] = []
        self._hidden_from: int | None = None
        self._revealed: dict[int, float] = {}
        if known and known.signal == self.signal and known.target > 0:
            self.record({at: mean * known.target / self.target for at, mean in known.slots.items()})

    def record(self, slots: Mapping[int, float]) -> None:
        end = max(slots, default=-1) + 1
        start = max(min(slots, default=0), end - (KEPT_DAYS + 1) * SLOTS)
        means = [min(slots.get(at, nan), _LARGEST) for at in range(start, end)]
        self.history = History(self.signal, self.target, end, struct.pack(f"<{len(means)}e", *means))

    def read(self, demand: float, saturated: bool, slot: int) -> None:
        # CPU at its limit hid the demand. The first reading after that shows what it was.
        if saturated and self._hidden_from is None:
            self._hidden_from = slot
        elif not saturated and self._hidden_from is not None:
            self._revealed |= dict.fromkeys(range(max(self._hidden_from, slot - HIDDEN_SLOTS), slot), demand)
            self._hidden_from = None
        self._readings.append(demand)

    def turn(self, ended: int, slot: int) -> None:
        # Slots ahead of the clock came from one that was wrong.
        slots = {at: mean for at, mean in self.history.slots.items() if at < slot}
        if self._readings:
            slots[ended] = fmean(self._readings)
        slots |= {at: max(mean, slots.get(at, 0)) for at, mean in self._revealed.items()}
        self._readings, self._revealed = [], {}
        self.record(slots)
        if self.plan.day != slot // SLOTS:
            self.plan = _plan(slots, slot // SLOTS)
        recent = [at for at in range(slot - ABSENT_SLOTS, slot) if at in slots]
        predicted = sum(sum(self.plan.between(at, at)) for at in recent)
        self.absent = sum(slots[at] for at in recent) < ABSENT * predicted


class Forecaster:
    """One group's. It is told each evaluation's votes, and does its work when a slot ends."""

    def __init__(self, spec: Spec, learned: Learned) -> None:
        self._rules = {r: _Learner(r, spec.task, learned.histories.get(r.name)) for r in spec.forecast}
        self._startup, self._warmup = learned.startup, spec.warmup
        self._slot = self._reach = -1
        self._outlook = Outlook(0, 0, ())

    def learned(self, now: float) -> Learned:
        return Learned(now, self._startup, {rule.name: one.history for rule, one in self._rules.items()})

    def lacks_history(self, rule: Rule) -> bool:
        return len(self._rules[rule].history.slots) < (CHECKED_DAYS + 1) * SLOTS

    def seed(self, rule: Rule, totals: Iterable[tuple[float, float]]) -> None:
        """Fills the gaps in a history. A total is a query's value, or the sum of allocations' percentages."""
        learner, found = self._rules[rule], dict[int, list[float]]()
        for time, total in totals:
            found.setdefault(int(time // SLOT), []).append(max(total, 0) / learner.target)
        learner.record({at: fmean(demands) for at, demands in found.items()} | learner.history.slots)
        learner.plan = Plan()
        self._turn(self._slot)

    def learn(self, votes: Iterable[Vote], startup: float) -> None:
        """The votes are those that followed the latest outlook."""
        self._startup = startup or self._startup  # a group at 0 has none to measure
        for vote in votes:
            if vote.demand is not None and not vote.partial and (learner := self._rules.get(vote.rule)):
                learner.read(vote.demand, vote.saturated, self._slot)

    def outlook(self, now: float) -> Outlook:
        # A rise within a slot shows in full only in the next one's mean.
        lead = self._startup + self._warmup + SLOT
        slot, reach = int(now // SLOT), int((now + lead) // SLOT)
        if slot != self._slot:
            self._turn(slot)
        if reach != self._reach:
            usable = [one.plan for one in self._rules.values() if one.plan.trusted and not one.absent]
            demand = max((plan.needed(slot, reach) for plan in usable), default=0)
            plans = tuple((rule.title, one.plan, one.absent) for rule, one in self._rules.items())
            self._outlook, self._reach = Outlook(ceil(demand - FAINT), lead, plans), reach
        return self._outlook

    def _turn(self, slot: int) -> None:
        for learner in self._rules.values() if slot >= 0 else ():
            learner.turn(self._slot, slot)
        self._slot, self._reach = slot, -1


def _plan(slots: Mapping[int, float], today: int) -> Plan:
    days: dict[int, Day] = {}
    for day in range(today - KEPT_DAYS, today):
        means = [slots.get(at, nan) for at in range(day * SLOTS, (day + 1) * SLOTS)]
        if 2 * sum(map(isnan, means)) <= SLOTS:
            days[day] = means
    if not days:
        return Plan(today)
    flat = [fmean(slots.values())] * SLOTS
    past = [(_predict(days, d, flat), days[d]) for d in days if d >= today - CHECKED_DAYS and d > min(days)]
    good = sum(_error(predicted, seen) < GOOD * _error(flat, seen) for predicted, seen in past)
    misses = [abs(a - b) for pair in past for a, b in zip(*pair, strict=True) if not isnan(a + b)]
    demand = (*_predict(days, today, flat), *_predict(days, today + 1, flat))
    return Plan(today, demand, good, len(past), median_low(misses or [0]))


def _predict(days: Mapping[int, Day], day: int, flat: Day) -> Day:
    earlier = {at: means for at, means in days.items() if at < day}
    like = earlier.get(day - 7) or earlier[max(earlier)]
    errors, unlike = {at: _error(means, like) for at, means in earlier.items()}, _error(flat, like)
    similar = [earlier[at] for at in sorted(errors, key=errors.__getitem__) if errors[at] <= SIMILAR * unlike]
    usual = [
        median_low([x for x in at if not isnan(x)] or [nan])
        for at in zip(*similar[:SIMILAR_DAYS], strict=True)
    ]
    if day - 7 not in earlier or day - 14 not in earlier:
        return usual
    # What came on this day of the week twice running is no lone spike, though the other days lack it.
    weekly = zip(usual, earlier[day - 7], earlier[day - 14], strict=True)
    return [min(one, other) if one > x and other > x else x for x, one, other in weekly]


def _error(one: Day, other: Day) -> float:
    return fmean([(a - b) ** 2 for a, b in zip(one, other, strict=True) if not isnan(a + b)] or [inf])
