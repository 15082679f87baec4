"""No text makes a parser raise anything but its own error, or take much time or memory."""

import json
import random
import signal
import tracemalloc
from contextlib import contextmanager, suppress

import pytest

from sherpa_py.doctor.files import check_file, policies_of
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy import parse
from sherpa_py.policy.checks import read_checks
from sherpa_py.policy.keys import KEYS
from sherpa_py.policy.schedule import read_schedule
from sherpa_py.simulate.traces import read_trace
from sherpa_py.support import hcl, values
from sherpa_py.support.endpoint import Setting, SettingError, address

ROUNDS = 100
NOW = 1824942600  # the night that Europe's clocks go back
ON = {"sherpa_enabled": "true"}
SCHEDULE = "cron=*/5 8-17 1,L * MON-FRI; for=1h30m; tz=Europe/Berlin; min=3; max=5; force=true"
CHECK = {"Query": "up", "ComparisonOperator": "less-than", "ComparisonValue": 1.5, "Action": "scale-in"}
POLICY = {"Enabled": True, "MaxCount": 9, "ExternalChecks": {"a": CHECK}, "Schedules": {"a": SCHEDULE}}
GROUP = {"Name": "web", "Count": 2, "Meta": ON | {"sherpa_task": "a"}, "Tasks": [{"Name": "a", "Meta": ON}]}
PIECES = [
    *"019 \t\n\0.,:;=-+*/#@%\"'[]{}\\eLW_é²٣ſİ\u0301\udc80",
    *(
        "null",
        "true",
        "[]",
        "{}",
        "1e999",
        "NaN",
        "-1",
        "\\ud800",
        "__init__/",
        "../",
        "/1",
        "1,",
        "1:",
        " a",
    ),
]


@contextmanager
def capped(seconds=10, mib=64):
    """The cap is on CPU time, so a busy machine does not matter. It is far above what any case needs."""

    def stop(*_):
        pytest.fail(f"it took over {seconds} s of CPU")

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < mib * 2**20
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def damaged(text, chance):
    for _ in range(chance.randint(1, 2)):
        at = chance.randint(0, len(text))
        piece = chance.choice(PIECES) * chance.choice((1, 1, 1, 1, 2, 40, 400, 30_000))
        text = text[:at] + piece + text[at + chance.choice((0, 0, 1, 4)) :]
    return text


def saved(text):
    return text.encode(errors="surrogateescape")


def use(parsed):
    if parsed.spec:
        json.dumps(parsed.document, allow_nan=False)
        for schedule in parsed.spec.schedules:
            schedule.ends(NOW)


def every_value(text):
    for reader in (values.boolean, values.number, values.count, values.percentage, values.seconds):
        with suppress(ValueError):
            reader(text)


def every_key(text):
    use(parse.from_meta(ON | {key.in_meta: text for key in KEYS} | {f"sherpa_{text}": text}))


def request(text):
    for parsed in parse.from_request(values.json_document(saved(text)), None).values():
        use(parsed)


# Each parser, a text that it accepts, and the only error that it may raise.
PARSERS = {
    "values": (every_value, "1,200.5e1", ()),
    "durations": (values.seconds, "1h 30.5 min", ValueError),
    "meta": (every_key, "70", ()),
    "meta schedules": (lambda t: use(parse.from_meta(ON | {"sherpa_schedule_x": t})), SCHEDULE, ()),
    "crons": (
        lambda t: read_schedule("x", f"cron={t};for=1d;min=1").ends(NOW),
        "1-9/2 2 L * 5#2",
        ValueError,
    ),
    "zones": (
        lambda t: read_schedule("x", f"cron=0 2 * * *;for=1d;min=1;tz={t}").ends(NOW),
        "UTC",
        ValueError,
    ),
    "checks": (read_checks, json.dumps({"a": CHECK}), ValueError),
    "JSON": (lambda t: values.json_document(saved(t)), '{"a": [1, 2.5, {"b": "c"}]}', ValueError),
    "requests": (request, json.dumps({"web": POLICY}), ValueError),
    "job files": (
        lambda t: policies_of(values.json_document(saved(t))),
        json.dumps({"Job": {"ID": "shop", "Meta": ON, "TaskGroups": [GROUP]}}),
        ValueError,
    ),
    "traces": (lambda t: read_trace(saved(t)), "t,v\n1/31/24 8:00 AM,1.5K\n1/31/24 9:00 AM,2\n", ValueError),
    "ISO traces": (lambda t: read_trace(saved(t)), "2024-01-31T08:00Z;1,5\n1706688060;2\n", ValueError),
    "addresses": (lambda t: address(Setting("ADDR", t)), "https://me:secret@[::1]:4646/nomad", SettingError),
}


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_text(name):
    parser, sample, refusal = PARSERS[name]
    parser(sample)
    chance = random.Random(name)
    for _ in range(ROUNDS):
        text = damaged(sample, chance)
        with capped():
            try:
                parser(text)
            except refusal as error:
                # A subclass, such as UnicodeError, is a library's and names no fix.
                assert type(error) is refusal


