"""A server's life: keep the cache warm, stand for election, and run a term while it leads.

Every server follows Nomad's jobs and the policy files, so that a standby is ready when it wins the lease.
A term is one unbroken spell as the leader. It reads the store afresh, and is cancelled once the lease ends.

A server that has won the lease gives it up again in two cases. If an import left the store half filled, it
waits for that import to be run again. If the store has been emptied and this server does not know what it
held, it stands aside for a while, so that the last leader can win and put the contents back.
"""

import asyncio
import contextlib
from collections.abc import Callable
from math import inf

import structlog

from sherpa_py.cluster.budget import StatsBudget
from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.control.policy_dir import PolicyDir
from sherpa_py.core.term import Term
from sherpa_py.kinds.settings import EngineSettings
from sherpa_py.reporting.metrics import Vitals
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.store.backend import HalfImportedError, Lease, Store, StoreError
from sherpa_py.store.schema import CLUSTER_KEY, CURRENT, FORMAT_KEY, IMPORTING_KEY
from sherpa_py.store.view import StoreView, check_identity
from sherpa_py.store.witness import Witness
from sherpa_py.support.clock import SteadyClock
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.tasks import backoff, first_of, monotonic, wait_for
from sherpa_py.support.text import duration, sentence

log = structlog.get_logger()

LEADERLESS_LIMIT = 60
OUT_OF_REACH_INTERVALS = 3
SAME_OUTAGE = 30  # failures of the store that are closer together than this are logged once
WAIT_FOR_EVENTS = 1  # enough for most stores, whose lists of events are then never incomplete
WAIT_FOR_LAST_LEADER = 15  # it notices within its lease that the store is gone, and retries every 3 s


