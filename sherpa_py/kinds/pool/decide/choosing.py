"""Chooses a node pool's next move, taking its readings as they are.

It takes stock of nodes, instances and queued work, and lets each rule vote. A scale-out is one call. A
scale-in first becomes a removal in the stored state, which later decisions take through its stages; only its
last stage changes the count. Of the moves that are called for, the first that nothing holds back is made, so
that one which is stuck does not stop the others.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide import removal, scale_in, stalls
from sherpa_py.kinds.pool.decide.account import listed
from sherpa_py.kinds.pool.decide.case import Case, Move
from sherpa_py.kinds.pool.decide.census import Census
from sherpa_py.kinds.pool.decide.clearing import clear
from sherpa_py.kinds.pool.decide.fit import NODES_NEEDED, RESERVED
from sherpa_py.kinds.pool.decide.observation import PoolObservation, PoolState, percent_reserved
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.stock import Stock, take_stock
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.trust import undercuts_order
from sherpa_py.kinds.pool.decide.wording import account_of
from sherpa_py.model.limits import Bounds, Limit, Rank, bounds_of, lasting
from sherpa_py.model.readings import Answer, AtLeast, Unknown
from sherpa_py.model.reasons import TROUBLE, Reason
from sherpa_py.scaling.choice import Choice, Constraints
from sherpa_py.scaling.spec import Signal, Situation
from sherpa_py.scaling.votes import cast_votes, lowest_count
from sherpa_py.support.text import plural

LONGEST_HALT = 300  # seconds that one node's initializing or draining holds up a percentage policy


class PoolChoice(Choice, frozen=True):
    instances: tuple[str, ...] = ()  # that a scale-in ends


def choose(
    spec: PoolSpec,
    seen: PoolObservation,
    readings: Mapping[Signal, Answer],
    constraints: Constraints,
    state: PoolState,
    now: float,
) -> tuple[PoolChoice, PoolState]:
    count, since_scaled = seen.count, now - constraints.last_scaled
    resting = spec.resting(constraints.time_of_day)
    limits = [*constraints.limits(spec, seen), *(() if resting else _one_node_to_read(spec))]
    stated = bounds_of(*limits)
    stock = take_stock(spec, seen, state.stored, state.watch, since_scaled, now, stated)
    at = Situation(
        now,
        count,
        stock.census.booting,
        failing=stock.census.written_off + stock.census.unlisted,
        since_scaled=since_scaled,
        may_stop=spec.may_stop,
        time_of_day=constraints.time_of_day,
    )
    votes, rules = cast_votes(spec, {**readings, **_readings(seen, stock)}, at, state.rules)
    bounds = _allowing_for_the_dead(stated, stock.census)
    if any(vote.rule.signal in RESERVED.values() for vote in votes):
        bounds = _allowing_for_the_queue(bounds, seen, stock)
    lowest = state.lowest.add(lowest_count(spec, count, votes, bounds), now, spec.scale_in_delay)
    case = Case(spec, seen, stock, constraints, at, votes, bounds, stated.floor, lowest)

    move, record = _move(case)
    to = move.wanted if move.acts else count
    if to > count and not spec.dry_run:
        record = replace(record, tried=record.tried | stock.growth.on_order)
    surplus = stalls.surplus_since(case, record)
    account = account_of(seen, stock, record, now, stalls.troubles(case, move, surplus))
    watch = replace(stock.state, surplus_since=surplus, account=account)
    choice = PoolChoice(
        to, move.reason, count, move.wanted, bounds, votes, move.until, move.detail, move.instances
    )
    return choice, replace(state, stored=record, lowest=lowest, rules=rules, watch=watch)


def _readings(seen: PoolObservation, stock: Stock) -> dict[Signal, Answer]:
    going = removal.under_way(stock.record)
    change = stock.growth.nodes or -len(going) - len(stock.shrinkage.going)
    # Closing a node must not itself read as a rise in the load.
    nodes = [node for node in stock.census.nodes if node.open or node.id in going]
    percent = percent_reserved(seen.cluster, nodes, stock.census.booting)
    known = {NODES_NEEDED: float(max(seen.count + change, 0))} | {RESERVED[r]: percent[r] for r in percent}
    readings: dict[Signal, Answer] = dict.fromkeys(RESERVED.values(), Unknown("the pool has no ready node"))
    hidden = seen.cluster.hidden
    return readings | {signal: AtLeast(value, hidden) if hidden else value for signal, value in known.items()}


def _one_node_to_read(spec: PoolSpec) -> Iterator[Limit]:
    if spec.rules and all(rule.signal in RESERVED.values() for rule in spec.rules):
        yield Limit(Rank.NEED, "a query that can't be read on an empty pool", 1)


def _allowing_for_the_dead(bounds: Bounds, census: Census) -> Bounds:
    """The floor is a number of nodes, so instances that give none come on top of it."""
    if not bounds.floor or not census.written_off:
        return bounds
    cause = f"{bounds.floor_by}, plus {plural(census.written_off, 'instance')} without a node"
    return _with_floor(bounds, bounds.floor + census.written_off, cause)


def _allowing_for_the_queue(bounds: Bounds, seen: PoolObservation, stock: Stock) -> Bounds:
    """With no node open there is no percentage, so the queue must speak for itself."""
    if stock.fit or not stock.growth.nodes or any(node.open for node in stock.census.nodes):
        return bounds
    return _with_floor(bounds, seen.count + stock.growth.nodes, "queued work that no node is open for")


def _with_floor(bounds: Bounds, floor: int, cause: str) -> Bounds:
    floor = min(floor, bounds.ceiling)
    return replace(bounds, floor=floor, floor_by=cause) if floor > bounds.floor else bounds


def _move(case: Case) -> tuple[Move, StoredPool]:
    seen, record, now = case.seen, case.stock.record, case.at.now
    if call := seen.call:
        if call.error:
            return Move(Reason.UNSETTLED, call.count, call.error), record
        return Move(
            Reason.UNREADY, call.count, f"the provider's change to {call.count} is not over yet"
        ), record
    if causes := scale_in.objections(case):
        # Nothing is ordered yet, since the nodes that are put back may be enough.
        why = next(iter(causes.values()))
        detail = "a removal was called off" if why.work else why.text
        return _held(case, Move(Reason.NODES_NEEDED, seen.count, detail)), removal.call_off(
            record, causes, now
        )

    record = removal.drain_closed(record, seen.cluster, now)
    beginning = scale_in.begin(case)
    # Clearing that fails holds back removals, so it must not take their turn each time.
    clearing = None if _held(case, beginning).acts else clear(case)
    called_for = [scale_in.finish(case), clearing, _scale_out(case), beginning]
    moves = [_held(case, move) for move in called_for if move]
    move = next((move for move in moves if move.acts), moves[0])
    record = replace(record, leaving=record.leaving | move.begins)
    if move.begins:
        return _draining(case, record, "has begun"), record
    if removal.under_way(record) and not move.acts and move.reason not in (*TROUBLE, Reason.UNREADY):
        return _draining(case, record, "is at its drain"), record
    return move, record


def _scale_out(case: Case) -> Move | None:
    count, bounds, wanted = case.at.count, case.bounds, case.asked
    queued = sum(work.queued for work in case.stock.growth.waiting)
    detail = f"{plural(queued, 'allocation')} can't be placed" if queued else ""
    if count < bounds.floor:
        move = Move(Reason.BELOW_FLOOR, bounds.floor, prompt=True)
    elif wanted is None or case.forced:
        return None
    elif count >= bounds.ceiling:
        return Move(Reason.AT_MAX, wanted, detail)
    else:
        step = case.spec.max_step_out or wanted
        move = Move(Reason.SCALE_OUT, min(wanted, bounds.ceiling, count + step), detail)
    if undercuts_order(case.seen, move.wanted, case.at.now):
        why = f"the provider was set to {case.seen.last_order.count}, and its status does not show that"
        return Move(Reason.UNSETTLED, move.wanted, why)
    return move


def _held(case: Case, move: Move) -> Move:
    """The move, unless something outside the load stands in its way."""
    seen, now, wanted = case.seen, case.at.now, move.wanted
    outward = wanted > seen.count
    if pause := case.constraints.pause:
        return Move(Reason.PAUSED, wanted, lasting(pause), pause.until)
    setback = seen.setback(outward)
    if not setback and not move.acts:  # it stands in no move's way, but is the thing to know
        setback = seen.setback(not outward)
    if setback:
        return Move(setback.reason, wanted, setback.cause, setback.until)
    if seen.machines.unready:
        return Move(Reason.UNREADY, wanted, seen.machines.unready)
    if not move.acts or move.prompt:
        return move
    if halt := _halt(case):
        return Move(Reason.UNREADY, wanted, halt)
    if until := case.constraints.cooldown_ends(case.spec, outward, now):
        return Move(Reason.COOLDOWN, wanted, until=until)
    return move


def _halt(case: Case) -> str:
    """A percentage means little while nodes come and go. Packing allows for both."""
    pool, stock = case.seen.pool, case.stock
    if stock.fit:
        return ""
    for name, since in stock.state.unsteady_since.items():
        node = case.seen.cluster.nodes[name]
        if name in stock.record.leaving or case.at.now - since >= LONGEST_HALT:
            continue
        if node.draining and pool.waits_for_drains:
            return f"the node {listed([node.name])} is draining"
        if node.status == "initializing" and pool.waits_for_init:
            return f"the node {listed([node.name])} is initializing"
    return ""


def _draining(case: Case, record: StoredPool, stage: str) -> Move:
    going, pool = removal.under_way(record).values(), case.seen.pool
    detail = f"the removal of {listed([left.name for left in going])} {stage}"
    until = max(left.since for left in going) + pool.drain_time if pool.drain_deadline else None
    return Move(Reason.DRAINING, case.seen.count - len(going), detail, until)
