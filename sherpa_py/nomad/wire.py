"""Nomad's JSON for jobs and allocations, cut down to the fields that we read, and its translation.

Each of Nomad's objects has one shape here, whether it comes in a list, in an event or by itself. work.py
translates a job for those who place work on nodes, and node_wire.py has the nodes.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache, partial
from sys import intern
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from sherpa_py.model.allocations import Allocation, Phase, Scaling, Task
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.nodes import Devices, NodeAllocation, Resources, job_name, total, total_devices
from sherpa_py.model.sizes import Kill, Size
from sherpa_py.nomad import model
from sherpa_py.policy import jobs
from sherpa_py.policy.autoscaler.model import ScalingBlock
from sherpa_py.policy.kept_meta import kept
from sherpa_py.policy.parse import sherpa_keys
from sherpa_py.policy.strays import JOBS_META, OtherMeta, is_switched_off, other_meta, strays_of
from sherpa_py.support.text import plural, quoted

EVENT_ID = "sherpa_event_id"
_NANO = 1e9


class _Port(Struct, gc=False):
    Label: str = ""
    Value: int = 0
    HostIP: str = ""
    HostNetwork: str | None = None


class Network(Struct):
    Mode: str | None = None
    DynamicPorts: list[_Port] | None = None
    ReservedPorts: list[_Port] | None = None


class TaskLifecycle(Struct, gc=False):
    Hook: str | None = None
    Sidecar: bool | None = None


class JobConstraint(Struct, gc=False):
    LTarget: str | None = None
    Operand: str | None = None
    RTarget: str | None = None


class AskedDevice(Struct):
    Name: str | None = None
    Count: int | None = None
    Constraints: list[JobConstraint] | None = None


class AskedResources(Struct):
    CPU: int | None = None
    Cores: int | None = None
    MemoryMB: int | None = None
    MemoryMaxMB: int | None = None
    SecretsMB: int | None = None
    Networks: list[Network] | None = None
    Devices: list[AskedDevice] | None = None

    def size(self) -> Size:
        return Size(self.CPU or 0, self.MemoryMB or 0, self.MemoryMaxMB or 0, self.Cores or 0)


class JobTask(Struct):
    Name: str = ""
    Driver: str | None = None
    Meta: dict[str, str] | None = None
    Resources: AskedResources | None = None
    Constraints: list[JobConstraint] | None = None
    Lifecycle: TaskLifecycle | None = None


class _Disk(Struct, gc=False):
    SizeMB: int | None = None


class _Volume(Struct, gc=False):
    Source: str | None = None


class _Spread(Struct, gc=False):
    Attribute: str | None = None


class _Scaling(Struct):
    Min: int | None = None
    Max: int | None = None
    Enabled: bool | None = None
    Policy: dict[str, Any] | None = None


class _Update(Struct):
    MaxParallel: int | None = 1
    Canary: int | None = None
    AutoPromote: bool | None = None


class JobGroup(Struct):
    Name: str = ""
    Count: int | None = 1
    Meta: dict[str, str] | None = None
    Tasks: list[JobTask] | None = None
    Networks: list[Network] | None = None
    Scaling: _Scaling | None = None
    Update: _Update | None = None
    Migrate: _Update | None = None
    Constraints: list[JobConstraint] | None = None
    Spreads: list[_Spread] | None = None
    Volumes: dict[str, _Volume] | None = None
    EphemeralDisk: _Disk | None = None


class _GroupSummary(Struct, gc=False):
    Queued: int = 0


class Summary(Struct, gc=False):
    ModifyIndex: int = 0
    Summary: dict[str, _GroupSummary] | None = None

    def ours(self) -> model.JobQueue | None:
        groups = self.Summary or {}
        queued = {name: group.Queued for name, group in groups.items() if group.Queued > 0}
        return model.JobQueue(self.ModifyIndex, queued) if queued else None


class JobStub(Struct):
    """Fields may be null in a job file that was parsed but not registered."""

    ID: str | None = None
    Namespace: str | None = None
    ParentID: str | None = None
    JobModifyIndex: int | None = None
    Status: str | None = None
    Stop: bool | None = None
    JobSummary: Summary | None = None  # only in a list

    @property
    def key(self) -> JobKey:
        return JobKey(intern(self.Namespace or "default"), self.ID or "")

    @property
    def has_work(self) -> bool:
        return not self.Stop and self.Status != "dead"

    def job_seen(self) -> model.JobSeen | None:
        """Dispatched and periodic children are never scaled, and can number thousands."""
        return None if self.ParentID else model.JobSeen(self.key, self.JobModifyIndex)

    def work_seen(self) -> model.WorkSeen:
        if not self.has_work:
            return model.WorkSeen(self.key, None)
        queue = self.JobSummary.ours() if self.JobSummary else None
        return model.WorkSeen(self.key, self.JobModifyIndex, queue.index if queue else 0)


class _Parameterized(Struct):
    Payload: str | None = None
    MetaRequired: list[str] | None = None

    def ours(self) -> jobs.Parameters:
        return jobs.Parameters(self.Payload == "required", tuple(self.MetaRequired or ()))


class JobBody(JobStub):
    Region: str | None = None
    Type: str | None = None
    Version: int | None = None
    CreateIndex: int | None = None
    SubmitTime: int | None = None
    Meta: dict[str, str] | None = None
    TaskGroups: list[JobGroup] | None = None
    Periodic: dict[str, object] | None = None
    ParameterizedJob: _Parameterized | None = None
    NodePool: str | None = None
    Datacenters: list[str] | None = None
    Constraints: list[JobConstraint] | None = None
    Spreads: list[_Spread] | None = None

    def ours(self) -> jobs.Job:
        groups = self.TaskGroups or []
        job_meta = other_meta(self.Meta, JOBS_META)
        return jobs.Job(
            self.key,
            self.Type or "service",
            bool(self.Stop),
            self.Version or 0,
            self.CreateIndex or 0,
            self.JobModifyIndex or 0,
            (self.SubmitTime or 0) / _NANO,
            {group.Name: _group(group, job_meta) for group in groups},
            any(group.Update and group.Update.MaxParallel for group in groups),
            intern(self.Region or ""),
            periodic=self.Periodic is not None,
            parameters=self.ParameterizedJob.ours() if self.ParameterizedJob is not None else None,
            whole_meta=kept(self.Meta),
            opts_out=is_switched_off(self.Meta or {}),
        )


class ScalingPolicy(Struct):
    Target: dict[str, str]

    def job(self) -> JobKey:
        return JobKey(self.Target.get("Namespace", "default"), self.Target.get("Job", ""))


class Namespace(Struct):
    Name: str


class JobVersions(Struct):
    Versions: Annotated[list[JobBody], Meta(min_length=1)]  # newest first


def _group(group: JobGroup, job_meta: OtherMeta | None) -> jobs.Group:
    meta = group.Meta or {}
    tasks = group.Tasks or []
    task_metas = [
        other_meta(task.Meta, f"the meta of task {quoted(task.Name)}") for task in tasks if task.Meta
    ]
    ports: list[_Port] = []
    dynamic: list[_Port] = []
    for network in group.Networks or ():
        dynamic += network.DynamicPorts or ()
        ports += network.DynamicPorts or ()
        ports += network.ReservedPorts or ()
    bounds = None
    block = None
    if scaling := group.Scaling:
        bounds = (scaling.Min or 0, scaling.Max or 0)
        if scaling.Policy:
            block = ScalingBlock(scaling.Enabled is not False, *bounds, scaling.Policy)
    update = group.Update or _Update()
    return jobs.Group(
        group.Count or 0,
        {key: meta[key] for key in sherpa_keys(meta)},
        tuple(intern(task.Name) for task in tasks),
        tuple(port.Label for port in ports),
        bounds,
        strays_of(meta, [job_meta, *task_metas]),
        block,
        _sizes_by_task(tuple((task.Name, task.Resources.size()) for task in tasks if task.Resources)),
        promoted_by_hand=bool(update.MaxParallel and update.Canary and not update.AutoPromote),
        dynamic_ports=tuple(intern(port.Label) for port in dynamic),
        whole_meta=kept(meta),
    )


@lru_cache(maxsize=1024)
def _sizes_by_task(sizes: tuple[tuple[str, Size], ...]) -> Mapping[str, Size]:
    """Jobs from one template, and the versions of one job, share the result and so its memory."""
    return {intern(name): size for name, size in sizes}


class _DeployedGroup(Struct, gc=False):
    AutoPromote: bool = False
    Promoted: bool = False
    DesiredCanaries: int = 0
    HealthyAllocs: int = 0


class DeploymentBody(Struct):
    Namespace: str
    JobID: str
    JobCreateIndex: int
    JobVersion: int
    Status: str
    CreateIndex: int
    ModifyIndex: int
    ID: str = ""
    TaskGroups: dict[str, _DeployedGroup] | None = None

    def ours(self) -> model.Deployment:
        key = JobKey(self.Namespace, self.JobID)
        order = (self.CreateIndex, self.ModifyIndex)
        return model.Deployment(
            key, self.JobCreateIndex, self.JobVersion, self.Status, order, self.ID, self._awaits_promotion()
        )

    def _awaits_promotion(self) -> bool:
        """Nomad promotes by itself only if every group with canaries has auto_promote."""
        groups = (self.TaskGroups or {}).values()
        waiting = [group for group in groups if group.DesiredCanaries and not group.Promoted]
        are_healthy = all(group.HealthyAllocs >= group.DesiredCanaries for group in waiting)
        needs_an_operator = any(not group.AutoPromote for group in waiting)
        return self.Status == "running" and are_healthy and needs_an_operator


def node_label(name: str, node_id: str) -> str:
    """Names need not be unique, so the start of the ID goes with them."""
    return intern(f"{name} {node_id[:8]}".strip())


class _ReservedCpu(Struct, gc=False):
    CpuShares: int = 0


class _ReservedMemory(Struct, gc=False):
    MemoryMB: int = 0
    MemoryMaxMB: int = 0  # 0 unless the cluster oversubscribes; -1 for no limit


class DeviceModel(Struct, gc=False):
    Vendor: str = ""
    Type: str = ""
    Name: str = ""

    @property
    def full_name(self) -> str:
        return intern(f"{self.Vendor}/{self.Type}/{self.Name}")


class _ReservedDevices(DeviceModel, gc=False):
    DeviceIDs: list[str] | None = None


class _Reserved(Struct, gc=False):
    Cpu: _ReservedCpu
    Memory: _ReservedMemory
    Devices: list[_ReservedDevices] | None = None


class _Shared(Struct, gc=False):
    DiskMB: int = 0
    Ports: list[_Port] | None = None


class _Resources(Struct, gc=False):
    Tasks: dict[str, _Reserved] | None = None
    TaskLifecycles: dict[str, TaskLifecycle | None] | None = None
    Shared: _Shared | None = None

    def devices(self) -> Devices:
        """Tasks share no device, even if they never run at the same time."""
        held = [each for task in (self.Tasks or {}).values() for each in task.Devices or ()]
        if not held:
            return ()
        return total_devices((each.full_name, len(each.DeviceIDs or ())) for each in held)


class _Details(Struct, gc=False):
    oom_killed: str = ""
    exit_code: str = "0"


class _TaskEvent(Struct, gc=False):
    Type: str = ""
    Time: int = 0
    Details: _Details | None = None


class _TaskState(Struct, gc=False):
    State: str = "pending"
    StartedAt: datetime | None = None
    Events: list[_TaskEvent] | None = None


class _Transition(Struct, gc=False):
    Migrate: bool | None = None


class _DeploymentStatus(Struct, gc=False):
    Canary: bool = False


class _AllocsJob(Struct, gc=False):
    Type: str = ""
    Version: int | None = None


_PHASES = {"pending": Phase.PENDING, "running": Phase.RUNNING, "failed": Phase.FAILED}
ENDED = ("complete", "failed", "lost")


class Alloc(Struct, gc=False):
    """A list's stub, an event's allocation, or one that was read with its job."""

    ID: str
    Namespace: str
    JobID: str
    TaskGroup: str
    Name: str
    DesiredStatus: str
    ClientStatus: str
    ModifyIndex: int
    CreateIndex: int = 0
    AllocModifyIndex: int = 0  # not in a stub
    CreateTime: int = 0
    NodeID: str = ""
    NodeName: str = ""
    NextAllocation: str = ""
    JobType: str = ""  # only in a stub
    JobVersion: int | None = None  # likewise
    Job: _AllocsJob | None = None  # neither in a stub nor in an event
    DesiredTransition: _Transition | None = None
    DeploymentStatus: _DeploymentStatus | None = None
    AllocatedResources: _Resources | None = None
    TaskStates: dict[str, _TaskState] | None = None

    @property
    def has_ended(self) -> bool:
        return self.ClientStatus in ENDED

    @property
    def job_version(self) -> int | None:
        return self.Job.Version if self.Job else self.JobVersion

    def ours(self, on_nodes: bool = False) -> model.Placement:
        """With `on_nodes`, it also says what the allocation takes of its node."""
        migrating = bool(self.DesiredTransition and self.DesiredTransition.Migrate)
        takes_room = on_nodes and not self.has_ended
        return model.Placement(
            TargetKey(intern(self.Namespace), intern(self.JobID), intern(self.TaskGroup)),
            self.ID,
            self.ModifyIndex,
            self._in_its_group(migrating),
            node_left=migrating or self.ClientStatus in ("lost", "unknown"),
            disconnected=self.ClientStatus == "unknown" and self.DesiredStatus == "run",
            on_node=self._on_its_node() if takes_room else None,
            scheduled_index=self.AllocModifyIndex if takes_room else 0,
            kills=self._kills(),
        )

    def _kills(self) -> model.Kills | None:
        """Only the driver's word counts, since any SIGKILL gives the exit code 137."""
        kills = []
        for name, state in (self.TaskStates or {}).items():
            for event in state.Events or ():
                if event.Details and event.Details.oom_killed == "true":
                    kills.append(self._kill(name, event.Time / _NANO, int(event.Details.exit_code)))
        return model.Kills(self.CreateIndex, tuple(kills)) if kills else None

    def _kill(self, task: str, time: float, exit_code: int) -> Kill:
        resources = self.AllocatedResources or _Resources()
        reserved = (resources.Tasks or {}).get(task)
        memory = reserved.Memory if reserved else _ReservedMemory()
        limit = max(memory.MemoryMB, memory.MemoryMaxMB)
        return Kill(intern(task), self.ID, time, exit_code, memory.MemoryMB, limit, memory.MemoryMaxMB < 0)

    def in_its_job(self) -> model.JobAllocation:
        is_sound = self.ClientStatus in ("pending", "running", "complete")
        return model.JobAllocation(
            self.ID,
            self.TaskGroup,
            self.ModifyIndex,
            self.job_version,
            has_ended=self.has_ended,
            fills_a_place=is_sound and self.DesiredStatus == "run",
        )

    def _in_its_group(self, migrating: bool) -> Allocation | None:
        phase = _PHASES.get(self.ClientStatus)
        was_replaced = phase is Phase.FAILED and self.NextAllocation
        if phase is None or was_replaced or self.DesiredStatus != "run":
            return None
        if migrating and phase is not Phase.FAILED:
            phase = Phase.MIGRATING
        resources = self.AllocatedResources or _Resources()
        tasks = resources.Tasks or {}
        ports = resources.Shared.Ports if resources.Shared else None
        index = self.Name.rpartition("[")[2].rstrip("]")
        return Allocation(
            self.ID,
            int(index) if index.isdecimal() else 0,
            node_label(self.NodeName, self.NodeID),
            phase,
            self.CreateTime / _NANO,
            tuple(self._task(name, reserved, resources) for name, reserved in tasks.items()),
            tuple((intern(port.Label), intern(port.HostIP), port.Value) for port in ports or ()),
            self.job_version,
            canary=bool(self.DeploymentStatus and self.DeploymentStatus.Canary),
        )

    def _on_its_node(self) -> NodeAllocation:
        resources = self.AllocatedResources or _Resources()
        lifecycles = resources.TaskLifecycles or {}
        shared = resources.Shared or _Shared()
        size = peak(
            (Resources(task.Cpu.CpuShares, task.Memory.MemoryMB), lifecycles.get(name))
            for name, task in (resources.Tasks or {}).items()
        )
        job = intern(job_name(self.Namespace, self.JobID))
        version = self.job_version
        return NodeAllocation(
            self.ID,
            intern(self.NodeID),
            intern(f"{job}:{self.TaskGroup}"),
            job,
            _size(size.cpu, size.memory, shared.DiskMB),
            intern(self.Job.Type if self.Job else self.JobType),
            model.UNTOLD_VERSION if version is None else version,
            self.CreateIndex,
            running=self.ClientStatus == "running",
            disconnected=self.ClientStatus == "unknown",
            wanted=self.DesiredStatus == "run",
            ports=tuple(port.Value for port in shared.Ports or ()),
            devices=resources.devices(),
        )

    def _task(self, name: str, reserved: _Reserved, resources: _Resources) -> Task:
        state = (self.TaskStates or {}).get(name) or _TaskState()
        lifecycle = (resources.TaskLifecycles or {}).get(name)
        return Task(
            intern(name),
            reserved.Cpu.CpuShares,
            _in_bytes(reserved.Memory.MemoryMB),
            lasting=lifecycle is None or bool(lifecycle.Sidecar),
            pending=state.State == "pending",
            running=state.State == "running",
            started_at=state.StartedAt.timestamp() if state.StartedAt else 0,
            restarts=tuple(e.Time / _NANO for e in state.Events or () if e.Type == "Restarting"),
        )


