import json
import signal
from pathlib import Path

import pytest

from devcluster.consul import Consul
from devcluster.jobs import WARMUP, Load, group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import free_port, wait_until
from devcluster.sherpa import run_cli
from devcluster.tls import Certificates
from tests.support.versions import version_of

CONFIG = Path(__file__).parents[2] / "config"


def test_a_group_beside_one_without_a_policy_goes_in_and_out_again(
    deploy, serve, in_consul, consul, consul_path, namespace, tmp_path
):
    load = Load(tmp_path / "load", demand=0.1)
    meta = policy(
        min_count=1,
        max_count=2,
        cooldown=3,
        warmup=WARMUP,
        scale_in_delay=3,
        scale_out_cpu_percentage_threshold=70,
        scale_in_cpu_percentage_threshold=30,
    )
    shop = deploy(job("shop", group("cache"), group("web", 2, meta, [load.task()])))
    sherpa = serve(**in_consul)

    shop.wait_for_count(1)
    sherpa.wait_for_reason("shop", "at_min")
    load.set(1.8)
    shop.wait_for_count(2)

    assert [(e["PreviousCount"], e["Count"]) for e in shop.scalings()] == [(2, 1), (1, 2)]
    assert shop.count("cache") == 1
    wait_until(
        lambda: sum(key.startswith("state/events/") for key in consul.tree(consul_path)) == 2, "events"
    )
    stored = consul.tree(consul_path)
    latest = json.loads(stored["state/latest-events/shop:web"])
    assert latest["ID"] == shop.scalings()[-1]["Meta"]["sherpa_event_id"]
    assert (latest["Status"], latest["Source"]) == ("Completed", "InternalAutoscaler")
    assert latest["Details"] == {"Count": 1, "Direction": "out"}
    assert latest["Meta"]["nomad-cpu-threshold"] == "70.00"
    assert float(latest["Meta"]["nomad-cpu-value"]) > 70
    in_force = json.loads(stored[f"ext/groups/{namespace}/shop/web"])["Policy"]
    assert (in_force["MinCount"], in_force["MaxCount"]) == (1, 2)


def test_it_works_with_the_least_acls_over_mutual_tls(folders, stack, launch, tmp_path):
    # Like Nomad's own certificates, these name the role and not the address that Sherpa dials.
    tls = Certificates(tmp_path / "tls", ("127.0.0.1", "server.global.nomad", "server.dc1.consul"))
    nomad = stack.enter_context(Nomad(folders("secure"), dev=False, acl=True, tls=tls))
    consul = stack.enter_context(Consul(folders("secure"), acl=True, tls=tls))
    tokens = {
        "NOMAD_TOKEN": nomad.create_token((CONFIG / "nomad-acl.hcl").read_text()),
        "CONSUL_HTTP_TOKEN": consul.create_token((CONFIG / "consul-acl.hcl").read_text()),
    }
    (token_file := tmp_path / "token").write_text(tokens["CONSUL_HTTP_TOKEN"] + "\n")
    anonymous = nomad.client_env | consul.client_env | {"SHERPA_STORAGE_CONSUL_ENABLED": "true"}
    env = anonymous | {
        "NOMAD_TOKEN": tokens["NOMAD_TOKEN"],
        "NOMAD_ADDR": nomad.url.replace("127.0.0.1", "localhost"),
        "NOMAD_TLS_SERVER_NAME": "server.global.nomad",
        "CONSUL_HTTP_TOKEN_FILE": str(token_file),
        "CONSUL_HTTP_ADDR": consul.url.replace("https://127.0.0.1", "localhost"),
        "CONSUL_HTTP_SSL": "1",
        "CONSUL_HTTP_SSL_VERIFY": "1",
        "CONSUL_TLS_SERVER_NAME": "server.dc1.consul",
        "SHERPA_LOG_LEVEL": "debug",
    }
    load = Load(tmp_path / "load", demand=1.5)
    meta = policy(min_count=1, max_count=2, warmup=WARMUP, scale_out_cpu_percentage_threshold=70)
    shop = nomad.run(job("shop", group("web", 1, meta, [load.task()]))).wait_until_settled()
    sherpa = launch(env)

    denied, allowed = run_cli("doctor", env=anonymous), run_cli("doctor", env=env)
    assert (denied.returncode, allowed.returncode) == (1, 0), denied.stdout + allowed.stdout
    for fix in ("scale-job", "key_prefix", "session_prefix"):
        assert fix in denied.stdout
    reader = nomad.create_token('namespace "default" { policy = "read" }')
    assert "may not scale" in run_cli("doctor", env=env | {"NOMAD_TOKEN": reader}).stdout
    untrusting = {name: value for name, value in env.items() if not name.endswith("_CACERT")}
    assert run_cli("doctor", env=untrusting).stdout.count("certificate verify failed") == 2
    careless = untrusting | {"NOMAD_SKIP_VERIFY": "true", "CONSUL_HTTP_SSL_VERIFY": "false"}
    assert run_cli("doctor", env=careless).returncode == 0

    shop.wait_for_count(2)
    wait_until(lambda: "state/latest-events/shop:web" in consul.tree("sherpa/"), "the event")
    assert "sherpa_event_stream_up 1.0" in sherpa.metrics()
    shown = sherpa.log + sherpa.metrics() + allowed.stdout + sherpa.cli("system", "info").stdout
    assert not [token for token in tokens.values() if token in shown]
    assert not [line for line in sherpa.log_lines() if line["level"] == "error"]


