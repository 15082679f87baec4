"""High availability by nomad-autoscaler's own lock."""

import signal

from devcluster.process import wait_until
from devcluster.sherpa import run_cli
from tests.support.agents import SCALE, following, guarded, nomad_block, start_agent  # noqa: F401
from tests.support.fake_datadog import Datadog

# ruff: noqa: F811

LOCK = "/v1/var/nomad-autoscaler/lock"
HA = 'high_availability {\n  enabled = true\n  lock_ttl = "10s"\n  lock_delay = "1s"\n}\n'


def rights(*variables):
    rules = "".join(f'path "{path}" {{ capabilities = {can} }}\n' for path, can in variables)
    return f'namespace "default" {{\npolicy = "scale"\nvariables {{\n{rules}}}\n}}'


WRITE_LOCK = ("nomad-autoscaler/lock", '["write"]')


def acquire(nomad):
    """As nomad-autoscaler asks."""
    body = {"Path": "nomad-autoscaler/lock", "Lock": {"TTL": "10m0s", "LockDelay": "30s"}}
    return nomad.request("PUT", f"{LOCK}?lock-acquire", json=body)


def release(nomad, held):
    nomad.request("PUT", f"{LOCK}?lock-release", json={"Lock": {"ID": held["Lock"]["ID"]}}).raise_for_status()


def the_leader(agents):
    return wait_until(lambda: next((agent for agent in agents if agent.leads()), None), "a leader")


def test_it_waits_for_the_old_agent_and_a_cooldown_outlives_its_leader(guarded, start_agent, stack):
    datadog = stack.enter_context(Datadog())
    datadog.series["a{*}"] = [[2.0]]
    shop = guarded.run(following("shop", "datadog", "a{*}", cooldown="1h"))
    config = nomad_block(guarded, guarded.create_token(rights(WRITE_LOCK))) + datadog.block() + HA
    old_agent = acquire(guarded).json()
    agents = [start_agent(config), start_agent(config)]
    wait_until(lambda: all("standing by" in a.log and "read the fleet" in a.log for a in agents), "standbys")
    assert "another autoscaler holds the lock" in agents[0].request("GET", "/v1/status").text
    assert not datadog.requests and shop.count() == 1

    release(guarded, old_agent)
    shop.wait_for_count(2)
    leader = the_leader(agents)
    (standby,) = (agent for agent in agents if agent is not leader)
    assert acquire(guarded).status_code == 409 and not standby.leads()
    for override in (["pause", "shop"], ["pin", "shop", "--group-name", "web", "--min", "3"]):
        refused = leader.cli(*override)
        assert (refused.returncode, "--storage-nomad-enabled" in refused.stderr) == (70, True)
    assert leader.status("shop")["Pause"] is None

    datadog.series["a{*}"] = [[5.0]]
    leader.stop(signal.SIGKILL)
    the_leader([standby]).wait_for_reason("shop", "cooldown")
    assert shop.counts_sent() == [2]

    # An operator frees the lock by hand, and the old agent comes back.
    release(guarded, guarded.get(LOCK))
    if (old_agent := acquire(guarded)).ok:
        wait_until(lambda: not standby.leads(), "the leader to notice")
        release(guarded, old_agent.json())
    the_leader([standby]).stop()
    assert "Lock" not in guarded.get(LOCK)


def test_with_a_shared_store_a_pause_passes_on_and_the_lock_is_still_held(guarded, start_agent):
    guarded.run(following("shop", "nomad-apm", "avg_cpu"))
    token = guarded.create_token(rights(WRITE_LOCK, ("sherpa/*", '["write", "read", "list", "destroy"]')))
    agents = [start_agent(nomad_block(guarded, token) + HA, "--storage-nomad-enabled") for _ in range(2)]
    leader = the_leader(agents)
    wait_until(lambda: leader.status("shop"), "the job")
    assert acquire(guarded).status_code == 409
    assert leader.cli("pause", "shop").stdout.count("\n") == 1
    leader.stop()
    the_leader([agent for agent in agents if agent is not leader]).wait_for_reason("shop", "paused")
    assert acquire(guarded).status_code == 409


def test_doctor_names_the_locks_right_and_says_that_pauses_are_refused(guarded, tmp_path):
    def doctor(rules):
        (tmp_path / "agent.hcl").write_text(nomad_block(guarded, guarded.create_token(rules)) + HA)
        return run_cli("doctor", "--config", tmp_path / "agent.hcl", env={"STATE_DIRECTORY": str(tmp_path)})

    lacking, enough = doctor(SCALE), doctor(rights(WRITE_LOCK))
    assert lacking.returncode == 1 and 'path "nomad-autoscaler/lock"' in lacking.stdout
    assert enough.returncode == 0, enough.stdout
    assert "pauses and pins are refused" in enough.stdout
