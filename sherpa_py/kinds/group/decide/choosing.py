"""Chooses a task group's count, taking its readings as they are. The simulator calls this too.

It goes in one direction: take stock of what is on the way or failing, let each rule vote, work out the
bounds, propose a count, and then let pauses, cooldowns, deployments and drains hold it.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from sherpa_py.kinds.group.decide import traffic, unwritten_bounds
from sherpa_py.kinds.group.decide.direction import GroupCase, GroupChoice, upward, why_still
from sherpa_py.kinds.group.decide.federation import Counts
from sherpa_py.kinds.group.decide.forecast import having_seen, looking_ahead
from sherpa_py.kinds.group.decide.graceful import gracefully
from sherpa_py.kinds.group.decide.heap import discounted
from sherpa_py.kinds.group.decide.kills import scale_in_waits_until
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.peers import described
from sherpa_py.kinds.group.decide.progress import LOWERED_REPORTED_FOR, blind_at_zero, since, take_stock
from sherpa_py.kinds.group.decide.regions import own_parts, region_floor, take_note
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState, MemoryStep
from sherpa_py.kinds.group.decide.stored import MadeUp, StoredGroup
from sherpa_py.model.gateways import REPORT_EVERY
from sherpa_py.model.limits import Bounds, Limit, Rank, bounds_of, lasting
from sherpa_py.model.readings import Answer, Unknown
from sherpa_py.model.reasons import ACTIONS, Reason
from sherpa_py.scaling import ceiling
from sherpa_py.scaling.choice import Constraints, Proposal, downward
from sherpa_py.scaling.spec import CPU, IN_FLIGHT, Role, Signal, Vote
from sherpa_py.scaling.votes import asks_for_more, blindness, cast_votes, lowest_count
from sherpa_py.support.text import duration, plural, quoted

REQUEST_OUTLASTS_DRAIN_BY = 600  # seconds, for a deployment or a change of leader to pass
_INCOMPLETE_FILE = "a policy file that may be incomplete"


def choose(
    spec: GroupSpec,
    seen: GroupObservation,
    readings: Mapping[Signal, Answer],
    constraints: Constraints,
    before: GroupState,
    now: float,
) -> tuple[GroupChoice, GroupState]:
    """What an enabled policy makes of a group now, and the state to pass in next time."""
    at, state = take_stock(spec, seen, constraints, before, now)
    if seen.federation or state.stored.regions:
        readings, state = _among_regions(spec, seen, readings, state, now)
    if seen.traffic:
        readings = {**readings, IN_FLIGHT: seen.traffic.in_flight}
    votes, rules = cast_votes(spec, {**readings, **seen.readings}, at, state.rules)
    if heap := state.stored.fixed_heap:
        votes = tuple(discounted(vote, heap, seen.count) for vote in votes)

    limits = unwritten_bounds.fitted(constraints.limits(spec, seen), spec, seen.count, state.stored)
    if spec.forecast:
        forecast = looking_ahead(spec, state.forecast, seen.past, now)
        limits.append(forecast.outlook.limit)
        state = replace(state, forecast=having_seen(forecast, votes, seen.census.startup))

    if seen.traffic:
        limits += traffic.floor_of(spec, seen.traffic, seen.count, seen.started_ago(now))

    # Without a gateway, no request would reach a group that was woken for lack of one.
    blind = blindness(seen.count, votes if seen.count else _without_requests(votes))
    unknown_since = since(state.unknown_since, blind, now)
    if unknown_since is None or now - unknown_since < spec.fallback_after:
        blind = None
    if unwritten_bounds.is_left_at_zero(spec, seen.count, state.stored):
        blind = None
    stored = _without_stale_restore(spec, constraints, state.stored, now)
    if not seen.count or stored.blind_at_zero:
        stored = replace(stored, blind_at_zero=blind_at_zero(spec, seen.count, readings, stored, bool(blind)))
    if spec.ceiling_query or stored.ceiling:
        stored = replace(stored, ceiling=ceiling.latest_known(spec, readings, stored.ceiling))
        limits += ceiling.limits(spec, stored.ceiling, seen.count)
    bounds = bounds_of(*limits, *_floors(spec, seen, stored, blind))
    # A query's ceiling comes and goes, so it neither parks a group nor ends a restore.
    is_at_a_set_ceiling = seen.count >= bounds.ceiling and bounds.ceiling_rank is not Rank.QUERY
    if is_at_a_set_ceiling and not seen.count:
        stored = replace(stored, parked=True)
    lowest = state.lowest.add(_lowest_count(spec, seen, votes, bounds), now, spec.scale_in_delay)
    state = replace(state, stored=stored, lowest=lowest, rules=rules, unknown_since=unknown_since)

    case = GroupCase(spec, seen, constraints, at, votes, bounds, state)
    choice = _choice(case, votes)
    if stored.waiting or choice.count < seen.count:
        choice, waiting = gracefully(spec, seen, choice, stored.waiting, now)
        state = replace(state, stored=replace(state.stored, waiting=waiting))
    # The ceiling ends a restore, though not before the lowered count has been reported once.
    was_restoring = spec.restores and before.stored.lowered_from
    rests_at_ceiling = is_at_a_set_ceiling and not seen.deploying
    if was_restoring and rests_at_ceiling:
        state = replace(state, stored=replace(state.stored, lowered_from=None, lowered_at=0))
    if choice.reason is Reason.SCALE_OUT:
        state = _noted(case, state)
    return choice, state


def _without_requests(votes: Sequence[Vote]) -> list[Vote]:
    return [vote for vote in votes if vote.rule.signal != IN_FLIGHT]


def _lowest_count(spec: GroupSpec, seen: GroupObservation, votes: Sequence[Vote], bounds: Bounds) -> float:
    """The lowest count that the votes allow. Only a query can keep awake a group that has no requests."""
    if seen.traffic and not bounds.floor:
        on_queries = _on_queries(spec, votes)
        if lowest_count(spec, seen.count, on_queries, bounds) == 0:
            return 0
    return lowest_count(spec, seen.count, votes, bounds)


def _on_queries(spec: GroupSpec, votes: Sequence[Vote]) -> list[Vote]:
    return [vote for vote in votes if vote.rule.signal in spec.queries]


def _choice(case: GroupCase, votes: tuple[Vote, ...]) -> GroupChoice:
    """What the votes or a request propose, unless something holds it."""
    previous = case.seen.count
    proposal = _naming_kills(case, _propose(case))
    requested = _requested(case, proposal)
    proposal = _unless_waiting(case, requested or proposal)
    count = proposal.wanted if proposal.reason in ACTIONS else previous
    detail = _detail(case, proposal.reason)
    choice = GroupChoice(
        count, proposal.reason, previous, proposal.wanted, case.bounds, votes, proposal.until, detail
    )
    if requested:
        return replace(choice, request=case.seen.request, detail=detail or "it was requested")
    return choice


def _without_stale_restore(
    spec: GroupSpec, constraints: Constraints, stored: StoredGroup, now: float
) -> StoredGroup:
    """A count that could not be put back for an hour says little of today's load."""
    is_held = constraints.pause or spec.dry_run
    is_stale = stored.lowered_from and now - stored.lowered_at > LOWERED_REPORTED_FOR
    if is_held and is_stale:
        return replace(stored, lowered_from=None, lowered_at=0)
    return stored


