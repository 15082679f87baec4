"""How much of a group was read, and what the part that was says of the rest."""

from collections.abc import Mapping
from math import ceil

from msgspec import Struct

from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.figures import use_of
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import Sample
from sherpa_py.model.readings import Unknown, Usage
from sherpa_py.support.text import plural


class Coverage(Struct, frozen=True):
    """How many of a group's allocations were read, in a fleet that is over the budget for stats calls."""

    asked: int
    running: int
    share: float  # how many are asked in an interval, on average
    rises: Mapping[str, float] = {}  # by resource, what its use is multiplied by if all rose like those asked

    def __str__(self) -> str:
        if self.asked >= self.running:
            return "Every running allocation was read for this decision."
        round_takes = plural(ceil(self.running / self.share), "interval")
        return (
            f"{self.asked} of {plural(self.running, 'running allocation')} read for this decision, within "
            f"--nomad-stats-rate; each has its turn in about {round_takes}. The others count with their "
            "last samples, or else like the rest. So the readings are estimates, and all are read before an "
            "action."
        )


def rises(
    spec: GroupSpec,
    census: Census,
    before: Mapping[str, Sample | Unknown],
    now: Mapping[str, Sample | Unknown],
) -> dict[str, float]:
    """Returns, by resource, what its use is multiplied by if all allocations rose like those just asked.

    Each allocation is held against its own last sample, so that one that is always hot is no surge.
    """
    left_out = {left.allocation.id for left in census.left_out}
    asked = [a for a in census.allocations if a.id in before and a.id in now and a.id not in left_out]
    if not asked:
        return {}
    found = {}
    for signal, usage in census.readings.items():
        if isinstance(usage, Unknown) or not usage.percent:
            continue
        metric = f"{signal.query}-allocated"
        points = 0.0
        for allocation in asked:
            new = use_of(allocation, now[allocation.id], metric, spec.task)
            old = use_of(allocation, before[allocation.id], metric, spec.task)
            if isinstance(new, Unknown):
                continue
            if isinstance(old, Unknown):
                old = usage.percent
            points += new - old
        if points > 0:  # the mean has the rise of those asked in it already
            found[signal.query] = 1 + points * (1 / len(asked) - 1 / census.serving) / usage.percent
    return found


def raised(usage: Usage | Unknown, times: float) -> Usage | Unknown:
    if isinstance(usage, Unknown):
        return usage
    return Usage(usage.percent * times, usage.worst * times, usage.answering, usage.silent, usage.absent)
