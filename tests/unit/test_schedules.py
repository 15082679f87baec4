"""Reading schedules, and when their periods hold."""

import pytest

from sherpa_py.policy.parse import from_meta
from sherpa_py.policy.schedule import read_schedule

NIGHT = "cron=0 22 * * *; for=8h"


@pytest.mark.parametrize(
    ("parts", "force"), [("max=2", False), ("max=2; force=false", False), ("max=0; Force = True", True)]
)
def test_a_max_is_forced_only_on_request(parts, force):
    assert read_schedule("night", f"{NIGHT}; {parts}").force is force


@pytest.mark.parametrize(
    ("parts", "message"), [("min=2; force=true", "needs a max"), ("max=2; force=hard", "true or false")]
)
def test_a_wrong_force_is_refused(parts, message):
    with pytest.raises(ValueError, match=message):
        read_schedule("night", f"{NIGHT}; {parts}")


@pytest.mark.parametrize(("parts", "wakes"), [("max=3", False), ("min=0; max=3", False), ("min=1", True)])
def test_only_a_schedule_with_a_min_wakes_a_group(parts, wakes):
    meta = {"sherpa_enabled": "true", "sherpa_min_count": "0", "sherpa_schedule_x": f"{NIGHT}; {parts}"}
    assert from_meta(meta).policy.can_wake is wakes


def test_parking_needs_a_min_of_zero():
    parsed = from_meta({"sherpa_enabled": "true", "sherpa_schedule_x": f"{NIGHT}; max=0"})
    assert "min 2 above max 0; give it a min and a max that fit" in parsed.problem
