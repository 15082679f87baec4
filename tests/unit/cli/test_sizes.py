"""`sherpa sizes` and `sherpa sizes apply`, against canned replies."""

import csv
import io
import json
import re
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from sherpa_py.cli import client, sizes_apply
from sherpa_py.cli.main import sherpa
from sherpa_py.kinds.size.decide.documents import Figures, Resized, ResizePlan, SizeList, TaskChange, Totals
from sherpa_py.support.hcl import read_blocks
from tests.support.size_lists import (
    EVERY_VERDICT,
    KILLED,
    OVERSIZED,
    PROVISIONAL,
    SWING,
    UNSEEN,
    WITH_CORES,
    task_size,
)

PLAN = ResizePlan(
    JobModifyIndex=41,
    Changes=[TaskChange("web", "app", Figures(2000, 4096), Figures(2000, 320, 640))],
    Plan=["web: 12 allocations are replaced"],
    Warnings=["The group has no update block."],
)


class CannedServer:
    def __init__(self):
        self.replies = {}  # by path: a document, or a status and a line of text
        self.asked = []  # path, query and body

    def send(self, method, url, headers, body):
        parts = urlsplit(url)
        self.asked.append((parts.path, dict(parse_qsl(parts.query)), body))
        reply = self.replies[parts.path]
        status, text = reply if isinstance(reply, tuple) else (200, msgspec.json.encode(reply).decode())
        return client._ServerReply(status, {}, text)


@pytest.fixture
def server(monkeypatch):
    canned = CannedServer()
    canned.replies = {
        "/v1/sizes": EVERY_VERDICT,
        "/v1/sizes/shop": SizeList(Tasks=[OVERSIZED]),
        "/v1/sizes/shop/plan": PLAN,
        "/v1/sizes/shop/apply": Resized("event-1", "eval-1"),
    }
    monkeypatch.setattr(client, "_send", canned.send)
    return canned


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(sizes_apply, "_has_a_terminal", lambda: True)


def run(*words, width=200, typed=None):
    env = {"COLUMNS": str(width)}
    return CliRunner().invoke(sherpa, ["sizes", *words], input=typed, env=env, catch_exceptions=False)


def cells(output, name):
    (line,) = (line for line in output.splitlines() if line.startswith(name))
    return " ".join(line.removeprefix(name).split())


def pasted(output, kind):
    """The settings of each block of this kind, as HCL reads them."""
    blocks = re.findall(rf"^  {kind} {{$.*?^  }}$", output, re.M | re.S)
    return [read_blocks(block.encode(), "job.hcl", {kind: 0}).blocks[0].settings for block in blocks]


def of_a_job(server, *tasks):
    server.replies["/v1/sizes/shop"] = SizeList(Tasks=list(tasks))
    return run("shop").stdout


def test_the_list_has_each_tasks_figures_and_the_totals(server):
    output = run().stdout
    assert cells(output, "search:index/app x2") == "100 80 100 256 255 384 - -256 -1.00 at risk"
    assert cells(output, "shop:web/app x12") == "2,000 205 240 4,096 270 320 21,120 45,312 430.44 oversized"
    assert cells(output, "mail:web/app") == "500 40 50* 512 35 48* 450* 464* 7.21* *ready 2027-01-16"
    assert cells(output, "db:main/app").startswith("cores 80 - ")
    assert cells(output, "new:web/app") == "100 - - 64 - - - - - too little data"
    assert "reserve 24,800 MHz and 50,304 MiB, and use 2,740 MHz and 3,835 MiB" in output
    assert "frees 21,570 MHz and 45,520 MiB, which saves 436.65 a month" in output
    assert "provisional saving of 450 MHz and 464 MiB" in output
    assert "Note: The stats of 3 allocations can't be read." in output
    assert pasted(output, "meta") == [SWING.Meta]


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("words", [(), ("shop",), ("apply", "shop", "--yes")])
def test_it_fits_the_terminal_and_loses_no_figure(server, width, words):
    server.replies["/v1/sizes/shop"] = EVERY_VERDICT
    output = run(*words, width=width).stdout
    assert max(map(len, output.splitlines())) <= width
    numbers = re.compile(r"\d[\d,.]*")
    assert sorted(numbers.findall(output)) == sorted(numbers.findall(run(*words).stdout))


def test_money_is_left_out_without_prices_and_a_raise_is_no_saving(server):
    totals = Totals(Reserved=Figures(200, 512), SavedMemoryMB=-256)
    server.replies["/v1/sizes"] = SizeList(Tasks=[replace(KILLED, SavedMoney=None)], Totals=totals)
    output = run().stdout
    assert "month" not in output
    assert "The advice takes 256 MiB more." in output


