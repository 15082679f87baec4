"""Nomad's JSON for nodes, and for work as the scheduler sees it."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from sherpa_py.model import nodes as model
from sherpa_py.model.nodes import DISRUPTABLE, KEEP, Demands, Resources, Shape, Work, total
from sherpa_py.support.text import quoted
from sherpa_py.support.values import boolean

DRAIN_MARK = "sherpa_removal"
_DEFAULT_NETWORK = ("", "default")
Texts = dict[str, str] | None


class _Amounts(Struct, gc=False):
    CpuShares: int = 0
    MemoryMB: int = 0
    DiskMB: int = 0


class _Reserved(Struct):
    ReservedHostPorts: str = ""


class _Sizes(Struct, gc=False):
    Cpu: _Amounts | None = None
    Memory: _Amounts | None = None
    Disk: _Amounts | None = None

    def ours(self) -> Resources:
        cpu, memory, disk = (part or _Amounts() for part in (self.Cpu, self.Memory, self.Disk))
        return Resources(cpu.CpuShares, memory.MemoryMB, disk.DiskMB)


class _ReservedSizes(_Sizes):
    Networks: _Reserved | None = None


class _Driver(Struct):
    Detected: bool = False
    Healthy: bool = False


class _LastDrain(Struct):
    Status: str = ""
    Meta: Texts = None


class NodeStub(Struct):
    ID: str
    ModifyIndex: int


class Node(Struct):
    ID: str
    Name: str
    Datacenter: str
    Status: str
    SchedulingEligibility: str
    CreateIndex: int
    ModifyIndex: int
    NodeClass: str = ""
    NodePool: str = "default"
    Attributes: Texts = None
    Meta: Texts = None
    Drivers: dict[str, _Driver] | None = None
    NodeResources: _Sizes | None = None
    ReservedResources: _ReservedSizes | None = None
    DrainStrategy: dict[str, object] | None = None
    LastDrain: _LastDrain | None = None
    NodeMaxAllocs: int = 0

    def ours(self) -> model.Node:
        facts = {
            **{f"attr.{name}": value for name, value in (self.Attributes or {}).items()},
            **{f"meta.{name}": value for name, value in (self.Meta or {}).items()},
            "node.unique.id": self.ID,
            "node.unique.name": self.Name,
            "node.datacenter": self.Datacenter,
            "node.class": self.NodeClass,
            "node.pool": self.NodePool or "default",
        }
        reserved, drain = self.ReservedResources or _ReservedSizes(), self.LastDrain or _LastDrain()
        whole = (self.NodeResources or _Sizes()).ours()
        ports = re.findall(
            r"(\d{1,5})\s*(?:-\s*(\d{1,5}))?", (reserved.Networks or _Reserved()).ReservedHostPorts
        )
        return model.Node(
            self.ID,
            self.Name,
            Resources(*(a - b for a, b in zip(whole, reserved.ours(), strict=True))),
            facts,
            frozenset(name for name, d in (self.Drivers or {}).items() if d.Detected and d.Healthy),
            self.Status,
            eligible=self.SchedulingEligibility == "eligible",
            draining=self.DrainStrategy is not None,
            created=self.CreateIndex,
            last_drain=(drain.Meta or {}).get(DRAIN_MARK, ""),
            drained=drain.Status == "complete",
            reserved_ports=tuple(range(int(low), int(high or low) + 1) for low, high in ports),
            keep=_keeps(self.Meta),
            max_allocations=self.NodeMaxAllocs,
        )


class _Lifecycle(Struct, gc=False):
    Hook: str = ""
    Sidecar: bool = False


class _Port(Struct, gc=False):
    Value: int = 0
    HostNetwork: str = ""


class _Shared(Struct, gc=False):
    DiskMB: int = 0
    Ports: list[_Port] | None = None


class _Allocated(Struct):
    Tasks: dict[str, _Sizes] | None = None
    TaskLifecycles: dict[str, _Lifecycle | None] | None = None
    Shared: _Shared | None = None


class Alloc(Struct):
    ID: str
    NodeID: str
    Namespace: str
    JobID: str
    TaskGroup: str
    DesiredStatus: str
    ClientStatus: str
    CreateIndex: int
    JobType: str = ""
    JobVersion: int = 0
    AllocatedResources: _Allocated | None = None

    def ours(self) -> model.NodeAllocation:
        held, job = self.AllocatedResources or _Allocated(), job_name(self.Namespace, self.JobID)
        hooks, shared = held.TaskLifecycles or {}, held.Shared or _Shared()
        size = _peak((task.ours(), hooks.get(name)) for name, task in (held.Tasks or {}).items())
        return model.NodeAllocation(
            self.ID,
            self.NodeID,
            f"{job}:{self.TaskGroup}",
            job,
            size._replace(disk=shared.DiskMB),
            self.JobType,
            self.JobVersion,
            self.CreateIndex,
            running=self.ClientStatus == "running",
            disconnected=self.ClientStatus == "unknown",
            wanted=self.DesiredStatus == "run",
            ports=tuple(port.Value for port in shared.Ports or ()),
        )


class _Counts(Struct, gc=False):
    Queued: int = 0
    Complete: int = 0


class _Summary(Struct):
    Summary: dict[str, _Counts] | None = None


class JobStub(Struct):
    ID: str
    Namespace: str
    JobModifyIndex: int
    Type: str = ""
    Status: str = ""
    Stop: bool = False
    JobSummary: _Summary | None = None

    @property
    def queued(self) -> dict[str, int]:
        groups = (self.JobSummary.Summary if self.JobSummary else None) or {}
        return {name: counts.Queued for name, counts in groups.items() if counts.Queued > 0}

    @property
    def may_queue_what_is_done(self) -> bool:
        """Whether a group's queue may be stale, and its allocations no longer there to show it."""
        groups = (self.JobSummary.Summary if self.JobSummary else None) or {}
        has_both = any(counts.Queued > 0 and counts.Complete > 0 for counts in groups.values())
        return self.Type == "batch" and len(groups) > 1 and has_both


