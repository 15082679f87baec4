"""Nomad's JSON for nodes, and its translation."""

import re
from sys import intern

from msgspec import Struct, field

from sherpa_py.model import nodes as model
from sherpa_py.model.nodes import Resources
from sherpa_py.nomad.model import NodeSeen, Version
from sherpa_py.nomad.wire import node_label
from sherpa_py.nomad.work import keeps_node

DRAIN_MARK = "sherpa_removal"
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
        )
