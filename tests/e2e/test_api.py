"""The routes that Sherpa 0.4.2's users rely on."""

import base64
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

from devcluster.jobs import SECOND, group, job, policy
from devcluster.process import wait_until
from sherpa_py.web.app import build_app
from sherpa_py.web.context import WebSettings
from sherpa_py.web.openapi import description

EXPORT = Path(__file__).parent.parent / "data" / "sherpa-0.4.2-consul-export.json"
# A real user's environment, but for the address and port, which must be this test's own.
REAL_ENVIRONMENT = """
SHERPA_AUTOSCALER_ENABLED=true SHERPA_AUTOSCALER_EVALUATION_INTERVAL=60 SHERPA_AUTOSCALER_NUM_THREADS=20
SHERPA_CLUSTER_ADVERTISE_ADDR=http://127.0.0.1:8000 SHERPA_CLUSTER_NAME=prod-main-admin SHERPA_LOG_FORMAT=auto
SHERPA_LOG_LEVEL=debug SHERPA_LOG_USE_COLOR=true SHERPA_POLICY_ENGINE_API_ENABLED=false
SHERPA_POLICY_ENGINE_NOMAD_META_ENABLED=true SHERPA_POLICY_ENGINE_STRICT_CHECKING_ENABLED=true
SHERPA_STORAGE_CONSUL_ENABLED=true SHERPA_STORAGE_CONSUL_PATH=sherpa/ SHERPA_TELEMETRY_PROMETHEUS=true
SHERPA_UI=true
"""
INSTANT = {"MaxParallel": 0}  # no deployments


def answer(sherpa, method, path, **options):
    response = sherpa.request(method, path, **options)
    return response.status_code, response.text


def test_a_real_users_environment_starts_it(serve, consul):
    sherpa = serve(**consul.client_env, **dict(pair.split("=") for pair in REAL_ENVIRONMENT.split()))
    rows = [re.split(r"\s{2,}", line) for line in sherpa.cli("system", "info").stdout.splitlines()]
    assert rows[1:] == [
        ["Policy Engine", "Nomad Job Group Meta"],
        ["Storage Backend", "Consul"],
        ["Internal AutoScaling Engine", "true"],
        ["Strict Policy Checking", "true"],
    ]
    wait_until(sherpa.leads, "the lead")
    assert answer(sherpa, "POST", "/v1/policy/shop/web", json={"Enabled": True})[0] == 405
    assert (
        json.loads(wait_until(lambda: consul.tree("sherpa/cluster/info"), "it")[""])["Name"]
        == "prod-main-admin"
    )
    assert not [line for line in sherpa.log_lines() if line["level"] in ("warn", "error")]


