"""Nomad's JSON, cut down to the fields that we read, and its translation into our own types."""

from datetime import datetime
from functools import partial
from sys import intern
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from sherpa_py.model.allocations import Allocation, Phase, Scaling, Task
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.nomad import model
from sherpa_py.policy import jobs
from sherpa_py.policy.autoscaler.model import ScalingBlock
from sherpa_py.policy.parse import misplaced, sherpa_keys
from sherpa_py.support.text import plural, quoted

EVENT_ID = "sherpa_event_id"
_NANO = 1e9


class _Port(Struct, gc=False):
    Label: str = ""
    Value: int = 0
    HostIP: str = ""


class _Network(Struct):
    DynamicPorts: list[_Port] | None = None
    ReservedPorts: list[_Port] | None = None


class _JobTask(Struct):
    Name: str = ""
    Driver: str | None = None
    Meta: dict[str, str] | None = None


class _Scaling(Struct):
    Min: int | None = None
    Max: int | None = None
    Enabled: bool | None = None
    Policy: dict[str, Any] | None = None


class _Update(Struct):
    MaxParallel: int | None = 1


class _Group(Struct):
    Name: str = ""
    Count: int | None = 1
    Meta: dict[str, str] | None = None
    Tasks: list[_JobTask] | None = None
    Networks: list[_Network] | None = None
    Scaling: _Scaling | None = None
    Update: _Update | None = None


class JobStub(Struct):
    """Fields may be null in a job file that was parsed but not registered."""

    ID: str | None = None
    Namespace: str | None = None
    ParentID: str | None = None
    JobModifyIndex: int | None = None

    @property
    def key(self) -> JobKey:
        return JobKey(intern(self.Namespace or "default"), self.ID or "")


class Job(JobStub):
    Region: str | None = None
    Type: str | None = None
    Stop: bool | None = None
    Version: int | None = None
    CreateIndex: int | None = None
    SubmitTime: int | None = None
    Meta: dict[str, str] | None = None
    TaskGroups: list[_Group] | None = None
    Periodic: dict[str, object] | None = None
    ParameterizedJob: dict[str, object] | None = None

    def ours(self) -> jobs.Job:
        groups, strays = self.TaskGroups or [], misplaced(self.Meta, "the job's meta")
        return jobs.Job(
            self.key,
            self.Type or "service",
            bool(self.Stop),
            self.Version or 0,
            self.CreateIndex or 0,
            self.JobModifyIndex or 0,
            (self.SubmitTime or 0) / _NANO,
            {group.Name: _group(group, strays) for group in groups},
            any(group.Update and group.Update.MaxParallel for group in groups),
            intern(self.Region or ""),
            template=self.Periodic is not None or self.ParameterizedJob is not None,
        )


class ScalingPolicy(Struct):
    Target: dict[str, str]

    def job(self) -> JobKey:
        return JobKey(self.Target.get("Namespace", "default"), self.Target.get("Job", ""))


class JobVersions(Struct):
    Versions: Annotated[list[Job], Meta(min_length=1)]  # newest first


def _group(group: _Group, strays: tuple[str, ...]) -> jobs.Group:
    meta, tasks, scaling = group.Meta or {}, group.Tasks or [], group.Scaling
    ports = [p for net in group.Networks or [] for p in (net.DynamicPorts or []) + (net.ReservedPorts or [])]
    return jobs.Group(
        group.Count or 0,
        {key: meta[key] for key in sherpa_keys(meta)},
        tuple(task.Name for task in tasks),
        tuple(port.Label for port in ports),
        (scaling.Min or 0, scaling.Max or 0) if scaling else None,
        strays
        + tuple(w for task in tasks for w in misplaced(task.Meta, f"the meta of task {quoted(task.Name)}")),
        block=ScalingBlock(scaling.Enabled is not False, scaling.Min or 0, scaling.Max or 0, scaling.Policy)
        if scaling and scaling.Policy
        else None,
    )


class Deployment(Struct):
    Namespace: str
    JobID: str
    JobCreateIndex: int
    JobVersion: int
    Status: str
    CreateIndex: int
    ModifyIndex: int
    ID: str = ""

    def ours(self) -> model.Deployment:
        key, order = JobKey(self.Namespace, self.JobID), (self.CreateIndex, self.ModifyIndex)
        return model.Deployment(key, self.JobCreateIndex, self.JobVersion, self.Status, order, self.ID)


def node_label(name: str, node_id: str) -> str:
    """Names need not be unique, so the start of the ID goes with them."""
    return intern(f"{name} {node_id[:8]}".strip())


class NodeVersion(Struct):
    ID: str
    Name: str
    Version: str = ""

    def ours(self) -> tuple[str, model.Version | None]:
        return node_label(self.Name, self.ID), model.Version.read(self.Version)


class _Cpu(Struct, gc=False):
    CpuShares: int = 0


class _Memory(Struct, gc=False):
    MemoryMB: int = 0


class _Reserved(Struct, gc=False):
    Cpu: _Cpu
    Memory: _Memory


class _Lifecycle(Struct, gc=False):
    Sidecar: bool = False


class _Shared(Struct, gc=False):
    Ports: list[_Port] | None = None


