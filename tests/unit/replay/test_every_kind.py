"""Each kind's types are written down, read back, and give the same decision."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from devcluster.jobs import policy
from sherpa_py.kinds.dispatch.decide.logic import DispatchLogic
from sherpa_py.kinds.dispatch.decide.observation import DispatchInputs, DispatchObservation, DispatchState
from sherpa_py.kinds.group.decide.census import take_census
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.kinds.listed import KINDS
from sherpa_py.kinds.pool.decide.logic import PoolLogic
from sherpa_py.kinds.pool.decide.observation import PoolInputs, look_at
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.kinds.size.decide.demand import demand_of
from sherpa_py.kinds.size.decide.logic import SizeLogic
from sherpa_py.kinds.size.decide.observation import LatestResize, SizeInputs, TaskFacts
from sherpa_py.kinds.size.decide.spec import SizeSpec
from sherpa_py.kinds.size.decide.stored import SizeState
from sherpa_py.model.allocations import Phase, Sample, TaskSample
from sherpa_py.model.children import Child, ChildState
from sherpa_py.model.decision import Basis, Evaluation
from sherpa_py.model.nodes import Cluster, Constraint, Demands, Machines, NodeAllocation
from sherpa_py.model.policy import FROM_META, Parsed, Resolved
from sherpa_py.model.readings import AtLeast, Series, Unknown
from sherpa_py.model.report import first_report
from sherpa_py.model.sizes import Kill, Size
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.dispatch import for_dispatch
from sherpa_py.policy.files import read_policy_file
from sherpa_py.policy.parse import from_meta
from sherpa_py.record.values import alike
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.scaling.choice import Constraints
from tests.support import blocks
from tests.support.bells import BellInputs, BellLogic, BellSpec, BellState
from tests.support.fake_pool import FIT, at_percent, node, pool_policy, work
from tests.support.replays import file_of
from tests.support.timeline import QUERY, THRESHOLDS, allocation, evaluate
from tests.support.usage import watched
from tests.support.virtual import EPOCH, WEB

GROUP_KEYS = [
    THRESHOLDS,
    QUERY,
    {"target_memory_percentage": 60},
    {"target_cpu_percentage": 60, "forecast": "true"},
    {"fallback_count": 6, "fallback_after": 20},
    {"busy_cpu_percentage": 5},
    {"max_count_query": "room"},
    {"schedule_day": "cron=0 8 * * *; for=2h; min=3"},
]
CHECKS = [
    blocks.target_value(),
    blocks.threshold("high", {"lower_bound": 5.0, "delta": 1.0}),
    blocks.check("need", "pass-through"),
    blocks.check("three", "fixed-value", {"value": 3.0}),
]
ANSWERS = [0.0, 3.0, 40.5, Series((1.0, 9.0)), AtLeast(7.0, "a target is down"), Unknown("no answer")]
CONSTRAINTS = [
    Constraint("${meta.rack}", "=", "a"),
    Constraint("${meta.rack}", "!=", "b"),
    Constraint("${meta.rack}", "is_set", ""),
    Constraint("${meta.rack}", "regexp", "^a"),
    Constraint("${meta.rack}", "=", "${meta.row}"),
    Constraint("${attr.cores}", ">", "4"),
    Constraint("${attr.os}", "version", ">= 2"),
    Constraint("${meta.tags}", "set_contains", "x"),
]


def some(dice, items):
    return dice.sample(items, dice.randint(1, 3))


def decided(logic, spec, inputs, state, now):
    decision = logic.decide(spec, inputs, state, now)
    return Evaluation(now, decision.state, Basis(spec, inputs, state, now), decision)


def groups_history(dice):
    if dice.random() < 0.5:
        keys = {name: value for more in some(dice, GROUP_KEYS) for name, value in more.items()}
        parsed = from_meta(policy(min_count=1, cooldown=0, scale_in_delay=15, **keys))
    else:
        parsed = blocks.compiled(blocks.scaling(*some(dice, CHECKS), high=12, cooldown="1s"))
    assert parsed.spec, parsed.problem
    state = GroupState()
    count = dice.randint(0, 5)
    for now in range(EPOCH, EPOCH + 60, 10):
        phases = dice.choices(list(Phase), [1, 9, 1, 1], k=count)
        allocations = [allocation(index, phase) for index, phase in enumerate(phases)]
        level = dice.choice([1, 50, 99])
        heard = [one for one in allocations if dice.random() < 0.9]
        samples = {one.id: Sample({"app": TaskSample(level * dice.random(), 40, now)}) for one in heard}
        census, _ = take_census(parsed.spec, allocations, samples, {}, now)
        evaluation = evaluate(parsed.spec, state, now, count, census, dice.choice(ANSWERS))
        yield parsed, evaluation
        state = evaluation.state
        count = evaluation.decision.why.count


def random_node(dice, name):
    facts = {
        "meta.rack": dice.choice(["a", "b", "c", "d", ""]),
        "meta.row": dice.choice("ac"),
        "meta.zone": dice.choice("xyz"),
        "meta.tags": dice.choice(["x,y", "y"]),
        "attr.cores": dice.choice(["2", "16"]),
        "attr.os": dice.choice(["1.9", "2.1"]),
    }
    return node(name, facts=facts, reserved_ports=(range(20, 23),), drivers=frozenset(("exec", "docker")))


def random_work(dice, name):
    demands = Demands("workers", constraints=(dice.choice(CONSTRAINTS),))
    made = work(name, 100, dice.choice([500, 3000]), 2, demands=demands)
    return replace(made, queued=dice.choice([0, 0, 0, 4]), spread=dice.choice([(), ("meta.zone",)]))


def pools_history(dice):
    checks = dice.choice([FIT % 'unneeded_for = "10s"', FIT % "allow_disruption = true", at_percent(70)])
    parsed = read_policy_file(pool_policy(checks).encode(), "pool.hcl", Dialect()).policies[0].parsed
    nodes = {name: random_node(dice, name) for name in "klmno"[: dice.randint(1, 5)]}
    loads = [random_work(dice, name) for name in "abc"]
    placed = {name: [] for name in nodes}
    for number, load in enumerate(loads * 2):
        on = dice.choice(list(nodes))
        placed[on].append(NodeAllocation(str(number), on, load.name, load.job, load.shape.size))
    cluster = Cluster(nodes, placed, {load.name: load for load in loads})
    inputs = PoolInputs(seen=look_at(parsed.spec.pool, {}, Machines(len(nodes), tuple(nodes)), cluster))
    state = PoolState()
    for now in range(EPOCH, EPOCH + 80, 20):
        evaluation = decided(PoolLogic(), parsed.spec, inputs, state, now)
        yield parsed, evaluation
        state = evaluation.state


def sizes_history(dice):
    meta = {"sherpa_resize": dice.choice(["up", "both"]), "sherpa_resize_max_memory": "3000"}
    if dice.random() < 0.3:
        meta["sherpa_resize_window"] = "cron=0 9 * * *; for=1h"
    spec = SizeSpec(groups={"web": from_meta(meta).resize})
    model = watched(2, dice.choice([100, 2000]), dice.choice([100, 990]), step=3600)
    size = Size(1000, 1000)
    state = SizeState()
    latest = None
    for version, now in enumerate(range(EPOCH, EPOCH + 6 * 1800, 1800)):
        kills = [Kill("app", "a0", now - 1, 137, size.memory, size.memory)] if dice.random() < 0.3 else []
        for kill in kills:
            model.note_kill(kill)
        facts = TaskFacts(
            group="web",
            task="app",
            size=size,
            demand=demand_of(model, now),
            running=2,
            running_since=0,
            hours_seen=24,
            kills=tuple(kills),
        )
        inputs = SizeInputs(
            version=version,
            job_created=1,
            submitted_at=0,
            tasks=(facts,),
            time_of_day=now,
            interval=10,
            deployments={version: dice.choice(["successful", "failed"])},
            latest=latest,
        )
        evaluation = decided(SizeLogic(), spec, inputs, state, now)
        yield Parsed(spec), evaluation
        state = evaluation.state
        if order := evaluation.decision.action:
            latest = LatestResize(str(version), now, order)
            size = order.resizes[0].after


def dispatches_history(dice):
    keys = dice.choice([{}, {"max_count_query": "room"}, {"cooldown": 15, "max_scale_out_step": 2}])
    parsed = for_dispatch(from_meta(policy(**QUERY, **keys)))
    state = DispatchState()
    for now in range(EPOCH, EPOCH + 60, 10):
        ends = dice.choices([ChildState.FAILED, ChildState.SUCCEEDED], [4, 1], k=4)
        ended = tuple(Child(f"job/{n}", end, now - 9, n, n, n, str(n // 2)) for n, end in enumerate(ends))
        inputs = DispatchInputs(
            seen=DispatchObservation(dice.randint(0, 4), unplaced=dice.choice([0, 0, 1]), ended=ended),
            answers={signal: dice.choice(ANSWERS) for signal in parsed.spec.queries},
            constraints=Constraints(last_scaled=now - dice.choice([5, 500])),
        )
        evaluation = decided(DispatchLogic(), parsed.spec, inputs, state, now)
        yield parsed, evaluation
        state = evaluation.state


def bells_history(dice):
    inputs = BellInputs(tuple(some(dice, ["the postman", "größe", "\x1b[2J"])), dice.random() < 0.7)
    yield Parsed(BellSpec()), decided(BellLogic(), BellSpec(), inputs, BellState(dice.randint(0, 3)), EPOCH)


HISTORIES = {
    GroupLogic: groups_history,
    PoolLogic: pools_history,
    SizeLogic: sizes_history,
    DispatchLogic: dispatches_history,
    BellLogic: bells_history,
}


def test_every_kind_has_a_history_here():
    assert {type(kind.logic) for kind in KINDS} <= HISTORIES.keys()


@pytest.mark.parametrize("logic", HISTORIES)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_a_decision_that_is_written_down_and_read_back_is_decided_the_same(logic, seed):
    for parsed, evaluation in HISTORIES[logic](random.Random(seed)):
        report = first_report(WEB, logic(), evaluation, Resolved(parsed, FROM_META), (), None)
        again = replay(read_record(file_of(report)))
        assert again.differences == []
        decision = again.report.evaluation.decision
        assert alike(decision.why, evaluation.decision.why)
        assert (decision.action, decision.due) == (evaluation.decision.action, evaluation.decision.due)
        assert again.report.description == report.description