def _among_regions(
    spec: GroupSpec,
    seen: GroupObservation,
    readings: Mapping[Signal, Answer],
    state: GroupState,
    now: float,
) -> tuple[Mapping[Signal, Answer], GroupState]:
    """This region's part of the readings, and the state with what is known of its peers."""
    if not (spec.regions and seen.federation):
        return readings, replace(state, stored=replace(state.stored, regions=None), peers=())
    placed = seen.count - (seen.shortage.unplaced if seen.shortage else 0)
    own = Counts(seen.count, placed, running=placed)
    ledger = take_note(spec.regions, seen.federation, own, state.stored.regions, now)
    peers = described(spec, spec.regions, seen.federation, ledger)
    state = replace(state, stored=replace(state.stored, regions=ledger), peers=peers)
    return own_parts(readings, spec.regions, seen.federation, ledger), state


def _floors(
    spec: GroupSpec, seen: GroupObservation, stored: StoredGroup, blind: str | None
) -> Iterator[Limit]:
    """The floors that the group's own circumstances set.

    `blind` says which signals have been unknown for long: `all`, `some` (at 0) or none.
    """
    could_wake = spec.can_wake or seen.overflow is not None
    was_running = seen.count or stored.parked
    if was_running and not could_wake:
        yield Limit(Rank.NEED, "the lack of anything that could wake the group from 0", 1)
    if blind and not seen.count:
        yield Limit(Rank.NEED, "a waking signal that stays unknown", 1)
    if stored.blind_at_zero:
        yield Limit(Rank.NEED, "a waking query that has no result while the group is at 0", 1)
    is_down_for_memory = seen.killed is not None and seen.killed.is_down  # which is no lack of data
    if blind == "all" and spec.fallback_count and not is_down_for_memory:
        yield Limit(Rank.NEED, "the fallback count", spec.fallback_count)
    if spec.restores and stored.lowered_from:
        yield Limit(Rank.NEED, "the count from before the redeploy", stored.lowered_from)
    if seen.policy_doubt:
        yield Limit(Rank.NEED, _INCOMPLETE_FILE, seen.count)
    if seen.policy_doubt and seen.count > spec.max_count:  # No floor is above the ceiling.
        yield Limit(Rank.POLICY, _INCOMPLETE_FILE, ceiling=seen.count)
    extra = sum(seen.overflow or ())
    if extra and stored.overflow_base is not None:
        yield Limit(
            Rank.NEED, "overflow from a group with unplaced allocations", stored.overflow_base + extra
        )
    if spec.regions and seen.federation and stored.regions:
        yield from region_floor(spec.regions, seen.federation.home, stored.regions)


