"""Which of a group's allocations are asked for their stats, and the latest sample of each.

Over the budget, an evaluation asks those whose turn it is, and the others keep their last samples. One that
has none is `NOT_ASKED`, which the census takes to be like the rest. All that is an estimate, on which the
controller never acts.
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
from sherpa_py.support.tasks import monotonic

RESHUFFLED = 0.05  # a change in the number serving, after which earlier samples say too little


class Rotation:
    def __init__(self, key: Hashable, sampler: Sampler) -> None:
        """`key` names its claim on the budget."""
        self.samples: dict[str, Sample | Unknown] = {}  # in the order of their turns
        self._key, self._sampler = key, sampler
        self._tracks: dict[str, Track] = {}
        self._share: float | None = None  # of allocations in an interval; None within the budget
        self._credit = random.random()  # or groups with the same share would all ask one more at once
        self._credited_at = self._asked_at = -inf
        self._asked: Sequence[str] = ()  # in this evaluation
        self._before: dict[str, Sample | Unknown] = {}  # what those asked last had read before
        self._serving = 0

    @property
    def in_part(self) -> bool:
        """Whether the latest reading left some allocations out."""
        return self._share is not None and len(self._asked) < len(self.samples)

    def close(self) -> None:
        self._sampler.budget.claim(self._key, None)

    async def read(self, allocations: Sequence[Allocation], interval: float, watched: bool) -> None:
        """As many as the budget allows."""
        budget, running = self._sampler.budget, self._enrol(allocations)
        claim = Claim(running, interval, watched) if running else None
        budget.claim(self._key, claim)
        self._asked, self._share = (), None
        if not claim or (not budget.exceeded and await budget.turn(rank(0, monotonic()), interval)):
            self.samples, self._before = await self._sampler.sample(allocations, self._tracks), {}
            return
        self._share = budget.share(claim)
        # A job that keeps changing wakes its groups, and must not take the others' calls.
        if (now := monotonic()) - self._credited_at >= interval / 2:
            self._credit, self._credited_at = self._credit + self._share, now
        due, self._credit = divmod(self._credit, 1)
        if due:
            self._before = dict(islice(self.samples.items(), int(due)))
            await self._ask(allocations, self._before, routine=True)

    async def read_all(self, allocations: Sequence[Allocation]) -> None:
        self._enrol(allocations)
        just_asked = self._asked if monotonic() - self._asked_at < SAME_SAMPLE_FOR / 2 else ()
        await self._ask(allocations, self.samples.keys() - just_asked)
        self._asked = list(self.samples)
        self._before = {}

    async def read_again(self, allocations: Sequence[Allocation]) -> None:
        self.samples = await resampled(self._sampler, allocations, self._tracks, self.samples)

    def _enrol(self, allocations: Sequence[Allocation]) -> int:
        running = {a.id: NOT_ASKED for a in allocations if a.phase is Phase.RUNNING}
        if running.keys() != self.samples.keys():
            kept = {name: sample for name, sample in self.samples.items() if name in running}
            self.samples = kept | running | kept  # newcomers go last
        return len(running)

    async def _ask(
        self, allocations: Sequence[Allocation], names: Collection[str], routine: bool = False
    ) -> None:
        answers = await self._sampler.sample(allocations, self._tracks, names, routine)
        self._asked, self._asked_at = list(answers), monotonic()
        for name in answers:
            del self.samples[name]
        self.samples |= answers

    def drop_outdated(self, census: Census) -> bool:
        """Forgets earlier samples that would mislead, and returns whether this census rested on any."""
        if self._share is None:
            return False
        if abs(census.serving - self._serving) > RESHUFFLED * census.serving:
            self._serving, self._before, outdated = census.serving, {}, set(self.samples)
        else:  # a sample's own time would keep it warming up until its next turn
            outdated = {left.allocation.id for left in census.left_out if left.kind == "starting"}
        outdated = {name for name in outdated if self.samples.get(name, NOT_ASKED) is not NOT_ASKED}
        outdated.difference_update(self._asked)
        self.samples.update(dict.fromkeys(outdated, NOT_ASKED))
        return bool(outdated)

    def coverage(self, spec: GroupSpec, census: Census) -> Coverage | None:
        if self._share is None:
            return None
        asked, running = len(self._asked), len(self.samples)
        risen = rises(spec, census, self._before, self.samples) if asked < running else {}
        return Coverage(asked, running, self._share, risen)
