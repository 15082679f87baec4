import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from devcluster.jobs import policy
from sherpa_py.model.limits import bounds_of
from sherpa_py.policy.keys import BY_NAME, KEYS
from sherpa_py.policy.parse import from_json, from_meta, from_request
from sherpa_py.support.values import json_document

CHECK = {
    "Enabled": True,
    "Provider": "prometheus",
    "Query": "sum(queue)",
    "ComparisonOperator": "greater-than",
    "ComparisonValue": 100,
    "Action": "scale-out",
}


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        *(("dry_run", typed, True) for typed in (" True", "yes", "ON", "1")),
        *(("target_cpu_percentage", typed, 70) for typed in ("70%", "70.0", " 70 % ")),
        ("target_cpu_percentage", "70,5", 70.5),
        *(("scale_out_cpu_percentage_threshold", typed, None) for typed in ("0", "off")),
        *(("cooldown", typed, 180) for typed in ("180", "3m", "180s", "3 min", "3 Minutes", "0.05h")),
        ("cooldown", "1h30m", 5400),
        ("cooldown", "0", 0),
        ("warmup", "500ms", 0.5),
        ("max_count", "3.0", 3),
        ("min_count", "0", 0),
        ("scale_in_when", "ALL", "all"),
    ],
)
def test_values_read_as_people_type_them(key, typed, value):
    parsed = from_meta({"Sherpa_Enabled": "true", f"SHERPA_{key.upper()}": typed})
    assert (parsed.document.get(BY_NAME[key].in_json), parsed.warnings) == (value, ())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max_count": "one"}, 'sherpa_max_count = "one": write a whole number'),
        ({"max_count": "2.5"}, "whole number"),
        ({"max_count": "1,000"}, "thousands"),
        ({"max_count": "1.000"}, "thousands"),
        ({"min_count": "-1"}, "whole number from 0"),
        ({"max_count": "1"}, "sherpa_min_count = 2 (the default) and sherpa_max_count = 1"),
        ({"enabled": "maybe"}, "true or false"),
        ({"cooldown": "3 weeks"}, "duration"),
        ({"cooldown": "1m30"}, "duration"),
        ({"cooldown": "nan"}, "duration"),
        ({"target_cpu_percentage": "1e999"}, "percentage"),
        (
            {"scale_in_cpu_percentage_threshold": 70, "scale_out_cpu_percentage_threshold": 70},
            "must be below",
        ),
        ({"target_query": "up"}, "set both or neither"),
        ({"drain_path": "//example.com/"}, "one slash"),
        ({"external_checks": "{"}, "line 1, column 2"),
        ({"external_checks": json.dumps({"q": CHECK | {"Action": "up"}})}, "scale-in or scale-out"),
        ({"external_checks": json.dumps({"q": CHECK | {"Query": None}})}, "Query is missing"),
        (
            {"external_checks": json.dumps({"q": CHECK}).replace("Enabled", "Enabeld")},
            'did you mean "Enabled"',
        ),
        ({"schedule_x": "cron=0 25 * * *; for=1h; min=3"}, 'cron="0 25 * * *" is wrong: bad hour'),
        ({"schedule_x": "cron=0 8 * *; for=1h; min=3"}, "five fields"),
        ({"schedule_x": "cron=0 8 * * *; for=0; min=3"}, 'for="0"'),
        ({"schedule_x": "cron=0 8 * * *; min=3"}, "for is missing"),
        ({"schedule_x": "cron=0 8 * * *; for=1h; tz=Europe/Berln; min=3"}, 'did you mean "Europe/Berlin"'),
        ({"schedule_x": "cron=0 8 * * *; for=1h; tz=../../etc; min=3"}, "time zone"),
        ({"schedule_x": "cron=0 8 * * *; for=1h; mim=3"}, 'did you mean "min"'),
        ({"schedule_x": "cron=0 8 * * *; for=1h; min=x"}, 'min="x"'),
        ({"schedule_x": "cron=0 8 * * *; for=1h"}, "neither min nor max"),
        ({"schedule_x": "cron=0 8 * * *; for=1h; min=30"}, "min 30 above max 10"),
    ],
)
def test_a_wrong_value_makes_the_policy_invalid_and_names_the_fix(keys, message):
    parsed = from_meta(policy(**keys))
    assert parsed.spec is None
    assert message in parsed.problem


