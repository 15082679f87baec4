"""Each strategy's counts, and how votes combine, through the whole decision."""

import pytest
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.census import Census
from sherpa_py.kinds.group.decide.choosing import choose
from sherpa_py.kinds.group.decide.observation import GroupObservation
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.readings import Advice, AtLeast, Series, Unknown, Usage
from sherpa_py.policy.autoscaler.model import NO_CONFIG, Dialect
from sherpa_py.scaling.choice import Constraints
from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.run import modelled, simulate
from tests.support.blocks import check, compiled, scaling, target_value, threshold
from tests.support.virtual import EPOCH

FAILED, EMPTY = Unknown("it timed out"), Unknown("no series", empty=True)
IDLE = Census(0, Usage(10, 10, 10), Usage(10, 10, 10))


def decided(block, count, answers, now=EPOCH, dialect=NO_CONFIG, **census):
    parsed = compiled(block, dialect)
    assert parsed.spec, parsed.problem
    seen = GroupObservation(count, census=replace(IDLE, serving=count - sum(census.values()), **census))
    readings = {signal: answers[signal.query] for signal in parsed.spec.queries}
    constraints = Constraints(time_of_day=now)
    return choose(parsed.spec, seen, readings, constraints, GroupState(), now)[0]


def count_after(strategy, settings, count, reading, **census):
    block = scaling(check("q", strategy, settings), low=0)
    return decided(block, count, {"q": reading}, **census).count


@pytest.mark.parametrize(
    ("settings", "count", "reading", "expected"),
    [
        ({"target": 10}, 2, 20, 4),
        ({"target": 10}, 2, 20.001, 5),
        ({"target": 100}, 50, 101, 50),  # both ends of the tolerance are inside it
        ({"target": 100}, 50, 101.001, 51),
        ({"target": 100}, 100, 99, 100),
        ({"target": 100}, 100, 98.999, 99),
        ({"target": 100, "threshold": 0.3}, 10, 70, 10),
        ({"target": 100, "threshold": 0}, 10, 100.001, 11),
        ({"target": 10}, 2, 6, 2),  # rounds up to where it is
        ({"target": 10}, 2, 0, 0),
        ({"target": 10}, 2, -15, 0),
        ({"target": 10}, 2, -5, 2),  # it comes to -1, which stands for no count
        ({"target": 0}, 3, 2, 6),
        ({"target": 10}, 0, 0.001, 1),
        ({"target": 10}, 0, 10, 1),  # no tolerance at 0
        ({"target": 10}, 0, 25, 3),
        ({"target": 10}, 0, 0, 0),
        ({"target": 0.7}, 10, 2.1, 30),  # 2.1 / 0.7 is over 3 in binary
        ({"target": 10}, 3, 20 / 3, 2),
        ({"target": 10}, 3, 1e-30, 1),
        ({"target": 10, "max_scale_up": 2}, 4, 100, 6),
        ({"target": 10, "max_scale_up": 0}, 4, 100, 4),
        ({"target": 10, "max_scale_down": 1}, 4, 0, 3),
        ({"target": "10"}, 2, Series((500, 20)), 4),  # the newest point
        ({"target": 1e-300}, 2, 1e300, 100),
    ],
)
def test_target_value(settings, count, reading, expected):
    assert count_after("target-value", settings, count, reading) == expected


@pytest.mark.parametrize(
    ("settings", "count", "points", "expected"),
    [
        ({"lower_bound": 70, "delta": 2}, 3, [70] * 5, 5),
        ({"lower_bound": 70, "delta": 2}, 3, [69.999] * 5, 3),
        ({"lower_bound": 70, "delta": 2}, 3, [70] * 4, 3),
        ({"lower_bound": 70, "delta": 2}, 3, [80, 0] * 5, 5),  # neither in a row nor recent
        ({"upper_bound": 30, "delta": -1}, 3, [30] * 5, 3),
        ({"upper_bound": 30, "delta": -1}, 3, [29.999] * 5, 2),
        ({"upper_bound": 30, "delta": -9}, 3, [0] * 5, 1),  # nothing could wake it from 0
        ({"lower_bound": 1, "upper_bound": 2, "delta": 1, "within_bounds_trigger": 2}, 3, [0, 1, 2], 3),
        ({"lower_bound": 1, "upper_bound": 2, "delta": 1, "within_bounds_trigger": 2}, 3, [1, 1.5, 2], 4),
        ({"upper_bound": 30, "percentage": -70}, 10, [0] * 5, 3),
        ({"upper_bound": 30, "percentage": -10}, 3, [0] * 5, 3),
        ({"upper_bound": 30, "percentage": -200}, 3, [0] * 5, 1),
        ({"lower_bound": 0, "percentage": 10}, 50, [0] * 5, 55),
        ({"lower_bound": 0, "percentage": 1}, 3, [0] * 5, 4),
        ({"lower_bound": 0, "percentage": 100}, 0, [0] * 5, 0),
        ({"lower_bound": 0, "value": 7}, 3, [0] * 5, 7),
        ({"lower_bound": 0, "value": 0}, 3, [0] * 5, 0),
    ],
)
def test_threshold(settings, count, points, expected):
    assert count_after("threshold", settings, count, Series(tuple(points))) == expected