class Engine:
    """One server's part in the cluster, whether it leads or stands by."""

    def __init__(
        self,
        settings: EngineSettings,
        cache: ClusterCache,
        budget: StatsBudget,
        policies: PolicyDir,
        lease: Lease,
        store: Store,
        notifier: Notifier,
        telemetry: Telemetry,
        new_term: Callable[[StoreView], Term],
        now: SteadyClock,
    ) -> None:
        self.settings = settings
        self.cache = cache
        self.budget = budget
        self.policies = policies
        self.lease = lease
        self.store = store
        self.registry = telemetry.registry
        self._notifier = notifier
        self._new_term = new_term
        self.now = now
        self._term: Term | None = None
        self._in_office = asyncio.Event()  # set by the term, once it is ready for requests
        self._store_failure: str | None = None
        self._leader_seen_at = monotonic()
        self._witness = Witness()
        self._stood_aside = False  # It has waited in vain for the last leader of an emptied store.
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
                cache=self.cache.run(),
                policy_files=self.policies.run(),
                election=self._stand_for_election(),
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
        if not term or not term.reports:
            return None
        idle = term.pace.stalled_for
        if idle:
            return f"no evaluation has finished for {duration(idle)}"
        return None

    def vitals(self) -> Vitals:
        """Returns the figures for the metrics. It is safe to call from any thread."""
        term = self.term  # Read once, since the term may end meanwhile.
        cache = self.cache
        figures = {
            "leader": term is not None,
            "nomad_up": cache.loaded and not cache.failure,
            "event_stream_up": cache.streaming,
            "evaluation_interval_seconds": self.settings.interval,
            "lease_renewals_missed_total": self.lease.missed_renewals,
            "notifications_dropped_total": self._notifier.dropped,
            "policy_file_faults": len(self.policies.files.problems),
        }
        if not term:
            return Vitals(figures)
        figures["evaluation_period_seconds"] = term.pace.period
        figures["records_bytes"] = term.reporter.recorder.size
        figures["records_skipped_total"] = term.reporter.recorder.skipped
        figures["history_bytes"] = term.reporter.history.size
        figures["open_intents"] = len(term.store.intents)
        figures["unreadable_values"] = len(term.store.unreadable)
        for kind in term.kinds:
            figures |= kind.figures()
        return Vitals(figures | self.budget.figures(), tuple(term.reports.values()))

    def unhealthy(self) -> str | None:
        """Returns why this server fails its health check, if it does."""
        if self.unfit_store:
            return self.unfit_store
        if not self.term:
            return self._lack_of_a_leader()
        failing_for = monotonic() - self.cache.failing_since
        if failing_for > OUT_OF_REACH_INTERVALS * self.settings.interval:
            return f"Nomad has been out of reach for {duration(failing_for)}: {self.cache.failure}"
        return self.stuck

    def _lack_of_a_leader(self) -> str | None:
        if self._leaderless_for() <= LEADERLESS_LIMIT:
            return None
        cause = f": {self._store_failure}" if self._store_failure else ""
        return f"no leader has been known for {duration(self._leaderless_for())}{cause}"

    def _leaderless_for(self) -> float:
        """Returns the seconds without a leader. Holding the lease does not count until a term runs."""
        follows_another = self.lease.leader and not self.lease.leads()
        if self.term or follows_another:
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
            if self._another_leads():
                with contextlib.suppress(StoreError):
                    await self._note_identity()

    async def _note_identity(self) -> None:
        identity = await self.store.read(CLUSTER_KEY)
        # This server may have won the lease during the read.
        if not identity or not self._another_leads():
            return
        self._stood_aside = False
        loss = self._witness.follows(identity)
        if loss:
            self._report_loss(loss)

    def _another_leads(self) -> bool:
        if not self.lease.leader:
            return False
        return not self._term and not self.lease.leads()

    def _report_loss(self, loss: str) -> None:
        log.error(sentence(loss))
        self._notifier.send("store_lost", sentence(loss))

    async def _stand_for_election(self) -> None:
        failures = 0
        failed_at = -inf
        while True:
            try:
                await self._win_and_serve()
                failed_at = -inf
            except HalfImportedError as error:
                self._keep_out(error)
            except StoreError as error:
                # A standby has no moment of success to count from: it waits in `elect` for good.
                is_same_outage = monotonic() - failed_at < SAME_OUTAGE
                failures = failures + 1 if is_same_outage else 1
                failed_at = monotonic()
                if failures == 1:
                    log.error("can't use the store; retrying", error=str(error))
                self._store_failure = str(error)
                await asyncio.sleep(backoff(failures, 3, first=0.25))

    async def _win_and_serve(self) -> None:
        """Waits for the lease, and returns once this server has lost it or given it up."""
        identity = await self.store.read(CLUSTER_KEY) | await self.store.read(FORMAT_KEY)
        check_identity(identity, self.settings.cluster_name)
        self._witness.first_saw(identity)
        await self._await_import()
        await self.lease.elect()
        ended_first = await first_of(lease=self.lease.hold(), term=self._serve())
        if ended_first == "term":
            await self._stand_aside()
        else:
            log.warning("lost the lead; standing by")

    def _keep_out(self, error: HalfImportedError) -> None:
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
        """Runs a term. It returns only to leave an emptied store to a server that knows what it held."""
        witness = self._witness
        values = await self.store.read_each(CURRENT)
        if IMPORTING_KEY in values:
            raise HalfImportedError
        emptied = witness.emptied(values)
        cannot_put_back = emptied and not witness.last_led
        if cannot_put_back and not self._stood_aside:
            return
        nomad = self.cache.nomad.settings
        state = StoreView(self.store, nomad.home, nomad.watches)
        try:
            put_back = witness.last_led if emptied else None
            await state.open(values, self.settings.cluster_name, put_back)
            self._store_failure = None
            self._stood_aside = False
            stranded = state.stranded(nomad.watches)
            if stranded:
                log.warning(sentence(stranded))
            loss = witness.leads(values, state)
            if loss:
                self._report_loss(loss)
                state.show_loss(loss)
            await first_of(events=self._read_events(state), term=self._lead(state))
        finally:
            self._term = None
            self._in_office.clear()
            state.close()

    async def _read_events(self, state: StoreView) -> None:
        await state.read_events()
        await asyncio.Event().wait()  # To return would end the term.

    async def _lead(self, state: StoreView) -> None:
        await wait_for(state.has_all_events, WAIT_FOR_EVENTS)
        self._term = self._new_term(state)
        log.info("leading", store=self.store.name)
        await self._term.run(self._in_office)
