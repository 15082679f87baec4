"""The moves of a scale-in: which removals begin, which are called off, and which end with their instance."""

from math import inf

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide import removal
from sherpa_py.kinds.pool.decide.account import Cause, listed
from sherpa_py.kinds.pool.decide.case import MOST_AT_ONCE, Case, Move
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.stored import Stage
from sherpa_py.kinds.pool.decide.zones import evenly
from sherpa_py.model.nodes import Node
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import downward
from sherpa_py.scaling.votes import asks_for_more
from sherpa_py.support.text import plural

MOST_DRAINS = 10  # nodes with work in one removal, without `fit`


def objections(case: Case) -> dict[str, Cause]:
    """By node ID, why its removal must be called off."""
    seen, stock = case.seen, case.stock
    going = removal.under_way(stock.record)
    if not going:
        return {}
    if why := _objection_to_all(case, len(going)):
        return dict.fromkeys(going, Cause(why))
    found = removal.obstacles(stock.fit, case.above_ceiling, seen, stock.census, stock.record, case.at.now)
    for name in () if case.forced else going:
        if stock.growth.needs(seen.cluster.nodes[name]):
            found.setdefault(name, Cause("the room is needed again"))
    if not found and len(removal.finished(seen.cluster, going)) == len(going) and not _to_end(case):
        return dict.fromkeys(going, Cause("the provider's zones would be uneven"))
    return found


def _objection_to_all(case: Case, going: int) -> str:
    seen = case.seen
    if case.constraints.pause or case.spec.dry_run:
        return "scaling was paused, or became a dry run"
    if not case.votes and not case.forced:
        return "no check applies at this time"
    if seen.cluster.hidden:
        return seen.cluster.hidden
    if setback := seen.setback(outward=False):
        return setback.cause
    if going > case.above_floor:
        return f"too few nodes would be left for the floor set by {case.bounds.floor_by}"
    if case.forced:
        return ""
    # `fit` says of each node whether it is needed.
    if any(asks_for_more(v, seen.count) and not isinstance(v.rule.strategy, Fit) for v in case.votes):
        return "the room is needed again"
    return "a signal is unknown" if case.unknown and case.lowest.latest == inf else ""


def finish(case: Case) -> Move | None:
    """Ends the instances of the nodes that have been drained."""
    nodes = _to_end(case)
    if not nodes:
        return None
    reason = Reason.ABOVE_CEILING if case.above_ceiling else Reason.SCALE_IN
    detail = f"no work is left on {listed(list(nodes.values()))}"
    return Move(reason, case.seen.count - len(nodes), detail, instances=tuple(nodes), prompt=True)


def _to_end(case: Case) -> dict[str, str]:
    """The nodes' names, by instance."""
    record = case.stock.record
    finished = removal.finished(case.seen.cluster, removal.under_way(record))
    names = {left.instance: left.name for left in finished.values()}
    gone = (left.instance for left in record.leaving.values() if left.stage is Stage.GONE)
    return {instance: names[instance] for instance in evenly(names, case.seen.machines, gone)}


def begin(case: Case) -> Move:
    """Starts the removals that the votes allow, or says why there are none."""
    spec, seen, stock = case.spec, case.seen, case.stock
    goal = _goal(case)
    if not goal.acts:
        return goal
    if seen.cluster.hidden:
        return Move(Reason.NO_DATA, goal.wanted, seen.cluster.hidden)
    going = len(removal.under_way(stock.record))
    most = min(seen.count - goal.wanted, case.above_floor) - going
    if most <= 0:
        return _why_still(case) or Move(Reason.AT_MIN, seen.count)
    if seen.provider_drains:
        return _leave_to_plugin(case, replace(goal, wanted=seen.count - most))
    if not stock.shrinkage.going:
        why = "no node can be spared, and `sherpa explain` says why"
        return _why_still(case) or Move(Reason.NODES_NEEDED, goal.wanted, why)
    due = {node.id: _due_at(case, node) for node in stock.shrinkage.going}
    nodes = _pick(case, [node for node in stock.shrinkage.going if due[node.id] <= case.at.now])
    nodes = nodes[: max(min(most, MOST_AT_ONCE - going), 0)]
    if not nodes:
        until = min((time for time in due.values() if time > case.at.now), default=None)
        if until is None:
            return _why_still(case) or Move(Reason.NODES_NEEDED, goal.wanted, "other nodes must go first")
        return _why_still(case) or Move(Reason.SCALE_IN_DELAY, goal.wanted, until=until)
    begins = {} if spec.dry_run else removal.begin(seen, stock.census, nodes, case.at.now)
    detail = f"{listed([node.name for node in nodes])} can go"
    return replace(goal, wanted=seen.count - len(nodes), detail=detail, begins=begins)