@pytest.mark.parametrize(
    ("strategy", "settings", "count", "reading", "expected"),
    [
        ("pass-through", {}, 3, 7.9, 7),
        ("pass-through", {}, 3, 3.5, 3),
        ("pass-through", {}, 3, 2.9, 2),
        ("pass-through", {}, 3, -4, 0),
        ("pass-through", {}, 3, -1, 3),  # it stands for no count
        ("pass-through", {}, 3, -1.5, 3),
        ("pass-through", {}, 0, -1, 0),
        ("pass-through", {}, 5, 0.3 / 0.1, 3),
        ("pass-through", {}, 0, 0.9, 0),
        ("pass-through", {"max_scale_up": 2}, 3, 50, 5),
        ("pass-through", {"max_scale_down": 1}, 3, 0, 2),
        ("fixed-value", {"value": 5}, 3, FAILED, 5),
        ("fixed-value", {"value": 5}, 0, FAILED, 5),
        ("fixed-value", {"value": 0}, 3, FAILED, 0),
        ("fixed-value", {"value": 500}, 3, FAILED, 100),
    ],
)
def test_pass_through_and_fixed_value(strategy, settings, count, reading, expected):
    assert count_after(strategy, settings, count, reading) == expected


@pytest.mark.parametrize(
    ("reading", "census", "expected"),
    [
        (15, {"pending": 4}, 6),  # 2 running need 3, and an up vote never lowers the count
        (30, {"pending": 4}, 6),
        (40, {"pending": 4}, 8),
        (1, {"pending": 4}, 6),
        (15, {"failing": 2}, 8),
        (5, {"failing": 2}, 4),
    ],
)
def test_allocations_that_carry_no_load(reading, census, expected):
    assert count_after("target-value", {"target": 10}, 6, reading, **census) == expected


def test_a_fixed_count_is_kept_while_every_allocation_fails():
    assert count_after("fixed-value", {"value": 3}, 3, 0, failing=3) == 3


@pytest.mark.parametrize(
    ("groups", "readings", "expected"),
    [
        (["", ""], [12, 15], 15),
        (["", ""], [12, 2], 12),
        (["", ""], [10, 2], 10),
        (["", ""], [4, 2], 4),
        (["g", "g"], [10, 4], 4),
        (["g", "g"], [10, 10], 10),
        (["g", "g"], [4, 2], 4),
        (["g", "g"], [12, 2], 12),
        (["g", "g"], [10.5, 2], 10),  # up, to where it is
        (["g", "h"], [10, 2], 10),
        (["g", "g", ""], [10, 2, 10], 10),
        (["g", "g", "h", "h"], [10, 2, 5, 10], 5),
        (["g", "g"], [500, 2], 20),
        (["", ""], [0, 0], 3),
    ],
)
def test_votes_combine(groups, readings, expected):
    checks = [check(f"q{n}", "pass-through", group=group) for n, group in enumerate(groups)]
    answers = {f"q{n}": reading for n, reading in enumerate(readings)}
    assert decided(scaling(*checks, low=3, high=20), 10, answers).count == expected


@pytest.mark.parametrize(("strategy", "expected"), [("pass-through", 10), ("target-value", 2)])
def test_a_pass_through_that_may_not_step_down_still_holds_its_group(strategy, expected):
    """nomad-autoscaler's target-value turns such a vote into none, and its pass-through doesn't."""
    settings = {"max_scale_down": 0} | ({"target": 10} if strategy == "target-value" else {})
    block = scaling(check("a", strategy, settings, group="g"), check("b", "pass-through", group="g"))
    assert decided(block, 10, {"a": 4, "b": 2}).count == expected


