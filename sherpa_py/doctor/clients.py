"""Checks that Nomad's clients report stats, and that the figures which policies rest on can be trusted."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

from sherpa_py.doctor.flaws import Figure, Figures, Placed, check_flaws
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.allocations import Allocation, Phase
from sherpa_py.model.commands import nomad_command
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.stats import NO_STATS
from sherpa_py.nomad.survey import NomadSurvey
from sherpa_py.scaling.spec import CPU
from sherpa_py.support.text import plural, sentence

STATS_TIMEOUT = 5
STATS_TRIES = 4  # a task that has just started has no sample yet


async def check_clients(
    nomad: NomadSurvey, feeds: NomadFeeds, running: Mapping[TargetKey, GroupSpec]
) -> list[Result]:
    """Checks the clients that run allocations, for the figures that the `running` policies read."""
    results: list[Result] = []
    needed: dict[TargetKey, Figures] = defaultdict(dict)

    async def find_figures(key: TargetKey, policy: GroupSpec) -> None:
        try:
            drivers = await nomad.drivers(key)
        except NomadError as error:
            finding = f"its tasks can't be read: {error}"
            inspect = nomad_command("job inspect", key.namespace, key.job)
            results.append(Result(WARNING, key.label, finding, f"Try {inspect}."))
        else:
            needed[key] = _figures_read(policy, drivers)

    await asyncio.gather(*(find_figures(key, spec) for key, spec in running.items() if spec.needs_stats))
    placed = await _running_allocations(nomad)
    results += await _check_stats(feeds, placed, needed)
    results += await check_flaws(nomad, placed, needed)
    return results


def _figures_read(policy: GroupSpec, drivers: Mapping[str, str]) -> Figures:
    """The figures that a policy reads. `drivers` has each task's driver, by the task's name."""
    resources = {rule.signal.query for rule in policy.rules if rule.signal.own}
    if policy.busy_above:
        resources.add(CPU.query)
    figures: Figures = {}
    for task, driver in drivers.items():
        if policy.task in (None, task):
            figures |= {Figure(resource, driver): task for resource in sorted(resources)}
    return figures


async def _running_allocations(nomad: NomadSurvey) -> Placed:
    placed = []
    for placement in await nomad.allocations():
        allocation = placement.allocation
        if not allocation or allocation.phase is not Phase.RUNNING:
            continue
        if any(task.running for task in allocation.tasks):
            placed.append((placement.key, allocation))
    return placed


async def _check_stats(
    feeds: NomadFeeds, placed: Placed, needed: Mapping[TargetKey, Figures]
) -> list[Result]:
    """Asks each client about one allocation for each set of figures that policies need of it.

    A client of which they need nothing is asked once, and gets a warning at most.
    """
    depended_on = {allocation.node for key, allocation in placed if needed[key]}
    samples = {
        (allocation.node, frozenset(needed[key])): (allocation, needed[key])
        for key, allocation in placed
        if needed[key] or allocation.node not in depended_on
    }
    if not samples:
        return []
    slots = asyncio.Semaphore(feeds.connections)
    outcomes = await asyncio.gather(
        *(_check_allocation(feeds, slots, allocation, figures) for allocation, figures in samples.values())
    )
    if problems := dict.fromkeys(filter(None, outcomes)):
        return list(problems)
    clients = plural(len({node for node, _ in samples}), "client")
    return [Result(OK, "Stats", f"{clients} with running allocations, all collecting")]


async def _check_allocation(
    feeds: NomadFeeds, slots: asyncio.Semaphore, allocation: Allocation, needed: Figures
) -> Result | None:
    """Returns what is wrong with the allocation's stats, if anything is."""
    level = FAULT if needed else WARNING
    subject = f"Client {allocation.node}"
    running = {task.name for task in allocation.tasks if task.running}
    for _ in range(STATS_TRIES):
        try:
            async with slots, asyncio.timeout(STATS_TIMEOUT):
                stats = await feeds.stats(allocation.id)
        except (NomadError, TimeoutError) as error:
            cause = str(error) or f"no answer within {STATS_TIMEOUT} s"
            fix = "Check that the node is up and reaches the servers."
            return Result(level, subject, f"its stats can't be fetched: {cause}", fix)
        unusable = _first_unknown(needed, {task: stats[task] for task in running & stats.keys()})
        if stats and not unusable:
            return None
        await asyncio.sleep(1)
    if unusable:
        return Result(level, subject, unusable, "Mend that, or scale its groups on another signal.")
    fix = NO_STATS.cause.partition("; ")[2]
    return Result(level, subject, "it collects no allocation stats", sentence(f"{fix}, and restart it"))


def _first_unknown(needed: Figures, stats_by_task: Mapping[str, object]) -> str | None:
    """Words the first of the needed figures that the stats give as unknown."""
    for figure, task in needed.items():
        if task not in stats_by_task:
            continue
        value = getattr(stats_by_task[task], figure.resource)
        if isinstance(value, Unknown):
            return f"a {figure.driver} task's {figure.resource} use is unknown: {value.cause}"
    return None