def _goal(case: Case) -> Move:
    """The count to head for, or why there is no lower one."""
    stock, count, ceiling = case.stock, case.at.count, case.bounds.ceiling
    if case.forced:
        return Move(Reason.ABOVE_CEILING, ceiling, prompt=True)
    if case.only_fit and case.asked and stock.shrinkage.going:
        # It wants other nodes than these, which may be in their way.
        going = len(stock.shrinkage.going) + len(removal.under_way(stock.record))
        least = count - (case.spec.max_step_in or count)
        return Move(Reason.SCALE_IN, max(count - going, least, ceiling if case.above_ceiling else 0))
    if stock.census.booting and not case.only_fit:
        return _why_still(case) or Move(Reason.STEADY, count)
    proposal = downward(case.spec, replace(case.at, coming=0), case.bounds, case.lowest)
    if not proposal:
        return _why_still(case) or Move(Reason.NO_DATA if case.unknown else Reason.STEADY, count)
    goal = Move(proposal.reason, proposal.wanted, until=proposal.until)
    if not goal.acts:
        return _why_still(case) or goal
    if stock.fit and case.above_ceiling:  # the nodes below it must wait for `unneeded_for`
        return replace(goal, wanted=max(goal.wanted, ceiling))
    return goal


def _why_still(case: Case) -> Move | None:
    """What the pool waits for, if anything."""
    stock, count = case.stock, case.at.count
    if stock.census.booting:
        return Move(Reason.BOOTING, count, f"{plural(stock.census.booting, 'instance')} on the way")
    if queued := sum(work.queued for work in stock.growth.waiting):
        return Move(Reason.NODES_NEEDED, count, f"{plural(queued, 'allocation')} can't be placed yet")
    return None


def _leave_to_plugin(case: Case, goal: Move) -> Move:
    seen, only_out = case.seen, "a plugin that picks its own nodes only scales out"
    if case.stock.fit:
        return _why_still(case) or Move(Reason.NODES_NEEDED, goal.wanted, f"with fit, {only_out}")
    if seen.others.keys() & {node.id for node in seen.members}:
        return Move(Reason.NODES_NEEDED, goal.wanted, f"while another pool shares its nodes, {only_out}")
    if not case.forced and any(map(case.stock.growth.may_use, case.stock.census.nodes)):
        return _why_still(case) or Move(Reason.NODES_NEEDED, goal.wanted, "queued work may need a node")
    return goal


def _due_at(case: Case, node: Node) -> float:
    """When its removal may begin. A ceiling is a reason not to wait for `unneeded_for`."""
    stock, due = case.stock, -inf
    if stock.fit and not case.above_ceiling:
        due = max(stock.state.unneeded_since[node.id], stock.state.watched_since) + stock.fit.unneeded_for
    if case.seen.cluster.load(node):
        due = max(due, stock.record.undone_at + removal.RESPITE)
    return due


def _pick(case: Case, due: list[Node]) -> list[Node]:
    """Empty nodes go at any time. Work is moved only while no other drain runs, and no instance boots."""
    seen, stock = case.seen, case.stock
    busy = [node for node in due if seen.cluster.load(node)]
    empty = _in_even_order(case, [node for node in due if not seen.cluster.load(node)])
    if removal.under_way(stock.record) or (stock.census.booting and not case.forced):
        return empty
    if stock.fit:
        return empty or _in_even_order(case, busy)[:1]
    left_out = {node.id for node in busy[MOST_DRAINS:]}
    return _in_even_order(case, [node for node in due if node.id not in left_out])


def _in_even_order(case: Case, nodes: list[Node]) -> list[Node]:
    by_instance = {case.stock.census.instance_of[node.id]: node for node in nodes}
    order = evenly(by_instance, case.seen.machines, removal.spoken_for(case.stock.record))
    return [by_instance[instance] for instance in order]
