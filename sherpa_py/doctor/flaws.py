"""Warns of the drivers and the versions of Nomad that are known to report wrong figures."""

from collections.abc import Mapping
from typing import NamedTuple

from sherpa_py.doctor.result import OK, WARNING, Result
from sherpa_py.model.allocations import Allocation
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.survey import NomadSurvey

MOST_NAMED = 5


class Figure(NamedTuple):
    """A figure that a policy reads. Tasks with the same driver on one client are measured alike."""

    resource: str
    driver: str


Figures = dict[Figure, str]  # those of one group, each with the name of a task that has it
Placed = list[tuple[TargetKey, Allocation]]  # the running allocations, each with its group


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


async def check_flaws(
    nomad: NomadSurvey, placed: Placed, needed: Mapping[TargetKey, Figures]
) -> list[Result]:
    """One result for each flaw, however many groups it concerns."""
    try:
        versions = await nomad.client_versions()
    except NomadError:
        versions = {}
    results = []
    for flaw in _FLAWS:
        flawed = {Figure(flaw.resource, driver) for driver in flaw.drivers}
        groups = {key for key, figures in needed.items() if flawed & figures.keys()}
        if not groups:
            continue
        if flaw.versions and not versions:
            finding = f"not checked, since this token may not read nodes: {flaw.finding}"
            if flaw.resource == "cpu":  # the server can't learn the versions either, and believes the figures
                results.append(Result(WARNING, "Stats", finding, 'Give it node { policy = "read" }.'))
            else:
                results.append(Result(OK, "Stats", finding))
            continue
        if flaw.versions:
            first, mended = flaw.versions
            nodes = {node for node, version in versions.items() if version and first <= version < mended}
            groups &= {key for key, allocation in placed if allocation.node in nodes}
        if groups:
            results.append(Result(WARNING, "Stats", f"{_some_of(groups)}: {flaw.finding}", flaw.fix))
    return results


def _some_of(groups: set[TargetKey]) -> str:
    """Names the first few groups, and counts the rest."""
    labels = sorted(key.label for key in groups)
    named = ", ".join(labels[:MOST_NAMED])
    if len(labels) > MOST_NAMED:
        return f"{named} and {len(labels) - MOST_NAMED} more"
    return named