def test_namespaces_are_named_when_there_are_several(server):
    assert "default" not in run().stdout
    server.replies["/v1/sizes"] = SizeList(Tasks=[task_size("shop"), task_size("shop", Namespace="test")])
    assert re.findall(r"shop:web/app in (\w+)", run().stdout) == ["default", "test"]


def test_an_empty_list_says_what_is_watched_and_keeps_its_notes(server):
    server.replies["/v1/sizes"] = SizeList(Tasks=[], Notes=["Nomad has not been read yet."])
    output = run().stdout
    assert "service and system jobs" in output
    assert "Nomad has not been read yet." in output


def test_the_namespace_and_prices_go_to_the_server(server):
    run("shop", "--namespace", "test", "--cpu-price", "12,5", "--memory-price=0")
    query = {"namespace": "test", "cpu_price": "12.5", "memory_price": "0.0"}
    assert server.asked == [("/v1/sizes/shop", query, None)]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--cpu-price", "$12"], "plain number"),
        (["--memory-price=-1"], "--memory-price"),
        (["--cpu-price", "nan"], "--cpu-price"),
        (["--dates", "day-first"], "--history"),
        (["--history", "usage.csv", "--namespace", "test"], "--namespace needs a server"),
        (["apply"], "sherpa sizes -- apply"),
        ([""], "can't be empty"),
    ],
)
def test_a_wrong_call_names_the_fix_and_asks_no_server(server, words, named):
    result = run(*words)
    assert (result.exit_code, server.asked) == (2, [])
    assert named in result.stderr


def test_json_is_the_reply_as_it_came_even_from_a_later_release(server):
    later = {"Tasks": [{"Verdict": "unheard of"}], "More": 1}
    server.replies["/v1/sizes"] = later
    assert json.loads(run("--format", "json").stdout) == later
    assert (run().exit_code, "same release" in run().stderr) == (70, True)


def test_csv_has_plain_numbers_and_nothing_but_rows(server):
    result = run("--format", "csv")
    killed, _, provisional, _, unseen = csv.DictReader(io.StringIO(result.stdout))
    assert (killed["MemoryMB"], killed["SavedMemoryMB"], killed["SavedMoney"]) == ("384", "-256", "-1.0")
    assert (provisional["CPU"], provisional["ProvisionalCPU"]) == ("500", "50")
    assert provisional["ReadyAt"] == "2027-01-16T08:00:00Z"
    assert (unseen["CPU"], unseen["Verdict"]) == ("", "no_data")
    assert "3 allocations" in result.stderr


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", '=A1,"x"'])
def test_csv_keeps_a_spreadsheet_from_running_a_name(server, name):
    server.replies["/v1/sizes"] = SizeList(Tasks=[task_size(name, name, name)])
    (row,) = csv.DictReader(io.StringIO(run("--format", "csv").stdout))
    assert {row["Job"], row["Group"], row["Task"]} == {f"'{name}"}


@pytest.mark.parametrize("words", [(), ("shop",), ("--format=csv",), ("apply", "shop", "--yes")])
def test_users_text_cannot_steer_the_terminal(server, words):
    odd = "a\x1b[2J\u202e\rb"
    task = replace(OVERSIZED, Job=odd, Group=odd, Task=odd, Why=[odd])
    listing = SizeList(Tasks=[task], Swings=[replace(SWING, Job=odd, Why=odd, Meta={"a": odd})], Notes=[odd])
    change = replace(PLAN.Changes[0], Group=odd, Task=odd)
    server.replies["/v1/sizes"] = server.replies["/v1/sizes/shop"] = listing
    server.replies["/v1/sizes/shop/plan"] = replace(PLAN, Changes=[change], Plan=[odd], Warnings=[odd])
    output = run(*words).stdout
    assert "a\\x1b[2J\\u202e\\rb" in output
    assert output.replace("\n", "").isprintable()


def test_a_policys_values_survive_being_pasted(server):
    meta = {"sherpa_note": 'a "b" \\ ${c} %{d} \n \x7f é 😀'}
    server.replies["/v1/sizes"] = SizeList(Tasks=[OVERSIZED], Swings=[replace(SWING, Meta=meta)])
    assert pasted(run().stdout, "meta") == [meta]


def test_a_job_gets_its_reasons_its_blocks_and_what_to_do_next(server):
    output = of_a_job(server, KILLED, OVERSIZED)
    assert "Memory peaked at 270 MiB." in output
    assert pasted(output, "resources") == [
        {"cpu": 100, "memory": 384, "memory_max": 768},
        {"cpu": 240, "memory": 320},
    ]
    assert "-preserve-resources" in output


