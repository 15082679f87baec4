"""Keeps Nomad's event stream open, and knows what it covers.

The stream is about the watched namespaces, or while a kind needs that, about the whole cluster. Nomad refuses
the whole stream unless the token may read all of it. The one for the watched namespaces is then opened at
once, so that task groups lose nothing.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from math import inf

import structlog

from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import Change, NomadError
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.support.tasks import backoff, first_of, monotonic, wait_for

log = structlog.get_logger()

LONGEST_BACKOFF = 60
LASTED = 5  # seconds; a stream that ends sooner counts as one more failure in a row


class EventStream:
    def __init__(
        self,
        feeds: NomadFeeds,
        nodes: NodeCalls,
        on_change: Callable[[Change], None],
        on_gap: Callable[[], None],
    ) -> None:
        """`on_gap` is called whenever events may have been missed."""
        self.is_open = False
        self.whole_since = inf  # since when it has covered the whole cluster without a gap
        self.namespaces: frozenset[str] = frozenset()  # The whole stream misses any that is made later.
        self.tried_at = -inf
        self.tried = asyncio.Event()  # it has opened or failed since it was last asked to reopen
        self._feeds = feeds
        self._nodes = nodes
        self._on_change = on_change
        self._on_gap = on_gap
        self._wants_whole = False
        self._refusal_logged = False
        self._reopen = asyncio.Event()

    def reopen(self, whole: bool) -> None:
        self._wants_whole = whole
        self.whole_since = inf
        self.tried.clear()
        self._reopen.set()

    async def run(self) -> None:
        failures = 0
        while True:
            self._reopen.clear()
            self.tried_at = monotonic()
            try:
                await first_of(events=self._follow_the_widest(), reopening=self._reopen.wait())
            except NomadError as error:
                if self.is_open and monotonic() - self.tried_at > LASTED:
                    failures = 0
                failures += 1
                if failures == 1:
                    log.warning("no event stream from Nomad; polling instead", error=str(error))
                was_open = self.is_open
                self.is_open = False
                self.whole_since = inf
                if was_open or failures == 1:
                    self._on_gap()
                self.tried.set()
                await wait_for(self._reopen, backoff(failures, LONGEST_BACKOFF))

    async def _follow_the_widest(self) -> None:
        refusal = None
        if self._wants_whole:
            try:
                self.namespaces = await self._nodes.namespaces()
                await self._follow(whole=True)
            except NomadError as error:
                if monotonic() - self.whole_since > LASTED:
                    raise
                # One that ends at once may do so again, on an event that Nomad replays to every new stream.
                self.whole_since = inf
                refusal = error
        await self._follow(whole=False, refusal=refusal)

    async def _follow(self, whole: bool, refusal: NomadError | None = None) -> None:
        """`refusal` is why the whole stream did not open. It is worth telling once this one does."""
        has_opened = False
        # Even the narrower stream's allocations replace listed ones, so they must tell of their nodes too.
        async with aclosing(self._feeds.changes(whole, on_nodes=self._wants_whole)) as frames:
            async for changes in frames:
                if self._reopen.is_set():
                    return
                if not has_opened:
                    has_opened = True
                    self._note_open(whole, refusal)
                for change in changes:
                    self._on_change(change)

    def _note_open(self, whole: bool, refusal: NomadError | None) -> None:
        if refusal and not self._refusal_logged:
            log.warning("no events for the whole cluster; pools list it instead", error=str(refusal))
        self._refusal_logged = refusal is not None
        self.is_open = True
        self.whole_since = monotonic() if whole else inf
        self._on_gap()
        self.tried.set()