@pytest.mark.parametrize(("insists", "expected"), [(True, 10), (False, 2)])
def test_a_plugins_direction_holds_its_group_though_its_count_changes_nothing(insists, expected):
    block = scaling(check("a", "own", group="g"), check("b", "pass-through", group="g"))
    answers = {"a": Advice(1, 10, 10, insists), "b": 2}
    assert decided(block, 10, answers, dialect=Dialect(plugins=("own",))).count == expected


@pytest.mark.parametrize(("group", "expected"), [("", 5), ("load", 4)])
def test_high_and_low_thresholds_scale_in_only_in_a_group(group, expected):
    high = threshold("high", {"lower_bound": 70, "delta": 1}, group=group)
    low = threshold("low", {"upper_bound": 30, "delta": -1}, group=group)
    assert decided(scaling(high, low), 5, {"high": 10, "low": 10}).count == expected


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ({"scale_out_cpu_percentage_threshold": 70}, 4),
        ({"scale_in_cpu_percentage_threshold": 30}, 9),
        ({"scale_in_cpu_percentage_threshold": 30, "scale_in_memory_percentage_threshold": 5}, 9),
        ({"scale_in_cpu_percentage_threshold": 5}, 10),
    ],
)
def test_a_sherpa_block_votes_as_one_more_check(ours, expected):
    block = scaling(check("q", "pass-through"), sherpa=[ours | {"scale_in_delay": 0}])
    assert decided(block, 10, {"q": 4}).count == expected


@pytest.mark.parametrize("missing", [FAILED, EMPTY, AtLeast(Series((1,)), "a store is down")])
@pytest.mark.parametrize("group", ["", "g"])
@pytest.mark.parametrize(
    ("of_policy", "of_check", "down", "up"),
    [("", "", 10, 15), ("ignore", "", 2, 15), ("fail", "ignore", 2, 15), ("ignore", "fail", 10, 10)],
)
def test_a_check_with_no_data(missing, group, of_policy, of_check, down, up):
    checks = (
        check("a", "pass-through", group=group),
        check("b", "pass-through", group=group, on_error=of_check),
    )
    block = scaling(*checks, on_check_error=of_policy)
    assert decided(block, 10, {"a": 2, "b": missing}).count == (10 if missing is EMPTY else down)
    if not isinstance(missing, AtLeast):
        assert decided(block, 10, {"a": 15, "b": missing}).count == up


@pytest.mark.parametrize("on_error", ["", "ignore", "fail"])
@pytest.mark.parametrize(("count", "expected"), [(1, 3), (5, 5), (9, 6)])
def test_bounds_hold_while_every_check_fails(on_error, count, expected):
    block = scaling(target_value(on_error=on_error), low=3, high=6)
    assert decided(block, count, {"load": FAILED}).count == expected


@pytest.mark.parametrize("finish", [{"end": "0 10 * * *"}, {"duration": "2h"}])
@pytest.mark.parametrize(("after_eight", "active"), [(-1, False), (0, True), (7199, True), (7200, False)])
def test_schedules_include_their_start_and_not_their_finish(finish, after_eight, active):
    schedule, now = [{"start": "0 8 * * *", **finish}], EPOCH + after_eight
    of_check = scaling(
        check("day", "fixed-value", {"value": 8}, schedule=schedule), check("q", "pass-through")
    )
    assert decided(of_check, 5, {"q": 2}, now).count == (8 if active else 2)
    of_policy = scaling(check("q", "pass-through"), low=7, schedule=schedule)
    assert decided(of_policy, 5, {"q": 2}, now).count == (7 if active else 5)


@pytest.mark.parametrize(
    ("checks", "most", "last"),
    [
        ([target_value(target=50)], 8, 2),
        ([target_value(target=50, source="nomad-apm", query="avg_cpu-allocated")], 8, 2),
        ([check("q", "pass-through")], 4, 1),
        ([check("q", "fixed-value", {"value": 5})], 5, 5),
        (
            [
                check("q", "threshold", {"lower_bound": 70, "delta": 1}, group="g"),
                check("r", "threshold", {"upper_bound": 30, "delta": -1}, group="g"),
            ],
            6,
            3,
        ),
    ],
)
def test_the_simulator_runs_checks(checks, most, last):
    trace = Trace((0, 100, 101, 1000, 1001, 2000), (100, 100, 400, 400, 100, 100))
    spec, _ = modelled(compiled(scaling(*checks, cooldown="1m")).spec, trace)
    counts = [count for _, count in simulate(spec, trace, per_allocation=100, startup=30).counts]
    assert (max(counts), counts[-1]) == (most, last)
