"""The calls that dispatch, on a FakeNomad. tests/slow/test_dispatch.py holds them to a real agent's."""

from collections import defaultdict

from msgspec.structs import replace

from sherpa_py.model.children import Child, ChildState
from sherpa_py.nomad.dispatching import Dispatched


class FakeDispatching:
    def __init__(self, nomad):
        self.of = defaultdict(list)  # by job, oldest first
        self.new_state = ChildState.RUNNING
        self.before_dispatch = lambda number: None  # may raise
        self.after_dispatch = lambda number: None  # likewise
        self.listed = 0  # children in all replies
        self._nomad = nomad

    def add(self, job, number=0, batch=""):
        """With no number, it is one that somebody else has dispatched."""
        index = next(self._nomad._indexes)
        name = f"{job.job}/dispatch-{number}-{index}"
        self.of[job].append(Child(name, self.new_state, self._nomad.now(), index, index, number, batch))

    def active(self, job):
        return [child for child in self.of[job] if child.is_active]

    def end(self, job, state=ChildState.SUCCEEDED, most=None):
        for child in self.active(job)[:most]:
            ended = replace(child, state=state, modify_index=next(self._nomad._indexes))
            self.of[job][self.of[job].index(child)] = ended

    async def children(self, job, ended=None, places=1):
        await self._nomad._call("children")
        found = [one for one in self.of[job] if ended is None or one.is_active or one.number in ended]
        self.listed += len(found)
        return found

    async def dispatch(self, job, number, batch, guard):
        guard()
        await self._nomad._call("dispatch")
        self.before_dispatch(number)
        for child in self.of[job]:
            if child.number == number:
                return Dispatched("", is_new=child.batch == batch)
        self.add(job, number, batch)
        self.after_dispatch(number)
        return Dispatched(f"eval-{number}", is_new=True)
