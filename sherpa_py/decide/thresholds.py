"""Fixed steps: CPU and memory thresholds, and external checks."""

from collections.abc import Iterator
from math import ceil

from msgspec.structs import replace

from sherpa_py.decide.census import Answer, AtLeast, Unknown, Usage
from sherpa_py.decide.model import CPU, MEMORY, Capacity, Check, Role, Snapshot
from sherpa_py.policy.model import Policy

IDLE_PERCENT = 5  # of one allocation: a group that uses less CPU than this may go to 0
NOT_QUERIED = Unknown("the query was not run")


def threshold_checks(policy: Policy, snapshot: Snapshot, capacity: Capacity) -> Iterator[Check]:
    count, census = snapshot.count, snapshot.census
    up, down = count + policy.scale_out_count, max(count - policy.scale_in_count, 0)
    resources = (
        (
            CPU,
            census.cpu,
            policy.scale_out_cpu_percentage_threshold,
            policy.scale_in_cpu_percentage_threshold,
        ),
        (
            MEMORY,
            census.memory,
            policy.scale_out_memory_percentage_threshold,
            policy.scale_in_memory_percentage_threshold,
        ),
    )
    for name, usage, high, low in resources if count else ():
        if isinstance(usage, Unknown):
            yield from (Check(name, r, usage, lim) for r, lim in ((Role.OUT, high), (Role.IN, low)) if lim)
            continue
        # Whatever scales in, CPU must not cross its scale-out threshold; memory only guards its own check.
        safe = _safe_count(usage, high, capacity) if high else 0
        if name == CPU and usage.worst * (usage.answering + usage.silent) < (low or IDLE_PERCENT):
            safe = 0 if safe <= 1 else safe
        if high:
            carrying = usage.answering + usage.silent
            hot = usage.percent * carrying > high * (carrying + capacity.coming)
            need = safe if name == CPU else 0
            yield Check(name, Role.OUT, usage.percent, high, usage.percent > high, up if hot else None, need)
        if low:
            to = max(down, safe) if name == MEMORY and safe > 1 else down
            wants = to if usage.worst < low and to < count else None
            yield Check(name, Role.IN, usage.percent, low, usage.percent < low, wants, usage.least)

    for check in policy.enabled_checks:
        answer = snapshot.queries.get(check.query, NOT_QUERIED)
        value = answer.value if isinstance(answer, AtLeast) else answer
        crossed = not isinstance(value, Unknown) and check.holds(value)
        if check.scales_out:
            # The query can't tell what the allocations on the way will change, so it waits for them.
            role, wants = Role.OUT, up if crossed and not capacity.coming else None
        else:
            role, wants = Role.IN, down if crossed and count else None
        made = Check(check.name, role, value, check.value, crossed, wants, external=True)
        yield out_only(made, answer, crossed and check.scales_out)


def out_only(check: Check, answer: Answer, asks_for_more: bool) -> Check:
    """A partial answer counts where it asks for more. Otherwise it is as good as none."""
    if not isinstance(answer, AtLeast):
        return check
    if asks_for_more:
        return replace(check, partial=answer.cause)
    unknown = Unknown(f"{answer.value:.6g} is only a lower bound: {answer.cause}")
    return Check(check.name, check.role, unknown, check.limit, external=True)


def _safe_count(usage: Usage, threshold: float, capacity: Capacity) -> int:
    """The lowest count that keeps this load at or under the threshold.

    Nomad may stop the working allocations and keep the others, so those come on top.
    """
    load = usage.worst * (usage.answering + usage.silent)
    return max(ceil(load / threshold - 1e-9), usage.silent + 1) + capacity.failing + usage.absent
