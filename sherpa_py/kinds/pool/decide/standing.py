"""Works out what a pool tells the others of itself: what it has on the way, and whether it can get more.

A pool that can't deliver is *set aside* for a while, so that its work goes to the next pool. That is stored,
since the cause may not show any more once its order has been taken back.
"""

from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.peers import Standing
from sherpa_py.kinds.pool.decide.state import PoolWatch
from sherpa_py.kinds.pool.decide.stored import SetAside, StoredPool
from sherpa_py.kinds.pool.decide.trust import undercuts_order
from sherpa_py.support.text import duration

LONGEST_HESITATION = 300  # seconds for which work waits for a pool's order, whatever holds it up
JUST_OVERDUE = 300  # seconds for which an instance that has not joined in time counts against its pool
REMEMBERED_FOR = 3600  # seconds from the end of one time set aside, within which the next is a repeat


class Pause(NamedTuple):
    """The seconds for which a pool is set aside. They double with each repeat.

    Otherwise pools that all fail could be tried in turn without end, ahead of one that works.
    """

    first: float
    longest: float


SHORT = Pause(600, 3600)  # where another try shows at once whether it works
LONG = Pause(3600, 24 * 3600)  # where another try keeps work waiting


def review_set_aside(
    seen: PoolObservation, inventory: Inventory, stored: StoredPool, before: PoolWatch, fit: Fit, now: float
) -> StoredPool:
    """Notes why and for how long the pool is set aside. A pool that is alone never is."""
    if not seen.peers:
        return replace(stored, set_aside=None, was_set_aside=None)
    # A time too far ahead comes from a clock that has jumped, and is not waited for.
    if stored.set_aside and now < stored.set_aside.until <= now + LONG.longest:
        return stored
    last = stored.set_aside or stored.was_set_aside
    if last and abs(now - last.until) > REMEMBERED_FOR:
        last = None
    why, pause = _why_it_does_not_deliver(seen, inventory, stored, before, fit, now)
    if not why:
        return replace(stored, set_aside=None, was_set_aside=last)
    repeats = last.times if last else 0
    seconds = min(pause.first * 2 ** min(repeats, 20), pause.longest)
    return replace(stored, set_aside=SetAside(why, now, now + seconds, repeats + 1), was_set_aside=None)


def _why_it_does_not_deliver(
    seen: PoolObservation, inventory: Inventory, stored: StoredPool, before: PoolWatch, fit: Fit, now: float
) -> tuple[str, Pause]:
    # An instance that stays overdue, because it may not be ended, says nothing of the next ones.
    ages = [now - stored.booting[instance] for instance in inventory.overdue]
    if any(age < fit.join_timeout + JUST_OVERDUE for age in ages):
        return "its instances did not join in time", LONG
    if seen.machines.sold_out:
        return "its provider is sold out", SHORT
    if seen.setback(outward=True):
        return "its provider refused an order", SHORT
    if inventory.unlisted:
        return "its provider did not launch instances in time", LONG
    if before.unordered_since is not None and now - before.unordered_since >= LONGEST_HESITATION:
        return f"it could make no order for {duration(LONGEST_HESITATION)}", SHORT
    return "", SHORT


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
        removes_nodes=not seen.provider_drains,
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
