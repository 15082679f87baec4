"""What pools assume of Nomad's scheduler, held to a real one."""

import asyncio

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from sherpa_py.cluster.reader import read_cluster
from sherpa_py.nomad.settings import nomad_settings
from tests.support.constraints import CASES, META
from tests.support.versions import version_of


def read(env):
    return asyncio.run(read_cluster(nomad_settings(env)))


def small(name, count=1, memory=10, **more):
    return group(name, count, more.pop("meta", None), [task(memory=memory)], Update=NO_DEPLOYMENTS, **more)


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

    def queued():
        cluster = read(nomad.client_env)
        return cluster if cluster.work["default/shop:web"].queued else None

    cluster = wait_until(queued, "a queue")
    (node,), work = cluster.nodes.values(), cluster.work["default/shop:web"]
    assert (node.size.memory, work.shape.size, work.queued) == (1000, (200, 400, 110), 3)
    assert [(a.size, len(a.ports)) for a in cluster.load(node)] == [(work.shape.size, 1)] * 2
    assert (cluster.own_nodes, cluster.hidden) == ({node.id}, "")


@pytest.mark.parametrize("kind", ["service", "batch"])
def test_a_stale_queue_beside_an_unplaced_sibling_is_not_believed(stack, folders, tmp_path, kind):
    nomad = stack.enter_context(Nomad(folders("nomad"), memory=1000))
    script = f"until test -e {tmp_path}/done; do sleep 0.2; done"

    def run(count):
        groups = [
            {"Name": name, "Count": number, "Tasks": [task("/bin/sh", "-c", script, memory=memory)]}
            for name, number, memory in (("web", count, 400), ("giant", 1, 5000))
        ]
        return nomad.run(job("shop", *groups, Type=kind))

    def queues():
        work = read(nomad.client_env).work
        return work["default/shop:web"].queued, work["default/shop:giant"].queued

    def summary():
        return shop.get("/summary")["Summary"]["web"]

    shop = run(4)
    wait_until(lambda: (summary()["Running"], summary()["Queued"]) == (2, 2), "a queue")
    assert queues() == (2, 1)
    run(2)
    wait_until(lambda: {a["JobVersion"] for a in shop.running()} == {1}, "the new version")
    assert (summary()["Queued"], queues()) == (2, (0, 1))
    if kind == "batch":
        (tmp_path / "done").touch()
        wait_until(lambda: summary()["Complete"] == 2, "the batch to end")
        assert (summary()["Queued"], queues()) == (2, (0, 1))


def test_what_limits_a_node_or_a_move_is_read(stack, folders):
    nomad = stack.enter_context(Nomad(folders("nomad")))
    most = 2 if version_of(nomad) >= (1, 10, 2) else 0  # earlier clients refuse the setting
    nomad.stop()
    config = nomad.folder / "nomad.hcl"
    limit = f"node_max_allocs = {most}\n" if most else ""
    side = 'host_network "side" {\n interface = "lo"\n}\n'
    config.write_text(config.read_text().replace("gc_max_allocs", f"{limit}{side} gc_max_allocs"))
    nomad.start()
    ports = [{"Label": "a", "Value": 28_000}, {"Label": "b", "Value": 28_001, "HostNetwork": "side"}]
    web = small("web", 3, Spreads=[{"Attribute": "${meta.rack}", "Weight": 50}], Migrate={"MaxParallel": 2})
    other = small("other", 0, meta={"allow_disruption": "no"}, Networks=[{"ReservedPorts": ports}])
    spread = [{"Attribute": "${node.datacenter}", "Weight": 50}]
    shop = nomad.run(job("shop", web, other, Spreads=spread, Meta={"allow_disruption": "true"}))
    wait_until(lambda: len(shop.running()) == (most or 3), "the allocations")

    cluster = read(nomad.client_env)
    (node,), web, other = (
        cluster.nodes.values(),
        *(cluster.work[f"default/shop:{n}"] for n in ("web", "other")),
    )
    assert (node.max_allocations, web.queued) == (most, 1 if most else 0)
    assert (web.spread, web.moves_at_once) == (("node.datacenter", "meta.rack"), 2)
    assert (web.disruptable, other.disruptable) == (True, False)
    assert other.shape.demands.ports == (28_000,)
