"""Takes one sample of each allocation in turn, without ever being in a scaling's way.

A group with a policy is sampled anyway, so its samples are overheard and cost no call. The others are asked
for only while the budget has calls to spare, on few connections, and behind every other call.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sherpa_py.cluster.sampler import Sampler, Track
from sherpa_py.model.allocations import Allocation, Sample
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import NOT_ASKED, Unknown

NO_SPARE_CALLS = Unknown(
    "scaling leaves no stats calls to spare; raise --nomad-stats-rate and --nomad-max-connections"
)
_SILENT_NODE = Unknown("its node did not answer in time")


class Running(NamedTuple):
    key: TargetKey  # of its group
    allocation: Allocation


class SpareSampler:
    def __init__(self, sampler: Sampler, calls_at_once: int) -> None:
        self._sampler = sampler
        self._calls_at_once = calls_at_once
        # By allocation. Each has one dict for this sweep and one for the last, so that ended ones drop out.
        self._heard: dict[str, Sample | Unknown] = {}
        self._heard_earlier: dict[str, Sample | Unknown] = {}
        self._tracks: dict[str, Track] = {}
        self._earlier_tracks: dict[str, Track] = {}
        self._silent_nodes: set[str] = set()
        self._patience = 0.0

    def overhear(self, samples: Mapping[str, Sample | Unknown]) -> None:
        self._heard.update(samples)

    def begin_sweep(self, patience: float) -> None:
        """`patience` is how many seconds it may spend in all on waiting for spare calls."""
        self._heard_earlier = self._heard
        self._heard = {}
        self._earlier_tracks = self._tracks
        self._tracks = {}
        self._silent_nodes = set()
        self._patience = patience

    async def sample(self, allocations: Sequence[Running]) -> dict[str, Sample | Unknown]:
        """Returns a sample of each that has not been returned before, or why there is none.

        One that its group's rotation has yet to come to is `NOT_ASKED`.
        """
        samples: dict[str, Sample | Unknown] = {}
        to_ask = []
        for key, allocation in allocations:
            earlier = self._heard_earlier.pop(allocation.id, None)
            heard = self._heard.pop(allocation.id, earlier)
            if heard is not None:
                samples[allocation.id] = heard
            elif self._sampler.budget.is_claimed_by(key):
                samples[allocation.id] = NOT_ASKED
            else:
                to_ask.append(allocation)

        async def work() -> None:
            while to_ask:
                allocation = to_ask.pop()
                samples[allocation.id] = await self._ask(allocation)

        await asyncio.gather(*(work() for _ in range(min(self._calls_at_once, len(to_ask)))))
        return samples

    async def _ask(self, allocation: Allocation) -> Sample | Unknown:
        name = allocation.id
        track = self._earlier_tracks.pop(name, None) or self._sampler.track(allocation)
        self._tracks[name] = track
        if allocation.node in self._silent_nodes:
            return _SILENT_NODE
        if not await self._has_a_spare_call():
            return NO_SPARE_CALLS
        samples = await self._sampler.ask({name: track}, [name], routine=True)
        self._heard.pop(name, None)  # It has overheard its own call.
        if track.hung and track.node.is_silent:
            self._silent_nodes.add(allocation.node)
        return samples[name]

    async def _has_a_spare_call(self) -> bool:
        """Once the sweep has waited for long enough, it takes only the calls that are free at once."""
        while (wait := self._sampler.spare_in()) > 0:
            if self._patience <= 0:
                return False
            self._patience -= wait / self._calls_at_once
            await asyncio.sleep(wait)
        return True
