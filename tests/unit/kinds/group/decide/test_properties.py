"""What holds for any policy and any readings."""

from hypothesis import given
from hypothesis import strategies as st

from devcluster.jobs import policy
from sherpa_py.kinds.group.decide.census import take_census
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.allocations import Allocation, Phase, Sample, Task, TaskSample
from sherpa_py.model.readings import Unknown
from sherpa_py.policy.parse import from_meta
from sherpa_py.scaling.spec import CPU, MEMORY, Role
from tests.support.timeline import described, evaluate

UNKNOWN = Unknown("no answer")
PERCENT = st.sampled_from([0, 3, 20, 29, 50, 71, 100, 400]) | st.floats(0, 500)
READING = st.tuples(PERCENT, PERCENT) | st.tuples(st.floats(0, 10), st.floats(0, 10))
ALLOCATION = READING | st.sampled_from(["silent", "starting", "failed", "missing"])
# A state for most allocations, states for a few odd ones, and the query's answer.
MOMENT = st.tuples(ALLOCATION, st.lists(ALLOCATION, max_size=2), st.floats(-10, 2000) | st.just(UNKNOWN))


@st.composite
def policies(draw):
    low = draw(st.integers(0, 4))
    keys = {
        "min_count": low,
        "max_count": draw(st.integers(max(low, 1), 12)),
        "cooldown": draw(st.sampled_from([0, 25])),
        "scale_in_delay": draw(st.sampled_from([0, 0, 15])),
        "scale_out_count": draw(st.integers(1, 5)),
        "scale_in_count": draw(st.integers(1, 5)),
        "scale_in_when": draw(st.sampled_from(["any", "all"])),
    }
    optional = [
        {"scale_out_cpu_percentage_threshold": 70},
        {"scale_in_cpu_percentage_threshold": 30},
        {"scale_out_memory_percentage_threshold": 70},
        {"scale_in_memory_percentage_threshold": 30},
        {"target_cpu_percentage": 60},
        {"target_memory_percentage": 60},
        {"target_query": "q", "target_query_value": 100},
        {"fallback_count": 6, "fallback_after": 20},
        {"max_scale_out_step": 2, "max_scale_in_step": 2},
    ]
    for more in optional:
        keys |= more if draw(st.booleans()) else {}
    return from_meta(policy(**keys)).spec


def timeline(one, count, moments):
    """Yields each decision with the allocations' states and the query's answer, and carries it out."""
    memory, scaled = GroupState(), float("-inf")
    for step, (most, odd, answer) in enumerate(moments):
        now, states = 1000 + 10 * step, (odd + [most] * count)[:count]
        allocations, samples = [], {}
        for index, state in enumerate(states):
            phase = {"starting": Phase.PENDING, "failed": Phase.FAILED}.get(state, Phase.RUNNING)
            running = phase is Phase.RUNNING
            task = Task("app", 100, 100, True, not running, running, 0)
            if state != "missing":
                allocations.append(Allocation(str(index), index, "node", phase, now - 5, (task,)))
            if isinstance(state, tuple):
                samples[str(index)] = Sample({"app": TaskSample(*state, now)})
        census, _ = take_census(one, allocations, samples, {}, now)
        evaluation = evaluate(one, memory, now, count, census, answer, last_scaled=scaled)
        decision, memory = evaluation.decision.why, evaluation.state
        assert described(evaluation).summary.endswith(".")
        yield decision, states, answer
        count, scaled = decision.count, now if decision.acts else scaled


def limit_of(spec, signal, role):
    return next((r.strategy.limit for r in spec.rules if (r.signal, r.strategy.role) == (signal, role)), None)


any_timeline = given(policies(), st.integers(0, 14), st.lists(MOMENT, min_size=3, max_size=12))


@any_timeline
def test_no_step_leaves_the_bounds(one, count, moments):
    for decision, _, _ in timeline(one, count, moments):
        assert one.min_count <= decision.count <= max(one.max_count, decision.previous)
        assert decision.count or not decision.previous or one.queries


@any_timeline
def test_no_unchanged_count_is_sent(one, count, moments):
    for decision, _, _ in timeline(one, count, moments):
        assert decision.acts == (decision.count != decision.previous)


@any_timeline
def test_no_scale_in_rests_on_unknown_data(one, count, moments):
    for decision, states, answer in timeline(one, count, moments):
        if decision.count >= decision.previous:
            continue
        assert not {"starting", "missing"} & set(states)
        assert not one.queries or answer is not UNKNOWN
        assert not one.needs_stats or any(isinstance(state, tuple) for state in states)
        # It would have gone at least as far had the silent allocations said that they were full.
        cpu = sum(state[0] if isinstance(state, tuple) else 100 * (state == "silent") for state in states)
        for limit in (limit_of(one, CPU, Role.OUT), limit_of(one, CPU, Role.TARGET)):
            assert not limit or cpu <= limit * max(decision.count, 1) + 1e-6


@any_timeline
def test_a_scale_in_never_happens_while_a_threshold_asks_for_more(one, count, moments):
    for decision, states, _ in timeline(one, count, moments):
        readings = [state for state in states if isinstance(state, tuple)]
        limits = (limit_of(one, CPU, Role.OUT), limit_of(one, MEMORY, Role.OUT))
        for resource, limit in enumerate(limits):
            if limit and sum(reading[resource] for reading in readings) > limit * len(readings) + 1e-6:
                assert decision.count >= decision.previous
