import signal

import pytest

from benchmarks.faults.load import HIGH, gauged_job
from benchmarks.faults.wires import Step
from devcluster.consul import Consul
from devcluster.process import wait_until


@pytest.fixture
def shop(deploy):
    return deploy(gauged_job("shop", {"web": 1}, min_count=1, max_count=5, cooldown=600))


def standby_of(leader, cluster, **env):
    standby = cluster.add(**env)
    wait_until(lambda: standby.known_leader() == leader.sherpa.url, "the standby to know the leader")
    return standby


def test_one_of_three_servers_leads_and_the_others_redirect_with_the_query(cluster, gauges, shop):
    replicas = [cluster.add(**gauges.env) for _ in range(3)]
    leader = cluster.leader()
    wait_until(lambda: {r.known_leader() for r in replicas} == {leader.sherpa.url}, "all to agree")
    assert [r for r in replicas if r.sherpa.leads()] == [leader]
    standbys = [r for r in replicas if r is not leader]

    target = "/v1/scale/in/team%2Fapi%3Av2/web?count=2&note=a%26b%20c"
    for standby in standbys:
        reply = standby.sherpa.request("POST", target, allow_redirects=False)
        assert (reply.status_code, reply.headers["Location"]) == (307, leader.sherpa.url + target)
        assert standby.sherpa.request("GET", "/v1/system/health").status_code == 200

    leader.sherpa.wait_for_reason("shop", "steady")
    standbys[0].sherpa.call("POST", "/v1/scale/out/shop/web", count=3)
    assert shop.count() == 4
    assert [len(r.nomad.sent(Step.CALL_SENT)) for r in (leader, *standbys)] == [1, 0, 0]


def test_sigterm_finishes_the_call_in_flight_and_releases_the_lock(
    cluster, consul, consul_path, gauges, shop
):
    leader = cluster.add(**gauges.env)
    trap = cluster.set_trap(Step.CALL_LANDED, "shop")
    gauges.levels["shop:web"] = HIGH
    cluster.caught_by(trap)

    leader.sherpa.send(signal.SIGTERM)
    wait_until(lambda: "stopping" in leader.sherpa.log, "the signal to be taken")
    assert leader.sherpa.leads()
    trap.let_go()

    wait_until(lambda: not leader.sherpa.running, "the server to exit")
    assert leader.sherpa.stop() == 0
    assert [event["Status"] for event in cluster.events().values()] == ["Completed"]
    assert not cluster.intents()
    assert not consul.get(f"/v1/kv/{consul_path}cluster/lock")[0].get("Session")
    assert not cluster.stored("cluster/leader/")


def test_a_leader_suspended_past_its_lease_starts_no_new_write(cluster, gauges, shop):
    old = cluster.add(**gauges.env)
    new = standby_of(cluster.leader(), cluster, **gauges.env)
    # With its intent stored, the next thing that it does is to call Nomad.
    trap = cluster.set_trap(Step.INTENT_STORED, "shop")
    gauges.levels["shop:web"] = HIGH
    cluster.caught_by(trap)
    old.sherpa.send(signal.SIGSTOP)
    trap.let_go()
    gauges.levels.clear()
    assert cluster.leader(besides=old) is new

    # It must find out by its own clock, so it hears nothing from Consul.
    old.consul.cut(silent=True)
    seen = len(old.consul.requests)
    old.sherpa.send(signal.SIGCONT)
    assert not old.sherpa.leads()
    wait_until(lambda: "lost the lead" in old.sherpa.log, "the old leader to step down")
    old.consul.mend()
    wait_until(lambda: old.known_leader() == new.sherpa.url, "the old leader to stand by")

    assert not old.nomad.sent(Step.CALL_SENT)
    assert not [request for request in old.consul.requests[seen:] if request.path == "/v1/txn"]
    assert (shop.count(), shop.get()["Version"]) == (1, 0)


def test_a_leader_cut_off_from_consul_steps_down_and_rejoins(cluster, gauges, shop):
    only = cluster.add(**gauges.env)
    only.sherpa.wait_for_reason("shop", "steady")

    only.consul.cut()
    wait_until(lambda: not only.sherpa.leads(), "the leader to step down")
    gauges.levels["shop:web"] = HIGH
    reply = only.sherpa.request("POST", "/v1/scale/out/shop/web")
    assert (reply.status_code, reply.text) == (503, "no cluster leader found\n")
    assert not only.nomad.sent(Step.CALL_SENT)

    only.consul.mend()
    shop.wait_for_count(2)
    assert only.in_office()


def test_a_leader_whose_lock_is_deleted_can_store_nothing_more(cluster, consul, consul_path, gauges, shop):
    only = cluster.add(**gauges.env)
    trap = cluster.set_trap(Step.INTENT_SENT, "shop")
    gauges.levels["shop:web"] = HIGH
    cluster.caught_by(trap)
    only.consul.cut(silent=True)
    gauges.levels.clear()

    consul.call("DELETE", f"/v1/kv/{consul_path}cluster/lock")
    trap.let_go()
    wait_until(trap.answered.is_set, "Consul to answer")
    assert trap.reply.status == 409
    assert not cluster.intents()


def test_a_pause_and_a_pin_survive_a_change_of_leader(cluster, deploy, gauges):
    shop = deploy(gauged_job("shop", {"web": 1, "worker": 1}, min_count=1, max_count=5, cooldown=0))
    old = cluster.add(**gauges.env)
    new = standby_of(cluster.leader(), cluster, **gauges.env)
    old.sherpa.wait_for_reason("shop", "steady")
    old.sherpa.call("POST", "/v1/pause/shop/web", {"Reason": "migration"})
    old.sherpa.call("POST", "/v1/pin/shop/worker", {"Max": 2, "For": "1h"})
    before = [old.sherpa.status("shop")["Pause"], old.sherpa.status("shop", "worker")["Pin"]]

    old.sherpa.stop()
    assert cluster.leader() is new
    gauges.levels |= {"shop:web": HIGH, "shop:worker": HIGH}
    pinned = new.sherpa.wait_for_reason("shop", "at_max", "worker")
    wait_until(lambda: new.sherpa.status("shop")["Wanted"] == 2, "the paused group to want more")
    paused = new.sherpa.wait_for_reason("shop", "paused")

    assert all(before)
    assert [paused["Pause"], pinned["Pin"]] == before
    assert (shop.count("web"), shop.count("worker")) == (1, 2)


def test_a_server_that_starts_while_consul_is_down_keeps_trying(stack, folders, serve):
    late = Consul(folders("consul"))
    sherpa = serve(SHERPA_STORAGE_CONSUL_ENABLED="true", **late.client_env)
    wait_until(lambda: "can't use the store; retrying" in sherpa.log, "the failure to be logged")
    reply = sherpa.request("GET", "/v1/policies")
    assert (reply.status_code, reply.text) == (503, "no cluster leader found\n")

    stack.enter_context(late)
    wait_until(lambda: sherpa.request("GET", "/v1/policies").ok, "the server to lead")
    assert sherpa.leads()
