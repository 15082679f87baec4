"""A server's life: keep the fleet warm, stand for election, and run a term while it leads."""

import asyncio
import contextlib
from collections.abc import Callable
from math import inf

import structlog

from sherpa_py.control.policy_dir import PolicyDir
from sherpa_py.control.settings import EngineSettings
from sherpa_py.control.term import Term
from sherpa_py.reporting.metrics import Vitals
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.store.backend import HalfImportedError, Lease, Store, StoreError
from sherpa_py.store.records import CLUSTER_KEY, CURRENT, FORMAT_KEY, IMPORTING_KEY
from sherpa_py.store.state import State, check_identity
from sherpa_py.store.witness import Witness
from sherpa_py.support.clock import SteadyClock
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.tasks import backoff, first_of, monotonic, wait_for
from sherpa_py.support.text import duration, sentence
from sherpa_py.targets.group.fleet import Fleet

log = structlog.get_logger()

LEADERLESS_LIMIT = 60
OUT_OF_REACH_INTERVALS = 3
SAME_OUTAGE = 30  # failures of the store that are closer together than this are logged once
WAIT_FOR_EVENTS = 1  # enough for most stores, whose lists of events are then never incomplete
WAIT_FOR_LAST_LEADER = 15  # it notices within its lease that the store is gone, and retries every 3 s


