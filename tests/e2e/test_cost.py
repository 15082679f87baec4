"""What the daemon sends, counted on the wire. benchmarks/cost measures how fast."""

import subprocess
import sys

import pytest

from benchmarks.cost.cluster import places
from benchmarks.cost.relay import Relay
from benchmarks.cost.stand_in import StandIn
from benchmarks.cost.tally import STATS
from devcluster.jobs import group, job, policy
from devcluster.process import clean_environment, wait_until
from devcluster.proxy import Reply, Server

RE_LIST = {"GET /v1/jobs", "GET /v1/allocations", "GET /v1/deployments"}
RENEWAL = "PUT /v1/session/renew/*"


def test_in_steady_state_nomad_gets_stats_and_lists_and_consul_the_session_and_the_history(
    nomad, consul, deploy, serve, in_consul, consul_path, stack, tmp_path
):
    meta = policy(warmup=0, scale_out_memory_percentage_threshold=90)
    shop = deploy(job("shop", group("web", 2, meta), group("cache")))
    to_nomad = stack.enter_context(Relay(tmp_path / "to-nomad", nomad.url))
    to_consul = stack.enter_context(Relay(tmp_path / "to-consul", consul.url))
    # With sizes on, the group that has no policy would be sampled too.
    sherpa = serve(
        "--sizes-enabled=false", **in_consul | {"NOMAD_ADDR": to_nomad.url, "CONSUL_HTTP_ADDR": to_consul.url}
    )
    sherpa.wait_for_reason("shop", "steady")
    sherpa.wait_for_evaluations("shop", 1)

    def keys_but_the_journal():
        stored = consul.tree(consul_path)
        return {key for key in stored if not key.startswith(("ext/journal/", "ext/heartbeat"))}

    stored_before = keys_but_the_journal()
    to_nomad.take(), to_consul.take()

    sherpa.wait_for_evaluations("shop", 3)
    wait_until(lambda: RENEWAL in to_consul.peek().calls, "a renewal")
    seen = to_nomad.take()
    assert seen.calls.keys() - RE_LIST - {"GET /v1/status/leader"} == {STATS}
    assert seen.reads.keys() == {allocation["ID"] for allocation in shop.running()}
    assert keys_but_the_journal() == stored_before
    assert to_consul.take().calls.keys() <= {
        RENEWAL,
        "PUT /v1/txn",
        f"GET /v1/kv/{consul_path}cluster/lock",
        f"PUT /v1/kv/{consul_path}ext/heartbeat",
    }


def test_the_connection_limit_holds_while_a_node_hangs_and_after_it_recovers(launch, stack, tmp_path):
    stand_in = stack.enter_context(StandIn(tmp_path / "nomad", 40))
    sherpa = launch({"NOMAD_ADDR": stand_in.url}, "--nomad-max-connections=8")
    hit = {place.job for place in places(40) if place.node == 0}

    def short_of_readings():
        rows = sherpa.get("/v1/status")["Groups"]
        return len(rows) == 8 and {row["Job"] for row in rows if row["Findings"] or not row["CPUPercent"]}

    wait_until(lambda: short_of_readings() == set(), "every group to be read")
    stand_in.hang([0])
    wait_until(lambda: short_of_readings() == hit, "the groups on that node, and no others, to report it")
    stand_in.hang([])
    wait_until(lambda: short_of_readings() == set(), "every group to be read again")

    seen = stand_in.take()
    assert 4 < seen.most_connections <= 8
    assert seen.calls["GET /v1/job/*"] == 8


@pytest.mark.parametrize("command", ["system info", "status", "policy list", "scale status", "pause shop"])
def test_a_command_that_calls_the_api_imports_none_of_the_server(command):
    with Server(lambda request: Reply(503, b"not now")) as server:
        run = [sys.executable, "-X", "importtime", "-m", "sherpa_py", *command.split(), "--addr", server.url]
        done = subprocess.run(run, env=clean_environment(), capture_output=True, text=True, check=False)

    assert len(server.requests) == 1
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sherpa_py.cli.client" in imported
    ours = {f"sherpa_py.{part}" for part in ("server", "web", "control", "nomad", "store", "signals")}
    theirs = {"aiohttp", "asyncio", "consul", "nomad", "prometheus_client", "requests", "structlog", "uvloop"}
    assert not imported & (ours | theirs)
