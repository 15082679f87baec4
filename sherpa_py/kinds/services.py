"""What a kind of target is given when a term begins."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import aiohttp

from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.cluster.reader import ClusterSource
from sherpa_py.cluster.sampler import Sampler
from sherpa_py.core.actuator import Actuator
from sherpa_py.core.gate import Gate
from sherpa_py.core.kind import Kind
from sherpa_py.core.target import BlockedError
from sherpa_py.kinds.providers import Providers
from sherpa_py.kinds.settings import EngineSettings
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.regions import RegionCalls
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.reporting.events.log import EventLog
from sherpa_py.signals.sources import Sources
from sherpa_py.store.view import StoreView
from sherpa_py.support.clock import SteadyClock


@dataclass(frozen=True, kw_only=True)
class Services:
    settings: EngineSettings
    now: SteadyClock
    store: StoreView
    gate: Gate
    actuator: Actuator
    events: EventLog  # for the scalings that others make
    cache: ClusterCache
    inbox: Inbox  # for a job whose targets are to be evaluated at once
    cluster: ClusterSource  # every node and all work, out of the cache
    sampler: Sampler
    sources: Sources  # of metrics
    policy_sources: Sequence[PolicySource]  # all, in the order in which they win
    operators_policies: Sequence[PolicySource]  # those that neither a job nor the API can write
    outside: aiohttp.ClientSession  # for calls to allocations; it carries no credentials
    regions: RegionCalls
    nodes: NodeCalls
    providers: Providers  # of machines
    unbriefed: bool  # the last leader had a store of its own, and may have acted a moment ago


class KindOfTarget(Kind):
    """A kind, as `KINDS` lists it. One is made for each term."""

    def __init__(self, services: Services) -> None:
        self.services = services


@contextmanager
def asking_nomad() -> Iterator[None]:
    """Makes a failure of Nomad the hold of the target that is being read."""
    try:
        yield
    except NomadError as error:
        raise BlockedError(Reason.NOMAD_FAILED, str(error)) from None