def _propose(case: GroupCase) -> Proposal:
    """Where the bounds and the votes would take the count."""
    bounds = case.bounds
    count = case.seen.count
    if count + case.seen.finished < bounds.floor:  # A floor alone never runs finished work again.
        return _up_to_the_floor(case)
    if count > bounds.ceiling and bounds.forced:
        return Proposal(Reason.ABOVE_CEILING, bounds.ceiling)
    if _goes_to_sleep(case):
        return Proposal(Reason.SCALE_IN, 0)
    proposal = upward(case) or _downward(case)
    if proposal and proposal.reason is Reason.SCALE_OUT:
        return Proposal(Reason.SCALE_OUT, max(proposal.wanted, bounds.floor))
    if proposal and proposal.reason in ACTIONS:
        return proposal
    if case.seen.shortage or case.state.retry_at is not None:
        return _while_short(case)
    proposal = proposal or Proposal(why_still(case), count)
    waits_for_a_request = case.seen.traffic and not count and bounds.ceiling
    if waits_for_a_request and proposal.reason in (Reason.STEADY, Reason.AT_MIN):
        return Proposal(Reason.ASLEEP, 0)
    return proposal


def _goes_to_sleep(case: GroupCase) -> bool:
    """Whether it goes to 0 at once. A query that can scale it in measures other work, and takes its time."""
    has_no_floor = case.seen.traffic is not None and case.bounds.floor == 0
    if not has_no_floor or not case.seen.count:
        return False
    return all(_is_a_quiet_alarm(vote) for vote in _on_queries(case.spec, case.votes))


