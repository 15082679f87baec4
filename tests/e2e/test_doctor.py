import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from devcluster.binaries import binary
from devcluster.jobs import group, job, policy, task
from devcluster.nomad import Nomad
from devcluster.process import free_port
from devcluster.proxy import Proxy, Reply, Server
from devcluster.sherpa import run_cli
from sherpa_py.doctor import clients
from sherpa_py.doctor.cluster import check_nomad
from sherpa_py.doctor.services import check_sources
from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy.parse import from_meta
from sherpa_py.policy.resolver import MetaPolicies, Resolver
from sherpa_py.signals.prometheus import Prometheus
from sherpa_py.signals.query_cache import Terms
from sherpa_py.support.endpoint import Endpoint

CONFIG = Path(__file__).parents[2] / "config"


def examine(env):
    done = run_cli("doctor", "--format", "json", env=env)
    results = json.loads(done.stdout)
    assert all(result["Fix"] for result in results if result["Level"] != "ok")
    return done.returncode, {
        level: str([r for r in results if r["Level"] == level]) for level in ("warning", "fault")
    }


def test_doctor_warns_and_fails_only_for_a_real_fault(
    nomad, namespace, deploy, consul, consul_path, in_consul
):
    env = nomad.client_env | in_consul | {"NOMAD_NAMESPACE": namespace}
    meta = policy(min_count=1, target_cpu_percentage=70, max_cuont=3)
    tasks = [task() | {"Meta": {"sherpa_cooldown": "1"}}]
    shop = deploy(job("shop", group("web", 1, meta, tasks, Update={"MaxParallel": 0})))
    consul.put(f"{consul_path}policies/shop/wbe", b'{"Enabled": true}')
    stored, sessions = consul.tree(consul_path), consul.get("/v1/session/list")

    code, found = examine(env)
    assert (code, found["fault"]) == (0, "[]")
    for text in ('did you mean "sherpa_max_count"', 'the meta of task "app"', 'no group "wbe"'):
        assert text in found["warning"]
    assert "job_tracked_versions" not in found["warning"]
    assert (consul.tree(consul_path), consul.get("/v1/session/list")) == (stored, sessions)
    assert shop.get()["Version"] == 0

    for count in (2, 1, 2, 1, 2, 1):
        shop.scale(count)
    deploy(
        job(
            "bad",
            group("web", 1, policy(max_count="one")),
            group("q", 1, policy(target_query="up", target_query_value=1)),
        )
    )
    code, found = examine(env)
    assert "job_tracked_versions" in found["warning"] and "version tags" in found["warning"]
    assert code == 1
    assert "sherpa_max_count" in found["fault"] and "no Prometheus is configured" in found["fault"]


def test_doctor_says_when_the_stats_rate_cannot_read_every_allocation(nomad, namespace, deploy):
    deploy(job("shop", group("web", 2, policy(target_cpu_percentage=70))))
    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace, "SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "1"}
    for rate, warned in (("1", True), ("2", False), ("0", False)):
        _, found = examine(env | {"SHERPA_NOMAD_STATS_RATE": rate})
        assert ("would take 2 stats calls a second" in found["warning"]) == warned


def test_doctor_names_each_service_that_it_cannot_reach():
    addresses = ("NOMAD_ADDR", "CONSUL_HTTP_ADDR", "SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR")
    env = {name: f"http://127.0.0.1:{free_port()}" for name in addresses}
    code, found = examine(env | {"SHERPA_STORAGE_CONSUL_ENABLED": "true"})
    assert code == 1
    assert all(address in found["fault"] for address in env.values())


