"""What a new leader must be told of a pool. docs/storage.md describes it."""

from enum import StrEnum, auto

from msgspec import Struct

ANY_NAMESPACE = "*"


class Stage(StrEnum):
    CLOSE = auto()  # make it ineligible
    DRAIN = auto()
    GONE = auto()  # its instance was removed, and Nomad has yet to miss it
    UNDO = auto()


class Leaving(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """A node's removal. Each stage is stored before it is carried out."""

    name: str
    instance: str
    stage: Stage
    began: float
    since: float  # in this stage
    reopen: bool = True  # it was eligible before
    purge: bool = False
    work: dict[str, int] = {}  # the services on it, and how many of each ran anywhere

    @property
    def mark(self) -> str:
        """Tells this removal's drain from any other."""
        return f"{self.began:.3f}"

    @property
    def under_way(self) -> bool:
        return self.stage in (Stage.CLOSE, Stage.DRAIN)


class Tried(Struct, frozen=True, array_like=True):
    """Queued work that has been offered nodes. It is forgotten when any of that work is placed."""

    placed: int  # Nomad's index of its newest allocation
    after: int  # the nodes on offer are those newer than this index
    in_vain: bool = False
    failures: int = 0  # how often it has been given up on
    retry_at: float = 0  # when one more node is tried, if it was in vain


class StoredPool(Struct, frozen=True, rename="pascal", omit_defaults=True):
    leaving: dict[str, Leaving] = {}  # by node ID
    booting: dict[str, float] = {}  # instances without a node, and since when
    ours: tuple[str, ...] = ()  # those of them that we ordered
    lookalikes: dict[str, str] = {}  # for some of them, a node of no instance that registered meanwhile
    newest_node: int | None = None  # Nomad's index of it, while any instance is without a node
    down: dict[str, float] = {}  # instances whose node is down, and since when
    kept: tuple[str, ...] = ()  # those of them whose node says that they must stay
    short_since: float | None = None  # since when fewer have been listed than desired
    others_order: int = 0  # how many of the missing ones someone else ordered
    tried: dict[str, Tried] = {}  # by a digest of the work's shape
    node_size: tuple[int, int, int] | None = None  # learnt, for when the pool is empty
    node_max_allocs: int = 0  # likewise
    undone: str = ""  # why the last drain of a busy node was called off
    undone_work: str = ANY_NAMESPACE  # the group that this text names, "" for none, or "*" if not known
    undone_at: float = 0


class Kept(Struct, frozen=True, rename="pascal", omit_defaults=True):
    pool: StoredPool | None = None


class PoolCheckpoint(Struct, frozen=True, rename="pascal", omit_defaults=True):
    kept: Kept = Kept()
    instances: str | None = None  # those that the pool's name stands for

    @classmethod
    def of(cls, stored: StoredPool, instances: str | None) -> "PoolCheckpoint":
        return cls(Kept(None if stored == StoredPool() else stored), instances)

    @property
    def stored(self) -> StoredPool:
        return self.kept.pool or StoredPool()
