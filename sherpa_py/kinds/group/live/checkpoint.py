"""A task group's checkpoint, on its way into the store and out of it."""

from msgspec import json
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.stored import GroupCheckpoint, StoredGroup
from sherpa_py.model.policy import FROM_META, BlockMark, Resolved
from sherpa_py.store.room import ROOM, size_of


def checkpoint_of(stored: StoredGroup, policy: Resolved) -> GroupCheckpoint:
    document = policy.parsed.document if policy.origin is FROM_META else None
    spec = policy.parsed.spec_as(GroupSpec)
    checkpoint = GroupCheckpoint(document, stored, blocks=blocks_of(policy))
    if stored.waiting and spec and not spec.dry_run:
        return replace(checkpoint, drain_at=spec.drain_at, drains_at_gateways=spec.http is not None)
    return checkpoint


def blocks_of(policy: Resolved) -> tuple[BlockMark, ...]:
    """The `defaults` blocks that give keys to the policy for the group's count."""
    return policy.parsed.blocks if policy.origin else ()


def encode_checkpoint(checkpoint: GroupCheckpoint) -> bytes:
    """One that is too large for a store leaves out what a new leader can do without."""
    encoded = json.encode(checkpoint)
    if len(encoded) <= ROOM:
        return encoded
    if checkpoint.policy:
        # The whole policy is in the job, and this copy is only for people who look at the store.
        numbers = {name: value for name, value in checkpoint.policy.items() if isinstance(value, int | float)}
        checkpoint = replace(checkpoint, policy=numbers)
    if size_of(checkpoint) > ROOM and size_of(checkpoint.kept.blind_at_zero) > ROOM // 2:
        # A new leader finds these queries out again, the next time that the group is at 0.
        checkpoint = replace(checkpoint, kept=replace(checkpoint.kept, blind_at_zero=()))
    return json.encode(checkpoint)


class LatestCheckpoint:
    """One group's checkpoint, which is asked for at every evaluation and seldom changes."""

    __slots__ = ("_encoded", "_policy", "_stored")

    def __init__(self) -> None:
        self._stored: StoredGroup | None = None
        self._policy: Resolved | None = None
        self._encoded = b""

    def encoded(self, stored: StoredGroup, policy: Resolved) -> bytes:
        if stored != self._stored or policy is not self._policy:
            self._encoded = encode_checkpoint(checkpoint_of(stored, policy))
            self._policy = policy
        self._stored = stored
        return self._encoded


def not_after(stored: StoredGroup, now: float) -> StoredGroup:
    """A wait that another clock began in the future would otherwise last until then."""
    waiting = {name: min(since, now) for name, since in stored.waiting.items()}
    unplaced_since = stored.unplaced_since and min(stored.unplaced_since, now)
    return replace(stored, waiting=waiting, unplaced_since=unplaced_since)


def without_policy(stored: StoredGroup, policy: Resolved) -> StoredGroup:
    """What stays stored of a group that is left alone."""
    if not policy.parsed.faults or policy.unscalable:
        return StoredGroup(policy_file=stored.policy_file if policy.origin else None)
    # A mistake is soon mended. The release that brought it may have lowered the count, and a file that
    # is being written may be invalid at one moment and lack the policy at the next.
    return StoredGroup(
        count=stored.count,
        submitted_at=stored.submitted_at,
        job_created=stored.job_created,
        lowered_from=stored.lowered_from,
        lowered_at=stored.lowered_at,
        policy_file=stored.policy_file,
        ceiling=stored.ceiling,
        highest_count=stored.highest_count,
    )
