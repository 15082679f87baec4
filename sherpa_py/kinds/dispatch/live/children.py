"""What is known of one parameterized job's children, and the reading of them."""

from heapq import nlargest
from math import inf
from operator import attrgetter

from sherpa_py.model.children import Child
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.dispatching import DispatchCalls

ENDED_KEPT = 50
MOST_AWAITED = 200  # Their numbers go into a URL.


class Children:
    """The first reading lists them all. Later ones list the active ones, and those that have just ended."""

    def __init__(self, calls: DispatchCalls, job: JobKey) -> None:
        self.active: list[Child] | None = None  # None until they have been read
        self.ended: list[Child] = []  # Sherpa's latest; the last to end is last
        self.last_number = 0
        self.last_dispatched_at = -inf  # by Sherpa, on Nomad's clock
        self._calls = calls
        self._job = job
        self._awaited: set[int] | None = None  # the numbers of those whose end has not been seen

    async def read(self, places: int) -> None:
        """`places` is how many allocations a child has to complete. Raises NomadError."""
        awaited = None if self._awaited is None else nlargest(MOST_AWAITED, self._awaited)
        listed = await self._calls.children(self._job, awaited, places)
        ours = [child for child in listed if child.number]
        ended = {child.id: child for child in (*self.ended, *ours) if not child.is_active}
        self.active = [child for child in listed if child.is_active]
        self.ended = sorted(ended.values(), key=attrgetter("modify_index"))[-ENDED_KEPT:]
        self.last_number = max([self.last_number, *(child.number for child in ours)])
        self.last_dispatched_at = max([self.last_dispatched_at, *(child.submitted_at for child in ours)])
        self._awaited = {child.number for child in ours if child.is_active}

    def note_dispatched(self, number: int) -> None:
        self.last_number = max(self.last_number, number)
        if self._awaited is not None:
            self._awaited.add(number)

    def doubt(self) -> None:
        """There may be children of Sherpa's that are not known here, so the next reading lists them all."""
        self._awaited = None
