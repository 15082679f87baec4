"""What the live halves of the kinds with a count share: queries, full readings and constraints."""

import asyncio
from abc import abstractmethod
from math import inf
from typing import Any

from msgspec.structs import replace

from sherpa_py.core.target import Revision, Target
from sherpa_py.kinds.queries import QueryReadings
from sherpa_py.kinds.services import Services
from sherpa_py.model.decision import Evaluation, Hold, rank
from sherpa_py.model.keys import TargetKey
from sherpa_py.scaling.choice import Constraints, Observation
from sherpa_py.scaling.inputs import CheckTargets, Fetched, FullReading, SecondReading
from sherpa_py.scaling.logic import CountInputsT, CountSpecT, CountStateT
from sherpa_py.signals.sources import open_to
from sherpa_py.store.schema import COMPLETED
from sherpa_py.support.tasks import monotonic

FRESH_FOR = 10  # seconds; readings that have waited longer for an action are taken again
SECOND_READING_AFTER = 2.1  # seconds, by when a sample that has not moved counts as frozen
_ORDINARY = Fetched()


class CountTarget(Target[CountSpecT, CountInputsT, CountStateT]):
    __slots__ = ("_fetched", "_queries", "_read_at", "_services", "key")

    def __init__(self, key: TargetKey, services: Services) -> None:
        self.key = key
        self._services = services
        # These three are of the evaluation under way.
        self._queries: QueryReadings | None = None
        self._fetched = _ORDINARY
        self._read_at = inf

    @abstractmethod
    async def _collect_own(self, spec: CountSpecT | None, state: CountStateT) -> None:
        """Takes the slow readings of the target itself, while its queries are being answered."""

    @abstractmethod
    async def _reread(self) -> Revision | None:
        """Reads the target's count afresh, with whatever else a write rests on."""

    async def _read_own_in_full(self) -> None:
        """Replaces what `_collect_own` read only in part."""
        return

    async def collect(self, spec: CountSpecT | None, state: CountStateT) -> None:
        self._fetched = _ORDINARY
        self._queries = None
        if spec and spec.queries:
            sources = open_to(self.key.namespace, self._services.sources)
            self._queries = QueryReadings(sources, self._count)
            await asyncio.gather(self._queries.read(spec.queries), self._collect_own(spec, state))
        else:
            await self._collect_own(spec, state)
        self._read_at = monotonic()

    async def fetch(self, need: Any) -> None:
        match need:
            case CheckTargets() if self._queries:
                await self._queries.check_targets()
            case FullReading():
                await self._read_in_turn(need)
            case SecondReading():
                await asyncio.sleep(SECOND_READING_AFTER)
                await self._read_in_full()
                self._fetched = replace(self._fetched, read_twice=True)
            case _:
                await super().fetch(need)

    async def refresh(self) -> Revision | None:
        revision = await self._reread()
        if monotonic() - self._read_at > FRESH_FOR:
            await self._read_in_full()
        return revision

    async def conclude(self, evaluation: Evaluation) -> None:
        self._queries = None
        self._read_at = inf

    async def _read_in_turn(self, need: FullReading) -> None:
        place = rank(need.overload, monotonic() - need.waited)
        if await self._services.sampler.budget.turn(place, self._services.settings.interval):
            self._fetched = replace(self._fetched, turn_began=self._services.now())
            await self._read_in_full()
        else:
            self._fetched = replace(self._fetched, turn_refused=True)

    async def _read_in_full(self) -> None:
        await self._read_own_in_full()
        if self._queries:
            await self._queries.read_in_full()
        self._read_at = monotonic()

    def _count(self) -> int | None:
        revision = self.revision()
        return revision.count if isinstance(revision, Revision) else None

    def _inputs(
        self, shape: type[CountInputsT], spec: CountSpecT, seen: Observation, barred: Hold | None
    ) -> CountInputsT:
        """The observation, with all else that a decision on it takes."""
        interval = self._services.settings.interval
        queries = self._queries
        fetched = self._fetched
        if queries:
            fetched = replace(
                fetched,
                has_unchecked_targets=bool(queries.unchecked),
                queries_estimated=queries.estimated,
                targets_left_out=queries.targets_left_out,
                cautions=queries.cautions,
            )
        return shape(
            seen=seen,
            answers=queries.answers if queries else {},
            constraints=self.constraints(seen),
            fetched=fetched,
            barred=barred,
            interval=interval,
            longest_wait=self._services.sampler.budget.longest_wait(spec.interval or interval),
        )

    def constraints(self, seen: Observation) -> Constraints:
        """The last scaling is ours or the one that the platform shows, whichever is later."""
        gate = self._services.gate
        ours = self._services.store.latest.get(self.key)
        our_time = ours.seconds if ours and ours.Status == COMPLETED else -inf
        was_out = seen.scaled_out
        if ours and our_time > seen.scaled_at:
            was_out = ours.Details.Direction == "out"
        return Constraints(
            pause=gate.pause(self.key),
            pin=gate.pin(self.key),
            last_scaled=gate.latest_of(self.key, our_time, seen.scaled_at),
            last_was_out=was_out,
            time_of_day=self._services.now.time_of_day(),
        )
