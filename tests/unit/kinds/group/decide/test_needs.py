"""The pure decision asks for more data, and says when it is next due."""

import pytest
from msgspec.structs import replace

from devcluster.jobs import policy
from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.coverage import Coverage
from sherpa_py.kinds.group.decide.decision import SecondSample, SetCount, decide
from sherpa_py.kinds.group.decide.observation import GroupInputs, GroupObservation
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.decision import Hold
from sherpa_py.model.readings import Usage
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.parse import from_meta
from sherpa_py.scaling.inputs import CheckTargets, Fetched, FullReading, SecondReading
from tests.support.timeline import QUERY, THRESHOLDS

NOW = 1000
IN_PART = Coverage(asked=1, running=4, share=1)


def spec_of(keys):
    return from_meta(policy(min_count=1, cooldown=0, scale_in_delay=0, **keys)).spec


def decided(cpu, state=None, coverage=None, barred=None, now=NOW, **fetched):
    use = Usage(cpu, cpu, answering=4)
    seen = GroupObservation(4, census=Census(4, use, use), coverage=coverage)
    inputs = GroupInputs(seen=seen, fetched=Fetched(**fetched), barred=barred)
    return decide(spec_of(THRESHOLDS), inputs, state or GroupState(), now)


def test_a_scale_out_on_one_sample_needs_a_second_and_then_acts():
    first = decided(90)
    assert (first.need, first.action, first.due) == (SecondSample(), None, NOW)
    second = decided(90, first.state, sampled_twice=True)
    assert (second.need, second.action, second.due) == (None, SetCount(5), NOW + 10)


def test_a_low_second_sample_calls_the_scale_out_off_and_starts_no_scale_in():
    second = decided(5, decided(90).state, sampled_twice=True)
    assert (second.reason, second.action) == (Reason.STEADY, None)
    assert decided(5).action == SetCount(3)


def test_an_estimate_that_calls_for_an_action_needs_a_full_reading_by_its_overload():
    decision = decided(140, coverage=IN_PART)
    assert (decision.need, decision.action) == (FullReading(overload=2, waited=0), None)


def test_an_estimate_that_got_no_turn_waits_and_keeps_its_place_in_the_line():
    refused = decided(140, decided(140, coverage=IN_PART).state, IN_PART, turn_refused=True)
    assert (refused.reason, refused.need, refused.action) == (Reason.READING, None, None)
    assert decided(140, refused.state, IN_PART, now=NOW + 10).need == FullReading(2, waited=10)


def test_an_estimate_asks_for_nothing_while_no_action_would_be_tried():
    decision = decided(140, coverage=IN_PART, barred=Hold(Reason.DRY_RUN))
    assert (decision.reason, decision.need, decision.action) == (Reason.DRY_RUN, None, None)


@pytest.mark.parametrize(("rise", "need"), [(1.1, None), (2, FullReading(100 / 70, 0))])
def test_a_rise_in_the_part_that_was_read_needs_a_full_reading_if_it_would_matter(rise, need):
    assert decided(50, coverage=replace(IN_PART, rises={"cpu": rise})).need == need


def test_a_scale_in_after_a_rotation_needs_two_full_readings():
    first = decided(5, turn_began=NOW)
    assert (first.need, first.action) == (SecondReading(), None)
    assert decided(5, first.state, turn_began=NOW, read_twice=True).action == SetCount(3)


@pytest.mark.parametrize(("answer", "need", "action"), [(2, CheckTargets(), None), (4, None, None)])
def test_only_a_scale_in_needs_a_querys_targets_checked(answer, need, action):
    spec = spec_of(QUERY)
    use = Usage(50, 50, answering=4)
    inputs = GroupInputs(
        seen=GroupObservation(4, census=Census(4, use, use)),
        answers=dict.fromkeys(spec.queries, answer),
        fetched=Fetched(has_unchecked_targets=True),
    )
    decision = decide(spec, inputs, GroupState(), NOW)
    assert (decision.need, decision.action) == (need, action)
