"""`sherpa sizes --history`, from a file to its output. The reader and the rule have their own tests."""

import csv
import io
import json

import pytest
from click.testing import CliRunner

from sherpa_py.cli.main import sherpa

START = 1_800_000_000


def table(task, cpu, memory, hours):
    return "".join(f"{START - 300 * step},{task},{cpu},{memory}\n" for step in range(12 * hours))


HISTORY = "timestamp,task,cpu,memory\n" + table("api", 400, 900, 96) + table("apply", 50, 70, 96)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words, history=HISTORY, path="usage.csv"):
        (tmp_path / "usage.csv").write_text(history)
        arguments = ["sizes", "--history", path, *words]
        return CliRunner().invoke(sherpa, arguments, input=history, catch_exceptions=False)

    return invoke


def advised(result):
    return {task["Task"]: (task["CPU"], task["MemoryMB"]) for task in json.loads(result.stdout)["Tasks"]}


def test_every_format_gives_the_same_advice(run):
    sizes = advised(run("--format", "json"))
    cpu, memory = sizes["api"]
    assert 400 <= cpu < 600 and 900 < memory < 1300
    rows = csv.DictReader(io.StringIO(run("--format", "csv").stdout))
    assert {row["Task"]: (int(row["CPU"]), int(row["MemoryMB"])) for row in rows} == sizes
    text = run().stdout
    (line,) = (line.split() for line in text.splitlines() if line.startswith("api "))
    assert (line[2], line[4]) == (f"{cpu:,}", f"{memory:,}")
    assert "Reserved" not in text
    assert f"cpu    = {cpu}\n    memory = {memory}\n" in run("api").stdout


def test_standard_input_reads_like_a_file(run):
    assert run("--format", "json", path="-").stdout == run("--format", "json").stdout


def test_a_task_with_too_little_data_gets_null_and_no_block(run):
    history = HISTORY + f"{START},new,10,10\n"
    assert advised(run("--format", "json", history=history))["new"] == (None, None)
    assert "resources" not in run("new", history=history).stdout


def test_an_argument_picks_a_task_and_a_wrong_one_gets_a_hint(run):
    assert list(advised(run("--format", "json", "--", "apply"))) == ["apply"]
    result = run("apo")
    assert (result.exit_code, 'did you mean "api"' in result.stderr) == (70, True)


def test_a_table_that_names_jobs_is_still_a_file(run):
    history = "timestamp,job,task,cpu,memory\n" + table("shop,api", 400, 900, 96)
    output = run("shop", history=history).stdout
    assert "shop/api" in output
    assert "cpu    =" in output
    assert "sizes apply" not in output


def test_a_fault_names_the_file_and_an_option_settles_what_is_ambiguous(run):
    assert "can't read nothing.csv" in run(path="nothing.csv").stderr
    history = "timestamp,task,cpu,memory\n01/02/2024 08:00,api,10,20\n01/02/2024 08:05,api,10,20\n"
    history += "02/02/2024 08:05,api,10,20\n"
    assert "api" in advised(run("--dates", "day-first", "--format", "json", history=history))
    result = run(history=HISTORY + f"{START},api,many,10\n")
    assert (result.exit_code, result.stderr.startswith("Error: usage.csv: line ")) == (70, True)
