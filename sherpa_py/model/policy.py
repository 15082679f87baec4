"""A target's policy: what any syntax's parser gives, and where it came from."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.model.pitfalls import Pitfall, warnings_of
from sherpa_py.model.pool_keys import PoolName
from sherpa_py.model.sizes import ResizePolicy
from sherpa_py.support.hiding import Hider

NO_POLICY = "the group has no policy"
AUTOSCALER_OFF = "the server runs with --autoscaler-enabled=false"


class Spec(Struct, frozen=True, dict=True, kw_only=True):
    """What the core reads of a policy. Each kind of target adds its own settings in a subclass."""

    enabled: bool = True
    dry_run: bool = False
    interval: float | None = None  # seconds between evaluations, in place of the server's


SpecT = TypeVar("SpecT", bound=Spec)


class Origin(NamedTuple):
    """How a source of policies is spoken of."""

    name: str
    came: str  # "The policy …"
    place: str  # "the policy in …"
    to_change: str  # "Correct it and …"
    to_remove: str
    is_stored: bool = False  # by Sherpa, so that its own commands change and delete it


# Nomad hands meta to the tasks as variables, so it replaces the allocations when a key changes.
_RUN_AGAIN = "run the job again, which restarts the group's allocations"
FROM_META = Origin(
    "meta", "comes from the group's meta", "the group's meta", _RUN_AGAIN, f"remove it and {_RUN_AGAIN}"
)


SAVE_THE_FILE = "save the file, which restarts nothing"


class BlockMark(Struct, frozen=True, rename="pascal"):
    """Where a `defaults` block stands in the policy folder."""

    file: str  # its name, since servers may have the folder at different paths
    name: str
    position: int  # among the file's blocks, from 0


class Fault(Struct, frozen=True):
    key: str
    message: str


class Written(Struct, frozen=True, eq=False):
    """A policy as its author wrote it. Each syntax has a subclass."""

    def __eq__(self, other: object) -> bool:
        """Two policies that mean the same are equal, however each was spelt."""
        return isinstance(other, Written)

    def masked(self, hider: Hider) -> "Written":
        """The same policy, without anything that may be a secret."""
        raise NotImplementedError


class Parsed(Struct, frozen=True):
    """A policy, or the faults that make it invalid. With neither, the group has no policy."""

    spec: Spec | None = None
    faults: tuple[Fault, ...] = ()
    warnings: tuple[str, ...] = ()
    document: dict[str, Any] | None = None  # as the API shows and stores it
    strays: tuple[str, ...] = ()  # warnings of keys outside the policy, which hold whichever policy wins
    notes: tuple[str, ...] = ()  # what `explain` says of it
    pitfalls: tuple[Pitfall, ...] = ()  # those of the warnings that are trouble
    stray_pitfalls: tuple[Pitfall, ...] = ()  # likewise, of the strays
    pool_name: PoolName | None = None
    written: Written | None = None  # of a valid policy
    resize: ResizePolicy | None = None  # A meta can have this without a policy.
    resize_is_set: bool = False  # it has the key `resize`, even if that is off or can't be read
    resize_faults: tuple[Fault, ...] = ()  # of a meta with no policy, which they must not make present
    draft: Spec | None = None  # what could be read of an invalid policy, only to look for further faults in
    origin: Origin | None = None  # in place of its source's, where that differs from policy to policy
    blocks: tuple[BlockMark, ...] = ()  # the `defaults` blocks that give it keys
    own_keys: tuple[str, ...] = ()  # that the group's meta adds to those, as messages spell them
    unwritten_bounds: tuple[str, ...] = ()  # the fields of `document` that, under a block, move no group
    trusted_queries: tuple[str, ...] = ()  # those that the operator wrote, where the job's owner wrote others

    def spec_as(self, shape: type[SpecT]) -> SpecT | None:
        """The policy, if it is valid and is for that kind of target."""
        return self.spec if isinstance(self.spec, shape) else None

    def to_check_as(self, shape: type[SpecT]) -> SpecT | None:
        """The policy, or what could be read of an invalid one. Nothing may be decided by it."""
        spec = self.spec or self.draft
        return spec if isinstance(spec, shape) else None

    def made_invalid(self, faults: Iterable[Fault]) -> "Parsed":
        """Adds these faults to any that it has."""
        every_fault = (*self.faults, *faults)
        draft = self.spec or self.draft
        invalid = Parsed(None, every_fault, self.warnings, resize_is_set=self.resize_is_set, draft=draft)
        return replace(invalid, blocks=self.blocks, trusted_queries=self.trusted_queries)

    def with_pitfalls(self, found: Iterable[Pitfall]) -> "Parsed":
        found = tuple(found)
        return replace(self, warnings=self.warnings + warnings_of(found), pitfalls=self.pitfalls + found)

    @property
    def is_switched_off(self) -> bool:
        return self.spec is not None and not self.spec.enabled

    @property
    def present(self) -> bool:
        return bool(self.spec or self.faults)

    @property
    def problem(self) -> str:
        return "; ".join(fault.message for fault in self.faults)


def refused(problem: str) -> Parsed:
    return Parsed(faults=(Fault("policy", problem),))


class Resolved(Struct, frozen=True):
    """The policy that holds for a target, and those that it takes the place of."""

    parsed: Parsed = Parsed()
    origin: Origin | None = None
    shadows: tuple[Origin, ...] = ()
    warnings: tuple[str, ...] = ()
    unscalable: str | None = None
    written_for: str = ""  # the task group that has the policy, where the target is not that group
    pitfalls: tuple[Pitfall, ...] = ()  # those of the warnings that are trouble
    to_be_scalable: str = ""  # a sentence on what would mend `unscalable`, if anything would
    awaits_job: bool = False  # it is kept for a job that Nomad doesn't have, which is no trouble
    unread_block: str = ""  # a sentence on its `scaling` block, if it has only that and those are not read

    def with_pitfalls(self, found: Iterable[Pitfall]) -> "Resolved":
        """Adds pitfalls of the running policy. One that does not run has none."""
        found = tuple(found)
        if not found or not self.running:
            return self
        return replace(self, warnings=self.warnings + warnings_of(found), pitfalls=self.pitfalls + found)

    @property
    def running(self) -> Spec | None:
        """The policy, if it is valid and enabled, and its target can be scaled."""
        spec = self.parsed.spec
        return spec if spec and spec.enabled and not self.unscalable else None

    @property
    def is_listed(self) -> bool:
        """A target whose keys make no policy is listed too, since its author thinks that it has one."""
        return bool(self.origin or self.pitfalls)

    def running_as(self, shape: type[SpecT]) -> SpecT | None:
        """The running policy, if it is for that kind of target."""
        spec = self.running
        return spec if isinstance(spec, shape) else None
