"""`would_stop`, held against what Nomad does."""

import msgspec

from devcluster.jobs import group, job, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from sherpa_py.kinds.group.decide.graceful import would_stop
from sherpa_py.nomad import wire


def holding_a_place(running):
    stubs = msgspec.convert(running.get("/allocations"), list[wire.Alloc])
    return [placement.allocation for placement in map(wire.Alloc.ours, stubs) if placement.allocation]


def scale_in(running, count, then=lambda: None):
    """The IDs that were predicted to stop, and those that Nomad found no longer needed."""
    before = holding_a_place(running)
    predicted = {allocation.id for allocation in would_stop(before, count)}
    running.scale(count)
    then()
    running.wait_until_settled()
    unneeded = {a["ID"] for a in running.get("/allocations") if "not needed" in a["DesiredDescription"]}
    stopped = unneeded & {allocation.id for allocation in before}
    assert len(stopped) == len(before) - count
    return predicted, stopped


def assert_predicted(running, *counts):
    for count in counts:
        predicted, stopped = scale_in(running, count)
        assert predicted == stopped


def test_the_highest_indexes_stop_by_number_and_not_by_name(deploy):
    assert_predicted(deploy(job("shop", group(count=12))), 11, 8)


def test_the_prediction_holds_after_reschedules(nomad, namespace, deploy):
    retry = {"Delay": 5 * 10**9, "DelayFunction": "constant", "Unlimited": True}
    web = group(count=5, RestartPolicy={"Attempts": 0, "Mode": "fail"}, ReschedulePolicy=retry)
    shop = deploy(job("shop", web))
    first = {allocation.index: allocation.id for allocation in holding_a_place(shop)}

    nomad.call("POST", f"/v1/allocation/{first[0]}/stop", namespace=namespace)
    nomad.call("POST", f"/v1/client/allocation/{first[3]}/signal", {"Signal": "SIGKILL"}, namespace=namespace)
    wait_until(lambda: len({a["ID"] for a in shop.running()} - set(first.values())) == 2, "two replacements")

    assert_predicted(shop, 4, 3, 1)


def test_the_prediction_holds_after_a_promoted_canary(nomad, namespace, deploy):
    shop = deploy(job("shop", group(count=4, Update={"Canary": 2})))
    release = group(count=4, tasks=[task("/bin/sleep", 86401)], Update={"Canary": 2})
    nomad.run(job("shop", release), namespace)

    def healthy():
        deployment = shop.get("/deployment")
        return deployment["TaskGroups"]["web"]["HealthyAllocs"] == 2 and deployment["JobVersion"] == 1

    wait_until(healthy, "the canaries")
    name = shop.get("/deployment")["ID"]
    nomad.call("POST", f"/v1/deployment/promote/{name}", {"DeploymentID": name, "All": True})
    shop.wait_until_settled()

    assert_predicted(shop, 3, 1)


def test_the_prediction_holds_during_and_after_a_node_drain(stack, folders):
    nomad = stack.enter_context(Nomad(folders("nomad")))
    shop = nomad.run(job("shop", group(count=3))).wait_until_settled()
    leaving = nomad.node()["ID"]
    nomad.call("POST", f"/v1/node/{leaving}/eligibility", {"Eligibility": "ineligible"})
    stack.enter_context(Nomad(folders("client"), join=nomad))
    stack.callback(nomad.purge_all, "*")
    shop.scale(5)
    shop.wait_until_settled()

    def schedule(paused):
        nomad.call("POST", "/v1/operator/scheduler/configuration", {"PauseEvalBroker": paused})

    # With the scheduler paused, the scale-in meets an allocation that is marked to migrate.
    schedule(paused=True)
    nomad.call("POST", f"/v1/node/{leaving}/drain", {"DrainSpec": {"Deadline": 3600 * 10**9}})
    migrating = wait_until(
        lambda: {a["ID"] for a in shop.running() if a["DesiredTransition"]["Migrate"]}, "a migration"
    )
    predicted, stopped = scale_in(shop, 4, then=lambda: schedule(paused=False))
    assert predicted == stopped == migrating

    nomad.call("POST", f"/v1/node/{leaving}/drain", {"DrainSpec": {"Deadline": -1}})
    wait_until(lambda: sum(a["NodeID"] != leaving for a in shop.running()) == 4, "the drain to end")
    assert_predicted(shop.wait_until_settled(), 3, 1)