class Engine:
    def __init__(
        self,
        settings: EngineSettings,
        fleet: Fleet,
        policies: PolicyDir,
        lease: Lease,
        store: Store,
        notifier: Notifier,
        telemetry: Telemetry,
        new_term: Callable[[State], Term],
        now: SteadyClock,
    ) -> None:
        self.settings = settings
        self.fleet, self.policies = fleet, policies
        self.lease, self.store = lease, store
        self.registry = telemetry.registry
        self._notifier, self._new_term = notifier, new_term
        self.now = now
        self._term: Term | None = None
        self._in_office = asyncio.Event()
        self._store_failure: str | None = None
        self._leader_seen_at = monotonic()
        self._witness = Witness()
        self._stood_aside = False
        self.unfit_store: str | None = None  # why no server may lead, until an operator has acted

    @property
    def term(self) -> Term | None:
        """The present term, while this server leads."""
        return self._term if self._in_office.is_set() and self.lease.leads() else None

    async def await_term(self, seconds: float) -> Term | None:
        await wait_for(self._in_office, seconds)
        return self.term

    async def run(self) -> None:
        """Runs until cancelled. Raises SettingError if the store is one that it must not use."""
        await self.policies.reload()  # or a policy that a file shadows could act first
        try:
            await first_of(
                fleet=self.fleet.run(),
                policy_files=self.policies.run(),
                election=self._stand(),
                notifier=self._notifier.run(),
                leader_watch=self._watch_for_a_leader(),
                store_watch=self._watch_the_store(),
            )
        finally:
            with contextlib.suppress(StoreError):
                await self.lease.resign()

    async def finish(self) -> None:
        """Let the calls in flight end, ahead of a shutdown."""
        if self._term:
            await self._term.finish()

    @property
    def stuck(self) -> str | None:
        """A fault that a restart could mend, which an outage of Nomad or Consul is not."""
        term = self.term
        if term and term.reports and (idle := term.pace.stalled_for):
            return f"no evaluation has finished for {duration(idle)}"
        return None

    def vitals(self) -> Vitals:
        """Safe to call from any thread."""
        term, fleet = self.term, self.fleet
        figures = {
            "leader": term is not None,
            "nomad_up": fleet.loaded and not fleet.failure,
            "event_stream_up": fleet.streaming,
            "evaluation_interval_seconds": self.settings.interval,
            "lease_renewals_missed_total": self.lease.missed_renewals,
            "notifications_dropped_total": self._notifier.dropped,
        }
        if not term:
            return Vitals(figures)
        figures["evaluation_period_seconds"] = term.pace.period
        figures["open_intents"], figures["unreadable_values"] = (
            len(term.state.intents),
            len(term.state.unreadable),
        )
        return Vitals(figures | term.budget.figures(), tuple(term.reports.values()))

    def unhealthy(self) -> str | None:
        if self.unfit_store:
            return self.unfit_store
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
        leader = self.lease.leader
        if self.term or (leader and not self.lease.leads()):
            self._leader_seen_at = monotonic()
        return monotonic() - self._leader_seen_at

    async def _watch_for_a_leader(self) -> None:
        told = False
        while True:
            await asyncio.sleep(5 if self.lease.shared else LEADERLESS_LIMIT / 2)
            leaderless = self._leaderless_for() > LEADERLESS_LIMIT
            if leaderless and not told:
                text = f"Nothing is being scaled: {self.unhealthy()}."
                log.error(text)
                self._notifier.send("no_leader", text)
            told = leaderless

    async def _watch_the_store(self) -> None:
        """A standby waits in `elect`, where it would not see the store begun, or begun anew."""
        while True:
            await asyncio.sleep(5 if self.lease.shared else 3600)
            if self._other_leader():
                with contextlib.suppress(StoreError):
                    identity = await self.store.read(CLUSTER_KEY)
                    if identity and self._other_leader():
                        self._stood_aside = False
                        if loss := self._witness.follows(identity):
                            self._tell_of(loss)

    def _other_leader(self) -> bool:
        return bool(self.lease.leader and not self._term and not self.lease.leads())

    def _tell_of(self, loss: str) -> None:
        log.error(sentence(loss))
        self._notifier.send("store_lost", sentence(loss))

    async def _stand(self) -> None:
        failures, failed_at = 0, -inf
        while True:
            try:
                identity = await self.store.read(CLUSTER_KEY) | await self.store.read(FORMAT_KEY)
                check_identity(identity, self.settings.cluster_name)
                self._witness.first_saw(identity)
                await self._await_import()
                await self.lease.elect()
                if await first_of(lease=self.lease.hold(), term=self._serve()) == "term":
                    await self._stand_aside()
                else:
                    log.warning("lost the lead; standing by")
                failed_at = -inf
            except HalfImportedError as error:
                await self._keep_out(error)
            except StoreError as error:
                # A standby has no moment of success to count from: it waits in `elect` for good.
                failures = failures + 1 if monotonic() - failed_at < SAME_OUTAGE else 1
                failed_at = monotonic()
                if failures == 1:
                    log.error("can't use the store; retrying", error=str(error))
                self._store_failure = str(error)
                await asyncio.sleep(backoff(failures, 3, first=0.25))

    async def _keep_out(self, error: HalfImportedError) -> None:
        """This server won the lease, so the import that left its mark is no longer running."""
        if not self.lease.shared:  # it holds the file that the import needs
            raise SettingError(str(error))
        self.unfit_store = str(error)
        log.error(f"Nothing is being scaled: {error}.")

    async def _await_import(self) -> None:
        """Leaves the lease free, for the import that finishes a half-imported store."""
        if not self.unfit_store:
            return
        await self.lease.resign()
        while await self.store.read(IMPORTING_KEY):
            await asyncio.sleep(1)
        self.unfit_store = None
        log.info("the import has finished")

    async def _stand_aside(self) -> None:
        log.warning("the store is empty; waiting for its last leader, which can put back what it held")
        await self.lease.resign()
        until = monotonic() + WAIT_FOR_LAST_LEADER
        while monotonic() < until:
            await asyncio.sleep(0.5)
            if await self.store.read(CLUSTER_KEY):
                return
        self._stood_aside = True

    async def _serve(self) -> None:
        """Returns only to leave an emptied store to a server that knows what it held."""
        witness, values = self._witness, await self.store.read_each(CURRENT)
        if IMPORTING_KEY in values:
            raise HalfImportedError
        emptied = witness.emptied(values)
        if emptied and not witness.last_led and not self._stood_aside:
            return
        nomad = self.fleet.nomad.settings
        state = State(self.store, nomad.home, nomad.watches)
        try:
            await state.open(values, self.settings.cluster_name, witness.last_led if emptied else None)
            self._store_failure, self._stood_aside = None, False
            if stranded := state.stranded(nomad.watches):
                log.warning(sentence(stranded))
            if loss := witness.leads(values, state):
                self._tell_of(loss)
                state.show_loss(loss)
            await first_of(events=self._read_events(state), term=self._lead(state))
        finally:
            self._term = None
            self._in_office.clear()
            state.close()

    async def _read_events(self, state: State) -> None:
        await state.read_events()
        await asyncio.Event().wait()

    async def _lead(self, state: State) -> None:
        await wait_for(state.has_all_events, WAIT_FOR_EVENTS)
        self._term = self._new_term(state)
        log.info("leading", store=self.store.name)
        await self._term.run(self._in_office)
