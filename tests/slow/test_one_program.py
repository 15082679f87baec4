"""Two pools of real Nomad clients that one program serves."""

from devcluster.jobs import NO_DEPLOYMENTS, group, job, task
from devcluster.nomad import Nomad
from devcluster.pool import LoopbackPool
from devcluster.process import wait_until
from devcluster.sherpa import run_cli

PATIENT = 180


def test_each_pool_gets_its_own_calls_and_one_may_be_sold_out(stack, folders, launch):
    server = stack.enter_context(Nomad(folders("nomad"), heartbeat="4s"))
    spot = stack.enter_context(LoopbackPool(folders("spot"), server, "spot", node_pool="shared"))
    steady = LoopbackPool(folders("steady"), server, "steady", 2000, node_pool="shared", beside=spot)
    stack.enter_context(steady)
    spot.sold_out = True
    spot.write_policy(least=1, node_price=0.1)
    steady.write_policy(least=1, node_price=0.3)
    flags = ("--policy-dir", str(spot.policies))
    sherpa = launch(server.client_env, *flags)

    def findings():
        row = sherpa.status("spot", "nodes")
        return " ".join(row["Findings"]) if row else ""

    wait_until(lambda: "sold out" in findings(), "spot to be reported", PATIENT)
    wait_until(steady.nodes, "a node of steady", PATIENT)
    assert (spot.desired, spot.instances, spot.nodes()) == (1, {}, [])
    doctor = " ".join(run_cli("doctor", *flags, env=server.client_env).stdout.split())
    assert "is set to 1, and Nomad has 0 nodes" in doctor
    assert "is set to 1, and Nomad has 1 node" in doctor
    assert doctor.count("its provider is sold out") == 1
    assert doctor.count("Give it node_cpu and node_memory") == 2

    spot.resize(3)
    spot.resize(1)
    spot.sold_out = False
    apart = [{"Operand": "distinct_hosts", "RTarget": "true"}]
    web = group("web", 2, None, [task(memory=600)], Update=NO_DEPLOYMENTS, Constraints=apart)
    wait_until(lambda: any(node["Drivers"] for node in spot.nodes()), "a node of spot", PATIENT)
    shop = server.run(job("shop", web, NodePool="shared")).wait_until_settled(PATIENT)
    assert {allocation["NodeName"] for allocation in shop.running()} == {"spot-1", "steady-1"}

    assert str(spot.ports) not in sherpa.log + sherpa.request("GET", "/v1/status").text
