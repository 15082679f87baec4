"""The same load with and without a budget for stats calls, on real Nomad."""

from functools import cache

import pytest

from devcluster.jobs import group, job, policy
from devcluster.process import wait_until
from devcluster.stats import CpuReadings

NAMES, SIZE = ("calm", "surging", "falling", "lopsided"), 5
FULL_RATE = len(NAMES) * SIZE  # at an interval of 1 s


class Shared(dict):
    """Each job's demand in percent, which its count shares, and what single allocations use beyond that."""

    def __init__(self, nomad, jobs):
        self.demand, self._jobs = dict.fromkeys(jobs, 65 * SIZE), jobs
        space = jobs["calm"].namespace
        self._job_of = cache(lambda name: nomad.get(f"/v1/allocation/{name}?namespace={space}")["JobID"])

    def get(self, allocation, default=None):
        name = self._job_of(allocation)
        return self.demand[name] / self._jobs[name].count() + super().get(allocation, 0)


@pytest.mark.parametrize("rate", [0, FULL_RATE / 5])
def test_a_fifth_of_the_full_rate_gives_the_same_counts_as_no_budget(nomad, deploy, serve, stack, rate):
    meta = policy(min_count=1, max_count=10, target_cpu_percentage=70, warmup=0, scale_in_delay=5)
    jobs = {name: deploy(job(name, group("web", SIZE, meta))) for name in NAMES}
    readings = stack.enter_context(CpuReadings(nomad.url, 0))
    readings.exceptions = load = Shared(nomad, jobs)
    sherpa = serve(f"--nomad-stats-rate={rate}", "--ui", **readings.env)
    for name in NAMES:
        sherpa.wait_for_reason(name, "steady")

    readings.requests.clear()
    sherpa.wait_for_evaluations("calm", 10)
    share = sum(request.path.endswith("/stats") for request in readings.requests) / (10 * FULL_RATE)
    assert share < 0.4 if rate else share > 0.8
    for shown in (sherpa.cli("status").stdout, sherpa.request("GET", "/ui").text):
        assert ("~65%" in shown, "are read in rotation" in shown) == (bool(rate), bool(rate))

    def counts():
        return {name: running.count() for name, running in jobs.items()}

    # These give the same count even if the step falls in the middle of a reading.
    load.demand |= {"surging": 410, "falling": 190}
    load[jobs["lopsided"].by_index()[0]] = 85
    settled = {"calm": 5, "surging": 7, "falling": 3, "lopsided": 7}
    wait_until(lambda: counts() == settled, "the counts that the load calls for", 180)
    for name in NAMES:
        sherpa.wait_for_reason(name, "steady")
    sherpa.wait_for_evaluations("calm", 2 * SIZE)
    assert counts() == settled
    for name, running in jobs.items():  # straight there: no overshoot, and no step the wrong way
        steps = [SIZE, *running.counts_sent()]
        assert steps == sorted(set(steps), reverse=settled[name] < SIZE)
