"""Which of a group's allocations are asked for their stats, and the latest sample of each.

Within the budget, every reading asks all of them. Over it, a reading asks those that were asked longest ago,
and the others keep their last samples. One that has none is `NOT_ASKED`, which the census takes to be like
the rest. All that is an estimate, on which no decision acts.
"""

import random
from collections.abc import Collection, Hashable, Sequence
from itertools import islice
from math import inf

from sherpa_py.cluster.budget import Claim
from sherpa_py.cluster.resample import resampled
from sherpa_py.cluster.sampler import SAME_SAMPLE_FOR, Sampler, Track
from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.coverage import Coverage, rises
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import Allocation, Phase, Sample
from sherpa_py.model.decision import rank
from sherpa_py.model.readings import NOT_ASKED, Unknown

RESHUFFLED = 0.05  # a change in the number serving, after which earlier samples say too little


class Rotation:
    def __init__(self, key: Hashable, sampler: Sampler) -> None:
        """`key` names its claim on the budget."""
        self.samples: dict[str, Sample | Unknown] = {}  # the next to be asked comes first
        self.before: dict[str, Sample | Unknown] = {}  # the samples that the last partial reading replaced
        self.asked: Sequence[str] = ()  # in the latest reading
        self._key = key
        self._sampler = sampler
        self._clock = sampler.budget.clock
        self._enrolled: Sequence[Allocation] = ()
        self._tracks: dict[str, Track] = {}
        self._share: float | None = None  # of allocations in an interval; None within the budget
        self._credit = random.random()  # or groups with the same share would all ask one more at once
        self._credited_at = -inf
        self._asked_at = -inf
        self._serving = 0

    @property
    def in_part(self) -> bool:
        """Whether the latest reading left some allocations out."""
        return self._share is not None and len(self.asked) < len(self.samples)

    def close(self) -> None:
        self._sampler.budget.claim(self._key, None)

    async def read(self, allocations: Sequence[Allocation], interval: float, watched: bool) -> None:
        """Asks as many allocations as the budget allows."""
        budget = self._sampler.budget
        self._enrol(allocations)
        self.asked = ()
        self._share = None
        if not self.samples:
            budget.claim(self._key, None)
            return
        claim = Claim(len(self.samples), interval, watched)
        budget.claim(self._key, claim)
        if not budget.exceeded and await budget.turn(rank(0, self._clock()), interval):
            self.samples = await self._sampler.ask(self._tracks, self.samples)
            self.before = {}
            return
        self._share = budget.share(claim)
        # A job that keeps changing wakes its groups, and must not take the others' calls.
        now = self._clock()
        if now - self._credited_at >= interval / 2:
            self._credit += self._share
            self._credited_at = now
        calls = int(self._credit)
        self._credit -= calls
        if calls:
            self.before = dict(islice(self.samples.items(), calls))
            await self._ask(self.before, routine=True)

    async def read_all(self, allocations: Sequence[Allocation]) -> None:
        """Asks all that were not asked a moment ago. The caller has had its turn in the budget."""
        self._enrol(allocations)
        just_asked = self.asked if self._clock() - self._asked_at < SAME_SAMPLE_FOR / 2 else ()
        await self._ask(self.samples.keys() - just_asked)
        self.asked = list(self.samples)
        self.before = {}

    async def read_again(self, allocations: Sequence[Allocation]) -> None:
        """Replaces the samples of these allocations by later ones."""
        tracks = {each.id: self._tracks[each.id] for each in allocations if each.id in self._tracks}
        self.samples = await resampled(self._sampler, tracks, self.samples)

    def _enrol(self, allocations: Sequence[Allocation]) -> None:
        """Drops those that no longer run, and puts new ones last."""
        if allocations is self._enrolled:
            return
        self._enrolled = allocations
        running = [allocation for allocation in allocations if allocation.phase is Phase.RUNNING]
        self._tracks = {each.id: self._tracks.get(each.id) or self._sampler.track(each) for each in running}
        self.samples = {name: sample for name, sample in self.samples.items() if name in self._tracks}
        for name in self._tracks:
            self.samples.setdefault(name, NOT_ASKED)

    async def _ask(self, names: Collection[str], routine: bool = False) -> None:
        answers = await self._sampler.ask(self._tracks, names, routine)
        self.asked = list(answers)
        self._asked_at = self._clock()
        for name, sample in answers.items():
            del self.samples[name]  # so that it goes last
            self.samples[name] = sample

    def drop_outdated(self, census: Census) -> bool:
        """Forgets earlier samples that would mislead, and returns whether this census rested on any."""
        if self._share is None:
            return False
        if abs(census.serving - self._serving) > RESHUFFLED * census.serving:
            self._serving = census.serving
            self.before = {}
            outdated = set(self.samples)
        else:
            # The time of its sample would keep such an allocation warming up until it is asked again.
            outdated = {left.allocation.id for left in census.left_out if left.kind == "starting"}
        outdated = {name for name in outdated if self.samples.get(name, NOT_ASKED) is not NOT_ASKED}
        outdated.difference_update(self.asked)
        self.samples.update(dict.fromkeys(outdated, NOT_ASKED))
        return bool(outdated)

    def coverage(self, spec: GroupSpec, census: Census) -> Coverage | None:
        """How much of the group the latest reading covered, or None within the budget."""
        if self._share is None:
            return None
        risen = rises(spec, census, self.before, self.samples) if self.in_part else {}
        return Coverage(len(self.asked), len(self.samples), self._share, risen)