def test_validate_reports_every_fault_in_every_kind_of_file(nomad, tmp_path):
    example = (CONFIG / "example.nomad.hcl").read_text()
    files = {
        "one.json": '{"MinCount": 5, "MaxCount": 3, "Cooldown": "soon"}',
        "groups.json": '{"web": {"Enabled": true}, "api": {"Warmup": -1}}',
        "job.json": json.dumps({"Job": job("shop", group("web", 1, policy(task="ap")))}),
        "job.nomad": example.replace('"20"', '"many"').replace("sherpa_min_count", "sherpa_min"),
        "broken.hcl": 'job "shop" {',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig")
    done = run_cli(
        "policy", "validate", *(tmp_path / name for name in [*files, "absent"]), env=nomad.client_env
    )
    assert done.returncode == 1
    expected = [
        ("one.json: fault", 'Cooldown = "soon"'),
        ("one.json: fault", "MinCount = 5 and MaxCount = 3"),
        ("groups.json: fault", 'group "api": Warmup'),
        ("job.json: fault", 'did you mean "app"'),
        ("job.nomad: fault", 'sherpa_max_count = "many"'),
        ("job.nomad: warning", 'did you mean "sherpa_min_count"'),
        ("broken.hcl: fault", "did not parse it"),
        ("absent: fault", "No such file"),
    ]
    for line, (where, what) in zip(done.stdout.splitlines(), expected, strict=True):
        assert where in line and what in line


def test_the_job_files_in_config_are_valid(nomad, tmp_path):
    for file in CONFIG.glob("*.nomad.hcl"):
        command = [binary("nomad"), "job", "run", "-output", file]
        rendered = subprocess.run(command, cwd=CONFIG, env=nomad.client_env, capture_output=True, check=True)
        (tmp_path / file.name).write_bytes(rendered.stdout)
        checked = nomad.call("POST", "/v1/validate/job", json.loads(rendered.stdout))
        assert not checked["ValidationErrors"], file
    done = run_cli("policy", "validate", *tmp_path.iterdir())
    assert (done.returncode, "example.nomad.hcl: ok" in done.stdout) == (0, True), done.stdout


def test_doctor_works_through_a_client_only_agent(nomad, folders):
    with Nomad(folders("server"), dev=False) as server, Nomad(folders("client"), join=server) as client:
        done = run_cli("doctor", "--format", "json", env=client.client_env)
    assert done.returncode == 0, done.stderr
    assert f"version {nomad.node()['Version']}" in json.loads(done.stdout)[0]["Finding"]


class Altered:
    """Doctor's findings on a real Nomad, some of whose replies are replaced or rewritten."""

    def __init__(self, proxy, namespace):
        self.proxy, self.env = proxy, {"NOMAD_ADDR": proxy.url, "NOMAD_NAMESPACE": namespace}

    def findings(self, replies=(), rewrites=()):
        def answer(request):
            for ending, reply in dict(replies).items():
                if request.path.endswith(ending):
                    return reply() if callable(reply) else reply
            request.headers["Accept-Encoding"] = "identity"
            reply = self.proxy.forward(request)
            body = reply.body if isinstance(reply.body, bytes) else b"".join(reply.body)
            for old, new in dict(rewrites).items():
                body = body.replace(old.encode(), new.encode())
            return Reply(reply.status, body)

        self.proxy.answer = answer
        results, _ = asyncio.run(check_nomad(nomad_settings(self.env), Resolver([MetaPolicies()]), 10, 0))
        return {level: str([r for r in results if r.level == level]) for level in ("ok", "warning", "fault")}


@pytest.fixture
def altered(nomad, namespace, stack):
    return Altered(stack.enter_context(Proxy(nomad.url)), namespace)


def test_doctor_knows_the_drivers_and_versions_with_wrong_figures(nomad, deploy, altered, monkeypatch):
    groups = [group(name, 1, policy(**{f"target_{name}_percentage": 70})) for name in ("cpu", "memory")]
    deploy(job("shop", *groups))
    found = altered.findings()
    assert "shop:cpu: raw_exec misses" in found["warning"] and "shop:memory" not in found["warning"]
    assert found["fault"] == "[]"

    def docker_on(version, **more):
        rewrites = {'"raw_exec"': '"docker"', f'"{nomad.node()["Version"]}': f'"{version}'}
        return altered.findings(rewrites=rewrites, **more)

    assert "shop:cpu: Nomad 1.9.0 to 1.9.4" in docker_on("1.9.4")["warning"]
    found = docker_on("1.9.5")
    assert "shop:memory: before Nomad 1.10.1" in found["warning"] and "shop:cpu" not in found["warning"]
    found = docker_on("1.10.1+ent")
    assert found["warning"] == "[]" and "not atomically" in found["ok"]
    assert "not atomically" not in docker_on("2.0.1")["ok"]
    assert "ignores the job" in docker_on("1.8.1")["warning"]
    found = docker_on("1.9.4", replies={"/nodes": Reply(403), "/members": Reply(403)})
    assert (
        "not checked" in found["warning"] and "not checked" in found["ok"] and "version 1.9.4" in found["ok"]
    )

    monkeypatch.setattr(clients, "STATS_TRIES", 1)
    found = altered.findings(rewrites={'["RSS","Swap"]': '["RSS","Usage","Max Usage"]'})
    assert found["fault"].count("Docker on Windows") == 1


def test_doctor_goes_on_past_odd_jobs_and_names_a_timeout(stack, folders, monkeypatch):
    # An agent of its own, since jobs with these IDs can't be purged.
    nomad, namespace = Nomad(folders("odd")), "default"
    stack.callback(nomad.end_tasks)
    stack.callback(nomad.stop)
    nomad.start()
    altered = Altered(stack.enter_context(Proxy(nomad.url)), namespace)
    for name in ("shop", "broken"):
        nomad.run(job(name, group("web", 1, policy(target_cpu_percentage=70)))).wait_until_settled()
    for name in ("shop/summary", "shop/scale", ".", ".."):
        nomad.run(job(name, group("web", 0, policy(max_count=2))), namespace)
    monkeypatch.setattr(clients, "STATS_TIMEOUT", 0.2)

    def hang():
        altered.proxy.closing.wait()

    found = altered.findings({"/job/broken": Reply(500, b"out of order"), "/stats": hang})
    assert "broken" in found["fault"] and "out of order" in found["fault"]
    assert "3 groups with a valid" in found["ok"]
    assert found["warning"].count("no URL can name") == 2
    assert "no answer within 0.2 s" in found["fault"]
    found = altered.findings({"/versions": Reply(500, b"out of order")})
    assert found["warning"].count("out of order") == 4 and "all collecting" in found["ok"]


def test_doctor_flags_a_negative_total_and_a_partial_answer():
    reply = {"status": "success", "data": {"resultType": "scalar", "result": [0, "-1"]}, "warnings": ["away"]}
    policies = {
        TargetKey("default", "shop", "web"): from_meta(policy(target_query="q", target_query_value=1)).spec
    }
    with Server(lambda request: Reply(200, json.dumps(reply).encode())) as server:
        _, partial, negative = asyncio.run(
            check_sources({"prometheus": Prometheus(Terms("Prometheus"), Endpoint(server.url))}, policies)
        )
    assert (partial.level, negative.level) == ("warning", "fault")
    assert '"away"' in partial.finding and "negative (-1)" in negative.finding
