"""What a gateway reads of Nomad: the allocations of a few jobs. All of it needs only read-job."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

import msgspec

from sherpa_py.nomad import wire
from sherpa_py.nomad.feeds import STREAM_SILENCE, NomadFeeds, changes_in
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
        query = [("namespace", namespace), *(("topic", f"Allocation:{key}") for key in keys)]
        async with aclosing(self._streams.lines("event/stream", query, STREAM_SILENCE)) as lines:
            async for line in lines:
                try:
                    frame = msgspec.json.decode(line, type=wire.Frame)
                    changes = list(changes_in(frame, whole=False, on_nodes=False))
                except (ValueError, RecursionError) as error:
                    raise self._streams.no_answer(error) from None
                yield [change for change in changes if isinstance(change, Placement)]
