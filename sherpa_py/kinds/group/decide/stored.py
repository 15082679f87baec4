"""What a new leader must be told of a task group. docs/storage.md describes it."""

from typing import Any

from msgspec import Struct

from sherpa_py.kinds.group.decide.federation import Ledger
from sherpa_py.model.gateways import HttpSettings
from sherpa_py.model.policy import BlockMark
from sherpa_py.scaling.ceiling import KnownCeiling


class ScaleInRequest(Struct, frozen=True, rename="pascal"):
    """A scale-in that an operator or a webhook asked for, and that waits for the policy's drain."""

    event_id: str  # of the event that it ends in, whether it is carried out or called off
    time: float
    previous: int
    count: int
    meta: dict[str, str]
    strict: bool = True  # it is held to the policy's floor
    who: str = ""  # asked for it
    reason: str = ""  # that they gave


class MadeUp(Struct, frozen=True, rename="pascal"):
    """The group as it was at a scale-out beside failing allocations."""

    count: int
    failing: int
    serving: int


class FixedHeap(Struct, frozen=True, rename="pascal"):
    """Memory use that the steps from one count to another did not change."""

    count: int
    reached: int
    percent: float


class StoredGroup(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """The part of a group's state that a new leader could not work out."""

    count: int | None = None
    submitted_at: float = 0
    lowered_from: int | None = None  # by a redeploy
    lowered_at: float = 0
    unplaced: int = 0
    unplaced_since: float | None = None
    overflow_base: int | None = None
    waiting: dict[str, float] = {}  # allocations that a scale-in waits for, and since when
    job_created: int = 0
    made_up: MadeUp | None = None
    parked: bool = False  # a ceiling holds, or held, the group at 0
    blind_at_zero: tuple[str, ...] = ()  # waking queries that had no series while the group was at 0
    regions: Ledger | None = None
    fixed_heap: FixedHeap | None = None
    policy_file: str | None = None  # the name of the file that has its policy, or had it and is in doubt
    ceiling: KnownCeiling | None = None
    highest_count: int = 0  # that it has had under a policy with a bound that nobody wrote


class GroupCheckpoint(Struct, frozen=True, rename="pascal", omit_defaults=True):
    policy: dict[str, Any] | None = None  # the meta policy in force
    kept: StoredGroup = StoredGroup()
    drain_at: tuple[str, str] | None = None  # the port label and path of drains under way
    drains_at_gateways: bool = False  # the gateways send no request to the allocations that wait
    blocks: tuple[BlockMark, ...] = ()  # the `defaults` blocks that give it keys


class StoredRoute(Struct, frozen=True, rename="pascal"):
    """A group's claim on its hosts. It outlasts a fault in the policy, and a stop of the job."""

    settings: HttpSettings
    since: float
    former_port: str = ""  # the label that it had before


class StoredGateway(Struct, frozen=True, rename="pascal"):
    """A gateway that may be passing requests on."""

    name: str
