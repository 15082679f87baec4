"""From allocations and their samples to what a group has and how hard it works."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from math import inf
from statistics import median

from msgspec import Struct

from sherpa_py.policy.model import Policy

STARTING_LIMIT = 300
RECOVERED_AFTER = 30  # how long an allocation that kept restarting must run before it counts again
SILENCE_LIMIT = 600
LONGEST_STARTUP = 600


class Unknown(Struct, frozen=True):
    cause: str
    empty: bool = False  # the source answered, and has no such series


class AtLeast(Struct, frozen=True):
    """A partial answer. The true value is no lower, so it may scale out and never in."""

    value: float
    cause: str


Answer = float | AtLeast | Unknown


class Phase(Enum):
    PENDING = auto()
    RUNNING = auto()
    FAILED = auto()  # and not replaced yet
    MIGRATING = auto()


class Task(Struct, frozen=True, gc=False):
    name: str
    cpu: int  # reserved MHz
    memory: int  # reserved bytes
    lasting: bool  # a main task or a sidecar, as opposed to one that runs once
    pending: bool
    running: bool
    started_at: float  # this and restarts are on the client's clock
    restarts: tuple[float, ...] = ()


class Allocation(Struct, frozen=True, gc=False):
    """An allocation that fills, or just filled, one of its group's places."""

    id: str
    index: int
    node: str
    phase: Phase
    created_at: float
    tasks: tuple[Task, ...]
    ports: tuple[tuple[str, str, int], ...] = ()  # label, host, port
    job_version: int | None = None  # events don't carry it


class TaskSample(Struct, frozen=True, gc=False):
    cpu: float | Unknown
    memory: float | Unknown
    taken_at: float  # on the client's clock


class Sample(Struct, frozen=True, gc=False):
    """An allocation's fresh task samples."""

    tasks: Mapping[str, TaskSample]


class Usage(Struct, frozen=True, gc=False):
    """One resource, over the allocations that count."""

    percent: float  # of those that answered
    worst: float  # the same, with the silent ones taken as full
    answering: int
    silent: int = 0
    absent: int = 0

    @property
    def least(self) -> int:
        """Nomad may stop the allocations that answer and keep the silent ones, so one more must stay."""
        return self.silent + self.absent + 1 if self.silent else 0


class LeftOut(Struct, frozen=True, gc=False):
    allocation: Allocation
    kind: str  # starting, failing, migrating, silent or absent
    why: str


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

    @property
    def starting(self) -> int:
        return self.pending + self.warming


_NOT_SAMPLED = Unknown("not sampled")
_STALE = Unknown("a running task has no fresh sample")

# An allocation with its use and reservation of one resource.
_Share = tuple[Allocation, float | Unknown, int]


def take_census(
    policy: Policy,
    allocations: Iterable[Allocation],
    samples: Mapping[str, Sample | Unknown],
    silent_since: Mapping[str, float],
    now: float,
) -> tuple[Census, dict[str, float]]:
    """Also returns since when each allocation has been silent, for the next call."""
    allocations = tuple(allocations)
    cpu: list[_Share] = []
    memory: list[_Share] = []
    left_out: list[LeftOut] = []
    startups = []
    counts = dict.fromkeys(("pending", "warming", "failing", "migrating"), 0)
    for allocation in allocations:
        sample = samples.get(allocation.id, _NOT_SAMPLED)
        tasks = [t for t in allocation.tasks if policy.task in (None, t.name)]
        if excuse := _not_serving(policy, allocation, tasks, sample, now):
            state, why = excuse
            counts[state] += 1
            left_out.append(
                LeftOut(allocation, "starting" if state in ("pending", "warming") else state, why)
            )
            continue
        cpu_share, memory_share = _shares(allocation, tasks, sample)
        cpu.append(cpu_share)
        memory.append(memory_share)
        if not any(task.restarts for task in tasks):
            startups.append(max(task.started_at for task in tasks) - allocation.created_at)

    silent: dict[str, LeftOut] = {}
    usage = [
        _usage(shares, _full(policy, resource), silent_since, silent, now)
        for resource, shares in (("cpu", cpu), ("memory", memory))
    ]
    census = Census(
        serving=len(cpu),
        cpu=usage[0],
        memory=usage[1],
        pending=counts["pending"],
        warming=counts["warming"],
        failing=counts["failing"],
        startup=min(max(median(startups), 0), LONGEST_STARTUP) if startups else 0,
        left_out=(*left_out, *(silent.values() if policy.needs_stats else ())),
        allocations=allocations,
        cpu_by_allocation={
            a.id: 100 * used / reserved
            for a, used, reserved in (cpu if policy.busy_cpu_percentage else ())
            if not isinstance(used, Unknown)
        },
    )
    return census, {name: silent_since.get(name, now) for name in silent}


