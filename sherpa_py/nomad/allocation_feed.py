"""What a gateway reads of Nomad: the allocations of a few jobs. All of it needs only read-job."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import Placement
from sherpa_py.nomad.settings import NomadSettings

MOST_TOPICS = 50  # Proxies limit the length of a URL.


class AllocationFeed(NomadFeeds):
    def __init__(self, settings: NomadSettings, streams: int) -> None:
        super().__init__(settings, streams=streams, advice="the gateway's NOMAD_TOKEN needs read-job")

    async def changes_of(
        self, namespace: str, jobs: Collection[str]
    ) -> AsyncGenerator[list[Placement], None]:
        """One list for each frame, which may tell of other jobs too. It only ends by raising NomadError."""
        can_be_named = len(jobs) <= MOST_TOPICS and not any(":" in job for job in jobs)
        keys = sorted(jobs) if can_be_named else ["*"]
        topics = [f"Allocation:{key}" for key in keys]
        async with aclosing(self._events(namespace, topics, whole=False, on_nodes=False)) as frames:
            async for changes in frames:
                yield [change for change in changes if isinstance(change, Placement)]
