"""Follows a calm group's use between two decisions, at far less cost than a census.

It moves the last decision's estimate by what each new sample differs from the one that it replaces. That
takes the allocations to be of one size, as they are outside a deployment. Whatever it can't account for
ends the calm, and is left to the decision.
"""

from collections.abc import Mapping

from sherpa_py.kinds.group.decide.calm import Band, Calm
from sherpa_py.kinds.group.decide.census import Census, processes_of
from sherpa_py.kinds.group.decide.figures import use_of
from sherpa_py.model.allocations import Allocation, Processes, Sample
from sherpa_py.model.readings import NOT_ASKED, Unknown, Usage
from sherpa_py.scaling.estimates import RESTLESS

Samples = Mapping[str, Sample | Unknown]


class _Estimate:
    """The group's mean use of one resource."""

    __slots__ = ("_band", "_metric", "_percent", "_task", "is_restless")

    def __init__(self, metric: str, task: str | None, usage: Usage | Unknown, band: Band) -> None:
        assert isinstance(usage, Usage)
        self._metric = metric
        self._task = task
        self._percent = usage.percent
        self._band = band
        self.is_restless = False

    def stays_in_band(self, asked: list[Allocation], before: Samples, samples: Samples, sampled: int) -> bool:
        """Takes the new samples in. `sampled` is how many allocations the mean is of."""
        points = 0.0
        for allocation in asked:
            new = use_of(allocation, samples[allocation.id], self._metric, self._task)
            if isinstance(new, Unknown):
                return False
            old = use_of(allocation, before[allocation.id], self._metric, self._task)
            if isinstance(old, Unknown):
                old = self._percent
            points += new - old
        self._percent += points / sampled
        if_all_rose = self._percent + max(points, 0) * (1 / len(asked) - 1 / len(samples))
        self.is_restless = if_all_rose > RESTLESS * self._percent
        return self._band.holds(self._percent, if_all_rose)


class Lookout:
    __slots__ = ("_cpu", "_memory", "allocations")

    def __init__(self, calm: Calm, census: Census, task: str | None) -> None:
        """`task` is the only one that the policy measures, if it names one."""
        self.allocations = census.allocations
        self._cpu = _Estimate("cpu-allocated", task, census.cpu, calm.cpu)
        self._memory = _Estimate("memory-allocated", task, census.memory, calm.memory)

    @property
    def is_restless(self) -> bool:
        """Whether the last samples rose so much that the next reading should ask more."""
        return self._cpu.is_restless or self._memory.is_restless

    def stays_calm(self, before: Samples, samples: Samples) -> bool:
        """`samples` has every allocation's latest, and `before` what those just asked had until then."""
        asked = [allocation for allocation in self.allocations if allocation.id in before]
        for allocation in asked:
            if processes_of(allocation.tasks, samples[allocation.id]) is not Processes.STEADY:
                return False
        sampled = len([sample for sample in samples.values() if sample is not NOT_ASKED])
        if not self._cpu.stays_in_band(asked, before, samples, sampled):
            return False
        return self._memory.stays_in_band(asked, before, samples, sampled)