def test_042s_store_is_served_and_its_cooldown_honoured(deploy, serve, consul, consul_path, in_consul):
    stored = {}
    for entry in json.loads(EXPORT.read_text()):
        key, value = entry["key"].removeprefix("sherpa/"), base64.b64decode(entry["value"])
        # The events are moved to just now for one group, and to an hour ago for the other.
        age = 0 if key.endswith("shop:web") else 3600 * SECOND
        stored[key] = re.sub(rb'"Time":\d+', b'"Time":%d' % (time.time_ns() - age), value)
        consul.put(consul_path + key, stored[key], entry["flags"])
    consul.put(f"{consul_path}state/latest-events/other:web", b"not JSON")
    shop = deploy(job("shop", group("web", 2), group("worker", 2)))
    sherpa = serve(**in_consul)

    policies = wait_until(lambda: sherpa.get("/v1/policies"), "the policies")
    for name in ("web", "worker"):
        assert policies["shop"][name] == json.loads(stored[f"policies/shop/{name}"])
    assert policies["reports"]["render"]["MaxCount"] == 4
    latest = {f"shop:{n}": json.loads(stored[f"state/latest-events/shop:{n}"]) for n in ("web", "worker")}
    by_id = {event["ID"]: {label: event} for label, event in latest.items()}
    assert sherpa.get("/v1/scale/status", latest="true") == by_id
    assert sherpa.get("/v1/scale/status").keys() == by_id.keys()
    refused = answer(sherpa, "POST", "/v1/scale/out/shop/web")
    assert refused == (409, "job group is currently in scaling cooldown\n")

    made = sherpa.call("POST", "/v1/scale/out/shop/worker")
    assert shop.count("worker") == 3
    now = consul.tree(consul_path)
    event = json.loads(now[f"state/events/{made['ID']}/shop:worker"])
    assert event.keys() - {"Why"} == latest["shop:web"].keys()  # 0.4.2 ignores a field that it doesn't know.
    assert now["state/latest-events/other:web"] == b"not JSON"
    assert "other:web can't be read" in sherpa.cli("status").stdout
    assert now["cluster/info"] == stored["cluster/info"]

    sherpa.stop()
    sherpa.env["SHERPA_CLUSTER_NAME"] = "staging"
    done = subprocess.run(sherpa.command, env=sherpa.env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 64
    assert 'belongs to the cluster "prod-main"' in done.stderr


def test_scale_requests_are_refused_as_042_refuses_them(nomad, namespace, deploy, serve):
    groups = [
        group(
            "web", 2, policy(min_count=2, max_count=4, scale_out_count=2, scale_in_count=1), Update=INSTANT
        ),
        group("off", 1, policy(enabled="false"), Update=INSTANT),
        group("bare", 1, Update=INSTANT),
    ]
    shop = deploy(job("shop", *groups))
    nomad.run(job("slow", group("web", 1, Update={"MinHealthyTime": 200 * SECOND})), namespace)
    strict = serve("--autoscaler-enabled=false")
    lax = serve("--autoscaler-enabled=false", "--policy-engine-strict-checking-enabled=false")
    strict.call("POST", "/v1/policy/absent/web", {"Enabled": True})
    strict.call("POST", "/v1/policy/shop/absent", {"Enabled": True})
    wait_until(lambda: nomad.get("/v1/job/slow/deployment", namespace=namespace), "the deployment")

    for sherpa, path, status, text in [
        (strict, "out/slow/web", 403, "scale forbidden, job group currently deploying"),
        (strict, "out/shop/bare", 403, "scale out forbidden, no scaling policy found"),
        (strict, "in/nothing/web", 403, "scale in forbidden, no scaling policy found"),
        (lax, "out/shop/bare", 400, "no policy configured, specify a count to scale by"),
        (strict, "out/absent/web", 404, "job not found"),
        (lax, "out/nothing/web?count=1", 404, "job not found"),
        (strict, "out/shop/off", 409, "job group scaling policy is currently disabled"),
        (strict, "out/shop/absent", 409, "job group not found on Nomad cluster"),
        (strict, "out/shop/web?count=3", 409, "scaling action will break job group maximum threshold"),
        (strict, "in/shop/web", 409, "scaling action will break job group minimum threshold"),
        (lax, "in/shop/bare?count=2", 409, "scaling action will break job group minimum threshold"),
        (strict, "sideways/shop/web", 404, "404 page not found"),
    ]:
        assert answer(sherpa, "POST", f"/v1/scale/{path}") == (status, f"{text}\n"), path
    assert shop.get()["Version"] == 0

    alert = {"version": "4", "alerts": [{"status": "firing"}], "meta": {"alert": "Busy"}}
    made = strict.request("PUT", "/v1/scale/out/shop/web", data=json.dumps(alert))
    assert (made.status_code, shop.count()) == (201, 4)
    event = strict.get(f"/v1/scale/status/{made.json()['ID']}")["shop:web"]
    assert (event["Source"], event["Meta"]) == ("API", {"alert": "Busy"})
    assert event["EvalID"] == made.json()["EvaluationID"] != ""
    lax.call("POST", "/v1/scale/out/shop/bare", count=1)
    assert shop.count("bare") == 2


def test_twenty_simultaneous_requests_make_one_change(deploy, serve):
    shop = deploy(job("shop", group("web", 1, policy(min_count=1, max_count=30))))
    sherpa = serve()
    sherpa.wait_for_reason("shop", "steady")
    with ThreadPoolExecutor(20) as pool:
        statuses = list(pool.map(lambda _: answer(sherpa, "POST", "/v1/scale/out/shop/web")[0], range(20)))
    assert statuses.count(201) == 1
    assert set(statuses) <= {201, 403, 409}
    assert [event["Count"] for event in shop.scalings()] == [2]
    assert len(sherpa.get("/v1/scale/status")) == 1


def test_api_policies_stand_beside_and_above_meta_ones(deploy, serve, consul, consul_path, in_consul):
    shop = deploy(job("shop", group("web", 1, policy(min_count=1, max_count=3))))
    sherpa = serve(**in_consul)
    sherpa.wait_for_reason("shop", "steady")
    both = {"web": {"enabled": True, "MinCount": 2}, "later": {"Enabled": True, "MaxCount": None}}
    assert answer(sherpa, "POST", "/v1/policy/shop", json=both) == (201, "")
    shop.wait_for_count(2)
    assert answer(sherpa, "POST", "/v1/policy/shop", json={"later": {"MaxCount": 7}}) == (201, "")
    assert {name: one["MaxCount"] for name, one in sherpa.get("/v1/policy/shop").items()} == {
        "web": 10,
        "later": 7,
    }
    assert json.loads(consul.tree(consul_path)["policies/shop/web"])["Cooldown"] == 180

    assert answer(sherpa, "DELETE", "/v1/policy/shop/web") == (204, "")
    assert sherpa.get("/v1/policy/shop/web")["MaxCount"] == 3
    assert answer(sherpa, "DELETE", "/v1/policy/shop") == (204, "")
    assert answer(sherpa, "GET", "/v1/policy/shop/later") == (404, "404 page not found\n")
    assert not consul.tree(f"{consul_path}policies/")


def test_awkward_names_work_in_every_route_and_stored_key(deploy, serve, in_consul):
    job_id, name = "team/api:v2?x#{é}%2F", "web:a b"
    running = deploy(job(job_id, group(name, 1, Update=INSTANT)))
    sherpa = serve(**in_consul)
    path = f"{quote(job_id, safe='')}/{quote(name, safe='')}"
    wait_until(lambda: sherpa.get(f"/v1/explain/{path}"), "the job to be read")
    sherpa.call("POST", f"/v1/policy/{path}", {"Enabled": True, "MinCount": 1})
    assert sherpa.cli("scale", "out", job_id, "--group-name", name).returncode == 0
    sherpa.call("POST", f"/v1/pin/{path}", {"Max": 4})
    sherpa.stop()
    sherpa.start()

    assert running.count(name) == 2
    assert list(wait_until(lambda: sherpa.get("/v1/policies"), "the policy")[job_id]) == [name]
    (latest,) = sherpa.get("/v1/scale/status", latest="true").values()
    assert list(latest) == [f"{job_id}:{name}"]
    (explained,) = sherpa.get(f"/v1/explain/{path}")["Groups"]
    assert (explained["Pin"]["Max"], len(explained["Events"])) == (4, 1)


def test_bad_input_gets_a_4xx_that_names_the_cause_and_stores_nothing(deploy, serve):
    shop = deploy(job("shop", group("web", 1, policy(min_count=1))))
    sherpa = serve()
    sherpa.wait_for_reason("shop", "steady")
    scale, write = "/v1/scale/out/shop/web", "/v1/policy/new/web"
    for path, body, status, cause in [
        (write, b" " * (2**20 + 1), 413, "1 MiB"),
        (scale, iter([b" " * 2**19] * 3), 413, "1 MiB"),
        (write, b"[" * 200_000, 422, "nested"),
        (scale, b'{"a":' * 50 + b"1" + b"}" * 50, 400, "nested"),
        (write, b"", 422, "empty"),
        (write, b"{}", 422, "empty"),
        (write, b'{"MinCount": 9, "MaxCount": 3}', 422, "MinCount = 9 and MaxCount = 3"),
        (write, b'{"MaxCount": 1e999}', 422, "MaxCount"),
        (write, json.dumps({"Task": "x" * 70_000}), 413, "64 KiB"),
        ("/v1/policy/new", b'{"a": {"Enabled": true}, "b": {"Cooldown": "x"}}', 422, 'group "b": Cooldown'),
        (f"{write}?namespace=other", b'{"Enabled": true}', 400, "watches the namespace"),
        (f"{scale}?count=two", b"", 400, 'count is "two"'),
        (f"{scale}?count=-1", b"", 400, 'count is "-1"'),
        (f"{scale}?count=1&count=2", b"", 400, "more than once"),
        (scale, b"count=2", 400, "invalid JSON"),
        (scale, b'{"Meta": [1]}', 400, "Meta"),
        ("/v1/pause/shop", b'{"For": "soon"}', 400, 'For is "soon"'),
        ("/v1/pause/shop", b'{"Fro": "1h"}', 400, 'did you mean "For"'),
        ("/v1/pin/shop/web", b'{"Min": 5, "Max": 2}', 400, "above"),
        ("/v1/pin/shpo/web", b'{"Min": 5}', 404, 'did you mean "shop"'),
    ]:
        got, text = answer(sherpa, "POST", path, data=body)
        assert (got, cause in text, text.endswith("\n")) == (status, True, True), (path, text)
    assert list(sherpa.get("/v1/policies")) == ["shop"]
    assert (sherpa.get("/v1/scale/status"), sherpa.status("shop")["Pause"], shop.count()) == ({}, None, 1)


def test_the_description_lists_exactly_the_routes():
    routes = build_app(None, WebSettings("")).router.routes()
    served = {(r.method.lower(), r.resource.canonical) for r in routes if r.method != "HEAD"}
    paths = description()["paths"]
    assert served == {(method, path) for path in paths for method in paths[path].keys() - {"parameters"}}


@pytest.mark.long
def test_schemathesis_finds_no_error_and_no_reply_that_breaks_the_description(deploy, serve, tmp_path):
    deploy(job("shop", group("web", 1, policy(min_count=1, max_count=2))))
    sherpa = serve()
    sherpa.call("POST", "/v1/scale/out/shop/web")
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{sherpa.url}/v1/openapi.json"]
    command += ["--checks", checks, "--max-examples", "10", "--seed", "1", "--phases", "fuzzing"]
    # Once with any names, and once with those of the real group, to get past the 404s.
    for config in ("", '[parameters]\njob = "shop"\ngroup = "web"\nnamespace = ""\n'):
        (tmp_path / "schemathesis.toml").write_text(config)
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-5000:]
