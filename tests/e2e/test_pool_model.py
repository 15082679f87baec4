"""What pools assume of Nomad's scheduler, held to a real one."""

import asyncio
from contextlib import closing

from devcluster.jobs import group, job, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.settings import nomad_settings
from tests.support.constraints import CASES, META


def test_constraints_and_sizes_are_read_as_nomad_schedules_them(stack, folders):
    nomad = stack.enter_context(Nomad(folders("nomad"), meta=META, memory=1000))
    groups = [
        group(
            f"g{n}",
            Constraints=[{"LTarget": f"${{meta.{key}}}", "Operand": operator, "RTarget": value}],
            tasks=[task(memory=10)],
        )
        for n, (key, operator, value, _) in enumerate(CASES)
    ]
    failed = nomad.call("POST", "/v1/job/all/plan", {"Job": job("all", *groups)})["FailedTGAllocs"]
    assert [f"g{n}" not in failed for n in range(len(CASES))] == [case[3] for case in CASES]

    setup = task("/bin/true", 1, name="setup", memory=350) | {"Lifecycle": {"Hook": "prestart"}}
    sidecar = task(name="proxy", memory=50) | {"Lifecycle": {"Hook": "prestart", "Sidecar": True}}
    network = [{"DynamicPorts": [{"Label": "http"}]}]
    nomad.run(job("shop", group("web", 5, None, [setup, sidecar, task(memory=200)], Networks=network)))

    async def read():
        with closing(NodeCalls(nomad_settings(nomad.client_env))) as calls:
            return await calls.cluster()

    def queued():
        cluster = asyncio.run(read())
        return cluster if cluster.work["default/shop:web"].queued else None

    cluster = wait_until(queued, "a queue")
    (node,), work = cluster.nodes.values(), cluster.work["default/shop:web"]
    assert (node.size.memory, work.shape.size, work.queued) == (1000, (200, 400, 110), 3)
    assert [(a.size, len(a.ports)) for a in cluster.load(node)] == [(work.shape.size, 1)] * 2
    assert (cluster.own_nodes, cluster.hidden) == ({node.id}, "")