class _Constraint(Struct):
    LTarget: str = ""
    Operand: str = "="
    RTarget: str = ""


class _Network(Struct):
    Mode: str = ""
    ReservedPorts: list[_Port] | None = None


class _Asked(Struct):
    CPU: int = 0
    Cores: int = 0
    MemoryMB: int = 0
    SecretsMB: int = 0
    Networks: list[_Network] | None = None
    Devices: list[dict[str, object]] | None = None


class _Task(Struct):
    Driver: str
    Resources: _Asked
    Constraints: list[_Constraint] | None = None
    Lifecycle: _Lifecycle | None = None
    Meta: Texts = None


class _Disk(Struct):
    SizeMB: int = 0


class _Volume(Struct):
    Source: str = ""


class _Spread(Struct):
    Attribute: str = ""


class _Migrate(Struct):
    MaxParallel: int = 1


class _Group(Struct):
    Name: str
    Count: int
    Tasks: list[_Task]
    Constraints: list[_Constraint] | None = None
    Networks: list[_Network] | None = None
    Volumes: dict[str, _Volume] | None = None
    EphemeralDisk: _Disk | None = None
    Spreads: list[_Spread] | None = None
    Migrate: _Migrate | None = None
    Meta: Texts = None


class Job(Struct):
    ID: str
    Namespace: str
    Type: str
    Version: int
    JobModifyIndex: int
    TaskGroups: list[_Group]
    NodePool: str = ""
    Datacenters: list[str] | None = None
    Constraints: list[_Constraint] | None = None
    Spreads: list[_Spread] | None = None
    Meta: Texts = None

    def ours(self) -> dict[str, Work]:
        """By group."""
        return {group.Name: self._work(group) for group in self.TaskGroups}

    def _work(self, group: _Group) -> Work:
        job = job_name(self.Namespace, self.ID)
        spreads = (*(self.Spreads or ()), *(group.Spreads or ()))
        return Work(
            f"{job}:{group.Name}",
            job,
            self._shape(job, group),
            self.Type,
            self.Version,
            group.Count,
            keeps_node=any(map(_keeps, (self.Meta, group.Meta, *(task.Meta for task in group.Tasks)))),
            disruptable=_allows_disruption({**(self.Meta or {}), **(group.Meta or {})}),
            spread=tuple(dict.fromkeys(s.Attribute.removeprefix("${").removesuffix("}") for s in spreads)),
            moves_at_once=(group.Migrate or _Migrate()).MaxParallel,
        )

    def _shape(self, job: str, group: _Group) -> Shape:
        tasks, of_job = group.Tasks, self.Constraints or []
        of_group = [c for part in (group.Constraints, *(t.Constraints for t in tasks)) for c in part or ()]
        networks = [
            n for part in (group.Networks, *(t.Resources.Networks for t in tasks)) for n in part or ()
        ]
        ports = [port for network in networks for port in network.ReservedPorts or ()]
        constraints = [model.Constraint(c.LTarget, c.Operand, c.RTarget) for c in (*of_job, *of_group)]
        unjudged = (
            *(f"the volume {quoted(volume.Source)}" for volume in (group.Volumes or {}).values()),
            *(f"the device {quoted(d.get('Name'))}" for task in tasks for d in task.Resources.Devices or ()),
            *("whole cores" for task in tasks if task.Resources.Cores),
            *(f"the network {quoted(n.Mode)}" for n in networks if n.Mode.startswith("cni/")),
            *(f"the network {quoted(p.HostNetwork)}" for p in ports if p.HostNetwork not in _DEFAULT_NETWORK),
            *(f"a distinct {quoted(c.left)}" for c in constraints if c.operator == "distinct_property"),
        )
        demands = Demands(
            self.NodePool or "default",
            tuple(self.Datacenters or ("*",)),
            tuple(dict.fromkeys(c for c in constraints if not c.operator.startswith("distinct_"))),
            tuple(sorted({task.Driver for task in tasks})),
            tuple(sorted({port.Value for port in ports if port.HostNetwork in _DEFAULT_NETWORK})),
        )
        size = _peak(
            (Resources(t.Resources.CPU, t.Resources.MemoryMB + t.Resources.SecretsMB), t.Lifecycle)
            for t in tasks
        )
        apart = job if _apart(of_job) else f"{job}:{group.Name}" if _apart(of_group) else ""
        disk = (group.EphemeralDisk or _Disk()).SizeMB
        return Shape(size._replace(disk=disk), demands, apart, tuple(dict.fromkeys(unjudged)))


