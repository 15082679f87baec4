"""The last line of defence against a silent stall.

Whatever the cause, work that waits for longer than `join_timeout` is a finding, and so is a node that should
have been gone by now. Each says what the decision waits for.
"""

from collections.abc import Iterator, Mapping

from sherpa_py.kinds.pool.decide import removal
from sherpa_py.kinds.pool.decide.account import Cause, Trouble, listed, unnamed
from sherpa_py.kinds.pool.decide.case import Case, Move
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.stored import Stage, StoredPool
from sherpa_py.model.reasons import Reason
from sherpa_py.support.text import moment

_WAITS = {
    Reason.AT_MAX: "the pool is at its ceiling",
    Reason.PAUSED: "scaling is paused",
    Reason.COOLDOWN: "the pool is in cooldown",
    Reason.SCALE_IN_DELAY: "a scale-in is being waited for",
}


def surplus_since(case: Case, record: StoredPool) -> dict[str, float]:
    """By node ID, for the nodes that are being removed, and the empty ones that the policy has no use for."""
    stock, cluster = case.stock, case.seen.cluster
    if case.constraints.pause or case.spec.dry_run or case.above_floor <= 0:
        return {}
    surplus = {name for name, left in record.leaving.items() if left.stage is not Stage.GONE}
    if case.only_fit or case.lowest.latest < case.at.count:
        unneeded = (*stock.shrinkage.going, *stock.shrinkage.held, *stock.shrinkage.uneven)
        surplus.update(node.id for node in unneeded if not cluster.load(node))
    return {name: stock.state.surplus_since.get(name, case.at.now) for name in sorted(surplus)}


def troubles(case: Case, move: Move, surplus: Mapping[str, float]) -> Iterator[Trouble]:
    spec, stock, now = case.spec, case.stock, case.at.now
    if spec.dry_run:
        return
    if stock.growth.longest_wait:
        since, work = stock.growth.longest_wait
        if now - since >= (stock.fit or Fit()).join_timeout:
            wait = f"has waited for a node since {moment(since)}: {_why_no_node(case, move)}."
            cause = Cause(f"{listed([work.name])} {wait}", work.name)
            yield Trouble("work_waits", cause, f"{unnamed(1)} {wait}")

    cooldown = max(spec.cooldown_in, spec.cooldown_after_in, spec.cooldown_after_out)
    delay = spec.scale_in_delay + (stock.fit.unneeded_for if stock.fit else 0)
    allowed = cooldown + delay + case.seen.pool.drain_time + removal.GRACE
    late = {name: since for name, since in surplus.items() if now - since > allowed}
    if uneven := [node for node in stock.shrinkage.uneven if node.id in late]:
        why = "the provider would then end a busy node to even out its zones"
        yield Trouble("zones_uneven", Cause(f"{listed([node.name for node in uneven])} could go, but {why}."))
    for node in uneven:
        del late[node.id]
    if late:
        nodes = listed([case.seen.cluster.nodes[name].name for name in late])
        text = f"{nodes} could have gone since {moment(min(late.values()))}: {_why(move)}."
        yield Trouble("node_lingers", Cause(text))


def _why_no_node(case: Case, move: Move) -> str:
    if move.reason is Reason.PAUSED or move.wanted > case.at.count:
        return _why(move)
    if case.stock.census.coming:
        return "the instances that were ordered have not joined"
    if case.stock.growth.nodes and case.at.count >= case.bounds.ceiling:
        return _WAITS[Reason.AT_MAX]
    if case.stock.growth.nodes and not case.asked:
        return "no check of the policy asks for more nodes"
    return _why(move)


def _why(move: Move) -> str:
    if move.acts:
        return f"the pool is only now going to {move.wanted}"
    return _WAITS.get(move.reason) or move.detail.rstrip(".") or f"the pool is {move.reason}"
