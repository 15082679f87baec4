"""nomad-apm as a metric source: the use of a group other than the one that is scaled.

A group that is read this way takes part in the budget for stats calls like any other. Over the budget its
allocations take turns, and its figures are estimates until a careful reading asks them all.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from math import inf

from sherpa_py.cluster.sampler import Sampler
from sherpa_py.kinds.group.decide.census import Census, take_census
from sherpa_py.kinds.group.decide.figures import figure
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.live.rotation import Rotation
from sherpa_py.model.allocations import Allocation, Sample
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import NOT_ASKED, Answer, AtLeast, Qualified, Unknown
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.autoscaler.compile import WARMUP
from sherpa_py.policy.autoscaler.queries import GroupQuery, group_query
from sherpa_py.scaling.spec import Signal
from sherpa_py.support.tasks import Clock, monotonic
from sherpa_py.support.text import plural, quoted

# A task that has just started reads as idle, so it gets the warm-up that a group's own readings get.
_WATCHING = GroupSpec(min_count=0, max_count=0, warmup=WARMUP)
FRESH_SHARE = 0.9  # of an interval, for which checks that read the same group share its samples
FORGOTTEN_AFTER = 3  # intervals in which no check has read it


class _Neighbour:
    """The samples of one group."""

    def __init__(self, key: TargetKey, sampler: Sampler) -> None:
        self.rotation = Rotation((_Neighbour, key), sampler)  # its claim is apart from the group's own
        self.reading = asyncio.Lock()
        self.read_at = -inf
        self.forget_at = -inf


class Neighbours:
    """The metric source. It samples a group only for as long as some check reads it."""

    def __init__(
        self,
        nomad: NomadSettings,
        allocations: Callable[[TargetKey], Sequence[Allocation]],
        sampler: Sampler,
        interval: float,
        now: Clock,
    ) -> None:
        self._nomad = nomad
        self._allocations = allocations
        self._sampler = sampler
        self._interval = interval
        self._now = now
        self._known: dict[TargetKey, _Neighbour] = {}

    async def close(self) -> None:
        for key in list(self._known):
            self._known.pop(key).rotation.close()

    async def read(self, signal: Signal) -> Answer | Qualified:
        try:
            query = group_query(signal.query)
        except ValueError as error:
            return Unknown(str(error))
        key = query.key
        if not self._nomad.watches(key.namespace):
            return Unknown(f"the namespace {quoted(key.namespace)} is not watched; add it to those that are")
        if not self._allocations(key):
            return Unknown(f"{quoted(key.label)} has no allocation", empty=True)

        interval = signal.interval or self._interval
        neighbour = self._neighbour(key, interval)
        rotation = neighbour.rotation
        async with neighbour.reading:
            allocations = self._allocations(key)
            if signal.careful:
                await rotation.read_all(allocations)
            elif monotonic() - neighbour.read_at >= FRESH_SHARE * interval:
                neighbour.read_at = monotonic()
                await rotation.read(allocations, interval, watched=False)
            census = self._census(allocations, rotation)
            if rotation.drop_outdated(census):
                census = self._census(allocations, rotation)
            answer = _answer(query, census, rotation.samples)
            return Qualified(answer, estimated=not signal.careful and rotation.in_part)

    def _census(self, allocations: Sequence[Allocation], rotation: Rotation) -> Census:
        census, _ = take_census(_WATCHING, allocations, rotation.samples, {}, self._now())
        return census

    def _neighbour(self, key: TargetKey, interval: float) -> _Neighbour:
        is_new = key not in self._known
        if is_new:
            self._known[key] = _Neighbour(key, self._sampler)
        neighbour = self._known[key]
        neighbour.forget_at = max(neighbour.forget_at, monotonic() + FORGOTTEN_AFTER * interval)
        if is_new:
            self._forget_when_unread(key)
        return neighbour

    def _forget_when_unread(self, key: TargetKey) -> None:
        """Gives its share of the budget back once no check reads it."""
        neighbour = self._known.get(key)
        if not neighbour:
            return
        left = neighbour.forget_at - monotonic()
        if left > 0 or neighbour.reading.locked():
            asyncio.get_running_loop().call_later(max(left, self._interval), self._forget_when_unread, key)
        else:
            self._known.pop(key).rotation.close()


def _answer(query: GroupQuery, census: Census, samples: Mapping[str, Sample | Unknown]) -> Answer:
    """The query's figure, as a lower bound if anything may be missing from it."""
    label = quoted(query.key.label)
    usage = figure(query.op, query.metric, census, samples)
    if usage is NOT_ASKED:
        return NOT_ASKED
    if isinstance(usage, Unknown):
        return Unknown(f"{label}: {usage.cause}")
    value = float(usage.percent)
    missing = usage.silent
    if query.op == "sum":
        # Those that are starting already take their share of the work, which only a sum would miss.
        missing = len(census.allocations) - usage.answering
    if missing:
        return AtLeast(value, f"{plural(missing, 'allocation')} of {label} gave no figure")
    may_miss_cpu = census.cpu_missed or census.new_processes
    if query.metric.startswith("cpu") and may_miss_cpu:
        return AtLeast(value, census.cpu_missed or f"a raw_exec task of {label} has new processes")
    return value