def _not_serving(
    policy: Policy, allocation: Allocation, tasks: list[Task], sample: Sample | Unknown, now: float
) -> tuple[str, str] | None:
    if allocation.phase is Phase.MIGRATING:
        return "migrating", "it is leaving a draining node"
    if allocation.phase is Phase.FAILED:
        return "failing", "it failed and has not been replaced"
    # Task times are on the client's clock, so a sample's time is the better "now" for them.
    there = now
    if isinstance(sample, Sample):
        for taken in sample.tasks.values():
            there = taken.taken_at
    lasting = [task for task in tasks if task.lasting] or tasks
    running = [task.started_at for task in lasting if task.running]
    up = running and allocation.phase is Phase.RUNNING and not any(task.pending for task in lasting)
    up_for = there - max(running) if up else -inf
    restarting = any(t.restarts and sum(there - at < STARTING_LIMIT for at in t.restarts) > 1 for t in tasks)
    if restarting and up_for < max(policy.warmup, RECOVERED_AFTER):
        return "failing", "it keeps restarting"
    if up and (not policy.warmup or up_for >= policy.warmup):
        return None
    if up:
        return "warming", "it is warming up"
    began = max([allocation.created_at, *(at for task in tasks for at in task.restarts)])
    if now - began > STARTING_LIMIT:
        return "failing", "it is still starting after five minutes"
    return "pending", "it is starting"


def _shares(allocation: Allocation, tasks: list[Task], sample: Sample | Unknown) -> tuple[_Share, _Share]:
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
    return (allocation, cpu, cpu_reserved), (allocation, memory, memory_reserved)


def _add(total: float | Unknown, more: float | Unknown) -> float | Unknown:
    if isinstance(total, Unknown):
        return total
    return more if isinstance(more, Unknown) else total + more


def _full(policy: Policy, resource: str) -> float:
    """Use may pass 100%, and so may a policy's limits. Silence must not read as being under one."""
    keys = ("target_{}_percentage", "scale_out_{}_percentage_threshold", "scale_in_{}_percentage_threshold")
    return max(100.0, *(getattr(policy, key.format(resource)) or 0 for key in keys))


def _usage(
    shares: list[_Share],
    full: float,
    silent_since: Mapping[str, float],
    report: dict[str, LeftOut],
    now: float,
) -> Usage | Unknown:
    if not shares:
        return Unknown("no allocation is running and past its warm-up")
    used = reserved = 0.0
    unanswered = []
    for allocation, use, reservation in shares:
        if isinstance(use, Unknown):
            unanswered.append((allocation, use, reservation))
        else:
            used += use
            reserved += reservation
    answering = len(shares) - len(unanswered)
    most_others_answer = answering > (len(shares) - 1) / 2
    assumed = absent = 0
    for allocation, unknown, reservation in unanswered:
        gone = most_others_answer and now - silent_since.get(allocation.id, now) >= SILENCE_LIMIT
        report.setdefault(allocation.id, LeftOut(allocation, "absent" if gone else "silent", unknown.cause))
        absent += gone
        assumed += 0 if gone else reservation
    if not answering:
        return unanswered[0][1]
    percent = 100 * used / reserved
    worst = (100 * used + max(full, percent) * assumed) / (reserved + assumed)
    return Usage(percent, worst, answering, len(unanswered) - absent, absent)
