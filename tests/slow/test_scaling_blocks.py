"""Scaling blocks as a real Nomad parses and returns them, and a policy file beside them."""

import json

from devcluster.jobs import group, job, task
from devcluster.process import wait_until
from devcluster.sherpa import run_cli
from sherpa_py.policy.autoscaler.sources import BLOCKS_FLAG
from tests.support.agents import guarded  # noqa: F401
from tests.support.blocks import check, scaling
from tests.support.fake_pool import pool_policy

JOB = """
job "shop" {
  group "web" {
    scaling {
      min = 1
      max = 3
      policy {
        evaluation_interval  = "1s"
        cooldown             = "1s"
        cooldown_on_scale_up = "1h"
        check "memory" {
          query = "sum_memory"
          strategy "threshold" {
            lower_bound           = 1
            within_bounds_trigger = 1
            delta                 = 1
          }
        }
        sherpa {
          warmup       = "1s"
          schedule_day = "cron=0 8 * * *; for=1h; min=1; max=3"
        }
      }
    }
    task "app" { driver = "raw_exec" }
  }
}
"""
FILE = """
scaling "mail" {
  enabled = true
  max     = 5
  policy {
    cooldown = "1s"
    check "fixed" {
      strategy "fixed-value" { value = %d }
    }
    target "nomad-target" {
      Namespace = "%s"
      Job       = "mail"
      Group     = "web"
    }
  }
}
"""


def test_a_block_and_a_file_scale_and_a_cooldown_reaches_a_new_server(
    nomad, namespace, deploy, serve, tmp_path
):
    parsed = nomad.call("POST", "/v1/jobs/parse", {"JobHCL": JOB, "Canonicalize": True})
    block = parsed["TaskGroups"][0]["Scaling"]
    shop, mail = deploy(job("shop", group(Scaling=block))), deploy(job("mail", group()))
    (folder := tmp_path / "policies").mkdir()
    (folder / "mail.hcl").write_text(FILE % (2, namespace))
    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace, "SHERPA_STORAGE_PATH": str(tmp_path / "none.db")}
    assert BLOCKS_FLAG in run_cli("doctor", env=env).stdout

    server = serve(BLOCKS_FLAG, "--policy-dir", str(folder))
    shop.wait_for_count(2)
    mail.wait_for_count(2)
    (folder / "mail.hcl").write_text(FILE % (1, namespace))
    mail.wait_for_count(1)
    explained = server.cli("explain", "shop").stdout
    assert "comes from the job's scaling block" in explained
    assert "not a key" not in explained
    (folder / "mail.hcl").write_text("scaling {{")
    wait_until(lambda: "mail.hcl:1" in server.cli("status").stdout, "the broken file is reported")
    server.stop()

    # It has a state file of its own, so only Nomad's event can tell it that the last scaling went up.
    serve(BLOCKS_FLAG).wait_for_reason("shop", "cooldown")
    assert shop.counts_sent() == [2]


def test_validate_names_the_capability_that_parsing_a_job_needs(guarded, tmp_path):  # noqa: F811
    (file := tmp_path / "shop.hcl").write_text(JOB)
    for capability, code, said in (("read-job", 1, "capability parse-job"), ("parse-job", 0, "ok")):
        token = guarded.create_token(f'namespace "default" {{ capabilities = ["{capability}"] }}')
        result = run_cli(
            "policy", "validate", "--strict", file, env=guarded.client_env | {"NOMAD_TOKEN": token}
        )
        assert (result.returncode, said in result.stdout) == (code, True), result.stdout


def pool_folder(tmp_path, *node_pools):
    """A file for each, all with one label. Their provider has no instances."""
    (program := tmp_path / "pool").write_text("""#!/bin/sh\necho '{"desired": 0, "instances": []}'\n""")
    program.chmod(0o755)
    (folder := tmp_path / "policies").mkdir()
    text = pool_policy(name="cluster_policy").replace('"/pool"', f'"{program}"')
    for name in node_pools:
        (folder / f"{name}.hcl").write_text(text.replace("workers", name))
    return folder


def test_a_server_runs_two_pools_with_one_label_and_a_pause_reaches_one(serve, tmp_path):
    server = serve("--policy-dir", str(pool_folder(tmp_path, "web", "gpu")))
    web, gpu = "cluster_policy.command.web", "cluster_policy.command.gpu"
    server.wait_for_reason(gpu, "steady", "nodes")
    assert server.cli("pause", gpu).returncode == 0
    server.wait_for_reason(gpu, "paused", "nodes")
    server.wait_for_reason(web, "steady", "nodes")


def test_doctor_takes_no_pool_for_a_job_when_it_watches_every_namespace(nomad, tmp_path):
    folder = pool_folder(tmp_path, "web", "gpu")
    env = nomad.client_env | {"NOMAD_NAMESPACE": "*", "SHERPA_STORAGE_PATH": str(tmp_path / "none.db")}
    results = json.loads(run_cli("doctor", "--format", "json", "--policy-dir", folder, env=env).stdout)
    assert [result["Level"] for result in results if "cluster_policy" in str(result)] == ["ok", "ok"], results


def test_a_batch_job_is_scaled_and_run_again_while_a_check_needs_it(nomad, namespace, deploy, serve):
    def completed():
        allocations = nomad.get(f"/v1/job/shop/allocations?namespace={namespace}")
        return sum(allocation["ClientStatus"] == "complete" for allocation in allocations)

    block = scaling(check("two", "fixed-value", {"value": 2}), evaluation_interval="1s", cooldown="1s")
    web = group(tasks=[task("/bin/sleep", 1)], Scaling=block) | {"Update": None}
    shop = deploy(job("shop", web, Type="batch"))
    serve(BLOCKS_FLAG)
    wait_until(lambda: shop.counts_sent()[:2] == [2, 2], "a second call for the same count")
    wait_until(lambda: completed() >= 4, "Nomad to have filled the finished places again")