def test_a_stock_nomad_that_collects_no_stats_is_never_taken_for_idle(folders, stack, launch):
    nomad = stack.enter_context(Nomad(folders("stock"), dev=False, stats=False))
    meta = policy(min_count=1, warmup=0, scale_in_delay=0, scale_in_cpu_percentage_threshold=30)
    shop = nomad.run(job("shop", group("web", 2, meta))).wait_until_settled()
    sherpa = launch(nomad.client_env)

    if version_of(nomad) < (1, 10, 2):  # these collect whatever the setting says
        shop.wait_for_count(1)
        return
    sherpa.wait_for_reason("shop", "no_data")
    doctor = run_cli("doctor", env=nomad.client_env)
    sherpa.wait_for_evaluations("shop", 3)
    assert (shop.count(), doctor.returncode) == (2, 1)
    assert sherpa.log.count("publish_allocation_metrics") == 1
    assert "publish_allocation_metrics" in doctor.stdout
    assert "publish_allocation_metrics" in sherpa.cli("explain", "shop").stdout


def test_it_waits_for_nomad_at_the_start_and_carries_on_after_a_restart(folders, stack, launch):
    nomad = Nomad(folders("late"), dev=False)
    sherpa = launch(nomad.client_env)
    wait_until(lambda: "out of reach" in sherpa.request("GET", "/v1/system/health").text, "a 503")
    assert sherpa.cli("system", "health").returncode == 70
    stack.enter_context(nomad)
    nomad.run(job("first", group("web", 1, policy(min_count=2)))).wait_for_count(2)
    nomad.stop(signal.SIGKILL)
    nomad.start()
    nomad.run(job("second", group("web", 1, policy(min_count=2)))).wait_for_count(2)
    wait_until(lambda: sherpa.get("/v1/system/health") == {"status": "ok"}, "health")


def test_polling_alone_follows_jobs_in_every_namespace(folders, stack, launch):
    nomad = stack.enter_context(Nomad(folders("polled"), server_options="enable_event_broker = false"))
    sherpa = launch(nomad.client_env | {"NOMAD_NAMESPACE": "*"})
    nomad.create_namespace("later")
    calm = nomad.run(job("shop", group("web", 1, policy(min_count=1))))
    short = nomad.run(job("shop", group("web", 1, policy(min_count=2))), "later")
    short.wait_for_count(2)
    assert calm.count() == 1
    assert sherpa.get("/v1/policy/shop/web")["MinCount"] == 1
    assert sherpa.get("/v1/policy/shop/web", namespace="later")["MinCount"] == 2
    assert "shop:web" in sherpa.cli("policy", "list", "--namespace", "later").stdout

    nomad.run(job("shop", group("web", 1, policy(min_count=2)))).wait_for_count(2)
    calm.stop()
    short.stop(purge=True)
    wait_until(lambda: not sherpa.get("/v1/status")["Groups"], "the groups to go")
    assert 'job_id="shop"' not in sherpa.metrics()
    assert "sherpa_event_stream_up 0.0" in sherpa.metrics()


def test_a_cooldown_survives_a_restart_and_a_second_server_on_the_file_is_refused(deploy, serve):
    deploy(job("shop", group("web", 1, policy(min_count=2))))
    sherpa = serve()
    events = wait_until(lambda: sherpa.get("/v1/scale/status"), "the event")
    second = run_cli("server", env=sherpa.env | {"SHERPA_BIND_PORT": str(free_port())})
    assert second.returncode == 64
    assert "another Sherpa server is already using the state file" in second.stderr

    assert sherpa.stop() == 0
    sherpa.start()
    assert sherpa.get("/v1/scale/status") == events
    wait_until(lambda: "cooldown" in sherpa.request("POST", "/v1/scale/out/shop/web").text, "the refusal")


@pytest.mark.alone
def test_demand_for_twelve_that_lands_on_two_is_met_in_two_calls(deploy, serve, tmp_path):
    load = Load(tmp_path / "load", demand=1.2, reservation=0.04)
    meta = policy(min_count=2, max_count=30, target_cpu_percentage=70, warmup="15s", scale_in_delay="10s")
    shop = deploy(job("shop", group("web", 2, meta, [load.task()])))
    sherpa = serve(SHERPA_AUTOSCALER_EVALUATION_INTERVAL="5")
    sherpa.wait_for_reason("shop", "steady")
    before = len(shop.scalings())

    load.set(12 * 0.7)
    wait_until(lambda: shop.count() >= 12, "the demand to be met")
    assert len(shop.scalings()) - before <= 2
    shop.wait_until_settled()
    wait_until(lambda: sherpa.status("shop")["Reason"] != "starting", "the warm-up to pass")
    sherpa.wait_for_evaluations("shop", 4)  # scale_in_delay, and two more
    assert 12 <= shop.count() <= 15, shop.scalings()
