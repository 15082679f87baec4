"""Puts the plan into words: what the pools cost, and why work goes to one pool and not to another."""

from collections.abc import Iterator, Sequence

from sherpa_py.kinds.pool.decide.constraints import judge
from sherpa_py.kinds.pool.decide.plan import Plan
from sherpa_py.kinds.pool.decide.suppliers import Supplier
from sherpa_py.model.nodes import Work
from sherpa_py.support.text import figure, plural, quoted

MOST_RIVALS = 3  # pools that one sentence gives a reason for


def cost_of(supplier: Supplier) -> float | None:
    """Returns what the pool's instances cost an hour, if that is known."""
    if supplier.fit.node_price is None or supplier.standing.instances is None:
        return None
    return supplier.fit.node_price * supplier.standing.instances


def pool_lines(suppliers: Sequence[Supplier]) -> Iterator[str]:
    """Yields a line for each pool, in the order in which they get work. A pool alone needs a price for it."""
    costs = [cost for cost in map(cost_of, suppliers) if cost is not None]
    if len(suppliers) < 2 and not costs:
        return
    for supplier in sorted(suppliers, key=lambda each: (each.rank, each.fit.node_price or 0, each.name)):
        yield _pool_line(supplier)
    if len(costs) > 1:
        which = "the pools" if len(costs) == len(suppliers) else "those with a price"
        yield f"Together {which} cost {_money(sum(costs))} an hour."


def _pool_line(supplier: Supplier) -> str:
    standing = supplier.standing
    price = supplier.fit.node_price
    line = f"{quoted(supplier.name)} has the priority {supplier.fit.priority}"
    line += ", and no price" if price is None else f", and a node costs {_money(price)} an hour"
    if standing.instances is not None:
        line += f". It has {plural(standing.instances, 'instance')}"
    if (cost := cost_of(supplier)) is not None:
        line += f", for {_money(cost)} an hour"
    if standing.hindrance:
        line += f". Other pools go first: {standing.hindrance}"
    return f"{line}."


def _money(amount: float) -> str:
    return figure(amount, digits=6)


def concerns(work: Work, supplier: Supplier) -> bool:
    """Work that a pool's selector rules out is never mentioned with it."""
    return judge(work.shape.demands, supplier.new_node.stated.traits).meets is not False


def why_here(work: Work, plan: Plan, suppliers: Sequence[Supplier]) -> str:
    """Returns why the first supplier gets this work and the others don't, as sentences to add to a line."""
    own, *others = suppliers
    pools = plan.pools_of(work)
    rivals = [other for other in others if other.name not in pools and concerns(work, other)]
    rivals.sort(key=lambda rival: (rival.rank, rival.name))
    sentences = [
        f" Not {quoted(rival.name)}: {_why_not(rival, own, work, plan)}." for rival in rivals[:MOST_RIVALS]
    ]
    return "".join(sentences)


def why_elsewhere(work: Work, plan: Plan, suppliers: Sequence[Supplier]) -> str:
    """Returns where the work goes that the first supplier does not get, and why, or "" if none does."""
    own, *others = suppliers
    pools = plan.pools_of(work)
    takers = [other for other in others if other.name in pools]
    if not takers or pools[own.name] >= work.queued or not concerns(work, own):
        return ""
    shares = ", ".join(f"{pools[taker.name]} to {quoted(taker.name)}" for taker in takers)
    return f"{shares}. Not {quoted(own.name)}: {_why_not(own, takers[0], work, plan)}."


def _why_not(pool: Supplier, chosen: Supplier, work: Work, plan: Plan) -> str:
    """Returns why the work goes to the chosen pool and not to this one, which "it" stands for."""
    winner = quoted(chosen.name)
    if chosen.name in plan.on_nodes.get(work.name, ()):
        return f"{winner} has room already"
    if misfit := pool.template.why_misfit(work):
        return misfit
    if pool.has_given_up_on(work):
        return "Nomad did not place such work on its empty node"
    if pool.standing.hindrance:
        return pool.standing.hindrance
    if chosen.name in plan.on_the_way.get(work.name, ()):
        return f"{winner} has nodes on the way"
    if plan.orders.get(pool.name, 0) >= pool.standing.can_order:
        return "it is at its ceiling"
    if work.shape.devices and chosen.template.device_count and not pool.template.device_count:
        return "its nodes are not known to have the devices"
    if pool.fit.priority < chosen.fit.priority:
        return f"{winner} has the higher priority"
    if pool.rank.is_unsized and not chosen.rank.is_unsized:
        return "the size of its nodes is not known"
    if pool.rank.is_unpriced and not chosen.rank.is_unpriced:
        return "it has no node_price"
    if chosen.rank.is_unpriced:
        return f"the nodes of {winner} would hold the queued work, and waste no more room"
    return f"the nodes of {winner} would hold the queued work, and cost no more"
