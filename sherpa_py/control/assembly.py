"""Puts an engine together. The kinds of target are listed here."""

from collections import ChainMap
from collections.abc import Sequence

import aiohttp

from sherpa_py.control.gate import Gate
from sherpa_py.control.leadership import Engine
from sherpa_py.control.policy_dir import PolicyDir
from sherpa_py.control.settings import EngineSettings
from sherpa_py.control.term import Term
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.regions import RegionCalls
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.policy.resolver import PolicySource, Resolver, policy_sources
from sherpa_py.reporting.metrics import EngineCollector
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.reporter import Reporter
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.signals.sources import Sources
from sherpa_py.store.backend import Lease, Store
from sherpa_py.store.local import FileStore
from sherpa_py.store.state import State
from sherpa_py.support.clock import SteadyClock
from sherpa_py.targets.base import Inbox, TargetKind
from sherpa_py.targets.group.client_versions import ClientVersions
from sherpa_py.targets.group.drain import Drainer
from sherpa_py.targets.group.fleet import Fleet
from sherpa_py.targets.group.neighbours import Neighbours
from sherpa_py.targets.group.overflow import Overflow
from sherpa_py.targets.group.peers import Peers
from sherpa_py.targets.group.sampler import Sampler
from sherpa_py.targets.group.target import Groups
from sherpa_py.targets.pool.names import NamedPools
from sherpa_py.targets.pool.providers.base import Providers
from sherpa_py.targets.pool.target import Pools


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
) -> Engine:
    inbox = Inbox()
    fleet = Fleet(nomad, feeds, inbox, settings.interval)
    versions = ClientVersions(nomad.client_versions)
    sampler = Sampler(feeds, fleet.doubt, settings.stats_rate, fleet.slots, versions)
    neighbours = Neighbours(nomad.settings, fleet.allocations, sampler, settings.interval, now)
    sources = ChainMap({NOMAD_APM: neighbours}, sources)  # type: ignore[arg-type]
    folder = PolicyDir(settings.policy_dir, settings.dialect, settings.block_policies, inbox)

    def new_term(state: State) -> Term:
        gate = Gate(lease.leads, state, settings.dry_run, now)
        reporter = Reporter(notifier, telemetry, settings.interval)
        policies = policy_sources(state.policies, settings.api_policies, settings.meta_policies)
        resolver = Resolver(
            [*policies, *folder.sources, *more_policies], settings.dry_run, settings.cross_namespace
        )
        drainer = Drainer(drain_session, gate.allows_drain, settings.interval)
        overflow = Overflow(fleet, resolver, reporter.reports, now)
        peers = Peers(regions or RegionCalls(nomad.settings), settings.interval, now)
        groups = Groups(fleet, resolver, sampler, drainer, overflow, peers, now, gate.made)
        kinds: list[TargetKind] = [groups]
        unbriefed = lease.shared and isinstance(store, FileStore)  # each leader has a file of its own
        if nodes:
            # Never from a job or the API: a pool's policy runs programs and removes nodes.
            named = [
                NamedPools(source, state.groups, state.pauses, state.pins)
                for source in (folder.files, *more_policies)
            ]
            from_files = Resolver(named, settings.dry_run)
            allows = gate.allows_drain
            kinds.append(
                Pools(nodes, providers or {}, from_files, state, allows, settings.interval, now, unbriefed)
            )
        return Term(
            settings,
            state,
            gate,
            sampler.budget,
            kinds,
            sources,
            reporter,
            inbox,
            now,
            {"peers": peers.run},
            forgets=_forgets(settings, lease, store),
        )

    engine = Engine(settings, fleet, folder, lease, store, notifier, telemetry, new_term, now)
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
