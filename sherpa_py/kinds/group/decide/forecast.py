"""The forecast: a floor from the pattern of earlier days.

Demand is kept as ten-minute means for two weeks, and prediction.py makes a plan of them. The history alone
decides, whoever recorded it. A `Forecast` is a part of the group's state: each decision looks ahead with it,
and then adds its own votes to it. The heavy work is done only when a slot ends.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from math import ceil, inf, nan
from statistics import fmean
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.prediction import CHECKED_DAYS, KEPT_DAYS, SLOT, SLOTS, Plan, plan_for
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.scaling.spec import Rule, Vote
from sherpa_py.support.text import duration, plural

ABSENT = 0.5  # Demand under this share of the prediction sets it aside,
ABSENT_SLOTS = 3  # when measured over this many slots.
FAINT = 0.05  # of an allocation: less wakes no group, and rounds down
HIDDEN_SLOTS = 6  # the most that are corrected after CPU has been at its limit
_LARGEST = 60000  # that a 16-bit float holds

# By rule and slot, a query's mean value, or the mean sum of the allocations' percentages.
Past = Mapping[Rule, Mapping[int, float]]


class DemandHistory(Struct, frozen=True, rename="pascal"):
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
    histories: dict[str, DemandHistory] = {}  # by rule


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


class Learner(Struct, frozen=True):
    """One rule's history and plan."""

    rule: Rule
    history: DemandHistory
    plan: Plan = Plan()
    absent: bool = False  # whether demand has stayed far below the plan
    readings: tuple[float, ...] = ()  # in the present slot
    hidden_from: int | None = None  # the slot since which CPU has been at its limit
    revealed: Mapping[int, float] = {}  # the true demand in such slots

    @property
    def lacks_history(self) -> bool:
        return len(self.history.slots) < (CHECKED_DAYS + 1) * SLOTS


class Forecast(Struct, frozen=True):
    made_for: tuple[tuple[Rule, ...], str | None, float]  # the policy's rules, task and warm-up
    learners: tuple[Learner, ...]
    startup: float
    slot: int = -1  # the present one; -1 before the first outlook
    reach: int = -1  # the last slot that the outlook covers; -1 if it must be made again
    outlook: Outlook = Outlook(0, 0, ())

    def learned(self, now: float) -> Learned:
        histories = {learner.rule.name: learner.history for learner in self.learners}
        return Learned(now, self.startup, histories)


def looking_ahead(spec: GroupSpec, known: Forecast | Learned, past: Past | None, now: float) -> Forecast:
    """Returns the forecast with its outlook as of `now`. `past` fills the gaps in its history."""
    forecast = _for_policy(spec, known, now)
    if past:
        learners = tuple(_filled(learner, past.get(learner.rule)) for learner in forecast.learners)
        forecast = _in_slot(replace(forecast, learners=learners), int(now // SLOT))
    # A rise within a slot shows in full only in the next one's mean.
    lead = forecast.startup + spec.warmup + SLOT
    slot = int(now // SLOT)
    reach = int((now + lead) // SLOT)
    if slot != forecast.slot:
        forecast = _in_slot(forecast, slot)
    if reach == forecast.reach:
        return forecast
    usable = [learner.plan for learner in forecast.learners if learner.plan.trusted and not learner.absent]
    demand = max((plan.needed(slot, reach) for plan in usable), default=0)
    plans = tuple((learner.rule.title, learner.plan, learner.absent) for learner in forecast.learners)
    return replace(forecast, reach=reach, outlook=Outlook(ceil(demand - FAINT), lead, plans))


def having_seen(forecast: Forecast, votes: Iterable[Vote], startup: float) -> Forecast:
    """Adds a decision's votes to the present slot."""
    usable = {vote.rule: vote for vote in votes if not vote.partial}
    learners = tuple(_read(learner, usable.get(learner.rule), forecast.slot) for learner in forecast.learners)
    # A group at 0 has no start-up time to measure.
    return replace(forecast, learners=learners, startup=startup or forecast.startup)


def _for_policy(spec: GroupSpec, known: Forecast | Learned, now: float) -> Forecast:
    """A policy that has changed starts from what was learnt under the one before."""
    made_for = (spec.forecast, spec.task, spec.warmup)
    if isinstance(known, Forecast) and known.made_for == made_for:
        return known
    learned = known.learned(now) if isinstance(known, Forecast) else known
    learners = tuple(_learner(rule, spec.task, learned.histories.get(rule.name)) for rule in spec.forecast)
    return Forecast(made_for, learners, learned.startup)


def _learner(rule: Rule, task: str | None, known: DemandHistory | None) -> Learner:
    target = rule.strategy.limit
    empty = DemandHistory(crc32(repr((rule.signal.source, rule.signal.query, task)).encode()), target)
    if known is None or known.signal != empty.signal or known.target <= 0:
        return Learner(rule, empty)
    # Demand is counted in allocations at the target, which may have changed.
    slots = {slot: mean * known.target / target for slot, mean in known.slots.items()}
    return Learner(rule, _with_slots(empty, slots))


def _with_slots(history: DemandHistory, slots: Mapping[int, float]) -> DemandHistory:
    """Makes these means the history, as far as they are recent enough to be kept."""
    end = max(slots, default=-1) + 1
    start = max(min(slots, default=0), end - (KEPT_DAYS + 1) * SLOTS)
    means = [min(slots.get(slot, nan), _LARGEST) for slot in range(start, end)]
    return replace(history, end=end, means=struct.pack(f"<{len(means)}e", *means))


def _filled(learner: Learner, totals: Mapping[int, float] | None) -> Learner:
    if not totals:
        return learner
    history = learner.history
    means = {slot: total / history.target for slot, total in totals.items()}
    return replace(learner, history=_with_slots(history, means | history.slots), plan=Plan())


def _read(learner: Learner, vote: Vote | None, slot: int) -> Learner:
    if vote is None or vote.demand is None:
        return learner
    learner = replace(learner, readings=(*learner.readings, vote.demand))
    # CPU at its limit hid the demand. The first reading after that shows what it was.
    if vote.saturated and learner.hidden_from is None:
        return replace(learner, hidden_from=slot)
    if not vote.saturated and learner.hidden_from is not None:
        hidden = range(max(learner.hidden_from, slot - HIDDEN_SLOTS), slot)
        revealed = {**learner.revealed, **dict.fromkeys(hidden, vote.demand)}
        return replace(learner, hidden_from=None, revealed=revealed)
    return learner


def _in_slot(forecast: Forecast, slot: int) -> Forecast:
    learners = tuple(_begin_slot(learner, forecast.slot, slot) for learner in forecast.learners)
    return replace(forecast, learners=learners, slot=slot, reach=-1)


def _begin_slot(learner: Learner, ended: int, slot: int) -> Learner:
    """Adds the readings of the slot that has ended to the history, and plans anew on a new day."""
    # Slots ahead of the clock came from one that was wrong.
    slots = {at: mean for at, mean in learner.history.slots.items() if at < slot}
    if learner.readings:
        slots[ended] = fmean(learner.readings)
    slots |= {at: max(mean, slots.get(at, 0)) for at, mean in learner.revealed.items()}
    today = slot // SLOTS
    plan = learner.plan if learner.plan.day == today else plan_for(slots, today)
    recent = [at for at in range(slot - ABSENT_SLOTS, slot) if at in slots]
    predicted = sum(sum(plan.between(at, at)) for at in recent)
    seen = sum(slots[at] for at in recent)
    history = _with_slots(learner.history, slots)
    return Learner(learner.rule, history, plan, seen < ABSENT * predicted, hidden_from=learner.hidden_from)