def _is_a_quiet_alarm(vote: Vote) -> bool:
    """Whether it is of a check that can only scale out, and is known not to."""
    return vote.role is Role.OUT and not vote.crossed and not isinstance(vote.value, Unknown)


def _downward(case: GroupCase) -> Proposal | None:
    """The scale-in that the readings allow, unless it is a kill for memory that has lowered them."""
    proposal = downward(case.spec, case.at, case.bounds, case.state.lowest)
    killed = case.seen.killed
    if not proposal or not killed:
        return proposal
    if killed.is_down:
        return Proposal(Reason.OUT_OF_MEMORY, case.seen.count)
    until = scale_in_waits_until(case.spec, killed, case.at.now)
    heads_in = proposal.reason in (*ACTIONS, Reason.SCALE_IN_DELAY)
    if until and heads_in:
        return Proposal(Reason.SCALE_IN_DELAY, proposal.wanted, max(until, proposal.until or until))
    return proposal


def _naming_kills(case: GroupCase, proposal: Proposal) -> Proposal:
    """Gives the cause in place of its symptom, where kills for memory are why allocations don't serve."""
    killed = case.seen.killed
    if not killed:
        return proposal
    fails_for_memory = proposal.reason is Reason.FAILING and killed.failing > 0
    is_between_kills = killed.is_down and proposal.reason in (Reason.FAILING, Reason.STARTING, Reason.NO_DATA)
    if fails_for_memory or is_between_kills:
        return replace(proposal, reason=Reason.OUT_OF_MEMORY)
    return proposal


def _up_to_the_floor(case: GroupCase) -> Proposal:
    floor = case.bounds.floor
    to_the_floor = Proposal(Reason.BELOW_FLOOR, floor)
    if not case.spec.forecast or case.spec.cooldown_out:
        return to_the_floor
    # The call locks the job for a start-up time, so a predicted floor must not hold back a larger need.
    out = upward(case)
    if not out or out.reason is not Reason.SCALE_OUT:
        return to_the_floor
    return out if out.wanted > floor else to_the_floor


def _while_short(case: GroupCase) -> Proposal:
    """For a group with allocations that Nomad can't place, or no longer replaces."""
    count = case.seen.count
    retry_at = case.state.retry_at
    retry_is_due = retry_at is not None and case.at.now >= retry_at
    if retry_is_due and count <= case.bounds.ceiling:
        return Proposal(Reason.RETRY_PLACEMENT, count)
    return Proposal(Reason.UNPLACED if case.seen.shortage else Reason.FAILING, count, retry_at)


def _requested(case: GroupCase, proposal: Proposal) -> Proposal | None:
    """The scale-in that a request waits for, unless something has overtaken it."""
    request = case.seen.request
    count = case.seen.count
    if not request or request.previous != count:
        return None
    if case.constraints.pause or case.seen.failed_release:
        return None
    if proposal.reason in (Reason.SCALE_OUT, Reason.BELOW_FLOOR):
        return None
    if case.at.now - request.time > case.spec.drain_timeout + REQUEST_OUTLASTS_DRAIN_BY:
        return None
    floor = bounds_of(*case.constraints.limits(case.spec, case.seen)).floor if request.strict else 0
    wanted = max(request.count, floor)
    return Proposal(Reason.SCALE_IN, wanted) if wanted < count else None


def _unless_waiting(case: GroupCase, proposal: Proposal) -> Proposal:
    """The proposal, unless something outside the load stands in its way."""
    seen = case.seen
    constraints = case.constraints
    reason = proposal.reason
    wanted = proposal.wanted
    if constraints.pause:
        return Proposal(Reason.PAUSED, wanted, constraints.pause.until)
    if seen.failed_release:
        return Proposal(Reason.FAILED_RELEASE, wanted)
    if reason not in ACTIONS:
        return proposal
    is_forced_down = reason is Reason.ABOVE_CEILING and case.bounds.forced
    is_urgent = is_forced_down or reason is Reason.BELOW_FLOOR
    cooldown_ends = constraints.cooldown_ends(case.spec, wanted >= seen.count, case.at.now)
    if cooldown_ends and not is_urgent:
        return Proposal(Reason.COOLDOWN, wanted, cooldown_ends)
    wakes = seen.traffic is not None and not seen.count
    supersedes = seen.supersedable and (reason is Reason.SCALE_OUT or wakes)
    if seen.deploying and not supersedes:
        return Proposal(Reason.UNPLACED if seen.shortage else Reason.DEPLOYING, wanted)
    follows_the_load_in = wanted < seen.count and not is_urgent
    if follows_the_load_in and _cpu_is_unproven(case):
        return Proposal(Reason.READING, wanted)
    return proposal


