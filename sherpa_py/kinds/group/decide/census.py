"""From allocations and their samples to what a group has and how hard it works."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from statistics import median

from msgspec import Struct

from sherpa_py.kinds.group.decide.boots import LONGEST_BOOT, Boots, Use, booting
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import STARTING_LIMIT, Allocation, Phase, Processes, Sample, Task
from sherpa_py.model.readings import NOT_ASKED, Unknown, Usage
from sherpa_py.scaling.spec import CPU, MEMORY, Role, Signal

RECOVERED_AFTER = 30  # how long an allocation that kept restarting must run before it counts again
SILENCE_LIMIT = 600
LONGEST_STARTUP = 600


class LeftOut(Struct, frozen=True, gc=False):
    allocation: Allocation
    kind: str  # starting, failing, migrating, silent or absent
    why: str

    def __str__(self) -> str:
        allocation = self.allocation
        name = f"{allocation.id[:8]} (index {allocation.index})"
        return f"{name} on node {allocation.node} is {self.kind}: {self.why}"


class Census(Struct, frozen=True):
    serving: int  # running and past warm-up
    cpu: Usage | Unknown
    memory: Usage | Unknown
    pending: int = 0
    warming: int = 0
    failing: int = 0
    startup: float = 0  # seconds from placement until the tasks run
    left_out: tuple[LeftOut, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    cpu_by_allocation: Mapping[str, float] = {}
    boots: Boots = Boots()
    cpu_missed: str = ""  # why CPU is only a lower bound, if it is
    new_processes: bool = False  # in half of the group or more, so that it may turn out to be one

    @property
    def starting(self) -> int:
        return self.pending + self.warming

    @property
    def readings(self) -> dict[Signal, Usage | Unknown]:
        return {CPU: self.cpu, MEMORY: self.memory}


NONE_SERVING = Unknown("no allocation is running and past its warm-up")
_NOT_SAMPLED = Unknown("not sampled")
_PENDING, _WARMING = ("starting", "it is starting"), ("starting", "it is warming up")
_BOOTING = "starting", "it uses far more CPU than the older ones, so it is taken to be booting"
_STALE = Unknown("a running task has no fresh sample")


class _Share(Struct, frozen=True, gc=False):
    """An allocation's use and reservation of one resource."""

    allocation: Allocation
    used: float | Unknown
    reserved: int


def take_census(
    spec: GroupSpec,
    allocations: Iterable[Allocation],
    samples: Mapping[str, Sample | Unknown],
    silent_since: Mapping[str, float],
    now: float,
    boots: Boots = Boots(),  # noqa: B008 (it is frozen)
) -> tuple[Census, dict[str, float]]:
    """Also returns since when each allocation has been silent. That and `boots` go to the next call."""
    allocations = tuple(allocations)
    cpu: list[_Share] = []
    memory: list[_Share] = []
    left_out: list[LeftOut] = []
    startups, ages = [], []
    unsteady: dict[str, Processes] = {}  # by allocation
    for allocation in allocations:
        sample = samples.get(allocation.id, _NOT_SAMPLED)
        tasks = (
            allocation.tasks if spec.task is None else [t for t in allocation.tasks if t.name == spec.task]
        )
        up_for = _serving_for(spec, allocation, tasks, sample, now)
        if isinstance(up_for, tuple):
            left_out.append(LeftOut(allocation, *up_for))
            continue
        ages.append(up_for)
        if (processes := _processes(tasks, sample)) is not Processes.STEADY:
            unsteady[allocation.id] = processes
        cpu_share, memory_share = _shares(allocation, tasks, sample)
        cpu.append(cpu_share)
        memory.append(memory_share)
        started_at = -inf
        for task in tasks:
            if task.restarts:
                break
            started_at = task.started_at if task.started_at > started_at else started_at
        else:
            startups.append(started_at - allocation.created_at)

    # Most groups have no new allocation, and pay nothing for this.
    if (left_out or min(ages, default=inf) < LONGEST_BOOT) and (limit := _cpu_limit(spec)):
        uses = (
            Use(share.allocation.id, int(share.allocation.created_at), age, 100 * share.used / share.reserved)
            for share, age in zip(cpu, ages, strict=True)
            if not isinstance(share.used, Unknown)
        )
        coming = [left.allocation.id for left in left_out]
        coming += (share.allocation.id for share in cpu if isinstance(share.used, Unknown))
        found, boots = booting(uses, coming, limit, boots)
        left_out += (LeftOut(share.allocation, *_BOOTING) for share in cpu if share.allocation.id in found)
        cpu, memory = ([s for s in shares if s.allocation.id not in found] for shares in (cpu, memory))

    silent: dict[str, LeftOut] = {}
    usage = _usage(spec, CPU, cpu, silent_since, silent, now)
    excuses = [(left.kind, left.why) for left in left_out]
    census = Census(
        serving=len(cpu),
        cpu=usage,
        memory=_usage(spec, MEMORY, memory, silent_since, silent, now),
        pending=excuses.count(_PENDING),
        warming=excuses.count(_WARMING) + excuses.count(_BOOTING),
        failing=sum(kind == "failing" for kind, _ in excuses),
        startup=min(max(median(startups), 0), LONGEST_STARTUP) if startups else 0,
        left_out=(*left_out, *(silent.values() if spec.needs_stats else ())),
        allocations=allocations,
        cpu_by_allocation={
            share.allocation.id: 100 * share.used / share.reserved
            for share in (cpu if spec.busy_above else ())
            if not isinstance(share.used, Unknown) and share.allocation.id not in unsteady
        },
        boots=Boots(boots.new, usage.percent if isinstance(usage, Usage) else None, boots.measured),
        cpu_missed=_missed_cpu(unsteady) if unsteady else "",
        new_processes=bool(unsteady) and 2 * len(unsteady) >= len(cpu),
    )
    return census, {name: silent_since.get(name, now) for name in silent}


