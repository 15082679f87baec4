"""What is scaled, by name, and what any syntax's parser gives."""

from typing import Any, NamedTuple

from msgspec import Struct

from sherpa_py.decide.spec import Spec

POOLS = "@pools"  # stands in a node pool's key for the namespace, which can't have this name


class GroupKey(NamedTuple):
    namespace: str
    job: str
    group: str

    @property
    def job_key(self) -> "JobKey":
        return JobKey(self.namespace, self.job)

    @property
    def is_pool(self) -> bool:
        return self.namespace == POOLS

    @property
    def label(self) -> str:
        return f"{self.job}:{self.group}"


class JobKey(NamedTuple):
    namespace: str
    job: str

    def group(self, name: str) -> GroupKey:
        return GroupKey(self.namespace, self.job, name)


def pool_key(name: str) -> GroupKey:
    return GroupKey(POOLS, name, "nodes")


class PoolName(NamedTuple):
    """The two names that a pool can have. autoscaler/pool_names.py picks between them."""

    label: str  # of its `scaling` block
    instances: str

    @property
    def short(self) -> GroupKey:
        return pool_key(self.label)

    @property
    def long(self) -> GroupKey:
        return pool_key(f"{self.label}.{self.instances}")


EVERYTHING = GroupKey("", "", "")  # a pause of all jobs; a pause of one job has "" as its group


class Origin(NamedTuple):
    """How a source of policies is spoken of."""

    name: str
    came: str  # "The policy …"
    place: str  # "the policy in …"
    to_change: str  # "Correct it and …"
    to_remove: str


class Fault(Struct, frozen=True):
    key: str
    message: str


class Parsed(Struct, frozen=True):
    """A policy, or the faults that make it invalid. With neither, the group has no policy."""

    spec: Spec | None = None
    faults: tuple[Fault, ...] = ()
    warnings: tuple[str, ...] = ()
    document: dict[str, Any] | None = None  # as the API shows and stores it
    strays: tuple[str, ...] = ()  # warnings of keys outside the policy, which hold whichever policy wins
    notes: tuple[str, ...] = ()  # what `explain` says of it
    ignored: bool = False  # a key has no effect, as a warning says
    pool_name: PoolName | None = None

    @property
    def present(self) -> bool:
        return bool(self.spec or self.faults)

    @property
    def problem(self) -> str:
        return "; ".join(fault.message for fault in self.faults)


def refused(problem: str) -> Parsed:
    return Parsed(faults=(Fault("policy", problem),))
