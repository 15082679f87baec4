"""Which nodes queued work has been offered, and whether Nomad has refused them.

Nomad knows things that our packing doesn't, so its refusals are believed over the packing: work that stays
queued beside room is offered a whole node, and work that stays queued beside a whole node is given up on.

That node may have been a bad one, and the next machine may differ from the last. So giving up only lasts for
a pause, which doubles each time. After it, a single new node is tried.

An offer is to a shape and not to a group, so that the many jobs of one batch share it.
"""

import zlib
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.stored import NodeOffer
from sherpa_py.model.nodes import Shape

PATIENCE = 30  # seconds that Nomad gets to use room
FIRST_PAUSE = 600  # seconds before work that was given up on is tried again
LONGEST_PAUSE = 4 * 3600


class Offers:
    """The offers to the shapes that are queued, as one decision changes them."""

    def __init__(
        self,
        fit: Fit,
        last_placed: Mapping[Shape, int],
        stored: Mapping[str, NodeOffer],
        queued_since: Mapping[str, float],
        newest_node: int,
        now: float,
    ) -> None:
        """`last_placed` has each queued shape, with Nomad's index of its newest allocation."""
        self.standing: dict[str, NodeOffer] = {}  # by digest
        self.if_ordered: dict[str, NodeOffer] = {}  # these stand too, if the decision orders nodes
        self.queued_since: dict[str, float] = {}
        self.newest_node = newest_node  # Nomad's index of the pool's newest
        self._last_placed = last_placed
        self._queued_since_before = queued_since
        self._now = now
        self._digests = {shape: shape_digest(shape, fit) for shape in last_placed}
        for shape, digest in self._digests.items():
            offer = stored.get(digest)
            if offer and last_placed[shape] <= offer.placed:
                self.standing[digest] = offer

    def to(self, shape: Shape) -> NodeOffer | None:
        return self.standing.get(self._digests[shape])

    def make(self, shape: Shape, after: int) -> NodeOffer:
        """Offers the nodes that are newer than the index `after`, in the place of any other offer."""
        return self._put(shape, NodeOffer(self._last_placed[shape], after))

    def make_unless_standing(self, shape: Shape, after: int) -> NodeOffer:
        return self.to(shape) or self.make(shape, after)

    def make_if_ordered(self, shape: Shape) -> None:
        self.if_ordered[self._digests[shape]] = NodeOffer(self._last_placed[shape], self.newest_node)

    def give_up(self, shape: Shape, offer: NodeOffer) -> NodeOffer:
        pause = min(FIRST_PAUSE * 2 ** min(offer.failures, 20), LONGEST_PAUSE)
        retry_at = int(self._now) + pause
        return self._put(shape, replace(offer, in_vain=True, failures=offer.failures + 1, retry_at=retry_at))

    def is_pausing(self, offer: NodeOffer) -> bool:
        """A time too far ahead comes from a clock that has jumped, and is not waited for."""
        return self._now < offer.retry_at <= self._now + LONGEST_PAUSE

    def take_up_again(self, shape: Shape, offer: NodeOffer) -> NodeOffer:
        return self._put(shape, NodeOffer(offer.placed, self.newest_node, failures=max(offer.failures, 1)))

    def watch_for_refusal(self, shape: Shape, beside_empty_node: bool) -> bool:
        """Notes that the shape is still queued. Returns whether Nomad has had its time with these nodes."""
        key = f"{self._digests[shape]} {self._last_placed[shape]} {self.newest_node} {beside_empty_node}"
        since = self._queued_since_before.get(key, self._now)
        self.queued_since[key] = since
        return self._now - since >= PATIENCE

    def _put(self, shape: Shape, offer: NodeOffer) -> NodeOffer:
        self.standing[self._digests[shape]] = offer
        return offer


def shape_digest(shape: Shape, fit: Fit) -> str:
    """Returns the key of an offer. Editing the work's needs or a node's size makes it worth another try.

    Checkpoints hold these digests, so the text that is hashed must stay as it is to the letter, whatever the
    classes and their fields come to be called.
    """
    size = shape.size
    demands = shape.demands
    constraints = [
        f"Constraint(left={left!a}, operator={operator!a}, right={right!a})"
        for left, operator, right in demands.constraints
    ]
    text = (
        f"(Shape(size=Resources(cpu={size.cpu}, memory={size.memory}, disk={size.disk}), "
        f"demands=Demands(node_pool={demands.node_pool!a}, datacenters={demands.datacenters!a}, "
        f"constraints={_as_tuple(constraints)}, drivers={demands.drivers!a}, ports={demands.ports!a}), "
        f"apart_from={shape.apart_from!a}, unjudged={shape.unjudged!a}), {fit.node_cpu}, {fit.node_memory})"
    )
    if shape.devices:
        text += f", {shape.devices!a}, {fit.node_devices!a}"
    return f"{zlib.crc32(text.encode()):08x}"


def _as_tuple(items: Sequence[str]) -> str:
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})"
