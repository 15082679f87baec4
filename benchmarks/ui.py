"""How long the UI's pages take at 2,000 groups: `python -m benchmarks.ui`.

The groups are real but run nothing. Each waits on a query that is never answered, so each row has a
long sentence to put together.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from devcluster.jobs import group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa

JOBS, GROUPS_EACH, REQUESTS = 100, 20, 50
PAGES = ("/ui", "/ui?q=job-42", "/ui/group?job=job-42&group=group-7")


def measure(sherpa: Sherpa, path: str) -> str:
    server, seconds, size = psutil.Process(sherpa.pid), [], 0
    before = sum(server.cpu_times()[:2])
    for _ in range(REQUESTS):
        began = time.perf_counter()
        reply = sherpa.request("GET", path)
        seconds.append(time.perf_counter() - began)
        reply.raise_for_status()
        size = len(reply.content)
    cpu = (sum(server.cpu_times()[:2]) - before) / REQUESTS
    return (
        f"{path}: median {median(seconds) * 1000:.0f} ms, slowest {max(seconds) * 1000:.0f} ms, "
        f"server CPU {cpu * 1000:.0f} ms, {size / 1000:.0f} kB"
    )


def main() -> None:
    meta = policy(min_count=0, target_query="sum(queue)", target_query_value=10, fallback_after="1h")
    with tempfile.TemporaryDirectory() as folder, Nomad(Path(folder) / "nomad") as nomad:
        for number in range(JOBS):
            nomad.run(job(f"job-{number}", *(group(f"group-{n}", 0, meta) for n in range(GROUPS_EACH))))
        env = nomad.client_env | {"SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "10"}
        with Sherpa(Path(folder) / "sherpa", env, "--ui") as sherpa:

            def all_evaluated() -> bool:
                rows = sherpa.get("/v1/status")["Groups"]
                return sum(row["Reason"] == "no_data" for row in rows) == JOBS * GROUPS_EACH

            wait_until(all_evaluated, "every group to be evaluated", every=2)
            for path in PAGES:
                print(measure(sherpa, path))


if __name__ == "__main__":
    main()
