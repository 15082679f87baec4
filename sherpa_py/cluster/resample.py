"""A second sample before a scale-out. Nomad's CPU figure covers one second, which proves little."""

import asyncio
import contextlib
from collections.abc import Mapping

from sherpa_py.cluster.sampler import Sampler, Track
from sherpa_py.model.allocations import Sample
from sherpa_py.model.readings import Unknown

FIRST_TRY = 2  # seconds; sooner, one short burst could show in both samples
NEXT_TRY = 0.75
LONGEST_WAIT = 4.5

Samples = Mapping[str, Sample | Unknown]


async def resampled(
    sampler: Sampler, tracks: Mapping[str, Track], first: Samples
) -> dict[str, Sample | Unknown]:
    """The first samples, each replaced by a later one if its allocation is tracked and answers in time."""
    samples = dict(first)

    async def follow(name: str, before: Sample) -> None:
        await asyncio.sleep(FIRST_TRY)
        while True:
            answers = await sampler.ask(tracks, [name])
            if _is_later(answers[name], before):
                samples[name] = answers[name]
                return
            await asyncio.sleep(NEXT_TRY)

    known = {name: sample for name, sample in first.items() if name in tracks and isinstance(sample, Sample)}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LONGEST_WAIT):
            await asyncio.gather(*(follow(name, sample) for name, sample in known.items()))
    return samples


def _is_later(sample: Sample | Unknown, before: Sample) -> bool:
    """Whether every task has been sampled anew."""
    if isinstance(sample, Unknown):
        return False
    for name, earlier in before.tasks.items():
        task = sample.tasks.get(name)
        if not task or task.taken_at <= earlier.taken_at:
            return False
    return True
