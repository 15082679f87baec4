"""A real Consul that is emptied, or very full."""

import json
import signal
import uuid
from time import time_ns

import pytest

from benchmarks.faults.cluster import Cluster
from benchmarks.faults.load import gauged_job
from devcluster.consul import Consul
from devcluster.process import wait_until
from devcluster.proxy import Reply, Server
from sherpa_py.store.consul_api import operation


@pytest.fixture
def cluster(stack, folders, nomad, namespace, launch):
    """Its Consul is in dev mode, and so forgets everything when it stops."""
    return Cluster(stack, launch, nomad, stack.enter_context(Consul(folders("consul"))), namespace)


@pytest.fixture
def paused(stack, cluster, deploy):
    """A leader with a pause, a pin, a policy and an event; its standby; and their notifications."""
    hook = stack.enter_context(Server(lambda request: Reply()))
    deploy(gauged_job("shop", {"web": 1}, min_count=2, max_count=5))
    old = cluster.add(SHERPA_NOTIFY_WEBHOOK_URL=hook.url)
    wait_until(cluster.events, "a step to the floor")
    standby = cluster.add(SHERPA_NOTIFY_WEBHOOK_URL=hook.url)
    wait_until(lambda: standby.known_leader() == old.sherpa.url, "the standby to know the leader")
    old.sherpa.call("POST", "/v1/pause/shop/web", {"Reason": "migration"})
    old.sherpa.call("POST", "/v1/pin/shop/web", {"Max": 2, "For": "1h"})
    old.sherpa.call("POST", "/v1/policy/other/web", {"Enabled": True})

    def losses():
        sent = [json.loads(request.body) for request in hook.requests]
        return [message["text"] for message in sent if message["kind"] == "store_lost"]

    return old, standby, losses


def lasting(cluster):
    tree = cluster.consul.tree("sherpa/")
    return {k: v for k, v in tree.items() if not k.startswith(("cluster/l", "ext/groups/", "ext/heartbeat"))}


def restart(consul):
    consul.stop(signal.SIGKILL)
    consul.start()


@pytest.mark.parametrize("empty", [restart, lambda consul: consul.call("DELETE", "/v1/kv/sherpa/?recurse")])
def test_the_last_leader_puts_back_an_emptied_store_even_if_a_standby_is_quicker(cluster, paused, empty):
    old, standby, losses = paused
    before = lasting(cluster)
    old.consul.cut()
    empty(cluster.consul)
    wait_until(lambda: "waiting for its last leader" in standby.sherpa.log, "the standby to stand aside")
    old.consul.mend()

    wait_until(lambda: lasting(cluster) == before, "everything to be back")
    assert cluster.leader() is old
    assert old.sherpa.status("shop")["Pause"]["Reason"] == "migration"
    (told,) = wait_until(losses, "a notification")
    assert "put back" in told and "a pause of" in told and "put back" in old.sherpa.log
    assert any("put back" in problem for problem in old.sherpa.get("/v1/status")["Problems"])


def test_without_the_last_leader_a_standby_leads_and_both_say_what_was_lost(cluster, paused):
    old, standby, losses = paused
    old.consul.cut()
    restart(cluster.consul)
    assert cluster.leader(besides=old) is standby
    assert any("are lost" in problem for problem in standby.sherpa.get("/v1/status")["Problems"])

    old.consul.mend()
    wait_until(lambda: len(losses()) == 2, "both to tell")
    assert "a pause of" in losses()[1]
    assert not cluster.stored("ext/pauses/")


@pytest.mark.alone
def test_a_store_with_100_000_events_is_led_before_they_are_read(cluster, deploy):
    def event():
        body = {"ID": str(uuid.uuid4()), "EvalID": str(uuid.uuid4()), "Source": "API", "Time": time_ns()}
        body |= {"Status": "Completed", "Details": {"Count": 1, "Direction": "out"}, "Meta": {"a": "b" * 150}}
        return operation("set", f"sherpa/state/events/{body['ID']}/old:web", json.dumps(body).encode())

    for _ in range(2000):
        cluster.consul.call("PUT", "/v1/txn", [event() for _ in range(50)])
    shop = deploy(gauged_job("shop", {"web": 1}, min_count=2, max_count=5))
    only = cluster.add()
    sherpa = cluster.leader().sherpa
    assert any("still being read" in problem for problem in sherpa.get("/v1/status")["Problems"])
    shop.wait_for_count(2)

    wait_until(lambda: not sherpa.get("/v1/status")["Problems"], "the events to be read", timeout=180)
    assert len(sherpa.get("/v1/scale/status")) == 100_001
    assert only.in_office() and "lost the lead" not in sherpa.log
