"""When the pure decision is calm, and that its bands keep their promise."""

import random

import pytest
from msgspec.structs import replace

from devcluster.jobs import policy
from sherpa_py.kinds.group.decide.calm import Band
from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.coverage import Coverage
from sherpa_py.kinds.group.decide.decision import decide
from sherpa_py.kinds.group.decide.observation import GroupInputs, GroupObservation
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.kinds.group.decide.stored import StoredGroup
from sherpa_py.model.decision import Hold
from sherpa_py.model.limits import Override
from sherpa_py.model.readings import NOT_ASKED, Usage
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.parse import from_meta
from sherpa_py.scaling.choice import Constraints
from tests.support.virtual import THRESHOLDS

NOW = 1000
TARGETS = {"target_cpu_percentage": 60, "target_memory_percentage": 80}


def decided(keys=THRESHOLDS, cpu=50, memory=50, count=10, state=None, now=NOW, **changes):
    """`changes` are to the `census`, to what was `seen`, and to the `inputs`."""
    parsed = from_meta(policy(**{"min_count": 1, "max_count": 100, **keys}))
    assert (parsed.faults, [one for one in parsed.pitfalls if one.kind == "ignored_key"]) == ((), [])
    census = Census(count, Usage(cpu, cpu, count), Usage(memory, memory, count))
    seen = GroupObservation(
        count, census=replace(census, **changes.get("census", {})), coverage=Coverage(1, count, 1)
    )
    inputs = GroupInputs(seen=replace(seen, **changes.get("seen", {})), **changes.get("inputs", {}))
    return decide(parsed.spec, inputs, state or GroupState(), now)


def test_thresholds_give_a_band_from_the_scale_in_to_near_the_scale_out():
    decision = decided()
    assert (decision.why.calm.cpu, decision.why.calm.memory) == (Band(30, 63, 70), Band(30, 63, 70))
    assert decision.due == NOW + 60


def test_a_target_gives_a_band_from_its_smallest_step_in_to_near_itself():
    assert decided(TARGETS).why.calm.cpu == Band(48, 54, 60)


@pytest.mark.parametrize(("interval", "due_in"), [(1, 6), (10, 60), (30, 60), (45, 45), (300, 300)])
def test_calm_lasts_six_intervals_but_at_most_a_minute(interval, due_in):
    assert decided(inputs={"interval": interval}).due == NOW + due_in


NOT_CALM = {
    "read in full": {"seen": {"coverage": None}},
    "paused": {"inputs": {"constraints": Constraints(pause=Override(0))}},
    "pinned": {"inputs": {"constraints": Constraints(pin=Override(0, min=1, max=20))}},
    "barred": {"inputs": {"barred": Hold(Reason.NOMAD_FAILED)}},
    "a schedule": {"keys": THRESHOLDS | {"schedule_night": "cron=0 2 * * *; for=1h; min=3"}},
    "a query": {"keys": THRESHOLDS | {"target_query": "up", "target_query_value": 1}},
    "it overflows": {"keys": THRESHOLDS | {"overflow_group": "spare"}},
    "it takes overflow": {"seen": {"overflow": ()}},
    "deploying": {"seen": {"deploying": True}},
    "a policy file in doubt": {"seen": {"policy_doubt": "it is empty"}},
    "one is missing": {"census": {"serving": 9}},
    "memory was not read": {"keys": {"target_cpu_percentage": 60}, "census": {"memory": NOT_ASKED}},
    "new processes": {"census": {"new_processes": True}},
    "restless": {"seen": {"coverage": Coverage(1, 10, 1, {"cpu": 1.3})}},
    "lowered by a redeploy": {
        "keys": THRESHOLDS | {"restore_count": "false"},
        "state": GroupState(stored=StoredGroup(lowered_from=12, lowered_at=NOW)),
    },
}


@pytest.mark.parametrize("changes", NOT_CALM.values(), ids=NOT_CALM)
def test_anything_else_in_play_keeps_the_next_decision_one_interval_away(changes):
    decision = decided(**changes)
    assert (decision.why.calm, decision.due) == (None, NOW + 10)


@pytest.mark.parametrize("keys", [THRESHOLDS, TARGETS], ids=["thresholds", "targets"])
def test_no_use_within_the_bands_would_have_wanted_another_count(keys):
    chance = random.Random(0)
    checked = 0
    for _ in range(400):
        count = chance.choice([2, 3, 10, 50])
        bounded = keys | {"min_count": chance.choice([1, count])}
        census = {"startup": chance.choice([0, 120, 600])}
        first = decided(bounded, chance.uniform(0, 80), chance.uniform(0, 80), count, census=census)
        calm = first.why.calm
        if not calm:
            continue
        checked += 1
        state = first.state
        for now in range(NOW + 10, NOW + 60, 10):
            cpu = chance.uniform(calm.cpu.low, calm.cpu.high)
            memory = chance.uniform(calm.memory.low, calm.memory.high)
            later = decided(bounded, cpu, memory, count, state, now, census=census)
            assert (later.why.wanted, later.need) == (count, None)
            state = later.state
    assert checked > 50
