"""From allocations and their samples to what a group has and how hard it works.

An allocation that is starting, failing or migrating is left out, and so is one that still burns CPU as it
boots. The rest serve, and the group's use of a resource is what they use over what they reserve.

Missing data must not pass for idleness. So one that serves but has no sample is silent, and a scale-in must
take it to be full. Only after a long silence, while most others answer, is it absent and no longer counted.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.kinds.group.decide.boots import LONGEST_BOOT, Boots, Use, booting
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import STARTING_LIMIT, Allocation, Phase, Processes, Sample, Task
from sherpa_py.model.readings import NOT_ASKED, Unknown, Usage
from sherpa_py.scaling.spec import CPU, MEMORY, Role, Signal

RECOVERED_AFTER = 30  # how long an allocation that kept restarting must run before it counts again
SILENCE_LIMIT = 600
LONGEST_STARTUP = 600

NONE_SERVING = Unknown("no allocation is running and past its warm-up")
NO_FRESH_SAMPLE = Unknown("a running task has no fresh sample")
NO_RESERVATION = Unknown("Nomad lists no reservation for it")
_NOT_SAMPLED = Unknown("not sampled")
_STATES = {
    "starting": "is starting",
    "failing": "is failing",
    "migrating": "is moving to another node",
    "silent": "is giving no stats",
    "absent": "is no longer counted, after ten minutes without stats",
}


class LeftOut(Struct, frozen=True, gc=False):
    """An allocation whose use does not count, and why."""

    allocation: Allocation
    kind: str  # starting, failing, migrating, silent or absent
    why: str

    def __str__(self) -> str:
        allocation = self.allocation
        name = f"{allocation.id[:8]} (index {allocation.index})"
        return f"{name} on node {allocation.node} {_STATES[self.kind]}: {self.why}"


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
    may_be_booting: bool = False  # one that is past its warm-up is still young enough for that

    @property
    def starting(self) -> int:
        return self.pending + self.warming

    @property
    def readings(self) -> dict[Signal, Usage | Unknown]:
        return {CPU: self.cpu, MEMORY: self.memory}


class _Excuse(NamedTuple):
    """Why an allocation does not serve, as in `LeftOut`."""

    kind: str
    why: str


_PENDING = _Excuse("starting", "its tasks do not run yet")
_WARMING = _Excuse("starting", "it is warming up, so its use does not count yet")
_BOOTING = _Excuse("starting", "it uses far more CPU than the older ones, so it is taken to be booting")
_MIGRATING = _Excuse("migrating", "its node is being drained")
_FAILED = _Excuse("failing", "it failed and has not been replaced")
_RESTARTING = _Excuse("failing", "it keeps restarting")
_STUCK = _Excuse("failing", "it is still starting after five minutes")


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
    left_out: list[LeftOut] = []
    # These three have an item for each allocation that is past its warm-up.
    cpu: list[_Share] = []
    memory: list[_Share] = []
    ages: list[float] = []
    startups: list[float] = []
    unsteady: dict[str, Processes] = {}  # by allocation
    for allocation in allocations:
        sample = samples.get(allocation.id, _NOT_SAMPLED)
        tasks: Sequence[Task] = allocation.tasks
        if spec.task is not None:
            tasks = [task for task in tasks if task.name == spec.task]
        age = _age_or_excuse(spec, allocation, tasks, sample, now)
        if isinstance(age, _Excuse):
            left_out.append(LeftOut(allocation, *age))
            continue
        ages.append(age)
        cpu_share, memory_share = _shares(allocation, tasks, sample)
        cpu.append(cpu_share)
        memory.append(memory_share)
        processes = processes_of(tasks, sample)
        if processes is not Processes.STEADY:
            unsteady[allocation.id] = processes
        startup = _startup(allocation, tasks)
        if startup is not None:
            startups.append(startup)

    may_be_booting = min(ages, default=inf) < LONGEST_BOOT
    if left_out or may_be_booting:  # Most groups have no new allocation, and pay nothing for this.
        found, boots = _find_booting(spec, cpu, ages, left_out, boots)
        left_out += (LeftOut(share.allocation, *_BOOTING) for share in cpu if share.allocation.id in found)
        cpu = [share for share in cpu if share.allocation.id not in found]
        memory = [share for share in memory if share.allocation.id not in found]

    silent: dict[str, LeftOut] = {}
    cpu_usage = _usage(spec, CPU, cpu, silent_since, silent, now)
    memory_usage = _usage(spec, MEMORY, memory, silent_since, silent, now)
    excuses = [_Excuse(left.kind, left.why) for left in left_out]
    if spec.needs_stats:
        left_out += silent.values()
    census = Census(
        serving=len(cpu),
        cpu=cpu_usage,
        memory=memory_usage,
        pending=excuses.count(_PENDING),
        warming=excuses.count(_WARMING) + excuses.count(_BOOTING),
        failing=sum(excuse.kind == "failing" for excuse in excuses),
        startup=min(max(median(startups), 0), LONGEST_STARTUP) if startups else 0,
        left_out=tuple(left_out),
        allocations=allocations,
        cpu_by_allocation=_steady_percents(cpu, unsteady) if spec.busy_above else {},
        boots=Boots(boots.new, cpu_usage.percent if isinstance(cpu_usage, Usage) else None, boots.measured),
        cpu_missed=_missed_cpu(unsteady) if unsteady else "",
        new_processes=bool(unsteady) and 2 * len(unsteady) >= len(cpu),
        may_be_booting=may_be_booting,
    )
    return census, {name: silent_since.get(name, now) for name in silent}


def _age_or_excuse(
    spec: GroupSpec, allocation: Allocation, tasks: Sequence[Task], sample: Sample | Unknown, now: float
) -> float | _Excuse:
    """How long its tasks have run, or why it is left out."""
    # Task times are on the client's clock, so a sample's time is the better "now" for them.
    client_now = now
    if isinstance(sample, Sample):
        for taken in sample.tasks.values():
            client_now = taken.taken_at
    is_running = allocation.phase is Phase.RUNNING
    # Nearly all are like this, and a large fleet spends a tenth of its time here without the short cut.
    if is_running and len(tasks) == 1:
        task = tasks[0]
        age = client_now - task.started_at
        runs_undisturbed = task.running and not task.pending and not task.restarts
        if runs_undisturbed and age >= spec.warmup:
            return age
    if allocation.phase is Phase.MIGRATING:
        return _MIGRATING
    if allocation.phase is Phase.FAILED:
        return _FAILED

    lasting = [task for task in tasks if task.lasting] or tasks
    starts = [task.started_at for task in lasting if task.running]
    is_up = is_running and bool(starts) and not any(task.pending for task in lasting)
    age = client_now - max(starts) if is_up else -inf
    has_recovered = age >= max(spec.warmup, RECOVERED_AFTER)
    if not has_recovered and any(_keeps_restarting(task, client_now) for task in tasks):
        return _RESTARTING
    if not is_up:
        began = max([allocation.created_at, *(at for task in tasks for at in task.restarts)])
        return _STUCK if now - began > STARTING_LIMIT else _PENDING
    if spec.warmup and age < spec.warmup:
        return _WARMING
    return age


def _keeps_restarting(task: Task, client_now: float) -> bool:
    recent = [at for at in task.restarts if client_now - at < STARTING_LIMIT]
    return len(recent) > 1


def _startup(allocation: Allocation, tasks: Sequence[Task]) -> float | None:
    """The seconds from its placement until its last task ran, unless a restart has hidden that."""
    started_at = -inf
    for task in tasks:
        if task.restarts:
            return None
        if task.started_at > started_at:
            started_at = task.started_at
    return started_at - allocation.created_at


def _shares(allocation: Allocation, tasks: Sequence[Task], sample: Sample | Unknown) -> tuple[_Share, _Share]:
    """Its share of CPU and its share of memory, over the tasks that run."""
    cpu: float | Unknown = 0.0
    memory: float | Unknown = 0.0
    cpu_reserved = 0
    memory_reserved = 0
    for task in tasks:
        if not task.running:
            continue
        cpu_reserved += task.cpu
        memory_reserved += task.memory
        if isinstance(sample, Unknown):
            cpu = memory = sample
        elif taken := sample.tasks.get(task.name):
            cpu = _add(cpu, taken.cpu)
            memory = _add(memory, taken.memory)
        else:
            cpu = memory = NO_FRESH_SAMPLE
    if not cpu_reserved or not memory_reserved:
        cpu = memory = NO_RESERVATION
    return _Share(allocation, cpu, cpu_reserved), _Share(allocation, memory, memory_reserved)


def _add(total: float | Unknown, more: float | Unknown) -> float | Unknown:
    if isinstance(total, Unknown):
        return total
    return more if isinstance(more, Unknown) else total + more


def processes_of(tasks: Sequence[Task], sample: Sample | Unknown) -> Processes:
    """The least steady of the tasks' lists of processes."""
    found = Processes.STEADY
    if isinstance(sample, Unknown):
        return found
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


