"""A task group at one moment: the inputs of its decision."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.coverage import Coverage, raised
from sherpa_py.kinds.group.decide.federation import Federation
from sherpa_py.kinds.group.decide.forecast import Past
from sherpa_py.kinds.group.decide.kills import Killed
from sherpa_py.kinds.group.decide.stored import ScaleInRequest
from sherpa_py.kinds.group.decide.traffic import Traffic
from sherpa_py.model.allocations import Scaling, Shortage
from sherpa_py.model.readings import AtLeast, Unknown, Usage
from sherpa_py.scaling.choice import Observation
from sherpa_py.scaling.inputs import CountInputs
from sherpa_py.scaling.spec import CPU, Signal


class Rival(Struct, frozen=True):
    """A scale call by a Sherpa server with another store."""

    group: str
    scaling: Scaling


class GroupObservation(Observation, frozen=True, kw_only=True):
    census: Census
    figures: Mapping[Signal, Usage | Unknown] = {}
    coverage: Coverage | None = None  # None while the fleet is within the budget for stats calls
    last_scaling: Scaling | None = None
    submitted_at: float = 0  # when the job's current version was made
    job_created: int = 0  # tells the job from a purged one of the same name
    disconnected: int = 0  # allocations on disconnected nodes, which keep their places
    # Of a batch job's count, the places whose allocations have completed. `count` leaves them out, since they
    # do no work. Any scale call makes a job version, in which Nomad fills every place anew.
    finished: int = 0
    deployment_failed: bool = False  # of a version that our own scale call made
    shortage: Shortage | None = None
    # None unless the group is an overflow target; then each short group's share, 0 until it is due.
    overflow: tuple[int, ...] | None = None
    overflow_problem: str | None = None  # why its own overflow can't work
    drained: frozenset[str] = frozenset()  # allocations that just said that they are idle
    rival: Rival | None = None
    federation: Federation | None = None  # set when the policy names regions
    supersedable: bool = False  # the deployment is that of our own last step, and may be ended
    supersede_problem: str | None = None
    policy_file: str | None = None  # as in `StoredGroup`
    policy_doubt: str | None = None  # why a policy file may be meant to take the place of this policy
    failed_release: bool = False  # any scaling would restart its rollout
    request: ScaleInRequest | None = None
    past: Past | None = None  # what Prometheus has just told of the forecast's signals
    killed: Killed | None = None  # set while kills for memory matter
    traffic: Traffic | None = None  # set when the policy names a host

    def started_ago(self, now: float) -> float:
        """The age of its newest allocation or, while it has none, of the job's version."""
        created = (allocation.created_at for allocation in self.census.allocations)
        return now - max(created, default=self.submitted_at)

    @property
    def estimated(self) -> bool:
        return self.coverage is not None and self.coverage.asked < self.coverage.running

    @property
    def rise(self) -> float:
        return max(self.coverage.rises.values(), default=1) if self.coverage else 1

    def risen(self) -> "GroupObservation":
        """The group as it is if the allocations that were not read have risen like those that were."""
        by = self.coverage.rises if self.coverage else {}
        census = self.census
        cpu = raised(census.cpu, by.get("cpu", 1))
        memory = raised(census.memory, by.get("memory", 1))
        figures = {
            signal: raised(usage, by.get("cpu" if "cpu" in signal.figure else "memory", 1))
            for signal, usage in self.figures.items()
        }
        return replace(self, census=replace(census, cpu=cpu, memory=memory), figures=figures)

    @property
    def readings(self) -> dict[Signal, Usage | AtLeast | Unknown]:
        """The group's own signals."""
        readings: dict[Signal, Usage | AtLeast | Unknown] = {**self.census.readings, **self.figures}
        if not self.census.cpu_missed:
            return readings
        for signal, usage in readings.items():
            if signal.query == CPU.query and isinstance(usage, Usage):
                readings[signal] = AtLeast(usage, self.census.cpu_missed)
        return readings

    def usage(self) -> dict[str, float]:
        return {s.query: use.percent for s, use in self.census.readings.items() if isinstance(use, Usage)}

    def several(self, kind: str) -> str:
        """A clause on the allocations that are left out in this way, or nothing."""
        group = [left for left in self.census.left_out if left.kind == kind]
        more = f"; the same goes for {len(group) - 1} more" if len(group) > 1 else ""
        return f"allocation {group[0]}{more}" if group else ""


class GroupInputs(CountInputs, frozen=True, kw_only=True):
    seen: GroupObservation
