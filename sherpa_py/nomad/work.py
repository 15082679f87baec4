"""Translates a job into work: what each of its groups asks of a node, as Nomad's scheduler sees it."""

from collections.abc import Iterator, Mapping
from sys import intern

from sherpa_py.model.nodes import (
    DISRUPTABLE,
    KEEP,
    Constraint,
    Demands,
    Devices,
    Resources,
    Shape,
    Work,
    job_name,
)
from sherpa_py.nomad import wire
from sherpa_py.nomad.model import JobWork
from sherpa_py.support.text import quoted
from sherpa_py.support.values import boolean

_DEFAULT_NETWORK = (None, "", "default")


def work_of(job: wire.JobBody) -> JobWork:
    groups = {intern(group.Name): _work(job, group) for group in job.TaskGroups or ()}
    return JobWork(job.JobModifyIndex or 0, groups)


def keeps_node(meta: Mapping[str, str] | None) -> bool:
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


def _work(job: wire.JobBody, group: wire.JobGroup) -> Work:
    of_job = intern(job_name(*job.key))
    name = intern(f"{of_job}:{group.Name}")
    metas = [job.Meta, group.Meta, *(task.Meta for task in group.Tasks or ())]
    spreads = [*(job.Spreads or ()), *(group.Spreads or ())]
    spread_over = [(spread.Attribute or "").removeprefix("${").removesuffix("}") for spread in spreads]
    moves_at_once = group.Migrate.MaxParallel if group.Migrate else None
    return Work(
        name,
        of_job,
        _shape(job, group, of_job, name),
        intern(job.Type or "service"),
        job.Version or 0,
        group.Count or 0,
        keeps_node=any(map(keeps_node, metas)),
        disruptable=_allows_disruption({**(job.Meta or {}), **(group.Meta or {})}),
        spread=tuple(dict.fromkeys(spread_over)),
        moves_at_once=1 if moves_at_once is None else moves_at_once,
    )


def _shape(job: wire.JobBody, group: wire.JobGroup, name_of_job: str, name_of_group: str) -> Shape:
    tasks = group.Tasks or []
    of_job = _constraints(job.Constraints)
    of_group = _constraints(group.Constraints)
    for task in tasks:
        of_group += _constraints(task.Constraints)
    constraints = of_job + of_group
    ports = [port for network in _networks(group) for port in network.ReservedPorts or ()]
    demands = Demands(
        intern(job.NodePool or "default"),
        tuple(job.Datacenters or ("*",)),
        tuple(dict.fromkeys(each for each in constraints if not each.operator.startswith("distinct_"))),
        tuple(sorted({intern(task.Driver or "") for task in tasks})),
        tuple(sorted({port.Value for port in ports if port.HostNetwork in _DEFAULT_NETWORK})),
    )

    apart_from = ""
    if _wants_distinct_hosts(of_job):
        apart_from = name_of_job
    elif _wants_distinct_hosts(of_group):
        apart_from = name_of_group

    size = wire.peak((_size(task), task.Lifecycle) for task in tasks)
    disk = group.EphemeralDisk.SizeMB if group.EphemeralDisk else 0
    unjudged = tuple(dict.fromkeys(_unjudged(group, constraints)))
    return Shape(size._replace(disk=disk or 0), demands, apart_from, unjudged, _devices(group))


def _devices(group: wire.JobGroup) -> Devices:
    """Every task's requests count. Unlike CPU and memory, no device is shared with a task that ran before."""
    requests = []
    for task in group.Tasks or ():
        for device in _asked(task).Devices or ():
            if device.Count != 0:
                requests.append((intern(device.Name or ""), device.Count or 1))
    return tuple(sorted(requests))


def _unjudged(group: wire.JobGroup, constraints: list[Constraint]) -> Iterator[str]:
    """The needs that only Nomad can weigh."""
    asked = [_asked(task) for task in group.Tasks or ()]
    networks = _networks(group)
    for volume in (group.Volumes or {}).values():
        yield f"the volume {quoted(volume.Source)}"
    for resources in asked:
        for device in resources.Devices or ():
            if device.Count == 0:  # Nomad accepts such a job, and never places it.
                yield f"the device {quoted(device.Name)} with a count of 0"
            elif device.Constraints:
                yield f"the device {quoted(device.Name)} with constraints"
    if any(resources.Cores for resources in asked):
        yield "whole cores"
    for network in networks:
        if network.Mode and network.Mode.startswith("cni/"):
            yield f"the network {quoted(network.Mode)}"
    for network in networks:
        for port in network.ReservedPorts or ():
            if port.HostNetwork not in _DEFAULT_NETWORK:
                yield f"the network {quoted(port.HostNetwork)}"
    for constraint in constraints:
        if constraint.operator == "distinct_property":
            yield f"a distinct {quoted(constraint.left)}"


def _asked(task: wire.JobTask) -> wire.AskedResources:
    return task.Resources or wire.AskedResources()


def _size(task: wire.JobTask) -> Resources:
    asked = _asked(task)
    return Resources(asked.CPU or 0, (asked.MemoryMB or 0) + (asked.SecretsMB or 0))


def _networks(group: wire.JobGroup) -> list[wire.Network]:
    networks = list(group.Networks or ())
    for task in group.Tasks or ():
        networks += _asked(task).Networks or ()
    return networks


def _constraints(written: list[wire.JobConstraint] | None) -> list[Constraint]:
    return [Constraint(each.LTarget or "", each.Operand or "=", each.RTarget or "") for each in written or ()]


def _wants_distinct_hosts(constraints: list[Constraint]) -> bool:
    return any(each.operator == "distinct_hosts" and each.right.lower() != "false" for each in constraints)