def _steady_percents(cpu: list[_Share], unsteady: Mapping[str, Processes]) -> dict[str, float]:
    """By allocation, the CPU use of those whose figure can be believed."""
    return {
        share.allocation.id: 100 * share.used / share.reserved
        for share in cpu
        if not isinstance(share.used, Unknown) and share.allocation.id not in unsteady
    }


def _find_booting(
    spec: GroupSpec, cpu: list[_Share], ages: list[float], left_out: list[LeftOut], boots: Boots
) -> tuple[set[str], Boots]:
    """The IDs of the allocations that are past their warm-up but still boot, and the next census's state."""
    strategies = [rule.strategy for rule in spec.rules if rule.signal == CPU]
    scales_out_at = min(
        (strategy.limit for strategy in strategies if strategy.role is not Role.IN), default=0
    )
    if not scales_out_at:
        return set(), boots
    uses = []
    coming = [left.allocation.id for left in left_out]
    for share, age in zip(cpu, ages, strict=True):
        allocation = share.allocation
        if isinstance(share.used, Unknown):
            coming.append(allocation.id)
        else:
            uses.append(
                Use(allocation.id, int(allocation.created_at), age, 100 * share.used / share.reserved)
            )
    return booting(uses, coming, scales_out_at, boots)


def _usage(
    spec: GroupSpec,
    signal: Signal,
    shares: list[_Share],
    silent_since: Mapping[str, float],
    silent: dict[str, LeftOut],
    now: float,
) -> Usage | Unknown:
    """The group's use of one resource. It adds the allocations that gave no figure to `silent`."""
    used = 0.0
    reserved = 0.0
    unasked = 0
    unanswered: list[tuple[_Share, Unknown]] = []
    for share in shares:
        if (
            share.used is NOT_ASKED
        ):  # It is neither silent nor idle, but taken to be like those that answered.
            unasked += 1
        elif isinstance(share.used, Unknown):
            unanswered.append((share, share.used))
        else:
            used += share.used
            reserved += share.reserved
    answering = len(shares) - len(unanswered)
    most_others_answer = answering > (len(shares) - 1) / 2

    absent = 0
    reserved_by_silent = 0
    for share, unknown in unanswered:
        name = share.allocation.id
        is_absent = most_others_answer and now - silent_since.get(name, now) >= SILENCE_LIMIT
        silent.setdefault(name, LeftOut(share.allocation, "absent" if is_absent else "silent", unknown.cause))
        if is_absent:
            absent += 1
        else:
            reserved_by_silent += share.reserved

    if not answering:
        return next((unknown for _, unknown in unanswered), NONE_SERVING)
    if answering == unasked:
        return NOT_ASKED
    percent = 100 * used / reserved
    worst = percent
    if reserved_by_silent:
        # Use may pass 100%, and so may a rule's limit. Silence must not read as being under one.
        full = max(100, percent, *(rule.strategy.limit for rule in spec.rules if rule.signal == signal))
        worst = (100 * used + full * reserved_by_silent) / (reserved + reserved_by_silent)
    return Usage(percent, worst, answering, len(unanswered) - absent, absent)
