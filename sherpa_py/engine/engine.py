"""A server's life: keep the fleet warm, stand for election, and run a term while it leads."""

import asyncio
import contextlib
from math import inf

import structlog

from sherpa_py.engine.facts import Facts
from sherpa_py.engine.fleet import Fleet
from sherpa_py.engine.settings import EngineSettings
from sherpa_py.engine.term import Term, Tools
from sherpa_py.store.backend import StoreError
from sherpa_py.store.records import CLUSTER_KEY, FORMAT_KEY
from sherpa_py.store.state import State, check_identity
from sherpa_py.support.tasks import Clock, backoff, first_of, monotonic, wait_for
from sherpa_py.support.text import duration

log = structlog.get_logger()

LEADERLESS_LIMIT = 60
OUT_OF_REACH_INTERVALS = 3
SAME_OUTAGE = 30  # failures of the store that are closer together than this are logged once


class Engine:
    def __init__(self, settings: EngineSettings, fleet: Fleet, tools: Tools, now: Clock) -> None:
        self.settings = settings
        self.fleet = fleet
        self.backend = tools.backend
        self.tools = tools
        self.now = now
        self._term: Term | None = None
        self._in_office = asyncio.Event()
        self._store_failure: str | None = None
        self._leader_seen_at = monotonic()

    @property
    def term(self) -> Term | None:
        """The present term, while this server leads."""
        return self._term if self._in_office.is_set() and self.backend.leads() else None

    async def await_term(self, seconds: float) -> Term | None:
        await wait_for(self._in_office, seconds)
        return self.term

    async def run(self) -> None:
        """Runs until cancelled. Raises SettingError if the store belongs to another cluster."""
        try:
            await first_of(
                fleet=self.fleet.run(),
                election=self._stand(),
                notifier=self.tools.notifier.run(),
                leader_watch=self._watch_for_a_leader(),
            )
        finally:
            with contextlib.suppress(StoreError):
                await self.backend.resign()

    async def finish(self) -> None:
        """Let the calls in flight end, ahead of a shutdown."""
        if self._term:
            await self._term.scaler.finish()

    @property
    def stuck(self) -> str | None:
        """A fault that a restart could mend, which an outage of Nomad or Consul is not."""
        term = self.term
        if term and term.groups and (idle := term.pace.stalled_for):
            return f"no evaluation has finished for {duration(idle)}"
        return None

    def unhealthy(self) -> str | None:
        if not self.term:
            if self._leaderless_for() > LEADERLESS_LIMIT:
                cause = f": {self._store_failure}" if self._store_failure else ""
                return f"no leader has been known for {duration(self._leaderless_for())}{cause}"
            return None
        failing_for = monotonic() - self.fleet.failing_since
        if failing_for > OUT_OF_REACH_INTERVALS * self.settings.interval:
            return f"Nomad has been out of reach for {duration(failing_for)}: {self.fleet.failure}"
        return self.stuck

    def _leaderless_for(self) -> float:
        leader = self.backend.leader
        if self.term or (leader and not self.backend.leads()):
            self._leader_seen_at = monotonic()
        return monotonic() - self._leader_seen_at

    async def _watch_for_a_leader(self) -> None:
        told = False
        while True:
            await asyncio.sleep(5 if self.backend.shared else LEADERLESS_LIMIT / 2)
            leaderless = self._leaderless_for() > LEADERLESS_LIMIT
            if leaderless and not told:
                text = f"Nothing is being scaled: {self.unhealthy()}."
                log.error(text)
                self.tools.notifier.send("no_leader", text)
            told = leaderless

    async def _stand(self) -> None:
        failures, failed_at = 0, -inf
        while True:
            try:
                identity = await self.backend.read(CLUSTER_KEY) | await self.backend.read(FORMAT_KEY)
                check_identity(identity, self.settings.cluster_name)
                await self.backend.elect()
                await first_of(lease=self.backend.hold(), term=self._serve())
                log.warning("lost the lead; standing by")
                failed_at = -inf
            except StoreError as error:
                # A standby has no moment of success to count from: it waits in `elect` for good.
                failures = failures + 1 if monotonic() - failed_at < SAME_OUTAGE else 1
                failed_at = monotonic()
                if failures == 1:
                    log.error("can't use the store; retrying", error=str(error))
                self._store_failure = str(error)
                await asyncio.sleep(backoff(failures, 3, first=0.25))

    async def _serve(self) -> None:
        state = State(self.backend, self.fleet.nomad.settings.home)
        try:
            await state.open(self.settings.cluster_name)
            self._store_failure = None
            self._term = Term(Facts(self.settings, self.fleet, state, self.now), self.tools)
            log.info("leading", store=self.backend.name)
            await self._term.run(self._in_office)
        finally:
            self._term = None
            self._in_office.clear()
            state.close()
