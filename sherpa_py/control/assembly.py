"""Puts an engine together, and for each term, the core and the kinds of target."""

from collections import ChainMap
from collections.abc import Sequence

import aiohttp

from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.cluster.client_versions import ClientVersions
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.reader import ClusterReader, ClusterSource
from sherpa_py.cluster.sampler import Sampler
from sherpa_py.control.leadership import Engine
from sherpa_py.control.policy_dir import PolicyDir
from sherpa_py.core.actuator import Actuator
from sherpa_py.core.gate import Gate
from sherpa_py.core.term import Term
from sherpa_py.kinds.group.live.neighbours import Neighbours
from sherpa_py.kinds.listed import KINDS
from sherpa_py.kinds.providers import Providers
from sherpa_py.kinds.services import Services
from sherpa_py.kinds.settings import EngineSettings
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.regions import RegionCalls
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.policy.resolver import PolicySource, policy_sources
from sherpa_py.reporting.events.log import EventLog
from sherpa_py.reporting.metrics import EngineCollector
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.reporter import Reporter
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.signals.sources import Sources
from sherpa_py.store.backend import Lease, Store
from sherpa_py.store.local import FileStore
from sherpa_py.store.view import StoreView
from sherpa_py.support.clock import SteadyClock


def assemble(
    settings: EngineSettings,
    nomad: NomadCalls,
    feeds: NomadFeeds,
    lease: Lease,
    store: Store,
    sources: Sources,
    drain_session: aiohttp.ClientSession,
    notifier: Notifier,
    telemetry: Telemetry,
    now: SteadyClock,
    more_policies: Sequence[PolicySource] = (),
    regions: RegionCalls | None = None,
    nodes: NodeCalls | None = None,
    providers: Providers | None = None,
    cluster: ClusterSource | None = None,
) -> Engine:
    inbox = Inbox()
    node_calls = nodes or NodeCalls(nomad.settings)
    cache = ClusterCache(nomad, feeds, node_calls, inbox, settings.interval, now.time_of_day)
    whole_cluster = cluster or ClusterReader(cache, feeds, node_calls)
    versions = ClientVersions(cache.client_versions)
    sampler = Sampler(feeds, cache.doubt, settings.stats_rate, cache.slots, versions)
    neighbours = Neighbours(nomad.settings, cache.allocations, sampler, settings.interval, now)
    sources = ChainMap({NOMAD_APM: neighbours}, sources)  # type: ignore[arg-type]
    reads_own_keys = settings.meta_policies or nomad.settings.by_policies
    folder = PolicyDir(
        settings.policy_dir, settings.dialect, settings.block_policies, inbox, reads_own_keys, cache
    )

    def new_term(state: StoreView) -> Term:
        gate = Gate(lease.leads, state, settings.dry_run, now)
        reporter = Reporter(notifier, telemetry, state, settings.interval, now)
        actuator = Actuator(gate, state, reporter, settings.jobs_at_once, now)
        events = EventLog(state, reporter.reports, settings.retention, settings.interval, now)
        of_jobs_and_api = policy_sources(state.policies, settings.api_policies, settings.meta_policies)
        services = Services(
            settings=settings,
            now=now,
            store=state,
            gate=gate,
            actuator=actuator,
            events=events,
            cache=cache,
            inbox=inbox,
            cluster=whole_cluster,
            sampler=sampler,
            sources=sources,
            policy_sources=[*of_jobs_and_api, *folder.sources, *more_policies],
            operators_policies=[folder.files, *more_policies],
            outside=drain_session,
            regions=regions or RegionCalls(nomad.settings),
            nodes=node_calls,
            providers=providers or {},
            unbriefed=lease.shared and isinstance(store, FileStore),  # Each leader has a file of its own.
        )
        kinds = [kind(services) for kind in KINDS]
        forgets = _forgets(settings, lease, store)
        return Term(
            settings,
            state,
            gate,
            actuator,
            reporter,
            events,
            kinds,
            inbox,
            now,
            sampler.budget.notes,
            forgets,
        )

    engine = Engine(settings, cache, sampler.budget, folder, lease, store, notifier, telemetry, new_term, now)
    telemetry.registry.register(EngineCollector(engine.vitals, telemetry))
    return engine


def _forgets(settings: EngineSettings, lease: Lease, store: Store) -> str | None:
    """When what is stored would be lost although nothing has failed, and the fix."""
    if not isinstance(store, FileStore):
        return None
    if lease.shared:
        return "when the leader changes, as each agent has its own store; give all --storage-nomad-enabled"
    if settings.temporary_store:
        return "at a restart, as the agent can't write its state file; set --storage-path"
    return None