# Allocations that are alike share what these two make, which saves memory.
_size = lru_cache(maxsize=1024)(Resources)


@lru_cache(maxsize=1024)
def _in_bytes(mebibytes: int) -> int:
    return mebibytes * 2**20


def peak(tasks: Iterable[tuple[Resources, TaskLifecycle | None]]) -> Resources:
    """What a group's tasks reserve. Those that run before or after the main ones share their reservation."""
    stages: dict[str, list[Resources]] = {"sidecar": [], "prestart": [], "main": [], "poststop": []}
    for size, lifecycle in tasks:
        stages[_stage(lifecycle)].append(size)
    sidecars = stages.pop("sidecar")
    sums = [total(sizes) for sizes in stages.values() if sizes]
    largest = Resources(*map(max, zip(*sums, strict=True)))
    return total([*sidecars, largest])


def _stage(lifecycle: TaskLifecycle | None) -> str:
    if not lifecycle:
        return "main"
    if lifecycle.Hook == "prestart":
        return "sidecar" if lifecycle.Sidecar else "prestart"
    return "poststop" if lifecycle.Hook == "poststop" else "main"


class _ScalingEvent(Struct):
    Time: int
    Count: int | None = None
    PreviousCount: int = 0
    Message: str = ""
    EvalID: str | None = None
    Meta: dict[str, Any] | None = None


