import json
import subprocess
from pathlib import Path

from devcluster.binaries import binary
from devcluster.jobs import group, job, policy, task
from devcluster.process import free_port
from devcluster.sherpa import run_cli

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
        "job.nomad": example.replace('"20"', '"many"').replace("sherpa_restore_count", "sherpa_restore"),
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
        ("job.nomad: warning", 'did you mean "sherpa_restore_count"'),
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
