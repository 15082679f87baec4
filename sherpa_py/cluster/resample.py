"""A second sample before a scale-out. Nomad's CPU figure covers one second, which proves little."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from sherpa_py.cluster.sampler import Sampler, Track
from sherpa_py.model.allocations import Allocation, Sample
from sherpa_py.model.readings import Unknown

FIRST_TRY = 2  # seconds; sooner, one short burst could show in both samples
NEXT_TRY = 0.75
LONGEST_WAIT = 4.5

Samples = Mapping[str, Sample | Unknown]


async def resampled(
    sampler: Sampler, allocations: Sequence[Allocation], tracks: dict[str, Track], first: Samples
) -> dict[str, Sample | Unknown]:
    """The first samples, each replaced by a later one if that comes in time."""
    samples = dict(first)
    awaited = {a.id: a for a in allocations if isinstance(first.get(a.id), Sample) and a.id in tracks}

    async def follow(allocation: Allocation, before: Sample | Unknown) -> None:
        await asyncio.sleep(FIRST_TRY)
        while True:
            track = {allocation.id: tracks[allocation.id]}
            [sample] = (await sampler.sample([allocation], track)).values()
            if _is_later(sample, before):
                samples[allocation.id] = sample
                return
            await asyncio.sleep(NEXT_TRY)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LONGEST_WAIT):
            await asyncio.gather(*(follow(allocation, first[name]) for name, allocation in awaited.items()))
    return samples


def _is_later(sample: Sample | Unknown, before: Sample | Unknown) -> bool:
    return (
        isinstance(sample, Sample)
        and isinstance(before, Sample)
        and all(
            name in sample.tasks and sample.tasks[name].taken_at > task.taken_at
            for name, task in before.tasks.items()
        )
    )
