"""A fleet that is read in rotation: the usual phases, then single hot allocations, then a mass surge."""

import random
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.cost import measure
from benchmarks.cost.measure import INTERVAL, Subject
from benchmarks.cost.stand_in import StandIn
from devcluster.process import wait_until

GROUP_SIZE = 10
NOISE = 10  # percentage points
STEPS = 20
ONE_HOT = 400  # percent; it takes its group's mean from 50 to 85
SURGES = (240, 160, 100)  # percent, each in a third of the surging groups


def run(subject: Subject, nomad: StandIn) -> None:
    # Any of a group's allocations may be the hot one, or its place in the rotation would decide the figure.
    shuffled = random.Random(0).sample(sorted(subject.jobs), len(subject.jobs))
    an_allocation = {subject.jobs[name]: name for name in shuffled}
    jobs = sorted(an_allocation)
    random.Random(0).shuffle(jobs)
    whole = jobs[:STEPS]
    single = jobs[STEPS : 2 * STEPS]
    mass = jobs[-(len(jobs) // 10) :]

    measure.start(subject)
    measure.quiet_window(subject)
    subject.figures["evaluation period, s"] = f"{measure.metric(subject, 'evaluation_period_seconds'):.1f}"
    heated = time.time()
    nomad.heat(*(an_allocation[job] for job in single), percent=ONE_HOT)
    measure.busy_window(subject, {job: partial(nomad.heat, job) for job in whole})
    for title, path in (("status", "/v1/status"), ("the UI's fleet page", "/ui")):
        spans = measure.poll(subject.daemon.url + path, every=2, seconds=10)
        subject.figures[f"{title}, ms"] = f"{1000 * median(end - began for began, end in spans):.0f}"
    subject.figures["one hot allocation to scale call, s: median, worst"] = _served(nomad, single, heated)

    tiers = {percent: mass[at :: len(SURGES)] for at, percent in enumerate(SURGES)}
    heated = time.time()
    for percent, tier in tiers.items():
        nomad.heat(*tier, percent=percent)
    with ThreadPoolExecutor() as threads:
        health = f"{subject.daemon.url}/v1/system/health"
        probing = threads.submit(measure.poll, health, measure.PROBE_EVERY, 3 * INTERVAL)
        subject.figures["a tenth surge, to scale call, s: median, worst"] = _served(nomad, mass, heated)
    for percent, tier in tiers.items():
        subject.figures[f"  of those at {percent}%"] = _served(nomad, tier, heated)
    subject.figures |= {
        "  health p99 meanwhile, ms": measure.p99(probing.result()),
        "groups scaled for no cause": str(len(nomad.scaled().keys() - {*whole, *single, *mass})),
        "peak memory in all, MiB": measure.peak_memory(subject.daemon.pid),
    }
    measure.note_the_lease(subject)


def _served(nomad: StandIn, jobs: Collection[str], since: float) -> str:
    wait_until(lambda: nomad.scaled().keys() >= set(jobs), "every scale call", 300, every=1)
    scaled = nomad.scaled()
    seconds = [scaled[job] - since for job in jobs]
    return f"{median(seconds):.1f}, {max(seconds):.1f}"
