"""Redeploys that lower the count, and releases that fail."""

from devcluster.jobs import group, job, policy, task
from devcluster.process import wait_until
from devcluster.workers import Demand, following

AT_ONCE = {"MaxParallel": 0}  # makes no deployment


def release(count, number=0, update=AT_ONCE, **keys):
    meta = policy(**{"min_count": 1, "warmup": 0} | keys)
    return job("shop", group("web", count, meta, [task("/bin/sleep", 86400 + number)], Update=update))


def scaled_to_five(deploy, sherpa, **keys):
    shop = deploy(release(2, **keys))
    shop.scale(5)
    shop.wait_until_settled()
    wait_until(lambda: (sherpa.status("shop") or {}).get("Count") == 5, "Sherpa to see 5")
    return shop


def test_five_redeployed_as_two_returns_to_five_when_the_deployment_ends(nomad, namespace, deploy, serve):
    sherpa = serve()
    shop = scaled_to_five(deploy, sherpa)

    # A canary holds the deployment open until it is promoted.
    nomad.run(release(2, 1, {"Canary": 1}), namespace)
    wait_until(lambda: "wait to be promoted" in str(sherpa.status("shop")["Findings"]), "healthy canaries")
    row = sherpa.wait_for_reason("shop", "deploying")
    assert "A redeploy lowered the count from 5 to 2; it will be put back." in row["Findings"]
    sherpa.stop()
    sherpa.start()
    assert sherpa.wait_for_reason("shop", "deploying")["Wanted"] == 5

    name = shop.get("/deployment")["ID"]
    promotion = {"DeploymentID": name, "All": True}
    wait_until(lambda: nomad.call("POST", f"/v1/deployment/promote/{name}", promotion), "the promotion")
    shop.wait_for_count(5)
    assert nomad.get(f"/v1/deployment/{name}", namespace=namespace)["Status"] == "successful"
    shop.wait_until_settled()
    row = sherpa.wait_for_reason("shop", "steady")
    assert (row["Min"], row["Findings"]) == (1, [])


def test_the_count_is_restored_within_the_new_bounds(nomad, namespace, deploy, serve):
    sherpa = serve()
    shop = scaled_to_five(deploy, sherpa)

    nomad.run(release(2, max_count=3), namespace)
    shop.wait_for_count(3)
    shop.wait_until_settled()
    assert sherpa.wait_for_reason("shop", "steady")["Findings"] == []


def test_with_the_key_off_a_lowered_count_is_reported_and_left(deploy, serve):
    sherpa = serve()
    scaled_to_five(deploy, sherpa, restore_count=False)

    shop = deploy(release(2, restore_count=False))
    sherpa.wait_for_evaluations("shop", 3)
    report = "A redeploy lowered the count from 5 to 2; sherpa_restore_count would put it back."
    assert sherpa.status("shop")["Findings"] == [report]
    assert sherpa.log.count(report) == 1
    assert shop.count() == 2


def test_a_manual_scale_is_not_undone(deploy, serve):
    sherpa = serve()
    shop = scaled_to_five(deploy, sherpa)

    shop.scale(2)
    shop.wait_until_settled()
    sherpa.wait_for_evaluations("shop", 3)
    assert shop.count() == 2
    assert sherpa.status("shop")["Findings"] == []


def test_a_release_that_failed_half_way_holds_a_hot_group_until_it_is_reverted(
    nomad, namespace, deploy, serve, stack
):
    def version(*tasks):
        never = {"Attempts": 0, "Mode": "fail"}
        meta = following(max_count=4)
        return job("shop", group("web", 3, meta, list(tasks), Update={"MaxParallel": 1}, RestartPolicy=never))

    demand = stack.enter_context(Demand(web=3))
    shop = deploy(version(task()))
    sherpa = serve(**demand.env)
    nomad.run(version(task("/no/such/program")), namespace)
    wait_until(lambda: any(a["ClientStatus"] == "failed" for a in shop.get("/allocations")), "a failure")
    name = shop.get("/deployment")["ID"]
    nomad.call("POST", f"/v1/deployment/fail/{name}", {"DeploymentID": name}, namespace=namespace)
    demand.needs["web"] = 9

    row = sherpa.wait_for_reason("shop", "failed_release")
    assert "scaling would restart its rollout" in row["Summary"]
    assert row["Trouble"]
    sherpa.wait_for_evaluations("shop", 3)
    assert (shop.get()["Version"], len(shop.running())) == (1, 2)

    nomad.call("POST", "/v1/job/shop/revert", {"JobID": "shop", "JobVersion": 0}, namespace=namespace)
    shop.wait_for_count(4)
    shop.wait_until_settled()
