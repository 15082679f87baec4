"""Nomad's JSON for nodes, and its translation."""

import re
from datetime import datetime
from math import inf
from sys import intern

from msgspec import Struct, field

from sherpa_py.model import nodes as model
from sherpa_py.model.nodes import Devices, Resources, total_devices
from sherpa_py.nomad.model import NodeSeen, Version
from sherpa_py.nomad.wire import DeviceModel, node_label
from sherpa_py.nomad.work import keeps_node

DRAIN_MARK = "sherpa_removal"
_STAMPED_BY_SERVERS = ("Cluster", "Drain")  # subsystems of a node's events
Texts = dict[str, str] | None


class _Amounts(Struct, gc=False):
    CpuShares: int = 0
    MemoryMB: int = 0
    DiskMB: int = 0


class _ReservedNetworks(Struct):
    ReservedHostPorts: str = ""

    def ours(self) -> tuple[range, ...]:
        spans = re.findall(r"(\d{1,5})\s*(?:-\s*(\d{1,5}))?", self.ReservedHostPorts)
        return tuple(range(int(low), int(high or low) + 1) for low, high in spans)


class _Sizes(Struct, gc=False):
    Cpu: _Amounts | None = None
    Memory: _Amounts | None = None
    Disk: _Amounts | None = None

    def ours(self) -> Resources:
        cpu = self.Cpu or _Amounts()
        memory = self.Memory or _Amounts()
        disk = self.Disk or _Amounts()
        return Resources(cpu.CpuShares, memory.MemoryMB, disk.DiskMB)


class _Device(Struct, gc=False):
    Healthy: bool = False


class _DeviceGroup(DeviceModel):
    Instances: list[_Device] | None = None

    def count(self, healthy: bool) -> int:
        return sum(device.Healthy == healthy for device in self.Instances or ())


class _NodeResources(_Sizes):
    Devices: list[_DeviceGroup] | None = None


class _Event(Struct, gc=False):
    Subsystem: str = ""
    Timestamp: datetime | None = None


class _ReservedSizes(_Sizes):
    Networks: _ReservedNetworks | None = None


class _Driver(Struct):
    Detected: bool = False
    Healthy: bool = False


class _LastDrain(Struct):
    Status: str = ""
    Meta: Texts = None


class _VersionAttribute(Struct, gc=False):
    version: str = field(name="nomad.version", default="")


class NodeStub(Struct):
    """A list's stub, or as much of an event's node."""

    ID: str
    Name: str
    ModifyIndex: int
    Version: str = ""  # only in a list
    Attributes: _VersionAttribute | None = None

    def ours(self) -> NodeSeen:
        version = self.Version or (self.Attributes or _VersionAttribute()).version
        return NodeSeen(
            intern(self.ID), self.ModifyIndex, node_label(self.Name, self.ID), Version.read(version)
        )


class NodeBody(Struct):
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
    NodeResources: _NodeResources | None = None
    ReservedResources: _ReservedSizes | None = None
    DrainStrategy: dict[str, object] | None = None
    LastDrain: _LastDrain | None = None
    NodeMaxAllocs: int = 0
    Events: list[_Event] | None = None
    StatusUpdatedAt: int = 0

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
        reserved = self.ReservedResources or _ReservedSizes()
        drain = self.LastDrain or _LastDrain()
        whole = (self.NodeResources or _Sizes()).ours()
        drivers = self.Drivers or {}
        return model.Node(
            intern(self.ID),
            self.Name,
            Resources(*(has - kept for has, kept in zip(whole, reserved.ours(), strict=True))),
            # Thousands of nodes have nearly the same facts.
            {intern(name): intern(value) for name, value in facts.items()},
            frozenset(name for name, driver in drivers.items() if driver.Detected and driver.Healthy),
            self.Status,
            eligible=self.SchedulingEligibility == "eligible",
            draining=self.DrainStrategy is not None,
            created=self.CreateIndex,
            last_drain=(drain.Meta or {}).get(DRAIN_MARK, ""),
            drained=drain.Status == "complete",
            reserved_ports=(reserved.Networks or _ReservedNetworks()).ours(),
            keep=keeps_node(self.Meta),
            max_allocations=self.NodeMaxAllocs,
            devices=self._devices(healthy=True),
            unhealthy_devices=self._devices(healthy=False),
            registered=self._first_known_at(),
        )

    def _devices(self, healthy: bool) -> Devices:
        groups = (self.NodeResources or _NodeResources()).Devices or ()
        return total_devices((group.full_name, group.count(healthy)) for group in groups)

    def _first_known_at(self) -> float:
        """Returns the time of the registration, or a later one if Nomad has dropped that event.

        A client stamps its own events, perhaps before it registered or had set its clock. They don't count.
        """
        times: list[float] = [self.StatusUpdatedAt]
        for event in self.Events or ():
            if event.Timestamp and event.Subsystem in _STAMPED_BY_SERVERS:
                times.append(event.Timestamp.timestamp())
        return min((time for time in times if time > 0), default=inf)
