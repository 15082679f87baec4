"""A task group at one moment, and what there is to say of it beside the decision."""

from collections.abc import Iterator, Mapping
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.group.census import Census, LeftOut
from sherpa_py.decide.group.coverage import Coverage, raised
from sherpa_py.decide.group.peers import peer_details, peer_findings
from sherpa_py.decide.model import Evaluation, Finding, Observation
from sherpa_py.decide.readings import AtLeast, Unknown, Usage
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.regions import Federation
from sherpa_py.decide.spec import CPU, Signal
from sherpa_py.support.text import duration, moment, plural, quoted, sentence

LISTED_ALLOCATIONS = 20


class Scaling(Struct, frozen=True):
    """A scale call, by anyone, as Nomad recorded it."""

    time: float
    count: int
    event_id: str | None = None  # set when a Sherpa server made it
    eval_id: str = ""
    out: bool = False
    previous: int = 0
    message: str = ""


class Rival(Struct, frozen=True):
    """A scale call by a Sherpa server with another store."""

    group: str
    scaling: Scaling


class Shortage(Struct, frozen=True):
    unplaced: int
    why: str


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
    policy_file: str | None = None  # as in `StoredState`
    policy_doubt: str | None = None  # why a policy file may be meant to take the place of this policy

    @property
    def startup(self) -> float:
        return self.census.startup

    @property
    def estimated(self) -> bool:
        return self.coverage is not None and self.coverage.asked < self.coverage.running

    @property
    def rise(self) -> float:
        return max(self.coverage.rises.values(), default=1) if self.coverage else 1

    def risen(self) -> "GroupObservation":
        by, census = self.coverage.rises if self.coverage else {}, self.census
        cpu, memory = raised(census.cpu, by.get("cpu", 1)), raised(census.memory, by.get("memory", 1))
        figures = {
            signal: raised(usage, by.get("cpu" if "cpu" in signal.figure else "memory", 1))
            for signal, usage in self.figures.items()
        }
        return replace(self, census=replace(census, cpu=cpu, memory=memory), figures=figures)

    @property
    def readings(self) -> dict[Signal, Usage | AtLeast | Unknown]:
        """The group's own signals."""
        readings: dict[Signal, Usage | AtLeast | Unknown] = {**self.census.readings, **self.figures}
        if cause := self.census.cpu_missed:
            for signal, usage in readings.items():
                if signal.query == CPU.query and isinstance(usage, Usage):
                    readings[signal] = AtLeast(usage, cause)
        return readings

    def usage(self) -> dict[str, float]:
        return {s.query: use.percent for s, use in self.census.readings.items() if isinstance(use, Usage)}

    def several(self, kind: str) -> str:
        """A clause on the allocations that are left out in this way, or nothing."""
        group = [left for left in self.census.left_out if left.kind == kind]
        more = f", and so are {len(group) - 1} more" if len(group) > 1 else ""
        return f"allocation {_left_out(group[0])}{more}" if group else ""

    def findings(self, evaluation: Evaluation) -> Iterator[Finding]:
        spec, decision, stored = evaluation.spec, evaluation.decision, evaluation.state.stored
        for kind in ("failing", "silent", "absent") if self.census.left_out else ():
            if (clause := self.several(kind)) and not (
                kind == "silent" and decision.reason is Reason.NO_DATA
            ):
                yield Finding(kind, sentence(clause))
        if (
            evaluation.state.memory_is_stuck
            and decision.reason is not Reason.MEMORY_NOT_FALLING
            and not decision.acts
        ):
            yield Finding("memory_not_falling", "Memory adds no more allocations until its use falls.")
        if self.disconnected and len(self.census.allocations) < self.count:
            yield Finding(
                "disconnected",
                f"Nomad counts {plural(self.disconnected, 'allocation')} on disconnected nodes towards the "
                "count, and places that many fewer. Bring the nodes back, or stop those allocations.",
            )
        for query in stored.blind_at_zero:
            yield Finding(
                "blind_at_zero",
                f"The query {quoted(query, 200)} had no result while the group was at 0, so it can't wake "
                "the group, which stays awake. Use one that is measured outside it, as at its load balancer.",
            )
        if spec and stored.lowered_from is not None:
            outcome = (
                "it will be put back" if spec.restores else f"{spec.key_for('restores')} would put it back"
            )
            lowered = f"A redeploy lowered the count from {stored.lowered_from} to {self.count}"
            yield Finding("lowered_by_redeploy", f"{lowered}; {outcome}.")
        if rival := self.rival:
            yield Finding(
                "another_server",
                f"A Sherpa server with another store scaled this job's group {quoted(rival.group)} to "
                f"{rival.scaling.count} at {moment(rival.scaling.time)}. Stop one, or share a store.",
            )
        if self.policy_doubt:
            yield Finding("policy_file", f"The group is not scaled in, because {self.policy_doubt}.")
        if self.overflow_problem:
            yield Finding("overflow", sentence(self.overflow_problem))
        if self.federation:
            yield from peer_findings(evaluation.state.peers)
        if self.supersede_problem:
            yield Finding("supersede", sentence(self.supersede_problem))
        if spec and (boot := self.census.boots.measured) > spec.warmup:
            took = duration(5 * ceil(boot / 5))
            yield Finding(
                "slow_boot",
                f"A new allocation used far more CPU than the others for its first {took}. "
                f"If that is its boot, set {spec.key_for('warmup')} to {took}.",
            )

    def details(self, evaluation: Evaluation) -> dict[str, list[str]]:
        census = self.census
        lines = [f"{census.serving} of {plural(self.count, 'allocation')} running and past warm-up."]
        lines += [f"{self.finished} more of the job's count have finished."] if self.finished else []
        lines += [str(self.coverage)] if self.coverage else []
        lines += (f"Allocation {_left_out(left)}." for left in census.left_out[:LISTED_ALLOCATIONS])
        if len(census.left_out) > LISTED_ALLOCATIONS:
            lines.append(f"{len(census.left_out) - LISTED_ALLOCATIONS} more did not count.")
        if self.shortage:
            lines.append(f"{self.shortage.unplaced} can't be placed: {self.shortage.why}.")
        for name, since in evaluation.state.stored.waiting.items():
            lines.append(f"Allocation {name[:8]} has been due to stop since {moment(since)}.")
        regions = {"Regions": list(peer_details(self.federation, evaluation))} if self.federation else {}
        forecast = {"Forecast": list(evaluation.forecast.sentences)} if evaluation.forecast else {}
        return {"Allocations": lines, **regions, **forecast}


def _left_out(left: LeftOut) -> str:
    allocation = left.allocation
    return (
        f"{allocation.id[:8]} (index {allocation.index}) on node {allocation.node} is {left.kind}: {left.why}"
    )
