"""Groups with no policy that scaling would pay for."""

import pytest

from sherpa_py.kinds.size.decide.swings import swing_of
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.sizes import Size
from sherpa_py.policy.parse import from_meta
from tests.support.usage import office_hours, watched

KEY = TargetKey("default", "shop", "web")
CYCLE = office_hours(800, 200)


def test_a_daily_cycle_gets_a_valid_policy_that_never_runs_more_than_today():
    tasks = [(watched(2, CYCLE, 100), Size(900, 200)), (watched(2, 10, 100), Size(100, 200))]
    swing = swing_of(KEY, 10, tasks)
    assert swing.Meta == {
        "sherpa_enabled": "true",
        "sherpa_min_count": "3",
        "sherpa_max_count": "10",
        "sherpa_target_cpu_percentage": "70",
    }
    assert "810 MHz at the day's peak" in swing.Why
    parsed = from_meta(swing.Meta)
    assert parsed.spec is not None
    assert not parsed.warnings


def test_an_oversized_group_keeps_its_count_at_the_peak_and_is_told_to_resize_first():
    swing = swing_of(KEY, 4, [(watched(2, CYCLE, 100), Size(8000, 200))])
    assert (swing.Meta["sherpa_target_cpu_percentage"], swing.Meta["sherpa_min_count"]) == ("10", "2")
    assert "Lower its CPU first" in swing.Why
    assert from_meta(swing.Meta).spec is not None


@pytest.mark.parametrize(
    ("days", "cpu", "count", "reserved"),
    [
        pytest.param(2, office_hours(800, 600), 10, 1000, id="flat"),
        pytest.param(2, office_hours(20, 2), 10, 1000, id="idle"),
        pytest.param(2, lambda day: 800 if day == 1.5 else 200, 10, 1000, id="one hot hour"),
        pytest.param(0.6, CYCLE, 10, 1000, id="new"),
        pytest.param(2, CYCLE, 2, 1000, id="too few to spare one"),
        pytest.param(2, CYCLE, 10, 200, id="always busy"),
        pytest.param(2, CYCLE, 10, 0, id="cores"),
    ],
)
def test_other_groups_get_none(days, cpu, count, reserved):
    assert swing_of(KEY, count, [(watched(days, cpu, 100), Size(reserved, 200))]) is None
