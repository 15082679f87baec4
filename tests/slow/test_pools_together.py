"""Two pools of real Nomad clients, whose nodes can take the same work."""

import signal
import threading

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, task
from devcluster.nomad import Nomad
from devcluster.pool import LoopbackPool
from devcluster.process import wait_until

PATIENT = 180
NODE_CPU = 500  # Every machine has that much, so the policies can give a size.


@pytest.fixture
def server(stack, folders):
    return stack.enter_context(Nomad(folders("nomad"), heartbeat="4s"))


@pytest.fixture
def cheap(stack, folders, server):
    return stack.enter_context(LoopbackPool(folders("cheap"), server, "cheap", 1000, node_pool="shared"))


@pytest.fixture
def dear(stack, folders, server, cheap):
    pool = LoopbackPool(folders("dear"), server, "dear", 1500, node_pool="shared", beside=cheap)
    return stack.enter_context(pool)


def service(name, count, memory):
    web = group("web", count, None, [task(memory=memory)], Update=NO_DEPLOYMENTS)
    return job(name, web, NodePool="shared", Meta={"allow_disruption": "true"})


class Assassin:
    """Kills the leader during a call to a provider, once for each step, and starts another."""

    def __init__(self, pools, steps):
        self.steps = steps  # by name, whether the step has come
        self.sherpa = None
        self._started = threading.Event()
        self._killed = threading.Event()
        self._lock = threading.Lock()
        for pool in pools:
            pool.intercept = lambda call, done, pool=pool: self._intercept(f"{pool.name} {call}", done)

    def watch(self, sherpa):
        self.sherpa = sherpa
        self._started.set()

    def until(self, condition, what):
        def revive_and_check():
            if self._killed.is_set():
                self._started.clear()
                self.sherpa.stop()
                self._killed.clear()
                self.sherpa.start()
                self._started.set()
            return condition()

        wait_until(revive_and_check, what, 2 * PATIENT)

    def _intercept(self, call, done):
        self._started.wait(PATIENT)
        with self._lock:
            name = next(iter(self.steps), None)
            if self._killed.is_set() or not name or not self.steps[name](call, done):
                return None
            del self.steps[name]
            self.sherpa.send(signal.SIGKILL)
            self._killed.set()
        return "the leader has died"


def calling(start, is_done):
    return lambda call, done: call.startswith(start) and done == is_done


def test_work_orders_from_the_cheaper_pool_alone_and_from_the_other_once_that_is_sold_out(
    server, cheap, dear, launch
):
    cheap.write_policy(node_price=0.1, node_cpu=NODE_CPU)
    dear.write_policy(node_price=0.3, node_cpu=NODE_CPU)
    sherpa = launch(server.client_env, "--policy-dir", str(cheap.policies))
    shop = server.run(service("shop", 2, 600)).wait_until_settled(PATIENT)
    assert (cheap.writes, dear.writes) == (["resize 2"], [])

    calls = []

    def note(pool):
        def intercept(call, done):
            if not done:
                calls.append(f"{pool.name} {call}")
            if call.startswith("resize"):
                cheap.sold_out = True

        pool.intercept = intercept

    note(cheap)
    note(dear)
    shop.scale(3)
    shop.wait_until_settled(PATIENT)
    wait_until(lambda: cheap.desired == 2, "the order to be taken back", PATIENT)
    assert (cheap.writes, dear.writes) == (["resize 2", "resize 3", "resize 2"], ["resize 1"])
    # Each evaluation asks for the status once, and the one that acts asks again before its call.
    between = calls[calls.index("cheap resize 3") : calls.index("dear resize 1")]
    assert between.count("dear status") <= 3
    assert any("set aside" in finding for finding in sherpa.status("cheap", "nodes")["Findings"])
    assert "Together the pools cost 0.5 an hour" in " ".join(sherpa.cli("explain", "dear").stdout.split())


def test_a_leader_killed_at_each_step_of_a_fallback_orders_nothing_twice(server, cheap, dear, launch):
    cheap.write_policy(node_price=0.1, node_cpu=NODE_CPU, timeout="10s")
    dear.write_policy(node_price=0.3, node_cpu=NODE_CPU, timeout="10s")

    def is_ordered_in_vain(call, done):
        if call == "cheap resize 1":
            cheap.sold_out = True
        return call == "cheap resize 1" and done

    steps = {
        "the first order is on its way": calling("cheap resize", is_done=False),
        "the first order is made": is_ordered_in_vain,
        "the second order is made": calling("dear resize", is_done=True),
    }
    assassin = Assassin([cheap, dear], steps)
    assassin.watch(launch(server.client_env, "--policy-dir", str(cheap.policies)))
    shop = server.run(service("shop", 1, 600))
    assassin.until(lambda: shop.running() and not cheap.desired, "the work to run, and no order to stand")
    assert not steps
    assert (cheap.writes, dear.writes) == (["resize 1", "resize 0"], ["resize 1"])


def test_a_replacement_leaves_no_work_unplaced_though_the_leader_is_killed_at_each_step(
    server, cheap, dear, launch
):
    dear.resize(1)
    shop = server.run(service("shop", 2, 300)).wait_until_settled(PATIENT)
    cheap.write_policy(node_price=0.1, node_cpu=NODE_CPU, timeout="10s")
    dear.write_policy(node_price=0.3, node_cpu=NODE_CPU, timeout="10s", replace_nodes=True)
    steps = {
        "the order is on its way": calling("cheap resize", is_done=False),
        "ordered": calling("cheap resize", is_done=True),
        "joined": lambda call, done: bool(cheap.nodes()),
        "closed": lambda call, done: any(n["SchedulingEligibility"] != "eligible" for n in dear.nodes()),
        "drain begun": lambda call, done: any(n["LastDrain"] for n in dear.nodes()),
        "the removal is on its way": calling("dear remove", is_done=False),
        "removed": calling("dear remove", is_done=True),
    }
    assassin = Assassin([cheap, dear], steps)
    assassin.watch(launch(server.client_env, "--policy-dir", str(cheap.policies)))
    placed = set()

    def is_replaced():
        live = [a for a in shop.get("/allocations") if a["DesiredStatus"] == "run"]
        placed.add(sum(a["ClientStatus"] in ("pending", "running") for a in live))
        return not dear.nodes()

    assassin.until(is_replaced, "the dear node to be purged")
    assert not steps
    assert placed == {2}
    assert not [
        each for each in shop.get("/evaluations") if each.get("FailedTGAllocs") and each.get("NodeID")
    ]
    assert cheap.writes == ["resize 1"]
    assert [call.split()[0] for call in dear.writes] == ["resize", "remove"]
    assert [allocation["NodeName"] for allocation in shop.running()] == ["cheap-1"] * 2
