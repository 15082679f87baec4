"""One file of `defaults` blocks, for many jobs on a real Nomad."""

import html
import json

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, Load, group, job, policy
from devcluster.process import free_port, wait_until
from devcluster.sherpa import run_cli
from tests.support.agents import SCALE, following, guarded, nomad_block, start_agent  # noqa: F401
from tests.support.defaults import TRACKING, defaults

API = 'job = "api-*"'
LONG_INTERVAL = "600"  # longer than all of a test's waits for one edit
WEB_TIER = """\
defaults "web-tier" {
  match { job = "api-*" }
  sherpa {
    enabled               = true
    max_count             = 20
    target_cpu_percentage = 70
  }
}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "policies").mkdir()
    return tmp_path / "policies"


def service(name, count=1, meta=None, **more):
    return job(name, group("web", count, meta, Update=NO_DEPLOYMENTS), **more)


def test_one_file_scales_ten_jobs_and_an_edit_takes_effect_within_an_interval(
    nomad, namespace, serve, folder
):
    jobs = [nomad.run(service(f"api-{number}", count=0), namespace) for number in range(10)]
    other = nomad.run(service("mail", count=0), namespace)
    server = serve("--ui", "--policy-dir", str(folder), SHERPA_AUTOSCALER_EVALUATION_INTERVAL=LONG_INTERVAL)
    wait_until(lambda: "read the fleet" in server.log, "the server has read the jobs")

    (folder / "web.hcl").write_text(defaults(match=API, **TRACKING, min_count=1))
    for one in jobs:
        one.wait_for_count(1)
    first = [one.wait_until_settled().by_index()[0] for one in jobs]

    (folder / "web.hcl").write_text(defaults(match=API, **TRACKING, min_count=2))
    for one in jobs:
        one.wait_for_count(2)
    for one, allocation in zip(jobs, first, strict=True):
        assert sorted(one.counts_sent()) == [1, 2]
        assert one.get()["Version"] == 2  # one for each scale call
        assert allocation in one.wait_until_settled().by_index()
    assert other.get()["Version"] == 0

    nomad.run(service("api-later", count=0), namespace).wait_for_count(2)
    assert 'From defaults "web-tier" at' in server.cli("explain", "api-later").stdout
    assert "api-later:web" in server.cli("policy", "list").stdout
    page = server.request("GET", f"/ui/group?namespace={namespace}&job=api-0&group=web").text
    assert 'From defaults "web-tier" at' in html.unescape(page)


def test_load_scales_ten_jobs_by_one_file_and_the_next_leader_goes_on_though_the_file_is_cut(
    nomad, namespace, serve, in_consul, folder, tmp_path
):
    def with_load(name, load):
        web = group("web", 1, None, [load.task()], Update=NO_DEPLOYMENTS)
        return nomad.run(job(name, web, Meta={"db_password": "open-sesame"}), namespace)

    loads = [Load(tmp_path / f"load{number}", demand=1.2, reservation=0.03) for number in range(10)]
    busy = [with_load(f"api-{number}", load) for number, load in enumerate(loads)]
    later_load = Load(tmp_path / "later", demand=0, reservation=0.06)
    idle = with_load("api-idle", later_load)
    (folder / "web.hcl").write_text(WEB_TIER)
    env = in_consul | {"SHERPA_LOG_LEVEL": "debug"}
    first = serve("--policy-dir", str(folder), **env)
    wait_until(first.leads, "the first server leads")
    second = serve("--policy-dir", str(folder), **env)

    for one, load in zip(busy, loads, strict=True):
        wait_until(one.counts_sent, f"{one.id} is scaled out", timeout=240)
        load.set(0)
    assert (idle.count(), idle.counts_sent()) == (1, [])
    assert "CPU is" in first.cli("events", "api-0").stdout

    (folder / "web.hcl").write_text(WEB_TIER[:-30])
    wait_until(lambda: "its earlier policies hold" in second.log, "the standby has seen the broken file")
    first.stop()
    wait_until(second.leads, "the second server leads")
    later_load.set(1.5)
    wait_until(idle.counts_sent, "the next leader scales by the earlier blocks", timeout=240)
    for one in (*busy, idle):
        assert one.get()["Version"] == len(one.counts_sent())
        assert min(one.counts_sent()) > 1
    assert "web.hcl" in second.get("/v1/status")["Problems"][0]
    assert "open-sesame" not in first.log + second.log + second.cli("explain", "api-idle").stdout


def test_the_server_does_what_validate_said(nomad, namespace, deploy, serve, folder, tmp_path):
    jobs = {
        "api-small": deploy(service("api-small")),
        "api-large": deploy(service("api-large", 4)),
        "api-own": deploy(service("api-own", meta={"sherpa_max_count": "1"})),
        "api-out": deploy(service("api-out", meta=policy(enabled="false"))),
        "api-written": deploy(service("api-written")),
        "api-paused": deploy(service("api-paused")),
    }
    nomad.run(job("api-logs", group() | {"Update": None}, Type="system"), namespace)
    server = serve("--policy-dir", str(folder))
    server.call("POST", "/v1/policy/api-written/web", {"Enabled": True, "MinCount": 1})
    assert server.cli("pause", "api-paused").returncode == 0
    keys = {"min_count": 2, "max_count": 3, "warmup": "1s", "scale_in_delay": "1s", "max_scale_in_step": 1}
    (draft := tmp_path / "web.hcl").write_text(defaults(match=API, **TRACKING | keys, scale_in_cooldown="1h"))

    def validate(*flags):
        env = nomad.client_env | {"SHERPA_ADDR": server.url}
        return run_cli("policy", "validate", "--policy-dir", folder, *flags, draft, env=env)

    listed = validate("--strict")
    print(listed.stdout)
    assert listed.returncode == 0
    assert "matches 7 groups: 4 newly scaled, 1 raised to a min, 1 above a max" in listed.stdout
    said = {row["Job"]: row for row in json.loads(validate("--format=json").stdout)[0]["Matches"]}
    assert {name: row["GoesTo"] for name, row in said.items() if row["GoesTo"]} == {
        "api-small": 2,
        "api-large": 3,
    }

    (folder / "web.hcl").write_text(draft.read_text())
    jobs["api-small"].wait_for_count(2)
    wait_until(jobs["api-large"].counts_sent, "the large group is lowered", timeout=180)
    for name, running in jobs.items():
        server.wait_for_evaluations(name, 2)
        row = server.status(name)
        assert running.count() == (said[name]["GoesTo"] or said[name]["Count"])
        assert (row["PolicySource"] == "defaults") == said[name]["NewlyScaled"]
        assert not said[name]["NewlyScaled"] or (row["Min"], row["Max"]) == (
            said[name]["Min"],
            said[name]["Max"],
        )
    assert server.status("api-logs") is None

    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace, "SHERPA_STORAGE_PATH": str(tmp_path / "none.db")}
    examined = run_cli("doctor", "--policy-dir", folder, env=env).stdout
    assert 'defaults "web-tier" of web.hcl matches 7 groups' in examined

    draft = draft.with_name("more.hcl")
    draft.write_text(defaults("more", 'job = "api-s*"', max_count=9))
    refused = validate()
    assert refused.returncode == 1
    assert 'for api-small:web: max_count is "9" in defaults "more" of more.hcl, and "3" in' in refused.stdout


def test_validate_sees_a_pin_that_has_outlasted_its_policy(nomad, deploy, serve, folder, tmp_path):
    pinned = deploy(service("api-pinned"))
    server = serve("--policy-dir", str(folder))
    server.call("POST", "/v1/policy/api-pinned/web", {"Enabled": True, "MinCount": 1})
    server.call("POST", "/v1/pin/api-pinned/web", {"Max": 2})
    server.call("DELETE", "/v1/policy/api-pinned/web")
    wait_until(lambda: not server.status("api-pinned"), "the group has left the status")

    (draft := tmp_path / "web.hcl").write_text(defaults(match=API, **TRACKING, min_count=4))
    env = nomad.client_env | {"SHERPA_ADDR": server.url}
    assert "raised to 2 at once" in run_cli("policy", "validate", draft, env=env).stdout
    (folder / "web.hcl").write_text(draft.read_text())
    pinned.wait_for_count(2)


def test_validate_checks_a_file_with_no_cluster(folder):
    (folder / "web.hcl").write_text(defaults(**TRACKING))
    nobody = {"NOMAD_ADDR": f"http://127.0.0.1:{free_port()}"}
    done = run_cli("policy", "validate", "--strict", folder / "web.hcl", env=nobody)
    assert (done.returncode, "web.hcl: ok" in done.stdout) == (0, True)
    assert "what it matches is not listed" in done.stdout


def test_the_agent_finds_jobs_with_no_scaling_block_once_its_token_may_list_them(
    guarded,  # noqa: F811
    start_agent,  # noqa: F811
    folder,
):
    plain = guarded.run(service("api-plain", count=0))
    own = guarded.run(service("api-own", count=0, meta={"sherpa_min_count": "2"}))
    with_a_block = guarded.run(following("api-block", "nomad-apm", "avg_cpu"))
    (folder / "web.hcl").write_text(defaults(match=API, **TRACKING, min_count=1))

    def config(rules):
        return nomad_block(guarded, guarded.create_token(rules)) + f'policy {{ dir = "{folder}" }}\n'

    agent = start_agent(config(SCALE))
    wait_until(lambda: "give it list-jobs" in agent.cli("status").stdout, "the lack is reported")
    assert "may list no others" in run_cli("doctor", "--config", agent.config).stdout
    assert wait_until(lambda: agent.status(with_a_block.id), "its status")["PolicySource"] == "scaling"

    agent.configure(config('namespace "default" {\n policy = "scale"\n capabilities = ["list-jobs"]\n}'))
    agent.call("POST", "/v1/agent/reload")
    plain.wait_for_count(1)
    own.wait_for_count(2)
    assert agent.get("/v1/status")["Problems"] == []
