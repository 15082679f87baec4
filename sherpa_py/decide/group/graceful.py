"""Which allocations a scale-in would stop, and how far it can go without cutting work short."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from sherpa_py.decide.group.census import Allocation, Phase
from sherpa_py.decide.group.observation import GroupObservation
from sherpa_py.decide.spec import Spec


class Descent(Struct, frozen=True):
    count: int
    waiting: dict[str, float]
    waiting_for: Allocation | None = None
    timed_out: bool = False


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


def descend(
    spec: Spec, seen: GroupObservation, wanted: int, waiting: Mapping[str, float], now: float
) -> Descent:
    """Go from the top down towards `wanted`, and stop at the first allocation that is still busy."""
    allocations = seen.census.allocations
    waiting = {a.id: waiting.get(a.id, now) for a in would_stop(allocations, wanted)}
    count, timed_out = seen.count, False
    while count > wanted:
        busy = [a for a in would_stop(allocations, count - 1) if _busy(spec, seen, a)]
        for allocation in busy:
            if now - waiting[allocation.id] < spec.drain_timeout:
                return Descent(count, dict(waiting), allocation, timed_out)
        count, timed_out = count - 1, bool(busy)
    return Descent(count, dict(waiting), None, timed_out)


def _busy(spec: Spec, seen: GroupObservation, allocation: Allocation) -> bool:
    if allocation.phase in (Phase.FAILED, Phase.MIGRATING):
        return False
    if spec.busy_above:
        cpu = seen.census.cpu_by_allocation.get(allocation.id)
        if cpu is None or cpu > spec.busy_above:
            return True
    return bool(spec.drain_at) and not spec.dry_run and allocation.id not in seen.drained
