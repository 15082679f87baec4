"""The kernel kills a real task for memory. Only the exec driver reports that here, and it needs root."""

import pytest

from devcluster.jobs import GREEDY_PROGRAMS, NO_DEPLOYMENTS, SECOND, greedy_task, group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import wait_until


@pytest.fixture(scope="module")
def nomad(folders):
    with Nomad(folders("nomad"), exec_programs=GREEDY_PROGRAMS) as agent:
        yield agent


def test_a_task_that_is_killed_for_memory_is_named_and_gets_no_second_copy(nomad, namespace, serve):
    sherpa = serve()
    meta = policy(min_count=1, max_count=3, target_cpu_percentage=70, warmup="10s")
    restarts = {"Attempts": 2, "Delay": SECOND, "Mode": "fail", "Interval": 600 * SECOND}
    never_replaced = {"Attempts": 0, "Unlimited": False}
    web = group(
        meta=meta,
        tasks=[greedy_task(needs=64, memory=32, after=4)],
        Update=NO_DEPLOYMENTS,
        RestartPolicy=restarts,
        ReschedulePolicy=never_replaced,
    )
    shop = nomad.run(job("shop", web), namespace)

    wait_until(lambda: any(a["ClientStatus"] == "failed" for a in shop.get("/allocations")), "it to fail")
    sherpa.wait_for_reason("shop", "out_of_memory")
    sherpa.wait_for_evaluations("shop", 3)
    assert shop.counts_sent() == []
    summary = sherpa.status("shop")["Summary"]
    assert "with exit code 137 and a limit of 32 MiB; its last reading was" in summary
    explained = " ".join(sherpa.cli("explain", "shop", "--namespace", namespace).stdout.split())
    assert "was killed for memory" in explained
    assert "sherpa sizes shop" in explained


def greedy_shop(memory, meta=None):
    restarts = {"Attempts": 100, "Delay": 5 * SECOND, "Mode": "delay", "Interval": 600 * SECOND}
    tasks = [greedy_task(needs=64, memory=memory, after=4)]
    return job("shop", group(meta=meta, tasks=tasks, Update=NO_DEPLOYMENTS, RestartPolicy=restarts))


def memory_of(shop):
    return shop.get()["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"]


def test_a_kill_raises_memory_once_where_the_policy_allows_it(nomad, namespace, serve):
    sherpa = serve()
    shop = nomad.run(greedy_shop(32, {"sherpa_resize": "up"}), namespace)
    wait_until(lambda: memory_of(shop) > 32, "the raise")
    sherpa.wait_for_reason("shop", "steady", "@sizes")
    assert (memory_of(shop), shop.get()["Version"], shop.count()) == (4 * 32, 1, 1)


def test_a_cut_that_is_followed_by_a_kill_is_taken_back(nomad, namespace, serve):
    """The task needs its memory for a moment only, which samples miss."""
    shop = nomad.run(greedy_shop(256), namespace).wait_until_settled()
    sherpa = serve(SHERPA_AUTOSCALER_EVALUATION_INTERVAL="0.5")
    wait_until(lambda: sherpa.get("/v1/sizes/shop")["Tasks"][0]["Provisional"]["MemoryMB"] == 32, "advice")
    sherpa.cli("sizes", "apply", "shop", "--yes", "--provisional").check_returncode()
    wait_until(lambda: shop.get()["Version"] == 2, "the taking back")
    assert memory_of(shop) == 256
    wait_until(lambda: "killed for memory" in str(sherpa.status("shop", "@sizes")["Findings"]), "the finding")
