"""nomad-apm as a metric source: the use of a group other than the one that is scaled."""

from collections.abc import Callable, Sequence

from sherpa_py.decide.group.census import NONE_SERVING, Allocation, take_census
from sherpa_py.decide.group.figures import OPERATORS, use_of
from sherpa_py.decide.readings import Answer, AtLeast, Unknown
from sherpa_py.decide.spec import Signal, Spec
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.autoscaler.compile import WARMUP
from sherpa_py.policy.autoscaler.queries import group_query
from sherpa_py.policy.model import GroupKey
from sherpa_py.signals.shared import Shared, Terms
from sherpa_py.support.tasks import Clock
from sherpa_py.support.text import plural, quoted
from sherpa_py.targets.group.sampler import Sampler, Track

# A task that has just started reads as idle, so it gets the warm-up that a group's own readings get.
_WATCHING = Spec(min_count=0, max_count=0, warmup=WARMUP)


class Neighbours(Shared):
    def __init__(
        self,
        nomad: NomadSettings,
        allocations: Callable[[GroupKey], Sequence[Allocation]],
        sampler: Sampler,
        interval: float,
        now: Clock,
    ) -> None:
        super().__init__(self._measure, Terms("Nomad"), interval)
        self._nomad, self._allocations, self._sampler, self._now = nomad, allocations, sampler, now
        self._tracks: dict[GroupKey, dict[str, Track]] = {}

    async def _measure(self, signal: Signal) -> Answer:
        try:
            operator, metric, key = group_query(signal.query)
        except ValueError as error:
            return Unknown(str(error))
        if not self._nomad.watches(key.namespace):
            return Unknown(f"the namespace {quoted(key.namespace)} is not watched; add it to those that are")
        if not (allocations := self._allocations(key)):
            self._tracks.pop(key, None)
            return Unknown(f"{quoted(key.label)} has no allocation", empty=True)
        samples = await self._sampler.sample(allocations, self._tracks.setdefault(key, {}))
        census, _ = take_census(_WATCHING, allocations, samples, {}, self._now())
        kinds = {left.allocation.id: left.kind for left in census.left_out}
        serving = [a for a in allocations if kinds.get(a.id, "silent") == "silent"]
        uses = [use_of(a, samples[a.id], metric) for a in serving]
        known = [use for use in uses if not isinstance(use, Unknown)]
        if not known:
            cause = next((use for use in uses if isinstance(use, Unknown)), NONE_SERVING).cause
            return Unknown(f"{quoted(key.label)}: {cause}")
        # Those that are starting already take their share of the work, which only a sum would miss.
        missing = len(allocations if operator == "sum" else serving) - len(known)
        value = float(OPERATORS[operator](known))
        return (
            AtLeast(value, f"{plural(missing, 'allocation')} of {quoted(key.label)} gave no figure")
            if missing
            else value
        )
