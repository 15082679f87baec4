"""What `defaults` blocks cost at 10,000 groups: once after an edit, and at each evaluation.

Run it with `python -m benchmarks.defaults`. It needs no cluster, and its times are CPU time.
"""

import gc
from time import process_time

from devcluster.jobs import group, job
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy.resolver import LatestPolicy
from tests.support.defaults import TRACKING, defaults, resolver_of

GROUPS = 10_000
TEAMS = 49


def measure(own_maxes: int) -> str:
    """Each group is matched by two of 50 blocks. `own_maxes` is how many different maxes their metas have."""
    blocks = [defaults(f"team-{team}", f'job = "team{team}-*"', **TRACKING) for team in range(TEAMS)]
    blocks.append(defaults("web", 'meta = { tier = "web" }', cooldown=30))
    resolver = resolver_of("".join(blocks))
    jobs = []
    for number in range(GROUPS):
        meta = {"sherpa_max_count": str(5 + number % own_maxes)} if own_maxes else None
        spec = job(f"team{number % TEAMS}-{number}", group("web", 2, meta), Meta={"tier": "web"})
        jobs.append(read_job(spec))
    targets = [(LatestPolicy(resolver, each.key.group("web")), each) for each in jobs]
    gc.collect()

    began = process_time()
    running = sum(policy.of(each).running is not None for policy, each in targets)
    resolved = process_time()
    for policy, each in targets:
        policy.of(each)
    each_evaluation = (process_time() - resolved) / GROUPS
    assert running == GROUPS
    return f"| {own_maxes:,} | {resolved - began:.2f} s | {each_evaluation * 1e6:.1f} µs |"


if __name__ == "__main__":
    print("| Different metas | All groups, after an edit | One group, at an evaluation |\n|---|---|---|")
    for number in (0, 20, GROUPS):
        print(measure(number))