class _Resources(Struct, gc=False):
    Tasks: dict[str, _Reserved] | None = None
    TaskLifecycles: dict[str, _Lifecycle | None] | None = None
    Shared: _Shared | None = None


class _TaskEvent(Struct, gc=False):
    Type: str = ""
    Time: int = 0


class _TaskState(Struct, gc=False):
    State: str = "pending"
    StartedAt: datetime | None = None
    Events: list[_TaskEvent] | None = None


class _Transition(Struct, gc=False):
    Migrate: bool | None = None


_PHASES = {"pending": Phase.PENDING, "running": Phase.RUNNING, "failed": Phase.FAILED}


class Alloc(Struct, gc=False):
    """A list's stub, or an event's whole allocation."""

    ID: str
    Namespace: str
    JobID: str
    TaskGroup: str
    Name: str
    DesiredStatus: str
    ClientStatus: str
    ModifyIndex: int
    CreateTime: int = 0
    NodeID: str = ""
    NodeName: str = ""
    NextAllocation: str = ""
    JobVersion: int | None = None
    DesiredTransition: _Transition | None = None
    AllocatedResources: _Resources | None = None
    TaskStates: dict[str, _TaskState] | None = None

    def ours(self) -> model.Placement:
        key = TargetKey(intern(self.Namespace), intern(self.JobID), intern(self.TaskGroup))
        migrating = bool(self.DesiredTransition and self.DesiredTransition.Migrate)
        node_left = migrating or self.ClientStatus in ("lost", "unknown")
        phase = _PHASES.get(self.ClientStatus)
        if phase is None or self.DesiredStatus != "run" or (phase is Phase.FAILED and self.NextAllocation):
            disconnected = (self.ClientStatus, self.DesiredStatus) == ("unknown", "run")
            return model.Placement(key, self.ID, self.ModifyIndex, None, node_left, disconnected)
        resources = self.AllocatedResources or _Resources()
        ports = resources.Shared.Ports if resources.Shared else None
        index = self.Name.rpartition("[")[2].rstrip("]")
        allocation = Allocation(
            self.ID,
            int(index) if index.isdecimal() else 0,
            node_label(self.NodeName, self.NodeID),
            Phase.MIGRATING if migrating and phase is not Phase.FAILED else phase,
            self.CreateTime / _NANO,
            tuple(
                self._task(name, reserved, resources) for name, reserved in (resources.Tasks or {}).items()
            ),
            tuple((intern(port.Label), intern(port.HostIP), port.Value) for port in ports or ()),
            self.JobVersion,
        )
        return model.Placement(key, self.ID, self.ModifyIndex, allocation, node_left)

    def _task(self, name: str, reserved: _Reserved, resources: _Resources) -> Task:
        state = (self.TaskStates or {}).get(name) or _TaskState()
        lifecycle = (resources.TaskLifecycles or {}).get(name)
        return Task(
            intern(name),
            reserved.Cpu.CpuShares,
            reserved.Memory.MemoryMB * 2**20,
            lasting=lifecycle is None or lifecycle.Sidecar,
            pending=state.State == "pending",
            running=state.State == "running",
            started_at=state.StartedAt.timestamp() if state.StartedAt else 0,
            restarts=tuple(e.Time / _NANO for e in state.Events or () if e.Type == "Restarting"),
        )


class _ScalingEvent(Struct):
    Time: int
    Count: int | None = None
    PreviousCount: int = 0
    Message: str = ""
    EvalID: str | None = None
    Meta: dict[str, Any] | None = None


class _GroupScale(Struct):
    Events: list[_ScalingEvent] | None = None


class ScaleStatus(Struct):
    TaskGroups: dict[str, _GroupScale] | None = None

    def ours(self) -> dict[str, list[Scaling]]:
        """Newest first. An event with no count is a note, not a scaling."""
        return {
            name: [
                Scaling(
                    e.Time / _NANO,
                    e.Count,
                    str((e.Meta or {}).get(EVENT_ID, "")) or None,
                    e.EvalID or "",
                    out=e.Count > e.PreviousCount,
                    previous=e.PreviousCount,
                    message=e.Message[:500],
                )
                for e in group.Events or ()
                if e.Count is not None
            ]
            for name, group in (self.TaskGroups or {}).items()
        }


class ScaleReply(Struct):
    EvalID: str = ""


class _Metric(Struct):
    DimensionExhausted: dict[str, int] | None = None
    ConstraintFiltered: dict[str, int] | None = None
    QuotaExhausted: list[str] | None = None

    def why(self) -> str:
        on = partial(plural, noun="node")
        causes = [f"{what} exhausted on {on(n)}" for what, n in (self.DimensionExhausted or {}).items()]
        causes += [f"{quoted(what)} rules out {on(n)}" for what, n in (self.ConstraintFiltered or {}).items()]
        causes += [f"quota {what}" for what in self.QuotaExhausted or ()]
        return ", ".join(causes) or "no node is eligible"


class Evaluation(Struct):
    Status: str
    ModifyIndex: int
    FailedTGAllocs: dict[str, _Metric] | None = None


class Event(Struct):
    Topic: str
    Type: str
    Payload: dict[str, Raw]


class Frame(Struct):
    Events: list[Event] | None = None