class _GroupEvents(Struct):
    Events: list[_ScalingEvent] | None = None


class ScaleStatus(Struct):
    TaskGroups: dict[str, _GroupEvents] | None = None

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


class PlacementMetric(Struct):
    DimensionExhausted: dict[str, int] | None = None
    ConstraintFiltered: dict[str, int] | None = None
    QuotaExhausted: list[str] | None = None

    def why(self) -> str:
        on = partial(plural, noun="node")
        causes = [f"{what} exhausted on {on(n)}" for what, n in (self.DimensionExhausted or {}).items()]
        causes += [f"{quoted(what)} rules out {on(n)}" for what, n in (self.ConstraintFiltered or {}).items()]
        causes += [f"quota {what}" for what in self.QuotaExhausted or ()]
        return ", ".join(causes) or "no node is eligible"


class EvaluationBody(Struct):
    Status: str
    ModifyIndex: int
    Namespace: str = "default"
    JobID: str = ""
    NodeID: str = ""  # whose change set it off
    FailedTGAllocs: dict[str, PlacementMetric] | None = None
    QueuedAllocations: dict[str, int] | None = None

    @property
    def job(self) -> JobKey:
        return JobKey(self.Namespace, self.JobID)

    def hints(self) -> Iterator[model.Hint]:
        queued = self.QueuedAllocations or {}
        yield model.QueueSeen(self.job, any(queued.values()))
        if self.NodeID:  # A node's purge sends no event of its own.
            yield model.NodeSeen(self.NodeID, None)


class StreamEvent(Struct):
    Topic: str
    Type: str
    Payload: dict[str, Raw]


class Frame(Struct):
    Events: list[StreamEvent] | None = None