def _processes(tasks: Sequence[Task], sample: Sample | Unknown) -> Processes:
    found = Processes.STEADY
    if isinstance(sample, Sample):
        for task in tasks:
            taken = sample.tasks.get(task.name)
            if taken and taken.processes > found:
                found = taken.processes
    return found


def _missed_cpu(unsteady: Mapping[str, Processes]) -> str:
    changing = [name for name, processes in unsteady.items() if processes is Processes.CHANGING]
    if not changing:
        return ""
    return (
        f"allocation {min(changing)[:8]} keeps starting processes, and raw_exec misses the CPU of "
        "short-lived ones; use the exec or docker driver, or scale on a query"
    )


def _cpu_limit(spec: GroupSpec) -> float:
    """The lowest use at which CPU scales out, or 0."""
    strategies = (rule.strategy for rule in spec.rules if rule.signal == CPU)
    return min((strategy.limit for strategy in strategies if strategy.role is not Role.IN), default=0)


def _serving_for(
    spec: GroupSpec, allocation: Allocation, tasks: Sequence[Task], sample: Sample | Unknown, now: float
) -> float | tuple[str, str]:
    """How long its tasks have run, or how and why it is left out."""
    if allocation.phase is Phase.MIGRATING:
        return "migrating", "it is leaving a draining node"
    if allocation.phase is Phase.FAILED:
        return "failing", "it failed and has not been replaced"
    # Task times are on the client's clock, so a sample's time is the better "now" for them.
    there = now
    if isinstance(sample, Sample):
        for taken in sample.tasks.values():
            there = taken.taken_at
    # Nearly all are like this, and a large fleet spends a tenth of its time here without the short cut.
    if len(tasks) == 1 and allocation.phase is Phase.RUNNING:
        task = tasks[0]
        if task.running and not (task.pending or task.restarts) and there - task.started_at >= spec.warmup:
            return there - task.started_at
    lasting = [task for task in tasks if task.lasting] or tasks
    running = [task.started_at for task in lasting if task.running]
    up = running and allocation.phase is Phase.RUNNING and not any(task.pending for task in lasting)
    up_for = there - max(running) if up else -inf
    restarting = any(t.restarts and sum(there - at < STARTING_LIMIT for at in t.restarts) > 1 for t in tasks)
    if restarting and up_for < max(spec.warmup, RECOVERED_AFTER):
        return "failing", "it keeps restarting"
    if up:
        return _WARMING if spec.warmup and up_for < spec.warmup else up_for
    began = max([allocation.created_at, *(at for task in tasks for at in task.restarts)])
    if now - began > STARTING_LIMIT:
        return "failing", "it is still starting after five minutes"
    return _PENDING


def _shares(allocation: Allocation, tasks: Sequence[Task], sample: Sample | Unknown) -> tuple[_Share, _Share]:
    cpu: float | Unknown = 0.0
    memory: float | Unknown = 0.0
    cpu_reserved = memory_reserved = 0
    for task in tasks:
        if not task.running:
            continue
        cpu_reserved += task.cpu
        memory_reserved += task.memory
        if isinstance(sample, Unknown):
            cpu = memory = sample
        elif taken := sample.tasks.get(task.name):
            cpu, memory = _add(cpu, taken.cpu), _add(memory, taken.memory)
        else:
            cpu = memory = _STALE
    if not (cpu_reserved and memory_reserved):
        cpu = memory = Unknown("Nomad lists no reservation for it")
    return _Share(allocation, cpu, cpu_reserved), _Share(allocation, memory, memory_reserved)


def _add(total: float | Unknown, more: float | Unknown) -> float | Unknown:
    if isinstance(total, Unknown):
        return total
    return more if isinstance(more, Unknown) else total + more


def _usage(
    spec: GroupSpec,
    signal: Signal,
    shares: list[_Share],
    silent_since: Mapping[str, float],
    report: dict[str, LeftOut],
    now: float,
) -> Usage | Unknown:
    used = reserved = 0.0
    unanswered, unasked = [], 0
    for share in shares:
        if share.used is NOT_ASKED:  # neither silent nor idle: it is taken to be like those that answered
            unasked += 1
        elif isinstance(share.used, Unknown):
            unanswered.append((share, share.used))
        else:
            used += share.used
            reserved += share.reserved
    answering = len(shares) - len(unanswered)
    most_others_answer = answering > (len(shares) - 1) / 2
    assumed = absent = 0
    for share, unknown in unanswered:
        name = share.allocation.id
        gone = most_others_answer and now - silent_since.get(name, now) >= SILENCE_LIMIT
        report.setdefault(name, LeftOut(share.allocation, "absent" if gone else "silent", unknown.cause))
        absent += gone
        assumed += 0 if gone else share.reserved
    if answering == unasked:
        return NOT_ASKED if unasked else next((unknown for _, unknown in unanswered), NONE_SERVING)
    percent = worst = 100 * used / reserved
    if assumed:
        # Use may pass 100%, and so may a rule's limit. Silence must not read as being under one.
        full = max(100, percent, *(rule.strategy.limit for rule in spec.rules if rule.signal == signal))
        worst = (100 * used + full * assumed) / (reserved + assumed)
    return Usage(percent, worst, answering, len(unanswered) - absent, absent)
