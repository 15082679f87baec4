"""A pool's findings, and its sections of `explain`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sherpa_py.decide.model import Finding
from sherpa_py.decide.pool.observation import PoolObservation
from sherpa_py.decide.pool.packing import UNLIMITED
from sherpa_py.decide.pool.removal import RESPITE
from sherpa_py.decide.pool.stock import Stock
from sherpa_py.decide.pool.stored import PoolRecord, Stage
from sherpa_py.support.text import moment, plural, quoted

NAMED = 3
LINES = 20
_STAGES = {
    Stage.CLOSE: "Being made ineligible",
    Stage.DRAIN: "Being drained",
    Stage.GONE: "Removed, and not yet down in Nomad",
    Stage.UNDO: "Being put back",
}


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name, 200) for name in names[:NAMED])
    return f"{shown} and {len(names) - NAMED} more" if len(names) > NAMED else shown


def findings(seen: PoolObservation, stock: Stock, record: PoolRecord, now: float) -> Iterator[Finding]:
    census = stock.census
    if hopeless := stock.growth.hopeless:
        work, why = hopeless[0]
        others = f" The same goes for {plural(len(hopeless) - 1, 'other group')}." if hopeless[1:] else ""
        yield Finding("never_fits", f"No node is ordered for {listed([work.name])}: {why}.{others}")
    if census.overdue:
        yield Finding("not_joined", f"No node has joined in time for {listed(census.overdue)}.")
    elif census.unlisted:
        yield Finding("not_joined", f"{plural(census.unlisted, 'instance')} ordered, and overdue.")
    if census.unmatched or census.astray:
        key = quoted(seen.id_key) if seen.id_key else "name"
        nodes = f"No single instance matches {listed([n.name for n in census.unmatched])} by {key}"
        text = f"{nodes}; check node_id_key. Such nodes stay, and no instance is replaced."
        astray = f"{listed(census.astray)} joined Nomad outside the pool; check the pool's selector."
        yield Finding("unmatched", text if census.unmatched else astray)
    if census.lost:
        yield Finding("node_down", f"Nomad has lost the node of {listed(census.lost)}, which is left alone.")
    if shared := [node for node in census.nodes if node.id in seen.others]:
        pools, names = sorted({seen.others[n.id] for n in shared}), [node.name for node in shared]
        yield Finding(
            "overlap", f"The pool {listed(pools)} selects {listed(names)} too, so neither removes it."
        )
    if seen.cluster.hidden:
        yield Finding("hidden_work", f"No node is removed: {seen.cluster.hidden}.")
    if now < record.undone_at + RESPITE:
        yield Finding(
            "drain_undone", f"A drain was called off at {moment(record.undone_at)}: {record.undone}."
        )


def details(seen: PoolObservation, stock: Stock, record: PoolRecord) -> dict[str, list[str]]:
    growth = stock.growth
    queue = [f"{listed([work.name])} waits for room for {work.queued}." for work in growth.waiting[:LINES]]
    queue += [f"{listed([w.name])} gets no node for {w.queued}: {why}." for w, why in growth.hopeless[:LINES]]
    removal = [
        f"{text}: {listed(names)}."
        for stage, text in _STAGES.items()
        if (names := [left.name for left in record.leaving.values() if left.stage is stage])
    ]
    return {"Nodes": list(_nodes(seen, stock)), "Queued work": queue, "Removal": removal}


def _nodes(seen: PoolObservation, stock: Stock) -> Iterator[str]:
    census, size = stock.census, stock.new.size
    yield (
        f"The provider is set to {seen.count}. The pool has {plural(len(census.nodes), 'node')}, "
        f"and {census.booting} on the way."
    )
    if stock.fit and size and max(size.cpu, size.memory) < UNLIMITED:
        cpu, memory, _ = stock.new.free
        yield f"A new node has {size.cpu} MHz and {size.memory} MiB; system jobs leave {cpu} and {memory}."
    elif stock.fit:
        yield "The size of a new node is not known yet; node_cpu and node_memory would give it."
    if going := [node.name for node in stock.shrinkage.going]:
        since = min(stock.state.unneeded_since.values(), default=None)
        yield f"{listed(going)} could go{f', the first since {moment(since)}' if since else ''}."
    by_cause = defaultdict(list)
    for node, why in stock.shrinkage.staying.items():
        by_cause[why].append(seen.cluster.nodes[node].name)
    yield from (f"{listed(names)} must stay: {why}." for why, names in list(by_cause.items())[:LINES])
