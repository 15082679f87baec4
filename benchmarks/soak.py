"""Whether the daemon stays flat while real jobs come and go: `python -m benchmarks.soak`.

Each job starts below its min, so it is scaled once, and is purged a minute later.
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import psutil

from devcluster.consul import Consul
from devcluster.jobs import group, job, policy
from devcluster.nomad import Nomad, RunningJob
from devcluster.sherpa import Sherpa

NEW_JOB_EVERY, ALIVE = 10, 6
JOBS_A_ROUND = 60  # long enough for the first jobs' events to be collected
SLACK = 3
# A purged job's history stays for two weeks, within a size of its own, so its keys are not counted.
OF_HISTORY = ("ext/history/", "ext/journal/")


def measure(sherpa: Sherpa, consul: Consul) -> dict[str, int]:
    process = psutil.Process(sherpa.pid)
    return {
        "MiB": round(process.memory_info().rss / 2**20),
        "threads": process.num_threads(),
        "sockets": len(process.net_connections("all")),
        "descriptors": process.num_fds(),
        "series": sum(not line.startswith("#") for line in sherpa.metrics().splitlines()),
        "keys": sum(not key.removeprefix("sherpa/").startswith(OF_HISTORY) for key in consul.tree("sherpa/")),
    }


def soak(nomad: Nomad, consul: Consul, sherpa: Sherpa, rounds: int) -> list[dict[str, int]]:
    meta = policy(min_count=2, target_cpu_percentage=70, warmup="1s")
    alive: deque[RunningJob] = deque()
    figures = []
    began = time.monotonic()
    for number in range(1, rounds * JOBS_A_ROUND + 1):
        alive.append(nomad.run(job(f"job-{number}", group("web", 1, meta))))
        if len(alive) > ALIVE:
            alive.popleft().stop(purge=True)
        sherpa.wait_for_reason(alive[-1].id, "at_min")
        time.sleep(max(began + number * NEW_JOB_EVERY - time.monotonic(), 0))
        if number % JOBS_A_ROUND == 0:
            figures.append(measure(sherpa, consul))
            sizes = ", ".join(f"{size} {name}" for name, size in figures[-1].items())
            print(f"{(time.monotonic() - began) / 60:.0f} min, {number} jobs: {sizes}", flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="of ten minutes each; the first warms up")
    rounds = parser.parse_args().rounds
    if rounds < 2:
        parser.error("--rounds must be at least 2, to have something to compare")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Nomad(folder / "nomad") as nomad, Consul(folder / "consul") as consul:
            flags = ("--storage-consul-enabled", "--storage-event-retention=2m")
            with Sherpa(folder / "sherpa", nomad.client_env | consul.client_env, *flags) as sherpa:
                first, *_, last = soak(nomad, consul, sherpa, rounds)
    if grown := [name for name in first if last[name] > first[name] + SLACK]:
        sys.exit(f"These grew: {', '.join(grown)}")


if __name__ == "__main__":
    main()
