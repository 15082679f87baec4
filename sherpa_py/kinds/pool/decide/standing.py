"""Works out what a pool tells the others of itself: what it has on the way, and whether it can get more.

A pool that can't deliver is *set aside* for a while, so that its work goes to the next pool. That is stored,
since the cause may not show any more once its order has been taken back.
"""

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.peers import Standing
from sherpa_py.kinds.pool.decide.state import PoolWatch
from sherpa_py.kinds.pool.decide.stored import SetAside, StoredPool
from sherpa_py.kinds.pool.decide.trust import undercuts_order
from sherpa_py.support.text import duration

SHORT_PAUSE = 600  # seconds, where another try shows at once whether it works
LONG_PAUSE = 3600  # where another try would keep work waiting for a whole `join_timeout`
LONGEST_HESITATION = 300  # seconds for which work waits for a pool's order, whatever holds it up


def review_set_aside(
    seen: PoolObservation, inventory: Inventory, stored: StoredPool, before: PoolWatch, fit: Fit, now: float
) -> SetAside | None:
    """Returns why and for how long the pool is set aside. A pool that is alone never is."""
    if not seen.peers:
        return None
    if _has_just_failed_to_join(inventory, stored, fit, now) and not _lasts(
        stored.set_aside, now, SHORT_PAUSE
    ):
        return SetAside("its instances did not join in time", now + LONG_PAUSE)
    if _lasts(stored.set_aside, now):
        return stored.set_aside
    why = _why_it_does_not_deliver(seen, inventory, before, now)
    return SetAside(why, now + SHORT_PAUSE) if why else None


def _lasts(set_aside: SetAside | None, now: float, at_least: float = 0) -> bool:
    """A time too far ahead comes from a clock that has jumped, and is not waited for."""
    return set_aside is not None and at_least < set_aside.until - now <= LONG_PAUSE


def _has_just_failed_to_join(inventory: Inventory, stored: StoredPool, fit: Fit, now: float) -> bool:
    """An instance that stays overdue, because it may not be ended, says nothing of the next ones."""
    ages = [now - stored.booting[instance] for instance in inventory.overdue]
    return any(age < fit.join_timeout + SHORT_PAUSE for age in ages)


def _why_it_does_not_deliver(
    seen: PoolObservation, inventory: Inventory, before: PoolWatch, now: float
) -> str:
    if seen.machines.sold_out:
        return "its provider is sold out"
    if seen.setback(outward=True):
        return "its provider refused an order"
    if inventory.unlisted:
        return "its provider did not launch instances in time"
    if before.unordered_since is not None and now - before.unordered_since >= LONGEST_HESITATION:
        return f"it could make no order for {duration(LONGEST_HESITATION)}"
    return ""


def standing_of(
    seen: PoolObservation, inventory: Inventory, stored: StoredPool, ceiling: int, inactive: str, now: float
) -> Standing:
    """`inactive` is why `fit` has no say just now, such as a pause."""
    unshown = _ordered_and_unshown(seen, now)
    on_the_way = inventory.booting + unshown
    can_order = max(ceiling - seen.count - unshown, 0)
    if stored.set_aside:
        # What has not been launched is not counted on. If it is needed after all, the order stands.
        not_launched = min(inventory.unfilled - inventory.unlisted + unshown, on_the_way)
        on_the_way -= not_launched
        can_order += not_launched

    unable = inactive
    if not unable and inventory.coming > inventory.booting:
        unable = "it waits for instances that are overdue"
    return Standing(
        instances=inventory.launched,
        ready=inventory.ready,
        on_the_way=on_the_way,
        can_order=0 if unable else can_order,
        unable=unable,
        set_aside=stored.set_aside.why if stored.set_aside else "",
    )


def _ordered_and_unshown(seen: PoolObservation, now: float) -> int:
    """Counts the instances of an order that the provider's status does not show yet."""
    ordered = seen.count
    if seen.call:
        ordered = max(ordered, seen.call.count)
    if undercuts_order(seen, ordered, now):
        ordered = seen.last_order.count
    return ordered - seen.count