def job(groups, meta):
    return read_job({"Meta": meta, "TaskGroups": [{"Name": str(n), "Meta": meta} for n in range(groups)]})


def schedules(number, text=SCHEDULE):
    return {f"sherpa_schedule_{n}": text for n in range(number)}


@pytest.mark.parametrize(
    ("meta", "limit"),
    [
        ({"sherpa_max_count": "1" * 22_000 + "x"}, "limit of 100 characters"),
        ({"sherpa_target_query": "a" * 70_000}, "limit of 65,536 characters"),
        ({"sherpa_schedule_x": f"cron=*{'/1' * 3000} * * * *; for=1h; min=3"}, "limit of 500 characters"),
        ({f"sherpa_field_{n}": "1" for n in range(2000)}, "2,001 keys, and the limit is 500"),
        (schedules(201), "201 schedules, and the limit is 200"),
        ({"sherpa_external_checks": json.dumps(dict.fromkeys(range(201), CHECK))}, "the limit is 200"),
        ({"sherpa_note": "a" * 300_000}, "characters, and the limit is 262,144"),
    ],
)
def test_a_policy_over_a_limit_is_refused(meta, limit):
    with capped():
        assert limit in parse.from_meta(ON | meta).problem


@pytest.mark.parametrize(
    ("groups", "meta", "limit"),
    [
        (5000, {}, "5,000 groups, and the limit is 1,000"),
        (100, {f"sherpa_{n}": "" for n in range(400)}, "keys, and the limit is 10,000"),
        (100, schedules(11), "schedules, and the limit is 1,000"),
        (100, {"sherpa_target_query": "a" * 20_000}, "characters, and the limit is 1,048,576"),
    ],
)
def test_a_job_over_a_limit_is_refused(groups, meta, limit):
    with capped():
        (problem,) = {p.problem for p in job(groups, ON | meta).meta_policies.values()}
    assert limit in problem


@pytest.mark.parametrize(
    ("document", "group", "limit"),
    [
        ({f"Field{n}": 1 for n in range(2000)}, "web", "the limit is 500"),
        ({"Schedules": dict.fromkeys(map(str, range(5000)), SCHEDULE)}, "web", "the limit is 200"),
        ({str(n): {"x": 1} for n in range(50_000)}, None, "the limit is 1,000"),
    ],
)
def test_a_request_over_a_limit_is_refused(document, group, limit):
    with capped(), pytest.raises(ValueError, match=limit):
        parse.from_request(document, group)


def test_a_large_job_within_the_limits_is_valid():
    meta = ON | schedules(2) | {"sherpa_target_query": "a" * 1000, "sherpa_target_query_value": "5"}
    assert all(parsed.spec for parsed in job(500, meta).meta_policies.values())


def test_few_of_many_stray_keys_are_named():
    keys = {f"sherpa_field_{n}": "1" for n in range(400)}
    parsed = parse.from_meta(ON | keys)
    assert parsed.spec
    assert len(parsed.warnings) == len(next(iter(job(1, keys).groups.values())).strays.warnings) == 11


def test_yearly_schedules_are_cheap_to_follow():
    yearly = [read_schedule("x", f"cron=0 0 1 {m} *; for=365d; tz=Europe/Berlin; min=3") for m in range(1, 9)]
    with capped():
        assert all(schedule.ends(NOW + 10 * step) for step in range(360) for schedule in yearly)


def test_one_wide_row_does_not_widen_a_trace():
    head = ",".join(["seconds", "load", *["note"] * 20_000])
    with capped():
        assert read_trace("\n".join([head, *(f"{n},1" for n in range(2000))]).encode()).seconds == 1999


@pytest.mark.parametrize(
    ("opening", "closing", "message"),
    [
        ("jsonencode(", ")", "jsonencode is nested more than 3 deep"),
        ("jsonencode([{ a = ", " }])", "jsonencode is nested more than 3 deep"),
        ("jsonencode({ (", ") = 1 })", "jsonencode is nested more than 3 deep"),
        ("{ (", ") = 1 }", "key can't be a list or an object"),
    ],
)
def test_a_small_hcl_file_can_not_grow_by_nesting(opening, closing, message):
    text = f'a = {opening * 24}"x"{closing * 24}'
    with capped(), pytest.raises(ValueError, match=f"f.hcl:1: a: .*{message}"):
        hcl.read_blocks(text.encode(), "f.hcl", {})


def test_json_may_hold_json():
    block = hcl.read_blocks(b'a = jsonencode({ b = jsonencode({ c = "d" }) })', "f.hcl", {})
    assert json.loads(json.loads(block.settings["a"])["b"]) == {"c": "d"}


def test_a_file_without_end_is_refused():
    with capped():
        assert "limit of 16 MiB" in check_file("/dev/zero").faults[0]
