"""A pool's findings, and its sections of `explain`."""

from collections.abc import Iterable, Iterator

from sherpa_py.kinds.pool.decide.account import Account, Cause, Trouble, listed, unnamed
from sherpa_py.kinds.pool.decide.growth import Growth
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.packing import UNLIMITED
from sherpa_py.kinds.pool.decide.removal import RESPITE
from sherpa_py.kinds.pool.decide.stock import Stock
from sherpa_py.kinds.pool.decide.stored import Stage, StoredPool
from sherpa_py.model.decision import Finding
from sherpa_py.support.text import moment, plural, quoted

_STAGES = {
    Stage.CLOSE: "Being made ineligible",
    Stage.DRAIN: "Being drained",
    Stage.GONE: "Removed, and not yet down in Nomad",
    Stage.UNDO: "Being put back",
}


def account_of(
    seen: PoolObservation, stock: Stock, record: StoredPool, now: float, stalls: Iterable[Trouble] = ()
) -> Account:
    of_machines = (Trouble(kind, Cause(text)) for kind, text in _of_machines(seen, stock))
    return Account(
        troubles=(*_never_fits(stock.growth), *of_machines, *_drain_undone(record, now), *stalls),
        nodes=list(_nodes(seen, stock)),
        staying=[(seen.cluster.nodes[node].name, why) for node, why in stock.shrinkage.staying.items()],
        queue=list(_queue(stock.growth)),
        removal=list(_removal(record)),
    )


def findings(seen: PoolObservation, stock: Stock, record: StoredPool, now: float) -> Iterator[Finding]:
    """Those that need no decision, for a reader who may know of every job."""
    return account_of(seen, stock, record, now).findings(unreadable=())


def _never_fits(growth: Growth) -> Iterator[Trouble]:
    if not growth.hopeless:
        return
    (work, why), *rest = growth.hopeless
    others = f" The same goes for {plural(len(rest), 'other group')}." if rest else ""
    cause = Cause(f"No node is ordered for {listed([work.name])}: {why}.{others}", work.name)
    yield Trouble("never_fits", cause, f"No node is ordered for {unnamed(1)}.{others}")


def _of_machines(seen: PoolObservation, stock: Stock) -> Iterator[tuple[str, str]]:
    census, machines = stock.census, seen.machines
    if machines.launch_error and (stock.record.short_since is not None or stock.growth.nodes):
        yield "launch_failed", f"The provider could not launch an instance: {machines.launch_error}."
    if census.overdue:
        yield "not_joined", f"No node has joined in time for {listed(census.overdue)}."
    elif census.unlisted:
        yield "not_joined", f"{plural(census.unlisted, 'instance')} ordered, and overdue."
    if census.unmatched:
        key = quoted(seen.id_key) if seen.id_key else "name"
        nodes = f"No single instance matches {listed([node.name for node in census.unmatched])} by {key}"
        yield "unmatched", f"{nodes}; check node_id_key. Such nodes stay, and no instance is replaced."
    elif census.astray:
        yield (
            "unmatched",
            f"{listed(census.astray)} joined Nomad outside the pool; check the pool's selector.",
        )
    elif census.doubted:
        node = quoted(stock.record.lookalikes[census.doubted[0]], 200)
        doubt = f"{listed(census.doubted)} may have joined as another node, such as {node}"
        yield "unmatched", f"{doubt}; check node_id_key and the pool's selector. Such instances stay."
    if census.disconnected:
        nodes = listed([node.name for node in census.disconnected])
        yield "node_down", f"Nomad has long had no word from {nodes}. A disconnected node is never ended."
    if census.lost:
        until = "which stays until the ceiling leaves no other place"
        if {*census.lost} <= {*stock.record.kept}:
            until = "which stays, as it is ineligible or has keep_node"
        yield "node_down", f"Nomad has lost the node of {listed(census.lost)}, {until}."
    if shared := [node for node in census.nodes if node.id in seen.others]:
        pools, names = sorted({seen.others[node.id] for node in shared}), [node.name for node in shared]
        yield "overlap", f"The pool {listed(pools)} selects {listed(names)} too, so neither removes it."
    if seen.cluster.hidden:
        yield "hidden_work", f"No node is removed: {seen.cluster.hidden}."


def _drain_undone(record: StoredPool, now: float) -> Iterator[Trouble]:
    if now < record.undone_at + RESPITE:
        when = f"A drain was called off at {moment(record.undone_at)}"
        cause = Cause(f"{when}: {record.undone}.", record.undone_work)
        yield Trouble("drain_undone", cause, f"{when}, for {unnamed(1)}.")


def _queue(growth: Growth) -> Iterator[tuple[int, Cause]]:
    for work, why in growth.hopeless:
        yield work.queued, Cause(f"{listed([work.name])} gets no node for {work.queued}: {why}.", work.name)
    for work in growth.waiting:
        yield work.queued, Cause(f"{listed([work.name])} waits for room for {work.queued}.", work.name)


def _removal(record: StoredPool) -> Iterator[str]:
    for stage, text in _STAGES.items():
        if names := [left.name for left in record.leaving.values() if left.stage is stage]:
            yield f"{text}: {listed(names)}."


def _nodes(seen: PoolObservation, stock: Stock) -> Iterator[str]:
    census, new = stock.census, stock.new.expected
    yield (
        f"The provider is set to {seen.count}. The pool has {plural(len(census.nodes), 'node')}, "
        f"and {census.booting} on the way."
    )
    if stock.fit and max(new.size.cpu, new.size.memory) < UNLIMITED:
        left = f"system jobs leave {new.free.cpu} and {new.free.memory}"
        most = (
            f" It takes {plural(new.max_allocations, 'allocation')} at most." if new.max_allocations else ""
        )
        yield f"A new node has {new.size.cpu} MHz and {new.size.memory} MiB; {left}.{most}"
    elif stock.fit:
        yield "The size of a new node is not known yet; node_cpu and node_memory would give it."
    if going := stock.shrinkage.going:
        since = min(stock.state.unneeded_since[node.id] for node in going) if stock.fit else None
        first = f", the first since {moment(since)}" if since else ""
        yield f"{listed([node.name for node in going])} could go{first}."
