"""Which allocations a scale-in would stop, and how far it can go without cutting work short.

Nomad chooses which allocations to stop, so its order is worked out here. A scale-in then goes only as far as
those are idle, or have been waited for as long as the policy allows.
"""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.direction import GroupChoice
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import Allocation, Phase
from sherpa_py.model.reasons import Reason
from sherpa_py.support.text import moment

_UNFORESEEABLE = (
    "Nomad could stop any other in a failed one's place, so the scale-in waits until that is replaced"
)


def gracefully(
    spec: GroupSpec, seen: GroupObservation, choice: GroupChoice, waiting: dict[str, float], now: float
) -> tuple[GroupChoice, dict[str, float]]:
    """Returns the choice as far as it can go now, and since when it has waited for each allocation."""
    if not spec.graceful:
        return choice, {}
    if choice.count >= seen.count:
        return choice, _still_waiting(seen, choice, waiting)
    allocations = seen.census.allocations
    takes_them_out_of_work = spec.drain_at or spec.http
    wanted = drainable(allocations, seen.count, choice.count) if takes_them_out_of_work else choice.count
    waiting = {each.id: waiting.get(each.id, now) for each in would_stop(allocations, wanted)}
    if wanted == seen.count:
        return replace(choice, count=wanted, reason=Reason.FAILING, detail=_UNFORESEEABLE), waiting

    # Go from the top down towards `wanted`, and stop at the first allocation that is still busy.
    choice = replace(choice, count=seen.count)
    lacks_a_gateway = spec.drains and seen.traffic is not None and seen.traffic.unheard > 0
    while choice.count > wanted:
        busy = [each for each in would_stop(allocations, choice.count - 1) if _busy(spec, seen, each)]
        awaited = [each for each in busy if lacks_a_gateway or now - waiting[each.id] < spec.drain_timeout]
        if awaited:
            return _held_up_by(awaited[0], waiting[awaited[0].id], spec, choice), waiting
        choice = replace(choice, count=choice.count - 1, timed_out=bool(busy))
    return choice, waiting


def _still_waiting(
    seen: GroupObservation, choice: GroupChoice, waiting: dict[str, float]
) -> dict[str, float]:
    """The drains that go on while the choice is no scale-in.

    Only an approved scale-in starts a drain, but it lasts through waits while the load stays low. A hold with
    no end in sight calls it off, except for allocations that Nomad is about to stop.
    """
    is_called_off = choice.reason in (Reason.PAUSED, Reason.FAILED_RELEASE)
    heading_for = seen.count if is_called_off else min(choice.wanted, seen.count)
    going = would_stop(seen.census.allocations, heading_for)
    return {each.id: waiting[each.id] for each in going if each.id in waiting}


def _held_up_by(busy: Allocation, since: float, spec: GroupSpec, choice: GroupChoice) -> GroupChoice:
    """`choice` has got as far as that allocation allows."""
    # A request ends in one event, so it is not carried out in parts.
    if choice.count < choice.previous and not choice.request:
        return choice
    name = f"allocation {busy.id[:8]} (index {busy.index})"
    detail = f"{name} is not yet known to be idle, has been waited for since {moment(since)}"
    if choice.request:
        detail = f"it was requested, but {detail}"
    until = since + spec.drain_timeout
    return replace(choice, count=choice.previous, reason=Reason.DRAINING, detail=detail, until=until)


def would_stop(allocations: Sequence[Allocation], count: int) -> list[Allocation]:
    """The allocations that Nomad stops on the way to `count`, in its order.

    Migrating ones go first, then the highest name indexes. Nomad picks at random among allocations that
    share an index, so all of those are listed. Before 2.0.4 it skips one that has failed, and picks any
    other in its place, so then all are.
    """
    surplus = max(len(allocations) - count, 0)
    highest_first = sorted(allocations, key=lambda allocation: -allocation.index)
    migrating = [each for each in highest_first if each.phase is Phase.MIGRATING]
    others = [each for each in highest_first if each.phase is not Phase.MIGRATING]
    first = migrating[:surplus]
    indexes = sorted({each.index for each in others}, reverse=True)
    going_indexes = set(indexes[: surplus - len(first)])
    going = [each for each in others if each.index in going_indexes]
    if any(each.phase is Phase.FAILED for each in going):
        return first + others
    return first + going


def drainable(allocations: Sequence[Allocation], count: int, wanted: int) -> int:
    """The count nearest to `wanted` for which not every allocation would have to stop taking work."""
    highest_failed = max((each.index for each in allocations if each.phase is Phase.FAILED), default=None)
    if highest_failed is None or not wanted:
        return wanted
    others = [each for each in allocations if each.phase is not Phase.MIGRATING]
    indexes_above = {each.index for each in others if each.index > highest_failed}
    lowest = len(others) - len(indexes_above)
    return min(max(wanted, lowest), count)


def _busy(spec: GroupSpec, seen: GroupObservation, allocation: Allocation) -> bool:
    if allocation.phase in (Phase.FAILED, Phase.MIGRATING):
        return False
    cpu = seen.census.cpu_by_allocation.get(
        allocation.id, inf
    )  # Without a figure it is not known to be idle.
    if spec.busy_above and cpu > spec.busy_above:
        return True
    if not spec.drains:
        return False
    has_work = spec.drain_at is not None and allocation.id not in seen.drained
    has_requests = seen.traffic is not None and allocation.id not in seen.traffic.drained
    return has_work or has_requests
