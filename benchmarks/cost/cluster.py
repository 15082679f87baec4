"""The stand-in's jobs, allocations and nodes: the recorded replies, with names and loads filled in."""

import json
import random
import time
import uuid
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from msgspec.json import encode

from benchmarks.cost.recording import FILE, job_id, measured_job

GROUP_SIZE = 5
NODE_SIZE = 20
NODE_MEMORY = 1400  # MiB, which NODE_SIZE allocations nearly fill
NODE_ATTRIBUTES = 60  # about as many as a client in a cloud has
CALM = 50  # percent of the reserved CPU
HOT = 95
Json = dict[str, Any]


class Place(NamedTuple):
    id: str
    job: str
    node: int


def nodes_for(allocations: int) -> int:
    """At least 20, so that 5% of them is a whole node."""
    return max(allocations // NODE_SIZE, 20)


def node_name(node: int) -> str:
    return f"node-{node:04}"


def _node_id(node: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(node)))


def places(allocations: int, group_size: int = GROUP_SIZE) -> list[Place]:
    """The same on every call, so that the benchmark knows what the stand-in holds."""
    chance = random.Random(0)
    nodes = [at % nodes_for(allocations) for at in range(allocations)]
    chance.shuffle(nodes)
    return [
        Place(str(uuid.UUID(int=chance.getrandbits(128))), job_id(at // group_size), node)
        for at, node in enumerate(nodes)
    ]


class Cluster:
    def __init__(self, allocations: int, group_size: int, noise: int) -> None:
        """Each sample is off by up to `noise` percentage points."""
        self.hot: dict[str, int] = {}  # percent, by job or by allocation
        self._group_size = group_size
        self._noise = noise
        self._chance = random.Random(0)
        self.places: dict[str, Place] = {}
        self.jobs: dict[str, Json] = {}
        self.deployments: dict[str, Json] = {}
        # Encoded once, since a listing must cost the stand-in next to nothing.
        self.lists: dict[str, dict[str, bytes]] = {
            name: {} for name in ("jobs", "allocations", "deployments", "nodes", "namespaces")
        }
        self.nodes = {_node_id(node): node for node in range(nodes_for(allocations))}
        self.publish: Callable[[str, bytes], None] = lambda topic, frame: None
        self._real: dict[str, Json] = json.loads(FILE.read_text())
        self._index = 100
        self._scalings: dict[str, list[Json]] = {}
        self._stats = cache(self._stats_at)
        self._queued: dict[str, int] = {}  # by job
        self.lists["namespaces"]["default"] = encode(self._real["namespace"])
        for node_id, node in self.nodes.items():
            own = {"ID": node_id, "Name": node_name(node), "ModifyIndex": self._real["node"]["ModifyIndex"]}
            self.lists["nodes"][node_id] = encode(self._real["node_stub"] | own)
        for at, place in enumerate(places(allocations, group_size)):
            self._place(place, at % group_size)
            if at % group_size == group_size - 1:
                self._register(place.job, group_size, version=0)

    def _stats_at(self, percent: int) -> list[bytes]:
        """The reply, cut where the timestamps go."""
        stats = json.loads(json.dumps(self._real["stats"]))
        reserved = self._real["job"]["TaskGroups"][0]["Tasks"][0]["Resources"]
        for part in (stats, *stats["Tasks"].values()):
            part["Timestamp"] = "NOW"
            part["ResourceUsage"]["CpuStats"]["TotalTicks"] = reserved["CPU"] * percent / 100
            part["ResourceUsage"]["MemoryStats"]["RSS"] = reserved["MemoryMB"] * 2**20 // 2
        return encode(stats).split(b'"NOW"')

    def stats(self, place: Place) -> bytes:
        percent = self.hot.get(place.id) or self.hot.get(place.job, CALM)
        percent += self._chance.randint(-self._noise, self._noise)
        return (b"%d" % time.time_ns()).join(self._stats(percent))

    def _place(self, place: Place, index: int) -> Json:
        self.places[place.id] = place
        own = {
            "ID": place.id,
            "JobID": place.job,
            "Name": f"{place.job}.web[{index}]",
            "NodeID": _node_id(place.node),
            "NodeName": node_name(place.node),
            "ModifyIndex": self._index,
        }
        # The recording may be from the future of a machine whose clock is wrong, and so still warming up.
        states = self._real["allocation_stub"]["TaskStates"]
        own["TaskStates"] = {"app": states["app"] | {"StartedAt": "2020-01-01T00:00:00.123456789Z"}}
        self.lists["allocations"][place.id] = encode(self._real["allocation_stub"] | own)
        return own

    def _register(self, name: str, count: int, version: int) -> None:
        real = self._real
        index = self._index
        meta = measured_job(0, self._group_size)["TaskGroups"][0]["Meta"]
        group = real["job"]["TaskGroups"][0] | {"Count": count, "Meta": meta}
        own = {"ID": name, "Name": name, "JobModifyIndex": index, "SubmitTime": time.time_ns()}
        self.jobs[name] = real["job"] | own | {"Version": version, "TaskGroups": [group]}
        self.deployments[name] = real["deployment"] | {
            "ID": str(uuid.uuid4()),
            "JobID": name,
            "JobVersion": version,
            "CreateIndex": index,
            "ModifyIndex": index,
        }
        self.lists["jobs"][name] = encode(real["job_stub"] | own)
        self.lists["deployments"][self.deployments[name]["ID"]] = encode(self.deployments[name])

    def node(self, node_id: str) -> Json:
        real = self._real["node"]
        name = node_name(self.nodes[node_id])
        attributes = {f"fingerprint.number-{number}": "a value" for number in range(NODE_ATTRIBUTES)}
        return real | {
            "ID": node_id,
            "Name": name,
            "Attributes": real["Attributes"] | attributes | {"unique.hostname": name},
            "NodeResources": real["NodeResources"] | {"Memory": {"MemoryMB": NODE_MEMORY}},
        }

    def summary(self, name: str) -> Json:
        real = self._real["summary"]
        group = real["Summary"]["web"] | {"Queued": self._queued.get(name, 0)}
        return real | {"JobID": name, "ModifyIndex": self._index, "Summary": {"web": group}}

    def queue(self, name: str, count: int) -> None:
        """Registers a job that finds no room, since each of its allocations needs most of a node."""
        self._index += 1
        self._queued[name] = count
        self._register(name, count, version=0)
        job = self.jobs[name]
        (group,) = job["TaskGroups"]
        (task,) = group["Tasks"]
        large = task | {"Resources": task["Resources"] | {"MemoryMB": NODE_MEMORY * 3 // 4}}
        job["TaskGroups"] = [group | {"Meta": None, "Tasks": [large]}]
        stub = json.loads(self.lists["jobs"][name])
        self.lists["jobs"][name] = encode(stub | {"JobSummary": self.summary(name)})
        self._announce("Job", job)
        self._announce_evaluation(name)

    def scale_status(self, name: str) -> Json:
        status = self._real["scale_status"]
        group = status["TaskGroups"]["web"] | {"Events": self._scalings.get(name)}
        return status | {"JobID": name, "TaskGroups": {"web": group}}

    def scale_out(self, name: str, order: Json) -> Json:
        """The new allocations run at once, and bring the load back down."""
        self._index += 1
        self.hot = {
            hot: p
            for hot, p in self.hot.items()
            if name != (self.places[hot].job if hot in self.places else hot)
        }
        before = self.jobs[name]["TaskGroups"][0]["Count"]
        count = order["Count"]
        self._register(name, count, self.jobs[name]["Version"] + 1)
        scaling = {"Count": count, "PreviousCount": before, "Time": time.time_ns()}
        scaling |= {"Message": order["Message"], "Meta": order["Meta"]}
        recorded = self._real["scale_status"]["TaskGroups"]["web"]["Events"][0]
        self._scalings.setdefault(name, []).insert(0, recorded | scaling)
        self._announce("Job", self.jobs[name])
        for index in range(before, count):
            self._announce("Allocation", self._place(Place(str(uuid.uuid4()), name, index), index))
        self._announce("Deployment", self.deployments[name])
        self._announce_evaluation(name)
        return self._real["scale"]

    def _announce_evaluation(self, job: str) -> None:
        queued = {"web": self._queued.get(job, 0)}
        self._announce("Evaluation", {"ID": str(uuid.uuid4()), "JobID": job, "QueuedAllocations": queued})

    def _announce(self, topic: str, own: Json) -> None:
        event = self._real[f"{topic.lower()}_event"]
        event = event | {"Key": own["ID"], "Payload": {topic: event["Payload"][topic] | own}}
        self.publish(topic, encode({"Events": [event], "Index": self._index}) + b"\n")
