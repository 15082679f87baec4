"""Which allocations a scale-in would stop, and how far it can go without cutting work short."""

from collections.abc import Sequence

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
    """Also returns the allocations that a scale-in now waits for."""
    allocations = seen.census.allocations
    if not spec.graceful:
        return choice, {}
    if choice.count >= seen.count:
        # Only an approved scale-in starts a drain, but it lasts through waits while the load stays low.
        # A hold with no end in sight calls it off, except for allocations that Nomad is about to stop.
        off = choice.reason in (Reason.PAUSED, Reason.FAILED_RELEASE)
        going = would_stop(allocations, seen.count if off else min(choice.wanted, seen.count))
        return choice, {a.id: waiting[a.id] for a in going if a.id in waiting}
    wanted = drainable(allocations, seen.count, choice.count) if spec.drain_at else choice.count
    waiting = {a.id: waiting.get(a.id, now) for a in would_stop(allocations, wanted)}
    if wanted == seen.count:
        return replace(choice, count=wanted, reason=Reason.FAILING, detail=_UNFORESEEABLE), waiting

    # Go from the top down towards `wanted`, and stop at the first allocation that is still busy.
    choice = replace(choice, count=seen.count)
    while choice.count > wanted:
        busy = [a for a in would_stop(allocations, choice.count - 1) if _busy(spec, seen, a)]
        if awaited := next((a for a in busy if now - waiting[a.id] < spec.drain_timeout), None):
            break
        choice = replace(choice, count=choice.count - 1, timed_out=bool(busy))
    # A request ends in one event, so it is not carried out in parts.
    if awaited and (choice.count == seen.count or choice.request):
        began = waiting[awaited.id]
        detail = f"allocation {awaited.id[:8]} (index {awaited.index}) has been busy since {moment(began)}"
        if choice.request:
            detail = f"it was requested, but {detail}"
        until = began + spec.drain_timeout
        choice = replace(choice, count=seen.count, reason=Reason.DRAINING, detail=detail, until=until)
    return choice, waiting


def would_stop(allocations: Sequence[Allocation], count: int) -> list[Allocation]:
    """The allocations that Nomad stops on the way to `count`, in its order.

    Migrating ones go first, then the highest name indexes. Nomad picks at random among allocations that
    share an index, so all of those are listed. Before 2.0.4 it skips one that has failed, and picks any
    other in its place, so then all are.
    """
    surplus = len(allocations) - count
    ordered = sorted(allocations, key=lambda allocation: -allocation.index)
    leaving = [a for a in ordered if a.phase is Phase.MIGRATING][: max(surplus, 0)]
    staying = [a for a in ordered if a.phase is not Phase.MIGRATING]
    indexes = set(sorted({a.index for a in staying}, reverse=True)[: max(surplus - len(leaving), 0)])
    going = [a for a in staying if a.index in indexes]
    return leaving + (staying if any(a.phase is Phase.FAILED for a in going) else going)


def drainable(allocations: Sequence[Allocation], count: int, wanted: int) -> int:
    """The count nearest to `wanted` for which not every allocation would have to stop taking work."""
    failed = max((a.index for a in allocations if a.phase is Phase.FAILED), default=None)
    if failed is None or not wanted:
        return wanted
    above = {a.index for a in allocations if a.index > failed and a.phase is not Phase.MIGRATING}
    migrating = sum(a.phase is Phase.MIGRATING for a in allocations)
    return min(max(wanted, len(allocations) - len(above) - migrating), count)


def _busy(spec: GroupSpec, seen: GroupObservation, allocation: Allocation) -> bool:
    if allocation.phase in (Phase.FAILED, Phase.MIGRATING):
        return False
    if spec.busy_above:
        cpu = seen.census.cpu_by_allocation.get(allocation.id)
        if cpu is None or cpu > spec.busy_above:
            return True
    return bool(spec.drain_at) and not spec.dry_run and allocation.id not in seen.drained
