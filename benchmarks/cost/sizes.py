"""What the recommender of sizes adds: CPU, memory and writes on the stand-in, and time in a takeover.

Every task starts with two weeks of history in the store, so that its model has its full size.
"""

import random
import time
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.cost import measure, upkeep
from benchmarks.cost.measure import INTERVAL, Subject
from benchmarks.cost.recording import job_id, measured_job
from benchmarks.cost.tally import STATS
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa
from sherpa_py.kinds.size.decide.days import DAY, DAYS_KEPT
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.kinds.size.live.models import GroupUse
from sherpa_py.kinds.size.live.recommender import STORES_EVERY

ROUND = STORES_EVERY * INTERVAL  # The first round of writes begins about then, and so does each summing up.
TAKEOVERS = 5


def store_history(jobs: Iterable[str], settings: Mapping[str, str], folder: Path) -> None:
    """Fills an empty store with a model for each job's task."""
    chance = random.Random(0)
    model = UsageModel()
    for age in range(DAYS_KEPT * DAY, 0, -60):
        model.add(time.time() - age, chance.uniform(20, 90), chance.uniform(25, 40))
    stored = msgspec.json.encode(GroupUse({"app": model})).decode()
    values = {f"ext/sizes/default/{job}/web": stored for job in jobs}
    upkeep.fill_store(values, settings, folder)


def run(subject: Subject, has_sizes: bool) -> None:
    daemon = subject.daemon
    calls = upkeep.start_and_measure(subject, 1.3 * ROUND, ROUND)
    subject.figures["stats calls a second"] = f"{calls[STATS] / ROUND:.0f}"
    if has_sizes:
        began = time.monotonic()
        rows = daemon.get("/v1/sizes")["Tasks"]
        subject.figures["the list of sizes, ms"] = f"{1000 * (time.monotonic() - began):.0f}"
        subject.figures["tasks with advice"] = str(sum(row["MemoryMB"] is not None for row in rows))
        subject.figures["peak memory after it, MiB"] = measure.peak_memory(daemon.pid)


def takeovers(nomad: Nomad, settings: Mapping[str, str], models: int, folder: Path) -> str:
    """The median and the worst time from SIGTERM until the standby has evaluated a group."""
    folder.mkdir()
    job = nomad.run(measured_job(0, 1, None)).wait_until_settled().id
    store_history(map(job_id, range(models)), settings, folder)
    env = {**settings, "SHERPA_SIZES_ENABLED": str(models > 0)}
    servers = [Sherpa(folder / str(number), env) for number in range(TAKEOVERS + 1)]
    seconds = []
    try:
        servers[0].start()
        servers[0].wait_for_evaluations(job, 1)
        for leader, standby in pairwise(servers):
            standby.start()
            leader.wait_for_evaluations(job, 3)
            began = time.monotonic()
            leader.stop()
            wait_until(partial(_has_evaluated, standby, job), "the standby's first evaluation", every=0.01)
            seconds.append(time.monotonic() - began)
    finally:
        for server in servers:
            server.close()
    return f"{median(seconds):.2f}, {max(seconds):.2f}"


def _has_evaluated(server: Sherpa, job: str) -> bool:
    row = server.status(job) if server.leads() else None
    return bool(row and row["EvaluatedAt"])
