"""`sherpa replay`, on files as users save them and with the settings that they try."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from devcluster.jobs import policy
from sherpa_py import __version__
from sherpa_py.cli import replay as command
from sherpa_py.cli.main import sherpa
from sherpa_py.kinds.group.decide.census import take_census
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.allocations import Sample, TaskSample
from sherpa_py.model.decision import Evaluation, Hold
from sherpa_py.model.policy import FROM_META, Resolved
from sherpa_py.model.readings import Advice
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import first_report
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.parse import from_json, from_meta
from tests.support.blocks import check, compiled, scaling, target_value
from tests.support.replays import file_of
from tests.support.timeline import allocation, evaluate
from tests.support.virtual import EPOCH, WEB


def record(parsed, cpu=90, answer=None, key=WEB, **facts):
    """Of four allocations at this CPU use."""
    assert parsed.spec, parsed.problem
    allocations = list(map(allocation, range(4)))
    samples = {one.id: Sample({"app": TaskSample(cpu, 10, EPOCH)}) for one in allocations}
    census, _ = take_census(parsed.spec, allocations, samples, {}, EPOCH)
    evaluation = evaluate(parsed.spec, GroupState(), EPOCH, 4, census, answer, **facts)
    return file_of(first_report(key, GroupLogic(), evaluation, Resolved(parsed, FROM_META), (), None))


META = record(from_meta(policy(max_count=5, target_cpu_percentage=50)))
CALM = record(from_meta(policy(max_count=9, target_cpu_percentage=50)), cpu=45)
API = record(from_json({"Enabled": True, "maxcount": 5, "TargetCPUPercentage": 50}))
QUERY = record(from_meta(policy(max_count=5, target_query="need", target_query_value=10)), answer=80.0)
TWO_CHECKS = scaling(target_value("load"), target_value("queue", 100.0), high=6, cooldown="1m")
BLOCK = record(compiled(TWO_CHECKS), answer=20.0, last_scaled=EPOCH - 90)


def replay(data, *words):
    return CliRunner().invoke(sherpa, ["replay", "-", *words], input=data)


def with_settings(data, *settings):
    done = replay(data, "--format=json", *(f"--set={setting}" for setting in settings))
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["WithSettings"]


def test_it_prints_the_recorded_explanation():
    done = replay(META)
    expected = ["shop:web (scale_out)"]
    for title, sentences in json.loads(META)["Explanation"].items():
        expected += [f"  {title}", *(f"    {sentence}" for sentence in sentences)]
    last = "This is the decision as it was recorded at 2027-01-15 08:00:00 UTC."
    assert (done.exit_code, done.stdout.splitlines()) == (0, [*expected, "", last])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_it_reads_a_file_as_windows_saves_it(encoding):
    saved = json.dumps(json.loads(META), indent=2, sort_keys=False).replace("\n", "\r\n") + "\r\n"
    assert replay(saved.encode(encoding)).stdout == replay(META).stdout


def test_it_says_so_when_it_decides_otherwise():
    done = replay(META.replace(b'"max_count":5', b'"max_count":7'))
    assert done.exit_code == 1
    assert "This Sherpa decides otherwise than the record says, in its action" in done.stdout


DEEP = META.split(b'"Content":')[0] + b'"Content":' + b"[" * 10**5 + b"]" * 10**5 + b"}"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"\x89PNG\x00\xff", "not the record of a decision"),
        (b'{"Groups": []}', "not the record of a decision"),
        (META[:-200], "cut short"),
        (META + META, "damaged"),
        (DEEP, "nested too deeply"),
        (META.replace(__version__.encode(), b"0.0.1", 1), 'a record of Sherpa "0.0.1"'),
        (META.replace(b'"Kind":"group"', b'"Kind":"os"'), 'of the kind "os"'),
        (META.replace(b"model.keys.TargetKey", b"subprocess.Popen"), 'names the type "subprocess.Popen"'),
        (META.replace(b'"max_count":5', b'"max_count":"5"'), "fails with TypeError"),
        (META + b" " * 2**20, "over the limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(monkeypatch, data, cause):
    monkeypatch.setattr(command, "LARGEST_FILE_MIB", 1)
    done = replay(data)
    assert (done.exit_code, done.stdout) == (70, "")
    assert cause in done.stderr


def test_a_records_text_cannot_steer_the_terminal():
    data = record(from_meta(policy()), key=WEB._replace(job="\x1b]0;x\x07\u202e"))
    assert replay(data).stdout.startswith("\\x1b]0;x\\x07\\u202e:web")


@pytest.mark.parametrize(
    ("data", "settings", "reason", "count"),
    [
        (META, ["max_count=7"], "scale_out", 7),
        (META, ['sherpa_max_count = "6"'], "scale_out", 6),
        (META, ["sherpa_target_cpu_percentage=95"], "steady", 4),
        (META, ["dry_run=true"], "dry_run", 4),
        (META, ["schedule_day=cron=0 8 * * *; for=1h; min=9; max=9"], "below_floor", 9),
        (API, ["MaxCount=7"], "scale_out", 7),
        (API, ["max_count=7", "max_scale_out_step=2"], "scale_out", 6),
        (API, ["schedule_day=cron=0 8 * * *; for=1h; min=9; max=9"], "below_floor", 9),
        (BLOCK, ["max=20"], "scale_out", 8),
        (BLOCK, ["max=20", "load.target=5"], "scale_out", 16),
        (BLOCK, ["cooldown=5m"], "cooldown", 4),
        (BLOCK, ["max_scale_out_step=1"], "scale_out", 5),
        (BLOCK, ["sherpa.scale_out_cooldown=5m"], "cooldown", 4),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_another_setting_gives_what_it_would_have_done(data, settings, reason, count):
    outcome = with_settings(data, *settings)
    assert (outcome["Reason"], outcome["Count"]) == (reason, count)


def test_the_recorded_outcome_is_shown_beside_the_new_one():
    recorded, other = replay(META, "--set", "max_count=7").stdout.splitlines()[-2:]
    assert recorded.startswith("Recorded at") and "from 4 to 5" in recorded
    assert other.startswith("With max_count=7") and "from 4 to 7" in other


@pytest.mark.parametrize(
    ("data", "setting", "message"),
    [
        (META, "max_cuont=7", 'did you mean "max_count"'),
        (META, "max_count", "write KEY=VALUE"),
        (META, "max_count=lots", "sherpa_max_count"),
        (META, "min_count=9", "the min is above the max"),
        (META, "warmup=5m", "shapes what is read"),
        (META, "task=app", "shapes what is read"),
        (META, "forecast=true", "no history"),
        (META, "busy_cpu_percentage=5", "was not kept"),
        (META, "enabled=false", "a disabled policy"),
        (QUERY, "target_query=other", "a reading that was not taken"),
        (QUERY, "target_cpu_percentage=50", "a reading that was not taken"),
        (BLOCK, "target=5", 'as in "load.target"'),
        (BLOCK, "load.taget=5", 'did you mean "load.target"'),
        (BLOCK, "load.target=lots", "write a number"),
        (BLOCK, "load.query_window=5m", "a reading that was not taken"),
        (BLOCK, "min=9", "is above max"),
        (BLOCK, "cooldown=5", "write a unit too"),
        (BLOCK, "evaluation_interval=1s", "shapes what is read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_is_wrong_or_cannot_be_tried_is_refused(data, setting, message):
    done = replay(data, "--set", setting)
    assert done.exit_code and not done.stdout
    assert message in done.stderr


@pytest.mark.parametrize(
    ("data", "setting", "caveat"),
    [
        (META, "max_count=5", "changes nothing"),
        (META, "scale_in_delay=1h", "may have waited longer"),
        (CALM, "target_cpu_percentage=20", "a second sample"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_answer_assumes_is_said(data, setting, caveat):
    assert caveat in " ".join(with_settings(data, setting)["Caveats"])


def test_a_record_without_a_decision_is_explained_and_takes_no_settings():
    parsed = from_meta(policy(max_count="lots"))
    held = Evaluation(EPOCH, GroupState(), hold=Hold(Reason.INVALID_POLICY, parsed.problem))
    data = file_of(first_report(WEB, GroupLogic(), held, Resolved(parsed, FROM_META), (), None))
    assert "(invalid_policy)" in replay(data).stdout
    assert "no decision was made" in replay(data, "--set=max_count=3").stderr


def test_a_plugins_settings_and_unknown_keys_stay_out_of_the_record():
    block = scaling(check("ask", "oracle", {"account": "PLANTED"}, note="PLANTED"), high=6, extra="PLANTED")
    data = record(compiled(block, Dialect(plugins=("oracle",))), answer=Advice(1.0, 4, 9))
    assert b"PLANTED" not in data
    assert with_settings(data, "max=20")["Count"] == 9
    assert "a reading that was not taken" in replay(data, "--set=ask.account=other").stderr


def test_it_imports_neither_the_server_nor_a_client(tmp_path):
    (tmp_path / "record").write_bytes(BLOCK)
    words = ["-X", "importtime", "-m", "sherpa_py", "replay", tmp_path / "record", "--set=max=9"]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    imported = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    assert "sherpa_py.replay.again" in imported
    unwanted = ("aiohttp", "requests", "nomad", "sherpa_py.server", "sherpa_py.core", "sherpa_py.nomad")
    assert [name for name in imported if name.startswith(unwanted) or ".live" in name] == []
