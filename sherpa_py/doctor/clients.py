"""Checks that Nomad's clients report stats, and that the figures which policies rest on can be trusted."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from sherpa_py.decide.group.census import Allocation, Phase
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.spec import CPU, Spec
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.stats import NO_STATS
from sherpa_py.nomad.survey import NomadSurvey
from sherpa_py.policy.model import GroupKey
from sherpa_py.support.text import plural, sentence

STATS_TIMEOUT = 5
STATS_TRIES = 4  # a task that has just started has no sample yet
MOST_NAMED = 5


class _Use(NamedTuple):
    """A figure that a policy reads. Tasks with the same driver on one client are measured alike."""

    resource: str
    driver: str


class _Flaw(NamedTuple):
    """A wrong figure that can't be told from a right one in the stats."""

    resource: str
    drivers: tuple[str, ...]
    versions: tuple[tuple[int, ...], tuple[int, ...]] | None  # the first that has it, and the first without
    finding: str
    fix: str


_FLAWS = (
    _Flaw(
        "cpu",
        ("raw_exec",),
        None,
        "raw_exec misses the CPU of short-lived processes, which keeps a group that has them from scaling in",
        "If these tasks do, use the exec or docker driver, or scale on a query.",
    ),
    _Flaw(
        "cpu",
        ("docker",),
        ((1, 9, 0), (1, 9, 5)),
        "Nomad 1.9.0 to 1.9.4 report wrong CPU figures for Docker tasks, so those count as unknown",
        "Upgrade their clients to 1.9.5 or later.",
    ),
    _Flaw(
        "memory",
        ("docker", "exec", "java"),
        ((0,), (1, 10, 1)),
        "before Nomad 1.10.1 a container's memory may include page cache, and so read too high",
        "Upgrade their clients to 1.10.1 or later.",
    ),
)


async def check_clients(
    nomad: NomadSurvey, feeds: NomadFeeds, running: Mapping[GroupKey, Spec]
) -> list[Result]:
    results: list[Result] = []
    uses: dict[GroupKey, dict[_Use, str]] = defaultdict(dict)  # with a task that has each

    async def find_uses(key: GroupKey, policy: Spec) -> None:
        try:
            tasks = await nomad.drivers(key)
        except NomadError as error:
            results.append(
                Result(WARNING, key.label, f"its tasks can't be read: {error}", "Try `nomad job inspect`.")
            )
            return
        signals = {rule.signal for rule in policy.rules if rule.signal.own}
        resources = sorted({signal.query for signal in signals | ({CPU} if policy.busy_above else set())})
        for task, driver in tasks.items():
            if policy.task in (None, task):
                uses[key] |= {_Use(resource, driver): task for resource in resources}

    await asyncio.gather(*(find_uses(key, policy) for key, policy in running.items() if policy.needs_stats))
    placed = [
        (placement.key, allocation)
        for placement in await nomad.allocations()
        if (allocation := placement.allocation)
        and allocation.phase is Phase.RUNNING
        and any(task.running for task in allocation.tasks)
    ]
    return results + await _stats(feeds, placed, uses) + await _flaws(nomad, placed, uses)


async def _stats(
    feeds: NomadFeeds, placed: list[tuple[GroupKey, Allocation]], uses: Mapping[GroupKey, dict[_Use, str]]
) -> list[Result]:
    """Asks each client about one allocation of each kind. Only those that policies need can be at fault."""
    depended_on = {allocation.node for key, allocation in placed if uses[key]}
    kinds = {
        (allocation.node, frozenset(uses[key])): (allocation, uses[key])
        for key, allocation in placed
        if uses[key] or allocation.node not in depended_on
    }
    slots = asyncio.Semaphore(feeds.connections)

    async def check(allocation: Allocation, needed: dict[_Use, str]) -> Result | None:
        level, subject = FAULT if needed else WARNING, f"Client {allocation.node}"
        running = {task.name for task in allocation.tasks if task.running}
        for _ in range(STATS_TRIES):
            try:
                async with slots, asyncio.timeout(STATS_TIMEOUT):
                    tasks = await feeds.stats(allocation.id)
            except (NomadError, TimeoutError) as error:
                finding = f"its stats can't be fetched: {str(error) or f'no answer within {STATS_TIMEOUT} s'}"
                return Result(level, subject, finding, "Check that the node is up and reaches the servers.")
            unusable = [
                f"a {use.driver} task's {use.resource} use is unknown: {figure.cause}"
                for use, task in needed.items()
                if task in running & tasks.keys()
                and isinstance(figure := getattr(tasks[task], use.resource), Unknown)
            ]
            if tasks and not unusable:
                return None
            await asyncio.sleep(1)
        if unusable:
            return Result(level, subject, unusable[0], "Mend that, or scale its groups on another signal.")
        fix = NO_STATS.cause.partition("; ")[2]
        return Result(level, subject, "it collects no allocation stats", sentence(f"{fix}, and restart it"))

    problems = dict.fromkeys(filter(None, await asyncio.gather(*(check(*kind) for kind in kinds.values()))))
    if problems or not kinds:
        return list(problems)
    clients = plural(len({node for node, _ in kinds}), "client")
    return [Result(OK, "Stats", f"{clients} with running allocations, all collecting")]


async def _flaws(
    nomad: NomadSurvey, placed: list[tuple[GroupKey, Allocation]], uses: Mapping[GroupKey, dict[_Use, str]]
) -> list[Result]:
    """One result for each flaw, however many groups it concerns."""
    try:
        versions = await nomad.client_versions()
    except NomadError:
        versions = {}
    results = []
    for flaw in _FLAWS:
        flawed = {_Use(flaw.resource, driver) for driver in flaw.drivers}
        groups = {key for key in uses if flawed & uses[key].keys()}
        if groups and flaw.versions:
            if not versions:
                results.append(
                    Result(OK, "Stats", f"not checked, since this token may not read nodes: {flaw.finding}")
                )
            first, mended = flaw.versions
            nodes = {node for node, version in versions.items() if version and first <= version < mended}
            groups &= {key for key, allocation in placed if allocation.node in nodes}
        if labels := sorted(key.label for key in groups):
            more = f" and {len(labels) - MOST_NAMED} more" if len(labels) > MOST_NAMED else ""
            results.append(
                Result(WARNING, "Stats", f"{', '.join(labels[:MOST_NAMED])}{more}: {flaw.finding}", flaw.fix)
            )
    return results