def _cpu_is_unproven(case: GroupCase) -> bool:
    reads_cpu = any(vote.rule.signal.own and vote.rule.signal.query == CPU.query for vote in case.votes)
    return reads_cpu and case.seen.census.new_processes


def _detail(case: GroupCase, reason: Reason) -> str:
    """The cause that the reason's sentence names, if it names one."""
    if pause := case.constraints.pause:
        return lasting(pause)
    shortage = case.seen.shortage
    if shortage and reason in (Reason.UNPLACED, Reason.RETRY_PLACEMENT):
        return f"{plural(shortage.unplaced, 'allocation')} can't be placed ({shortage.why})"
    if reason is Reason.DEPLOYING and case.seen.rollout:
        return case.seen.rollout.waits_for
    if reason is Reason.OUT_OF_MEMORY:
        return str(case.seen.killed)
    if reason is Reason.READING:
        return "a raw_exec task has new processes, whose CPU counts only from Nomad's next scans"
    if reason is Reason.RETRY_PLACEMENT:
        return "Nomad replaces its failed allocations only in a new job version"
    if reason is Reason.NO_DATA and not any(isinstance(vote.value, Unknown) for vote in case.votes):
        silent = case.seen.several("silent") or "an allocation is giving no stats"
        return f"{silent}; a scale-in must assume that such an allocation is fully used"
    return _of_sleep(case, reason) if case.spec.sleeps else ""


def _of_sleep(case: GroupCase, reason: Reason) -> str:
    """Says when the group wakes, why it goes to sleep, or when it will."""
    spec = case.spec
    seen = case.seen
    if not spec.http or not seen.traffic:
        return ""
    if reason is Reason.ASLEEP:
        return f"a request comes for {quoted(spec.http.hosts[0])}"
    quiet_for = traffic.quiet_for(seen.traffic, seen.started_ago(case.at.now))
    if reason is Reason.SCALE_IN and _goes_to_sleep(case):
        return f"no request has come for {duration(quiet_for)}"
    is_only_awake = reason is Reason.STEADY and not case.votes and seen.count > 0
    if not is_only_awake:
        return ""
    if not seen.traffic.is_complete:
        return "it stays awake while its requests are unknown"
    if seen.traffic.last_request_ago <= 2 * REPORT_EVERY:
        return "it has requests"
    if quiet_for >= spec.idle_after:
        return f"it is kept awake by {case.bounds.floor_by}"
    return f"it goes to sleep in {duration(spec.idle_after - quiet_for)}, unless a request comes"


def _noted(case: GroupCase, state: GroupState) -> GroupState:
    """Notes what a scale-out is for. `take_stock` forgets a note whose step did not happen."""
    at = case.at
    steps: tuple[MemoryStep, ...] = ()
    for vote in case.votes:
        memory_asks_for_more = not vote.rule.signal.follows_load and asks_for_more(vote, at.count)
        if memory_asks_for_more and not isinstance(vote.value, Unknown):
            steps = (*state.memory_steps[-2:], MemoryStep(at.count, vote.value))
    made_up = MadeUp(at.count, at.failing, case.seen.census.serving) if at.failing else None
    return replace(state, memory_steps=steps, stored=replace(state.stored, made_up=made_up))
