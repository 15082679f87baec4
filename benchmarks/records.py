"""What records cost: for a fleet's start and surge, and for one large pool. python -m benchmarks.records"""

import asyncio
import gc
import sys
import time
import uuid
from collections import defaultdict

from msgspec.structs import replace

from devcluster.jobs import policy
from sherpa_py.kinds.group.decide.census import take_census
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.kinds.pool.decide.logic import PoolLogic
from sherpa_py.kinds.pool.decide.observation import PoolInputs, look_at
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.model.allocations import Sample, TaskSample
from sherpa_py.model.decision import Basis, Evaluation
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.nodes import Cluster, Machines, NodeAllocation, Resources
from sherpa_py.model.policy import FROM_META, Resolved
from sherpa_py.model.report import Report, first_report
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.files import read_policy_file
from sherpa_py.policy.parse import from_meta
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.reporting.recorder import MIB, Recorder
from tests.support.fake_pool import WORKERS, node, pool_policy, work
from tests.support.timeline import THRESHOLDS, allocation, evaluate

GROUPS = 10_000
NODES = 5000
ALLOCATIONS = 100_000


def group_report(number: int, now: float) -> Report:
    parsed = from_meta(policy(min_count=1, max_count=20, **THRESHOLDS))
    spec = parsed.spec_as(GroupSpec)
    assert spec
    allocations = [allocation(index, name=str(uuid.uuid4())) for index in range(ALLOCATIONS // GROUPS)]
    samples = {one.id: Sample({"app": TaskSample(90, 10, now)}) for one in allocations}
    census, _ = take_census(spec, allocations, samples, {}, now)
    evaluation = evaluate(spec, GroupState(), now, len(allocations), census)
    key = TargetKey("default", f"job-{number}", "web")
    return first_report(key, GroupLogic(), evaluation, Resolved(parsed, FROM_META), (), None)


def pool_report(now: float) -> Report:
    parsed = read_policy_file(pool_policy(most=2 * NODES).encode(), "pool.hcl", Dialect()).policies[0].parsed
    spec = parsed.spec_as(PoolSpec)
    assert spec
    facts = {f"attr.{number}": "x" for number in range(60)}
    nodes = [node(str(uuid.uuid4()), Resources(16_000, 8000, 10**5), facts) for _ in range(NODES)]
    loads = [replace(work(f"job-{number}", 100, 390, 10), queued=1) for number in range(GROUPS)]
    placed = defaultdict(list)
    for number in range(ALLOCATIONS):
        load = loads[number * 7919 % GROUPS]
        on = nodes[number % NODES].id
        placed[on].append(
            NodeAllocation(str(uuid.uuid4()), on, load.name, load.job, load.shape.size, created=number)
        )
    cluster = Cluster({one.id: one for one in nodes}, placed, {load.name: load for load in loads})
    inputs = PoolInputs(seen=look_at(spec.pool, {}, Machines(NODES, tuple(cluster.nodes)), cluster))
    decision = PoolLogic().decide(spec, inputs, PoolState(), now)
    evaluation = Evaluation(now, decision.state, Basis(spec, inputs, PoolState(), now), decision)
    return first_report(WORKERS, PoolLogic(), evaluation, Resolved(parsed, FROM_META), (), None)


async def measure_fleet(now: float) -> None:
    reports = [group_report(number, now) for number in range(GROUPS)]
    recorder = Recorder(time.time)
    began = time.process_time()
    for report in reports:
        recorder.keep_change(report, report)
    print(f"{GROUPS:,} first decisions: {time.process_time() - began:.2f} s, {recorder.size / MIB:.1f} MiB")
    began = time.process_time()
    for report in reports:
        recorder.keep_action(report, str(uuid.uuid4()))
    each = 1000 * (time.process_time() - began) / GROUPS
    entries = [entry for report in reports for entry in await recorder.entries(report.key)]
    kept = sum(entry.event_id is not None for entry in entries)
    print(f"then an action of each: {each:.2f} ms each, {recorder.size / MIB:.1f} MiB, {kept:,} actions kept")


async def measure_pool(now: float) -> None:
    report = pool_report(now)
    recorder = Recorder(time.time)
    began = time.process_time()
    recorder.keep_action(report, "event")
    writing = asyncio.create_task(recorder.entries(WORKERS))
    longest = 0.0
    while not writing.done():
        slept_at = time.process_time()  # so that other programs' turns on the CPU don't count
        await asyncio.sleep(0.005)
        longest = max(longest, time.process_time() - slept_at)
    spent = time.process_time() - began
    (entry,) = writing.result()
    text = entry.file()
    print(
        f"a pool of {NODES:,} nodes: {spent:.1f} s in a thread, {entry.size / MIB:.1f} MiB kept, "
        f"a file of {len(text) / MIB:.0f} MiB; the event loop waited {1000 * longest:.0f} ms at most"
    )
    began = time.process_time()
    differences = replay(read_record(text)).differences
    print(f"its replay: {time.process_time() - began:.1f} s, {len(differences)} differences")


if __name__ == "__main__":
    gc.set_threshold(50_000)  # both as in the server
    sys.setswitchinterval(0.0002)
    asyncio.run(measure_fleet(time.time()))
    asyncio.run(measure_pool(time.time()))