def test_a_provisional_figure_is_only_a_comment_in_the_block(server):
    output = of_a_job(server, PROVISIONAL)
    assert pasted(output, "resources") == [{"cpu": 500, "memory": 512}]
    assert "# provisionally 48" in output
    assert "Provisional until 2027-01-16 08:00:00 UTC." in output
    assert "sherpa sizes apply --provisional mail" in output


def test_a_block_never_drops_or_invents_a_setting(server):
    only_memory = replace(KILLED, CPU=None, MemoryMaxMB=None, Reserved=Figures(100, 256, -1))
    assert pasted(of_a_job(server, WITH_CORES, only_memory, UNSEEN), "resources") == [
        {"memory": 64},
        {"cpu": 100, "memory": 384, "memory_max": -1},
    ]


def test_no_data_is_not_passed_off_as_a_size_that_fits(server):
    assert "There is no advice yet." in of_a_job(server, UNSEEN)
    assert "No change is advised." in of_a_job(server, task_size("shop"))


def test_the_suggested_command_is_quoted_and_keeps_the_namespace(server):
    server.replies["/v1/sizes/shop"] = SizeList(Tasks=[replace(OVERSIZED, Job="-a;b")])
    assert "  sherpa sizes apply --namespace test -- '-a;b'\n" in run("shop", "--namespace", "test").stdout


@pytest.mark.parametrize(
    ("words", "path"),
    [
        ("-- apply", "/v1/sizes/apply"),
        ("--namespace apply shop", "/v1/sizes/shop"),
        ("apply apply", "/v1/sizes/apply/plan"),
        ("--namespace test apply shop", "/v1/sizes/shop/plan"),
        ("--yes --reason apply apply shop", "/v1/sizes/shop/plan"),
    ],
)
def test_apply_is_a_command_only_as_the_first_argument(server, words, path):
    server.replies[path] = (404, "there is no such job")
    assert run(*words.split()).exit_code == 70
    assert [asked for asked, _, _ in server.asked] == [path]


def test_apply_shows_the_plan_and_sends_back_what_was_agreed_to(server, terminal):
    result = run("apply", "shop", "--reason", "a review", "--namespace", "test", "--provisional", typed="y\n")
    agreed = {"JobModifyIndex": 41, "Changes": msgspec.to_builtins(PLAN.Changes)}
    assert server.asked == [
        ("/v1/sizes/shop/plan", {"namespace": "test"}, {"Provisional": True}),
        ("/v1/sizes/shop/apply", {"namespace": "test"}, agreed | {"Provisional": True, "Reason": "a review"}),
    ]
    before, after = result.output.split("Apply these sizes?")
    assert re.findall(r"(\w+) +(.+) -> (.+)", before) == [
        ("memory", "4,096 MiB", "320 MiB"),
        ("memory_max", "not set", "640 MiB"),
    ]
    for said in ("12 allocations are replaced", "no update block", "restart", "takes the resize back"):
        assert said in before
    assert (result.exit_code, "eval-1" in after) == (0, True)


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_apply_changes_nothing_without_a_yes(server, terminal, typed):
    assert run("apply", "shop", typed=typed).exit_code == 1
    assert len(server.asked) == 1


def test_apply_takes_no_answer_from_a_pipe(server):
    result = run("apply", "shop", typed="y\n")
    assert (result.exit_code, len(server.asked)) == (2, 1)
    assert "give --yes" in result.stderr


def test_apply_with_nothing_to_change_says_why_and_succeeds(server):
    server.replies["/v1/sizes/shop/plan"] = ResizePlan(JobModifyIndex=41, Changes=[])
    server.replies["/v1/sizes/shop"] = SizeList(Tasks=[PROVISIONAL])
    result = run("apply", "shop")
    assert result.exit_code == 0
    assert "too short to have seen a daily peak" in result.stdout
    assert "sherpa sizes apply --provisional shop" in result.stdout


def test_apply_passes_on_a_refusal(server):
    server.replies["/v1/sizes/shop/apply"] = (409, "the job has changed since the plan")
    result = run("apply", "shop", "--yes")
    assert (result.exit_code, "has changed since the plan" in result.stderr) == (70, True)
    assert "has the new sizes" not in result.stdout


def test_the_command_loads_neither_the_server_nor_the_reader_of_histories():
    program = "import sys, sherpa_py.cli.sizes; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert {"aiohttp", "sherpa_py.simulate", "sherpa_py.core"} & set(loaded.stdout.split()) == set()
