"""Where each pool's decision leaves its standing for the other pools, for as long as this server leads."""

from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.fit import fit_of
from sherpa_py.kinds.pool.decide.peers import NOT_HEARD, NOT_HEARD_YET, Peer, Standing
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.stored import PoolCheckpoint, StoredPool
from sherpa_py.kinds.services import Services
from sherpa_py.model.keys import TargetKey
from sherpa_py.store.checkpoints import read_checkpoint

PATIENCE = 60  # seconds, beyond its interval, for which a pool that gives no decision is waited for


class _Posted(NamedTuple):
    standing: Standing
    at: float


class Standings:
    def __init__(self, services: Services) -> None:
        self.orders = 0  # made so far, by any pool
        self._services = services
        self._posted: dict[TargetKey, _Posted] = {}
        self._looked_at: dict[TargetKey, float] = {}  # when each pool last asked for its peers
        self._looking_since: dict[TargetKey, float] = {}  # without a gap
        self._known_since: dict[TargetKey, float] = {}  # when each pool's policy appeared

    def post(self, key: TargetKey, standing: Standing) -> None:
        """If the pool has begun or ceased to be relied on, the others are evaluated at once."""
        before = self._posted.get(key)
        self._posted[key] = _Posted(standing, self._services.now())
        if not before or before.standing.hindrance != standing.hindrance:
            for other in self._posted.keys() - {key}:
                self._services.inbox.put(other.job_key)

    def post_order(self, key: TargetKey, standing: Standing, nodes: int) -> None:
        self.orders += 1
        self.post(key, standing.after_ordering(nodes))

    def peers_of(self, key: TargetKey, spec: PoolSpec, others: dict[TargetKey, PoolSpec]) -> tuple[Peer, ...]:
        """Returns those of the other pools that share a plan with this one. A dry run is not relied on."""
        if not fit_of(spec):
            return ()
        now = self._services.now()
        # Whatever kept this pool from its decisions, such as a failure of Nomad, may have kept the others.
        if now - self._looked_at.get(key, -inf) > PATIENCE / 2 + self._interval(spec):
            self._looking_since[key] = now
        self._looked_at[key] = now
        self._known_since = {each: self._known_since.get(each, now) for each in (key, *others)}

        peers = []
        for other, other_spec in sorted(others.items()):
            fit = fit_of(other_spec)
            if not fit or other_spec.dry_run:
                continue
            waiting_since = max(self._looking_since[key], self._known_since[other])
            standing = self._standing_of(other, other_spec, waiting_since)
            stored = self._stored_of(other, is_heard=standing is not NOT_HEARD)
            selector = other_spec.pool.selector
            peers.append(Peer(name=other.job, fit=fit, selector=selector, stored=stored, standing=standing))
        return tuple(peers)

    def _standing_of(self, key: TargetKey, spec: PoolSpec, waiting_since: float) -> Standing:
        heard_by = self._services.now() - PATIENCE - self._interval(spec)
        posted = self._posted.get(key)
        if posted and posted.at > heard_by:
            return posted.standing
        return NOT_HEARD_YET if waiting_since > heard_by else NOT_HEARD

    def _stored_of(self, key: TargetKey, is_heard: bool) -> StoredPool:
        """Leaves out the text that may name a job, and a replacement that nothing takes further."""
        stored = read_checkpoint(self._services.store, key, PoolCheckpoint).stored
        return replace(
            stored, undone="", undone_work="", replacement=stored.replacement if is_heard else None
        )

    def _interval(self, spec: PoolSpec) -> float:
        return spec.interval or self._services.settings.interval