class JobVersions(Struct):
    Versions: list[Job]


def job_name(namespace: str, job: str) -> str:
    return f"{namespace}/{job}"


def _apart(constraints: list[_Constraint]) -> bool:
    return any(c.Operand == "distinct_hosts" and c.RTarget.lower() != "false" for c in constraints)


def _keeps(meta: Mapping[str, str] | None) -> bool:
    """Whoever mistypes the value still meant to keep the node."""
    try:
        return boolean((meta or {}).get(KEEP, False))
    except ValueError:
        return True


def _allows_disruption(meta: Mapping[str, str]) -> bool:
    try:
        return boolean(meta.get(DISRUPTABLE, False))
    except ValueError:
        return False


def _peak(tasks: Iterable[tuple[Resources, _Lifecycle | None]]) -> Resources:
    """Tasks that end before the main ones start, or start after they end, share their reservation."""
    phases: dict[str, list[Resources]] = {"sidecar": [], "prestart": [], "main": [], "poststop": []}
    for size, lifecycle in tasks:
        hook = "main" if not lifecycle or lifecycle.Hook not in phases else lifecycle.Hook
        phases["sidecar" if lifecycle and hook == "prestart" and lifecycle.Sidecar else hook].append(size)
    sidecars, *others = map(total, phases.values())
    return total([sidecars, Resources(*map(max, *others))])
