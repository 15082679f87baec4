"""A load to simulate, from the history that a server has kept of a group. A fault is a ValueError."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from sherpa_py.kinds.group.decide.load import follows_a_query, is_a_level
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.history import HOUR, Slot
from sherpa_py.scaling.spec import Rule
from sherpa_py.simulate.plant import Trace
from sherpa_py.support.text import duration

FULL_CPU = 100  # the CPU load of one allocation that uses all that it reserves
BLURRED_FROM = 120  # seconds; wider slots hide peaks that a policy would have answered


class Past(NamedTuple):
    """What really happened in the time that is simulated."""

    mean_count: float
    scalings: int


class Recorded(NamedTuple):
    trace: Trace
    per_allocation: float
    past: Past
    notes: list[str]


def recorded(slots: Sequence[Slot], spec: GroupSpec) -> Recorded:
    """The load is what the policy follows: a query's total if it has one, and otherwise CPU."""
    rule = next(filter(follows_a_query, spec.rules), None)
    loads = {slot: slot.query_load if rule else slot.cpu_load for slot in slots}
    by_time = {(slot.start + slot.end) / 2: load for slot, load in loads.items() if load is not None}
    if len(by_time) < 2:
        raise ValueError(_lack(rule, slots))
    times = sorted(by_time)
    trace = Trace(tuple(times), tuple(max(by_time[time], 0) for time in times))
    known = sorted((slot for slot, load in loads.items() if load is not None), key=lambda slot: slot.start)
    within = [slot for slot in slots if known[0].start <= slot.start <= known[-1].start]
    notes = _blur(known)
    if not rule:
        return Recorded(trace, FULL_CPU, _past(within), notes)
    notes.append(f"{rule.key} is taken to read what the group's own policy read at the time")
    return Recorded(trace, _served_by_one(rule, known), _past(within), notes)


def _lack(rule: Rule | None, slots: Sequence[Slot]) -> str:
    if len(slots) < 2:
        return "its history is too short; try again after a few intervals"
    if rule:
        return f"its history has no readings for {rule.key}; try a CPU target"
    return "its history has no CPU use; try a target for its query"


def _served_by_one(rule: Rule, slots: Sequence[Slot]) -> float:
    """The query's load at which an allocation was at full CPU, or if that is not known, the rule's limit."""
    if not is_a_level(rule):
        return 1
    with_both = [slot for slot in slots if slot.cpu_load and slot.query_load]
    cpu = sum((slot.cpu_load or 0) * slot.seconds for slot in with_both)
    query = sum((slot.query_load or 0) * slot.seconds for slot in with_both)
    if cpu > 0 and query > 0:
        return FULL_CPU * query / cpu
    return rule.strategy.limit if rule.strategy.limit > 0 else 1


def _past(slots: Sequence[Slot]) -> Past:
    counted = sum(slot.counted_seconds for slot in slots)
    used = sum(slot.count_seconds for slot in slots)
    scalings = sum(slot.scale_outs + slot.scale_ins for slot in slots)
    return Past(used / counted if counted else 0, scalings)


def _blur(slots: Sequence[Slot]) -> list[str]:
    """Notes on where the trace is smoother than the load was."""
    notes = []
    usual = median(slot.seconds for slot in slots)
    if usual >= BLURRED_FROM:
        width = duration(round(usual / 60) * 60)
        notes.append(f"most of the history is means over {width}, so shorter peaks are not replayed")
    missing = sum(max(after.start - before.end, 0) for before, after in pairwise(slots))
    if missing >= min(HOUR, (slots[-1].end - slots[0].start) / 20):
        notes.append(f"the history has no load for {duration(missing)}, which straight lines bridge")
    return notes
