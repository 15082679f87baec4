"""A pool's checkpoint: what a new leader must be told. docs/storage.md describes it.

The names of these fields are stored, so they must not change.
"""

from enum import StrEnum, auto

from msgspec import Struct

from sherpa_py.model.nodes import Devices

ANY_NAMESPACE = "*"


class Stage(StrEnum):
    """How far a node's removal has come."""

    CLOSE = auto()  # the node is made ineligible
    DRAIN = auto()
    GONE = auto()  # its instance was removed, and Nomad has yet to miss the node
    UNDO = auto()  # the node is made eligible again: its removal was called off, or it is gone and not purged


class NodeRemoval(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """One node's removal. Each stage is stored before it is carried out."""

    name: str  # of the node
    instance: str
    stage: Stage
    began: float
    since: float  # when this stage began
    reopen: bool = True  # the node was eligible before
    purge: bool = False
    work: dict[str, int] = {}  # the services on the node, and how many of each ran anywhere

    @property
    def mark(self) -> str:
        """The text that tells this removal's drain from any other drain."""
        return f"{self.began:.3f}"

    @property
    def under_way(self) -> bool:
        return self.stage in (Stage.CLOSE, Stage.DRAIN)


class NodeOffer(Struct, frozen=True, array_like=True):
    """Nodes that queued work has been offered. The offer is forgotten when any of that work is placed."""

    placed: int  # Nomad's index of the work's newest allocation
    after: int  # the nodes on offer are those newer than this index
    in_vain: bool = False  # Nomad did not use them, so the work is given up on for a while
    failures: int = 0  # how often the work has been given up on
    retry_at: float = 0  # when one more node is tried, if the offer was in vain


class SetAside(Struct, frozen=True, rename="pascal"):
    """Until this time, the pool gets only the work that no other pool can take."""

    why: str
    since: float
    until: float
    times: int = 1  # in a row


class Replacement(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """Nodes of this pool that are to make way for new ones. replacement.py describes its steps."""

    nodes: tuple[str, ...]  # IDs
    supplier: str  # the pool that gives the new nodes, which may be this one
    floor: int  # how many ready nodes the supplier must have
    after: int  # the new nodes are those newer than this index of Nomad's
    began: float
    for_age: bool = False  # and not for a saving
    onto: tuple[str, ...] = ()  # the IDs of the new nodes, once the removals have begun
    retried: bool = False


class FailedReplacement(Struct, frozen=True, rename="pascal"):
    why: str
    times: int  # in a row
    retry_at: float


class StoredPool(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """The part of a pool's state that outlasts its leader."""

    leaving: dict[str, NodeRemoval] = {}  # by node ID
    booting: dict[str, float] = {}  # instances without a node, and since when
    ours: tuple[str, ...] = ()  # those of them that we ordered
    lookalikes: dict[str, str] = {}  # for some of them, a node of no instance that registered meanwhile
    newest_node: int | None = None  # Nomad's index of it, while any instance is without a node
    down: dict[str, float] = {}  # instances whose node is down, and since when
    kept: tuple[str, ...] = ()  # those of them whose node says that they must stay
    short_since: float | None = None  # since when fewer have been listed than desired
    others_order: int = 0  # how many of the missing ones someone else ordered
    tried: dict[str, NodeOffer] = {}  # by a digest of the work's shape
    node_size: tuple[int, int, int] | None = None  # learnt, for when the pool is empty
    node_max_allocs: int = 0  # likewise
    node_devices: Devices = ()  # likewise
    undone: str = ""  # why the last drain of a busy node was called off
    undone_work: str = ANY_NAMESPACE  # the group that this text names, "" for none, or "*" if not known
    undone_at: float = 0
    set_aside: SetAside | None = None
    was_set_aside: SetAside | None = None  # the last time, if that ended a short while ago
    replacement: Replacement | None = None
    failed_replacement: FailedReplacement | None = None

    def removals_under_way(self) -> dict[str, NodeRemoval]:
        """Returns the removals whose node is being closed or drained, by node ID."""
        return {node_id: removal for node_id, removal in self.leaving.items() if removal.under_way}

    def removals_at(self, stage: Stage) -> dict[str, NodeRemoval]:
        """Returns the removals that are at this stage, by node ID."""
        return {node_id: removal for node_id, removal in self.leaving.items() if removal.stage is stage}

    def instances_gone(self) -> set[str]:
        """Returns the instances that the provider has removed, and whose nodes Nomad still knows."""
        return {removal.instance for removal in self.removals_at(Stage.GONE).values()}

    def instances_going_or_gone(self) -> set[str]:
        return {removal.instance for removal in self.leaving.values() if removal.stage is not Stage.UNDO}


class KeptPool(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """The level of the stored JSON that lies between a checkpoint and its `StoredPool`."""

    pool: StoredPool | None = None


class PoolCheckpoint(Struct, frozen=True, rename="pascal", omit_defaults=True):
    kept: KeptPool = KeptPool()
    instances: str | None = None  # those that the pool's name stands for

    @classmethod
    def of(cls, stored: StoredPool, instances: str | None) -> "PoolCheckpoint":
        if stored == StoredPool():
            return cls(instances=instances)
        return cls(KeptPool(stored), instances)

    @property
    def stored(self) -> StoredPool:
        return self.kept.pool or StoredPool()
