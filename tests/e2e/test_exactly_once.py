import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.faults.load import HIGH, gauged_job
from benchmarks.faults.wires import Step
from devcluster.process import wait_until
from devcluster.proxy import Reply


def spec(count=1, release=0):
    return gauged_job("shop", {"web": count}, release, min_count=1, max_count=5, cooldown=600)


@pytest.fixture
def shop(deploy):
    return deploy(spec())


@pytest.fixture
def stop_at(cluster, gauges, shop):
    """Starts a server, and holds its first scale-out at a step."""

    def start(step, **env):
        trap = cluster.set_trap(step, "shop")
        gauges.levels["shop:web"] = HIGH
        cluster.add(**gauges.env, **env)
        return cluster.caught_by(trap), trap

    return start


@pytest.fixture
def checks_the_index(nomad):
    build = nomad.get("/v1/agent/self")["member"]["Tags"]["build"]
    return tuple(int(part) for part in build.partition("-")[0].split(".")) >= (1, 8, 2)


def recorded(replica):
    return [by_group["shop:web"] for by_group in replica.sherpa.get("/v1/scale/status").values()]


def assert_scaled_once(shop, replica):
    """The load is still high, so only the cooldown that the first step began holds back a second."""
    wait_until(lambda: recorded(replica), "the event")
    replica.sherpa.wait_for_reason("shop", "cooldown")
    (scaling,), (event,) = shop.scalings(), recorded(replica)
    assert (shop.count(), shop.get()["Version"]) == (2, 1)
    assert (event["ID"], event["EvalID"]) == (scaling["Meta"]["sherpa_event_id"], scaling["EvalID"])
    assert (event["Status"], event["Details"]) == ("Completed", {"Count": 1, "Direction": "out"})


def test_nothing_is_scaled_while_the_intent_cannot_be_stored(cluster, gauges, shop):
    only = cluster.add(**gauges.env)
    only.sherpa.wait_for_reason("shop", "steady")
    wire = only.consul
    wire.answer = lambda request: (
        Reply(500, b"disk full") if request.path == "/v1/txn" else wire.carry(request)
    )
    gauges.levels["shop:web"] = HIGH

    row = only.sherpa.wait_for_reason("shop", "store_failed")
    assert row["Wanted"] == 2
    assert "disk full" in row["Summary"]
    assert any("disk full" in problem for problem in only.sherpa.get("/v1/status")["Problems"])
    reply = only.sherpa.request("POST", "/v1/scale/out/shop/web")
    assert reply.status_code == 503
    assert "the intent can't be stored" in reply.text
    assert not only.nomad.sent(Step.CALL_SENT)

    wire.answer = wire.carry
    assert_scaled_once(shop, only)


def test_the_next_leader_settles_the_intent_of_one_killed_after_its_call(cluster, gauges, shop, stop_at):
    old, _ = stop_at(Step.CALL_LANDED)
    old.sherpa.stop(signal.SIGKILL)
    assert (len(cluster.intents()), cluster.events()) == (1, {})

    new = cluster.add(**gauges.env)
    assert_scaled_once(shop, cluster.leader())
    assert not cluster.intents()
    assert not new.nomad.sent(Step.CALL_SENT)


def test_a_leader_whose_call_timed_out_settles_its_own_intent(cluster, shop, stop_at):
    only, _ = stop_at(Step.CALL_LANDED)
    assert_scaled_once(shop, only)
    assert not cluster.intents()
    assert len(only.nomad.sent(Step.CALL_SENT)) == 1


def test_the_local_store_settles_an_intent_across_a_restart(shop, stop_at):
    only, _ = stop_at(Step.CALL_LANDED, SHERPA_STORAGE_CONSUL_ENABLED="false")
    only.sherpa.stop(signal.SIGKILL)
    only.sherpa.start()
    assert_scaled_once(shop, only)
    assert only.sherpa.get("/v1/system/info")["StorageBackend"] == "SQLite"
    assert len(only.nomad.sent(Step.CALL_SENT)) == 1


@pytest.fixture
def unmatched(cluster, consul, consul_path, gauges, stop_at):
    """A new leader, and a call that its dead predecessor sent, which has not reached Nomad yet."""
    old, trap = stop_at(Step.CALL_SENT)
    old.sherpa.stop(signal.SIGKILL)
    gauges.levels.clear()
    # Rather than wait for the session to expire.
    session = consul.get(f"/v1/kv/{consul_path}cluster/lock")[0]["Session"]
    consul.call("PUT", f"/v1/session/destroy/{session}")
    new = cluster.add(**gauges.env)
    new.sherpa.wait_for_evaluations("shop", 3)
    assert (len(cluster.intents()), cluster.events()) == (1, {})
    return new, trap


def test_an_unmatched_intent_stays_open_and_is_completed_when_its_call_lands(
    cluster, gauges, shop, unmatched
):
    new, trap = unmatched
    trap.let_go()
    wait_until(lambda: not cluster.intents(), "the intent to be settled")
    gauges.levels["shop:web"] = HIGH
    assert_scaled_once(shop, new)


@pytest.mark.parametrize("count", [2, 3], ids=["to the count that the call asked for", "to another count"])
def test_an_unmatched_intent_fails_once_a_release_moves_the_index(cluster, deploy, unmatched, count):
    new, _ = unmatched
    deploy(spec(count, release=1))
    wait_until(lambda: not cluster.intents(), "the intent to be settled")
    assert [event["Status"] for event in wait_until(lambda: recorded(new), "the event")] == ["Failed"]


def test_a_release_between_the_read_and_the_call_survives_with_its_count(
    cluster, nomad, namespace, shop, stop_at, checks_the_index
):
    only, trap = stop_at(Step.CALL_SENT)
    nomad.run(spec(count=5, release=1), namespace)
    trap.let_go()
    wait_until(trap.answered.is_set, "Nomad to answer")
    wait_until(lambda: not cluster.intents(), "the intent to be settled")

    assert shop.get()["Meta"]["release"] == "1"
    if checks_the_index:
        only.sherpa.wait_for_reason("shop", "at_max")
        assert (shop.count(), shop.scalings()) == (5, [])
        assert "Completed" not in [event["Status"] for event in recorded(only)]
    else:
        assert shop.count() == 2


def test_a_write_to_consul_that_timed_out_cannot_land_after_a_later_one(cluster, shop, stop_at):
    only, trap = stop_at(Step.INTENT_SENT)
    assert_scaled_once(shop, only)

    trap.let_go()
    wait_until(trap.answered.is_set, "Consul to answer")
    assert trap.reply.status == 409
    assert not cluster.intents()


@pytest.mark.long
def test_a_short_run_of_the_fault_harness_finds_no_violation(checks_the_index):
    # Where Nomad ignores the index, a release may lose its count to a step that was under way.
    excused = () if checks_the_index else ("VIOLATION stale",)
    options = "--seed 5 --faults 2 --clusters 1 --kind restart --kind drop --step call-landed"
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks.faults", *options.split()],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    lines = [line for line in run.stdout.splitlines() if not line.startswith(excused)]
    assert len(lines) == 1, run.stdout + run.stderr
    assert lines[0].startswith("2 faults, ")
    assert run.returncode == ("VIOLATION" in run.stdout)
