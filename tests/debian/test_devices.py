"""What pools assume of devices and of a node's age, held to a real Nomad with a device plugin."""

import asyncio
import json
import shlex
import sys
import time
from pathlib import Path

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, task
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from sherpa_py.cluster.reader import read_cluster
from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.kinds.pool.decide.room import UNLIMITED, Room
from sherpa_py.nomad.settings import nomad_settings

T4 = "acme/gpu/Tesla T4"
A10 = "acme/gpu/A10"
GPUS = {"Tesla T4": [True, True, True, False], "A10": [True]}


class NomadWithGpus(Nomad):
    """Its node joins with no GPUs."""

    def __init__(self, folder):
        super().__init__(folder)
        self._report({})
        program = folder / "plugins" / "acme"
        program.parent.mkdir()
        command = [sys.executable, Path(__file__).with_name("device_plugin.py"), folder / "gpus.json"]
        program.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))}\n")
        program.chmod(0o755)
        with (folder / "nomad.hcl").open("a") as config:
            config.write(f'plugin_dir = "{program.parent}"\nplugin "acme" {{}}\n')

    def _report(self, gpus):
        (self.folder / "next").write_text(json.dumps(gpus))
        (self.folder / "next").replace(self.folder / "gpus.json")

    def find_gpus(self):
        self._report(GPUS)
        wait_until(lambda: self.read_node().devices, "the GPUs")

    def read(self):
        return asyncio.run(read_cluster(nomad_settings(self.client_env)))

    def read_node(self):
        return next(iter(self.read().nodes.values()), None)


@pytest.fixture
def agent(folders):
    with NomadWithGpus(folders("nomad")) as agent:
        yield agent


def asking(name, count=None, task_name="app", **more):
    spec = task(name=task_name, memory=10)
    spec["Resources"]["Devices"] = [{"Name": name, "Count": count, **more}]
    return spec


def job_of(name, count, *tasks):
    return job(name, group("web", count, None, list(tasks), Update=NO_DEPLOYMENTS))


def test_a_node_is_ready_before_it_has_devices_and_then_shows_their_health(agent):
    node = agent.read_node()
    assert (node.open, node.devices, node.unhealthy_devices) == (True, (), ())
    agent.find_gpus()
    node = agent.read_node()
    assert (node.devices, node.unhealthy_devices) == (((A10, 1), (T4, 3)), ((T4, 1),))


def test_a_room_takes_as_many_allocations_as_nomad_places(agent):
    agent.find_gpus()
    setup = asking(T4, task_name="setup") | {"Lifecycle": {"Hook": "prestart"}}
    cases = {
        "type": ([asking("gpu")], 4),
        "vendor": ([asking("acme/gpu")], 4),
        "model": ([asking(T4)], 3),
        "other-vendor": ([asking("other/gpu")], 0),
        "only-vendor": ([asking("acme")], 0),
        "type-and-model": ([asking("gpu/A10")], 0),
        "capitals": ([asking("GPU")], 0),
        "pairs": ([asking("gpu", 2)], 1),
        "across-models": ([asking("gpu", 4)], 0),
        "two-models": ([asking("gpu", 3), asking("gpu", task_name="side")], 1),
        "prestart": ([setup, asking(T4)], 1),
    }
    for name, (tasks, _) in cases.items():
        agent.run(job_of(name, 1, *tasks) | {"Datacenters": ["nowhere"]})  # so that it takes no GPU
    cluster = agent.read()
    (node,) = cluster.nodes.values()
    room = Room(node.size, UNLIMITED, NodeTraits.of(node), devices=node.devices)

    for name, (tasks, expected) in cases.items():
        plan = agent.call("POST", f"/v1/job/{name}/plan", {"Job": job_of(name, 9, *tasks)})
        unplaced = plan["FailedTGAllocs"]["web"]["CoalescedFailures"] + 1
        work = cluster.work[f"default/{name}:web"]
        assert (9 - unplaced, room.takes(work), work.shape.unjudged) == (expected, expected, ()), name


def test_an_allocation_holds_the_devices_of_all_its_tasks(agent):
    agent.find_gpus()
    only_t4 = [{"LTarget": "${device.model}", "Operand": "=", "RTarget": "Tesla T4"}]
    sidecar = asking("gpu", 2, task_name="side", Constraints=only_t4)
    train = agent.run(job_of("train", 2, asking(T4), sidecar))
    wait_until(lambda: train.running() and train.get("/summary")["Summary"]["web"]["Queued"], "a queue")

    cluster = agent.read()
    (node,) = cluster.nodes.values()
    work = cluster.work["default/train:web"]
    assert [allocation.devices for allocation in cluster.load(node)] == [((T4, 3),)]
    assert (work.shape.devices, work.queued) == (((T4, 1), ("gpu", 2)), 1)
    assert work.shape.unjudged == ('the device "gpu" with constraints',)


def test_a_request_for_no_devices_is_left_to_nomad_which_never_places_it(agent):
    agent.find_gpus()
    train = agent.run(job_of("train", 1, asking("gpu", 0)))
    wait_until(lambda: train.get("/summary")["Summary"]["web"]["Queued"], "a queue")
    shape = agent.read().work["default/train:web"].shape
    assert (shape.devices, shape.unjudged) == ((), ('the device "gpu" with a count of 0',))


def test_a_node_never_seems_to_have_registered_before_it_did(folders):
    before_start = int(time.time())
    with NomadWithGpus(folders("nomad")) as agent:
        first = agent.read_node()
        assert before_start <= first.registered <= time.time()

        wait_until(lambda: time.time() > first.registered + 1, "the next second")
        for eligibility in ["ineligible", "eligible"] * 5:
            agent.call("POST", f"/v1/node/{first.id}/eligibility", {"Eligibility": eligibility})
        busy = agent.read_node()
        assert busy.created == first.created
        assert first.registered < busy.registered <= time.time()

        before_purge = int(time.time())
        agent.call("POST", f"/v1/node/{first.id}/purge", {})
        again = wait_until(agent.read_node, "the node to register again")
        assert (again.id, again.created > first.created) == (first.id, True)
        assert before_purge <= again.registered <= time.time()
