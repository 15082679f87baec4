"""The cache's allocations, by group and by node."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.nodes import NodeAllocation
from sherpa_py.nomad.model import Placement
from sherpa_py.support.tasks import breathing


class Placements:
    """Of two states of one allocation, the one with the higher index counts."""

    def __init__(self) -> None:
        self._groups: dict[TargetKey, dict[str, Placement]] = {}
        self._allocations: dict[TargetKey, tuple[Allocation, ...]] = {}  # made when asked for
        self._by_node: dict[str, list[NodeAllocation]] | None = None  # likewise
        self.lacking_their_job: dict[str, Placement] = {}  # by ID, those on a node that an event told of

    @classmethod
    async def of(cls, listed: Iterable[Placement]) -> "Placements":
        placements = cls()
        async for placement in breathing(listed, 1000):
            placements.put(placement)
        return placements

    def __len__(self) -> int:
        return sum(map(len, self._groups.values()))

    def __iter__(self) -> Iterator[Placement]:
        for group in self._groups.values():
            yield from group.values()

    def get(self, key: TargetKey, allocation_id: str) -> Placement | None:
        return self._groups.get(key, {}).get(allocation_id)

    def of_group(self, key: TargetKey, since: int = 0) -> list[Placement]:
        """Those that have changed at that index or later."""
        return [placed for placed in self._groups.get(key, {}).values() if placed.modify_index >= since]

    def allocations(self, key: TargetKey, since: int) -> tuple[Allocation, ...]:
        """The same tuple until one of the group's allocations changes, or `start_again` is called."""
        allocations = self._allocations.get(key)
        if allocations is None:
            allocations = tuple(each.allocation for each in self.of_group(key, since) if each.allocation)
            if allocations:
                self._allocations[key] = allocations
        return allocations

    def by_node(self) -> Mapping[str, list[NodeAllocation]]:
        """A node's list is never changed, only replaced, so a snapshot may share it."""
        if self._by_node is None:
            by_node = defaultdict(list)
            for placement in self:
                if placement.on_node:
                    by_node[placement.on_node.node].append(placement.on_node)
            self._by_node = dict(by_node)
        return self._by_node

    def of_jobs(self, jobs: Iterable[JobKey]) -> dict[JobKey, list[Placement]]:
        found: dict[JobKey, list[Placement]] = {job: [] for job in jobs}
        for key, group in self._groups.items() if found else ():
            if key.job_key in found:
                found[key.job_key] += group.values()
        return found

    def outside(self, watches: Callable[[str], bool]) -> list[Placement]:
        """Those of the namespaces that are not watched."""
        groups = (group for key, group in self._groups.items() if not watches(key.namespace))
        return [placement for group in groups for placement in group.values()]

    def replace_outside(self, watches: Callable[[str], bool], listed: "Placements") -> None:
        """Takes over a listing of the namespaces that are not watched."""
        for placement in self.outside(watches):
            self._groups.pop(placement.key, None)
            self._allocations.pop(placement.key, None)
            self.lacking_their_job.pop(placement.id, None)
        self._groups.update(listed._groups)
        self.lacking_their_job.update(listed.lacking_their_job)
        self._by_node = None

    def start_again(self, job: JobKey, groups: Iterable[str]) -> None:
        """Has these groups' tuples made anew."""
        for group in groups:
            self._allocations.pop(job.group(group), None)

    def take_over_from(self, earlier: "Placements") -> None:
        """Keeps the tuples of the groups that have not changed."""
        for key, allocations in earlier._allocations.items():
            if self._groups.get(key) == earlier._groups.get(key):
                self._allocations[key] = allocations

    def put(self, placement: Placement, keep_ended: bool = False) -> None:
        """With `keep_ended`, one that has ended stays, so that an older state of it can't come back."""
        key = placement.key
        held = self.get(key, placement.id)
        if held and not _replaces(placement, held):
            return
        self._allocations.pop(key, None)
        self._put_on_its_node(placement, held)
        if keep_ended or not placement.has_ended:
            self._groups.setdefault(key, {})[placement.id] = placement
        elif held:
            del self._groups[key][placement.id]
            if not self._groups[key]:
                del self._groups[key]

    def _put_on_its_node(self, placement: Placement, held: Placement | None) -> None:
        if placement.on_node and not placement.tells_job_version:
            self.lacking_their_job[placement.id] = placement
        elif held:
            self.lacking_their_job.pop(placement.id, None)
        by_node = self._by_node
        if by_node is None:
            return
        if held and held.on_node:
            node = held.on_node.node
            others = [allocation for allocation in by_node.pop(node) if allocation.id != held.id]
            if others:
                by_node[node] = others
        if placement.on_node:
            node = placement.on_node.node
            by_node[node] = [*by_node.get(node, ()), placement.on_node]


def _replaces(new: Placement, held: Placement) -> bool:
    if new.modify_index != held.modify_index:
        return new.modify_index > held.modify_index
    return new.tells_job_version and not held.tells_job_version