def test_every_fault_is_reported_at_once():
    parsed = from_meta(policy(max_count="x", cooldown="y", target_query="up"))
    assert {fault.key for fault in parsed.faults} == {
        "sherpa_max_count",
        "sherpa_cooldown",
        "sherpa_target_query",
    }


def test_a_key_in_two_spellings_must_agree():
    assert "twice" in from_meta(policy(max_count=3) | {"SHERPA_MAX_COUNT": "4"}).problem


def test_keys_without_enabled_are_no_policy_but_warn():
    parsed = from_meta({"sherpa_max_count": "one"})
    assert not parsed.present
    assert "sherpa_enabled" in parsed.warnings[0]


def test_a_fraction_for_a_percentage_warns():
    assert "70% is 70" in from_meta(policy(target_cpu_percentage=0.7)).warnings[0]


def test_targets_alone_have_no_cooldown_unless_it_is_given():
    target = {"target_cpu_percentage": 70}
    others = ({}, {"cooldown": 30}, {"scale_out_memory_percentage_threshold": 80})
    assert [from_meta(policy(**target, **more)).spec.cooldown_in for more in others] == [0, 30, 180]


@pytest.mark.parametrize(
    "checks", [{"q": CHECK}, {"ExternalChecks": {"q": CHECK}}, {"q": CHECK | {"Note": "x"}}]
)
def test_external_checks_read_bare_and_wrapped(checks):
    parsed = from_meta(policy(external_checks=json.dumps(checks)))
    assert parsed.document["ExternalChecks"] == {"q": CHECK}


def test_null_means_the_default_in_json():
    sent = {"Enabled": True, "MinCount": None, "Cooldown": None}
    assert from_json(sent).spec == from_json({"Enabled": True}).spec
    assert from_json(sent | {"scaletozero": "yes"}).spec.min_count == 0


def test_whole_numbers_are_written_without_a_point():
    text = json.dumps(from_meta(policy(scale_out_cpu_percentage_threshold="70.0")).document)
    assert '"ScaleOutCPUPercentageThreshold": 70}' in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_reads_in_any_unicode_encoding(encoding):
    raw = '{\r\n"enabled": "true",\r\n"MAXCOUNT": "7", "Task": "größe"}\r\n'.encode(encoding)
    assert from_json(json_document(raw)) == from_json({"Enabled": True, "MaxCount": 7, "Task": "größe"})


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b" ", "it is empty"),
        (b"```json\n{}\n```", "code fence"),
        (b"[" * 100_000, "nested"),
        (b"[" * 40 + b"]" * 40, "nested"),
        (b'{"Enabled": true,}', "remove the comma"),
        (b'{// note\n"Enabled": true}', "no comments"),
        (b'{"MaxCount": 1, "MaxCount": 2}', "twice"),
        (b'{"Task": "\\ud800"}', "surrogate"),
        ('{"Task": "größe"}'.encode("cp1252"), "UTF-8"),
    ],
)
def test_unreadable_json_names_the_cause(raw, message):
    with pytest.raises(ValueError, match=message):
        json_document(raw)


@pytest.mark.parametrize(
    ("document", "group", "message"),
    [
        ({}, "web", "empty"),
        ({"Enabled": False, "MinCount": None}, "web", "empty"),
        ({"Enabeld": True}, "web", 'did you mean "Enabled"'),
        ({"Enabled": True}, None, "name its group"),
        ({"web": {"Enabled": True}}, "web", "without naming a group"),
        ({"web": {"Enabled": True}, "api": 3}, None, 'group "api"'),
    ],
)
def test_a_request_of_the_wrong_shape_is_refused(document, group, message):
    with pytest.raises(ValueError, match=message):
        from_request(document, group)


_ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*CHECK, "x"]), inner),
    max_leaves=5,
)
_FIELDS = st.sampled_from([*(key.in_json for key in KEYS), "Schedules", "ScaleToZero"])


@given(st.dictionaries(_FIELDS, _ANYTHING, max_size=4))
def test_any_json_gives_a_policy_or_a_fault(document):
    parsed = from_json(document)
    assert bool(parsed.spec) != bool(parsed.faults)


@given(
    st.dictionaries(st.sampled_from([k.in_meta for k in KEYS]), st.sampled_from(["0", "1", "5", "60", "120"]))
)
def test_a_policy_behaves_the_same_after_being_read_and_written_again(meta):
    def behaviour(spec):
        return replace(spec, spelling={}, rules=[replace(rule, key="") for rule in spec.rules])

    if (first := from_meta(meta | {"sherpa_enabled": "true"})).spec:
        assert behaviour(from_json(json.loads(json.dumps(first.document))).spec) == behaviour(first.spec)


def bounds_at(time, **keys):
    bounds = bounds_of(*from_meta(policy(**keys)).spec.limits_at(datetime.fromisoformat(time).timestamp()))
    return bounds.floor, bounds.ceiling


@pytest.mark.parametrize(
    ("schedule", "active", "inactive"),
    [
        # Office hours, on each side of the change to summer time, and at the weekend.
        (
            "0 8 * * MON-FRI; for=10h",
            ["2027-03-26T07:00Z", "2027-03-26T16:59Z", "2027-03-29T06:00Z"],
            ["2027-03-26T06:59Z", "2027-03-26T17:00Z", "2027-03-27T09:00Z", "2027-03-29T16:00Z"],
        ),
        # 02:30 is skipped in spring, so the period starts when the clocks have jumped.
        (
            "30 2 * * *; for=1h",
            ["2027-03-28T01:00Z", "2027-03-28T01:59Z"],
            ["2027-03-28T00:59Z", "2027-03-28T02:01Z"],
        ),
        # 02:30 comes twice in autumn, and the period only once.
        ("30 2 * * *; for=20m", ["2027-10-31T00:40Z"], ["2027-10-31T01:40Z"]),
        ("0 22 * * FRI; for=3d", ["2027-01-04T20:59Z"], ["2027-01-04T21:00Z"]),
        ("0 0 1 12 *; for=31d", ["2026-12-25T12:00Z"], ["2027-01-01T12:00Z", "2026-11-30T12:00Z"]),
    ],
)
def test_schedules_keep_local_time_across_clock_changes(schedule, active, inactive):
    key = {"schedule_x": f"cron={schedule}; tz=europe/berlin; min=5"}
    assert {bounds_at(time, **key) for time in active} == {(5, 10)}
    assert {bounds_at(time, **key) for time in inactive} == {(2, 10)}


def test_of_overlapping_schedules_the_highest_wins():
    always = "cron=* * * * *; for=1h"
    keys = {"schedule_a": f"{always}; min=1; max=4", "schedule_b": f"{always}; min=3; max=3"}
    assert bounds_at("2027-01-01T00:00Z", **keys) == (3, 4)


@pytest.mark.parametrize("zero", [0, 0.0, "0"])
def test_a_zero_that_a_person_wrote_is_zero(zero):
    written = {"Enabled": True, "MinCount": zero, "Cooldown": zero}
    parsed = from_request(written, "web")["web"]
    assert (parsed.spec.min_count, parsed.spec.cooldown_out, parsed.spec.cooldown_in) == (0, 0, 0)
    assert parsed.warnings == ()


@pytest.mark.parametrize(
    "field", ["MaxCount", "ScaleOutCount", "ScaleInCount", "MaxScaleOutStep", "MaxScaleInStep"]
)
def test_a_zero_that_can_not_hold_is_refused(field):
    assert from_json({"Enabled": True, field: 0}).problem.startswith(f'{field} = "0": ')


def test_a_min_of_zero_must_agree_with_scale_to_zero():
    assert "disagree" in from_json({"MinCount": 0, "ScaleToZero": False}).problem
