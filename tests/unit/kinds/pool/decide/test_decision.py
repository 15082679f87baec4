"""A pool's decision depends on the values that it is given, and on nothing else."""

import copy
import os
import subprocess
import sys

import pytest
from msgspec import json
from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.decision import decide
from sherpa_py.kinds.pool.decide.observation import PoolInputs, look_at
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.kinds.pool.decide.state import PoolState
from sherpa_py.model.nodes import Cluster, Machines, NodeAllocation
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.files import read_policy_file
from tests.support.fake_pool import FIT, at_percent, node, pool_policy, work

START = 1_700_000_000
CHECKS = {"fit": FIT % 'unneeded_for = "10s"', "percentage": at_percent(70)}


def arguments(checks, queued):
    """A pool with busy and empty nodes, and with instances that have no node."""
    spec = (
        read_policy_file(pool_policy(checks).encode(), "pool.hcl", Dialect())
        .policies[0]
        .parsed.spec_as(PoolSpec)
    )
    facts = {f"meta.{letter}": letter for letter in "abcdef"}
    nodes = {f"i-{number}": node(f"i-{number}", facts=facts, created=number + 1) for number in range(8)}
    groups = [replace(work(f"job-{number}", 100 + number, 500, 2), queued=queued) for number in range(6)]
    allocations = {
        node_id: [NodeAllocation(node_id, node_id, group.name, group.job, group.shape.size)]
        for node_id, group in zip(nodes, groups, strict=False)
    }
    cluster = Cluster(nodes, allocations, {group.name: group for group in groups})
    instances = (*nodes, "late-a", "late-b", "late-c")
    seen = look_at(spec.pool, {}, Machines(len(instances), instances), cluster)
    return spec, PoolInputs(seen=seen)


def history(checks, queued):
    """Yields the arguments of several decisions in a row, each with the state that the last one left."""
    spec, inputs = arguments(checks, queued)
    state = PoolState()
    for now in range(START, START + 1200, 40):
        yield spec, inputs, state, now
        state = decide(spec, inputs, state, now).state


def print_histories():
    for checks in CHECKS.values():
        for queued in (0, 3):
            for given in history(checks, queued):
                decision = decide(*given)
                watch = decision.state.watch
                print(decision.why, json.encode(decision.state.stored), watch.explanation)
                print(watch.common_traits.facts, watch.queued_since, watch.unneeded_since)


@pytest.mark.parametrize("queued", [0, 3])
@pytest.mark.parametrize("policy", CHECKS)
def test_a_decision_changes_no_argument_and_is_the_same_for_copies(policy, queued):
    for given in history(CHECKS[policy], queued):
        copies = [copy.deepcopy(argument) for argument in given]
        decision = decide(*given)
        assert list(given) == copies
        assert decide(*copies) == decision


def test_decisions_and_checkpoints_are_the_same_in_every_process():
    program = f"import runpy; runpy.run_path({__file__!r})['print_histories']()"
    outputs = [
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    ]
    assert b'"Tried"' in outputs[0]
    assert b'"Leaving"' in outputs[0]
    assert outputs[0] == outputs[1]
