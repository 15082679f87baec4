"""The decision for a node pool, a pure function.

It takes stock of nodes, instances and queued work, and lets each rule vote. A scale-out is one call. A
scale-in first becomes a removal in the stored state, which later decisions take through its stages; only its
last stage changes the count.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.group.direction import downward
from sherpa_py.decide.limits import Bounds, Limit, Rank, bounds_of
from sherpa_py.decide.model import Constraints, ControllerState, Decision, Window
from sherpa_py.decide.pool import removal
from sherpa_py.decide.pool.fit import NODES_NEEDED, RESERVED
from sherpa_py.decide.pool.observation import PoolObservation, percent_reserved, state_of
from sherpa_py.decide.pool.stock import Stock, take_stock
from sherpa_py.decide.pool.stored import PoolRecord, Stage
from sherpa_py.decide.pool.wording import details, findings, listed
from sherpa_py.decide.readings import Answer, AtLeast, Unknown
from sherpa_py.decide.reasons import ACTIONS, Reason
from sherpa_py.decide.spec import Signal, Situation, Spec, Vote
from sherpa_py.decide.votes import asks_for_more, cast_votes, lowest_count
from sherpa_py.decide.wording import lasting
from sherpa_py.support.text import plural

MOST_AT_ONCE = 50  # nodes in one removal, whose record must fit in any store
MOST_DRAINS = 10  # of those, the ones with work


class Move(Struct, frozen=True):
    reason: Reason
    wanted: int
    detail: str = ""
    until: float | None = None
    instances: tuple[str, ...] = ()  # to remove now
    record: PoolRecord | None = None  # if it changes


class _Case(Struct, frozen=True):
    """All that a move is chosen on."""

    spec: Spec
    seen: PoolObservation
    stock: Stock
    constraints: Constraints
    at: Situation
    votes: Sequence[Vote]
    bounds: Bounds
    lowest: Window

    @property
    def forced(self) -> bool:
        return self.bounds.forced and self.at.count > self.bounds.ceiling

    @property
    def asked(self) -> int | None:
        return max((v.wants or 0 for v in self.votes if asks_for_more(v, self.at.count)), default=None)

    @property
    def unknown(self) -> bool:
        return any(isinstance(vote.value, Unknown) for vote in self.votes)


def decide(
    spec: Spec,
    seen: PoolObservation,
    readings: Mapping[Signal, Answer],
    constraints: Constraints,
    state: ControllerState,
    now: float,
) -> tuple[Decision, ControllerState]:
    count, before = seen.count, state_of(state.own)
    since_scaled = now - constraints.last_scaled
    stock = take_stock(spec, seen, state.stored.pool or PoolRecord(), before, since_scaled, now)
    at = Situation(
        now,
        count,
        stock.census.booting,
        since_scaled=since_scaled,
        may_stop=spec.may_stop,
        time_of_day=constraints.time_of_day,
    )
    votes, rules = cast_votes(spec, {**readings, **_readings(seen, stock)}, at, state.rules)
    bounds = bounds_of(*constraints.limits, *(() if spec.resting(at.time_of_day) else _needs(spec)))
    lowest = state.lowest.add(lowest_count(spec, count, votes, bounds), now, spec.scale_in_delay)
    case = _Case(spec, seen, stock, constraints, at, votes, bounds, lowest)

    move = _move(case)
    record, ordered = move.record or stock.record, before.ordered
    to = move.wanted if move.reason in ACTIONS else count
    if to > count and not spec.dry_run:
        record, ordered = replace(record, tried=record.tried | stock.growth.on_order), to
    elif not seen.call and (ordered != count or record.short_since is None):
        ordered = None
    own = replace(
        stock.state,
        ordered=ordered,
        findings=tuple(findings(seen, stock, record, now)),
        details=details(seen, stock, record),
    )
    decision = Decision(to, move.reason, count, move.wanted, bounds, votes, move.until, detail=move.detail)
    stored = replace(state.stored, pool=record if record != PoolRecord() else None)
    state = replace(state, stored=stored, lowest=lowest, rules=rules, own=own)
    return replace(decision, instances=move.instances), state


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


def _needs(spec: Spec) -> Iterator[Limit]:
    if spec.rules and all(rule.signal in RESERVED.values() for rule in spec.rules):
        yield Limit(Rank.NEED, "a query that can't be read on an empty pool", 1)


def _move(case: _Case) -> Move:
    seen, record, now = case.seen, case.stock.record, case.at.now
    if call := seen.call:
        if not call.error:
            return Move(Reason.UNREADY, call.count, f"the provider's change to {call.count} is not over yet")
        return Move(Reason.UNSETTLED, call.count, call.error)
    if removal.under_way(record):
        if not (why := _objection(case)):
            return _go_on(case)
        record = removal.call_off(record, why, now)
        move = _held(case, _upward(case) or Move(Reason.NODES_NEEDED, seen.count, why))
        return replace(move, record=record)
    return _held(case, _upward(case) or _replacement(case) or _downward(case))


def _upward(case: _Case) -> Move | None:
    count, bounds, wanted = case.at.count, case.bounds, case.asked
    if count < bounds.floor:
        return Move(Reason.BELOW_FLOOR, bounds.floor)
    if wanted is None or case.forced:
        return None
    queued = sum(work.queued for work in case.stock.growth.waiting)
    detail = f"{plural(queued, 'allocation')} can't be placed" if queued else ""
    if count >= bounds.ceiling:
        return Move(Reason.AT_MAX, wanted, detail)
    return Move(
        Reason.SCALE_OUT, min(wanted, bounds.ceiling, count + (case.spec.max_step_out or wanted)), detail
    )


def _replacement(case: _Case) -> Move | None:
    """Removes our instances that never joined. If they are still needed, the next decision orders others."""
    seen, stock = case.seen, case.stock
    doubtful = stock.census.unmatched or seen.cluster.hidden
    above_floor = seen.count - (seen.machines.floor or 0)
    if not (case.votes and stock.fit) or doubtful or seen.provider_drains or above_floor <= 0:
        return None
    ours = {*stock.record.ours} - seen.machines.protected - seen.removed.keys()
    names = [name for name in stock.census.overdue if name in ours][: min(above_floor, MOST_AT_ONCE)]
    if not names:
        return None
    detail = f"{listed(names)} did not join in time"
    return Move(Reason.SCALE_IN, seen.count - len(names), detail, instances=tuple(names))


def _downward(case: _Case) -> Move:
    spec, seen, stock, count, now = case.spec, case.seen, case.stock, case.at.count, case.at.now
    proposal = downward(spec, replace(case.at, coming=0), case.bounds, case.lowest)
    if case.forced:
        reason, wanted = Reason.ABOVE_CEILING, case.bounds.ceiling
    elif stock.census.booting:
        return Move(Reason.BOOTING, count, f"{plural(stock.census.booting, 'instance')} on the way")
    elif waiting := [work.name for work in stock.growth.waiting]:
        return Move(Reason.NODES_NEEDED, count, f"{listed(waiting)} can't be placed yet")
    elif not proposal:
        return Move(Reason.NO_DATA if case.unknown else Reason.STEADY, count)
    elif proposal.reason not in ACTIONS:
        return Move(proposal.reason, proposal.wanted, until=proposal.until)
    else:
        reason, wanted = proposal.reason, proposal.wanted
    if seen.cluster.hidden:
        return Move(Reason.NO_DATA, wanted, seen.cluster.hidden)
    if seen.provider_drains:
        if stock.fit or seen.others.keys() & {node.id for node in seen.members}:
            why = "with fit" if stock.fit else "while another pool shares its nodes"
            return Move(
                Reason.NODES_NEEDED, wanted, f"{why}, a plugin that picks its own nodes only scales out"
            )
        return Move(reason, wanted)

    # A ceiling is a reason to remove any node whose work has room, and at once.
    patient = stock.fit if count <= case.bounds.ceiling else None
    able = stock.shrinkage.going if patient or not stock.fit else stock.any_with_room(seen)
    if not able:
        return Move(Reason.NODES_NEEDED, wanted, "no node can be spared, and `sherpa explain` says why")
    if patient:
        ripe_at = {node.id: stock.state.unneeded_since[node.id] + patient.unneeded_for for node in able}
        if not (able := [node for node in able if ripe_at[node.id] <= now]):
            return Move(Reason.SCALE_IN_DELAY, wanted, until=min(ripe_at.values()))
    elif stock.fit:
        wanted = max(wanted, case.bounds.ceiling)
    able = able[: min(count - wanted, MOST_AT_ONCE)]
    busy = [node.id for node in able if seen.cluster.load(node)]
    if now < (until := stock.record.undone_at + removal.RESPITE) and len(busy) == len(able):
        return Move(Reason.SCALE_IN_DELAY, wanted, until=until)
    drains = 0 if now < until else MOST_DRAINS if not stock.fit else int(len(busy) == len(able))
    nodes = [node for node in able if node.id not in busy[drains:]]
    leaving = stock.record.leaving | removal.begin(seen, stock.census, nodes, now)
    record = None if spec.dry_run else replace(stock.record, leaving=leaving)
    return Move(reason, count - len(nodes), f"{listed([n.name for n in nodes])} can go", record=record)


def _held(case: _Case, move: Move) -> Move:
    """The move, unless something outside the load stands in its way."""
    seen, now, wanted = case.seen, case.at.now, move.wanted
    outward, acts = wanted > seen.count, move.reason in ACTIONS
    if pause := case.constraints.pause:
        return Move(Reason.PAUSED, wanted, lasting(pause), pause.until)
    if (setback := seen.setback) and (not acts or outward == setback.outward):
        return Move(setback.reason, wanted, setback.cause, setback.until)
    if unready := seen.machines.unready or (_halt(case) if acts else ""):
        return Move(Reason.UNREADY, wanted, unready)
    urgent = move.reason is Reason.BELOW_FLOOR or case.forced or move.instances
    if acts and not urgent and (until := case.constraints.cooldown_ends(case.spec, outward, now)):
        return Move(Reason.COOLDOWN, wanted, until=until)
    if move.record:
        return _draining(case, move.record, "has begun")
    return move


def _halt(case: _Case) -> str:
    """A percentage means little while nodes come and go. Packing allows for both."""
    pool = case.seen.pool
    for node in () if case.stock.fit else case.stock.census.nodes:
        if node.draining and pool.waits_for_drains:
            return f"the node {listed([node.name])} is draining"
        if node.status == "initializing" and pool.waits_for_init:
            return f"the node {listed([node.name])} is initializing"
    return ""


def _objection(case: _Case) -> str:
    """Why the removal under way must be called off."""
    seen, stock = case.seen, case.stock
    going = removal.under_way(stock.record)
    if case.constraints.pause or case.spec.dry_run:
        return "scaling was paused, or became a dry run"
    if not case.votes and not case.forced:
        return "no check applies at this time"
    if seen.cluster.hidden:
        return seen.cluster.hidden
    if seen.setback and not seen.setback.outward:
        return seen.setback.cause
    patient = stock.fit if seen.count <= case.bounds.ceiling else None
    if why := removal.obstacle(patient, seen, stock.census, going, case.at.now):
        return why
    if seen.count - len(going) < case.bounds.floor:
        return f"the floor set by {case.bounds.floor_by} has risen"
    if not case.forced and (case.asked or stock.growth.waiting):
        return "the room is needed again"
    return "a signal is unknown" if case.unknown and case.lowest.latest == inf and not case.forced else ""


def _go_on(case: _Case) -> Move:
    seen, record = case.seen, case.stock.record
    going = removal.under_way(record)
    if any(left.stage is Stage.CLOSE for left in going.values()):
        leaving = record.leaving | removal.drain(seen.cluster, going, case.at.now)
        return _draining(case, replace(record, leaving=leaving), "is at its drain")
    if not removal.has_moved(seen.cluster, going):
        return _draining(case, record, "is at its drain")
    if seen.machines.unready:
        return Move(Reason.UNREADY, seen.count - len(going), seen.machines.unready)
    detail = f"no work is left on {listed([left.name for left in going.values()])}"
    instances = tuple(left.instance for left in going.values())
    reason = Reason.ABOVE_CEILING if seen.count > case.bounds.ceiling else Reason.SCALE_IN
    return Move(reason, seen.count - len(going), detail, instances=instances)


def _draining(case: _Case, record: PoolRecord, stage: str) -> Move:
    going = removal.under_way(record).values()
    detail = f"the removal of {listed([left.name for left in going])} {stage}"
    until = max(left.since for left in going) + case.seen.pool.drain_deadline
    return Move(Reason.DRAINING, case.seen.count - len(going), detail, until, record=record)
