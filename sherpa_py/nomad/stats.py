"""An allocation's stats, with the figures that are plainly wrong made unknown.

The reply names neither the task's driver nor the client's version, and one reply can't show that processes
come and go. The sampler judges the figures that depend on those; docs/readings.md lists all of them.
"""

import msgspec
from msgspec import Raw, Struct

from sherpa_py.model.allocations import TaskSample
from sherpa_py.model.readings import Unknown

NO_STATS = Unknown(
    "its Nomad client collects no stats; "
    "set telemetry { publish_allocation_metrics = true } in that client's configuration"
)
_NO_TICKS = Unknown("its Nomad client has not detected the CPU's speed; set cpu_total_compute there")
_NOT_MEASURED = Unknown("its task driver reported no figure")
_NO_PROCESS = Unknown("its task driver found none of its processes")
_IMPOSSIBLE = Unknown("its task driver reported an impossible figure")
_DIVIDED_TWICE = Unknown(
    "Docker on Windows reports too little CPU, by a factor of the host's cores; scale on memory or a query"
)

# What a driver says that it measures is the only sign of which one it is.
_DOCKER_ON_WINDOWS = ("RSS", "Usage", "Max Usage")
_RAW_EXEC = ("RSS", "Swap")
_CPU_OF_DOCKER = ("Throttled Periods", "Throttled Time", "Percent")
# 10,000 cores. Before Nomad 1.10.6, Docker's counter wraps round to far more as a container stops.
_MOST_PERCENT = 1e6


class _Cpu(Struct, frozen=True, gc=False):
    TotalTicks: float = 0
    Percent: float = 0
    Measured: tuple[str, ...] | None = None


class _Memory(Struct, frozen=True, gc=False):
    RSS: float = 0
    Usage: float = 0
    Cache: float = 0
    Measured: tuple[str, ...] | None = None


class _Use(Struct, frozen=True, gc=False):
    CpuStats: _Cpu | None = None
    MemoryStats: _Memory | None = None


class _Task(Struct, gc=False):
    ResourceUsage: _Use | None = None
    Timestamp: float = 0
    Pids: dict[str, Raw] | None = None


class _Stats(Struct, gc=False):
    Tasks: dict[str, _Task | None] | None = None


_STATS = msgspec.json.Decoder(_Stats)


def read_stats(body: bytes) -> dict[str, TaskSample]:
    """Raises ValueError or RecursionError if the reply is not Nomad's."""
    tasks = _STATS.decode(body).Tasks or {}
    return {name: _sample(task) for name, task in tasks.items() if task and task.Timestamp}


def _sample(task: _Task) -> TaskSample:
    use = task.ResourceUsage or _Use()
    held = use.MemoryStats or _Memory()
    cpu = cores = _cpu(use.CpuStats, held)
    if use.CpuStats and (cpu is _NO_TICKS or not isinstance(cpu, Unknown)):
        cores = use.CpuStats.Percent
    docker = use.CpuStats is not None and use.CpuStats.Measured == _CPU_OF_DOCKER
    # The other drivers measure the whole cgroup, so it doesn't matter which processes they list.
    pids = tuple(task.Pids) if task.Pids and held.Measured == _RAW_EXEC else ()
    return TaskSample(cpu, _memory(held), task.Timestamp / 1e9, cores, docker, pids)


def _cpu(cpu: _Cpu | None, held: _Memory) -> float | Unknown:
    if not cpu:
        return _NOT_MEASURED
    if held.Measured == _DOCKER_ON_WINDOWS:
        return _DIVIDED_TWICE
    if held.Measured == _RAW_EXEC and not (held.RSS or cpu.Percent):
        return _NO_PROCESS
    if cpu.TotalTicks < 0 or cpu.Percent > _MOST_PERCENT:
        return _IMPOSSIBLE
    return _NO_TICKS if cpu.Percent > 0 == cpu.TotalTicks else cpu.TotalTicks


def _memory(held: _Memory) -> float | Unknown:
    # Some drivers report no RSS, and others no Usage. Page cache is not the task's to give back.
    return held.RSS or (max(held.Usage - held.Cache, 0) if held.Usage else _NOT_MEASURED)
