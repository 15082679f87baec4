"""Nomad's HTTP API for nodes and work, in virtual time, behind Sherpa's own clients and wire shapes.

It has no scheduler: a test says what is placed and what is queued. As in Nomad, an allocation's event lacks
its job's type and version. A summary, a purged node and a purged job's allocations send no event, and a
stream for all namespaces misses later ones. tests/e2e/test_cluster_cache.py holds the cache to a real agent.
"""

import asyncio
import re
from itertools import count
from urllib.parse import unquote

import msgspec

from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import STREAM_SILENCE, NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.support.endpoint import Endpoint

LATENCY = 0.01
LISTS = ("jobs", "allocations", "deployments", "nodes", "evaluations")
_REFUSED = NomadError("Nomad answered 403: Permission denied", 403)


class FakeCluster:
    def __init__(self):
        self.nodes = {}
        self.jobs = {}
        self.summaries = {}
        self.allocations = {}
        self.namespaces = {"default", "other"}
        self.unreadable = set()  # namespaces
        self.may_read_nodes = True
        self.sends_events = True  # Without, the streams stay open and send heartbeats.
        self.failing = set()  # paths
        self.calls = []
        self.streams = {}  # by its queue, each open one's namespaces and topics
        self._indexes = count(1)

    def clients(self, *watched, **more):
        """Sherpa's three clients, which call this object in place of a server."""
        settings = NomadSettings(Endpoint("http://nomad.invalid"), watched or ("default",), **more)
        return _Calls(self, settings), _Feeds(self, settings), _NodeCalls(self, settings)

    def lists(self):
        return [path for path in self.calls if path in LISTS]

    # What a test does to the cluster

    def add_node(self, name):
        sizes = {"Cpu": {"CpuShares": 4000}, "Memory": {"MemoryMB": 8192}, "Disk": {"DiskMB": 100_000}}
        self.nodes[name] = {
            "ID": name,
            "Name": name,
            "Datacenter": "dc1",
            "NodePool": "workers",
            "NodeResources": sizes,
            "Attributes": {"nomad.version": "1.11.3"},
            "Drivers": {"exec": {"Detected": True, "Healthy": True}},
            "CreateIndex": next(self._indexes),
        }
        self.set_node(name, Status="ready", SchedulingEligibility="eligible")

    def set_node(self, name, **fields):
        self.nodes[name].update(fields, ModifyIndex=next(self._indexes))
        self._publish("Node", self.nodes[name])

    def register(self, name, number=1, namespace="default", memory=1000, **more):
        key = (namespace, name)
        task = {"Name": "app", "Driver": "exec", "Resources": {"CPU": 100, "MemoryMB": memory}}
        self.jobs[key] = {
            "ID": name,
            "Namespace": namespace,
            "Type": "service",
            "Status": "running",
            "NodePool": "workers",
            "Version": self.jobs[key]["Version"] + 1 if key in self.jobs else 0,
            "JobModifyIndex": next(self._indexes),
            "TaskGroups": [{"Name": "web", "Count": number, "Tasks": [task]}],
            **more,
        }
        self.summaries.setdefault(key, {"ModifyIndex": 1, "Summary": {"web": {"Queued": 0}}})
        self._publish("Job", self.jobs[key])
        return key

    def purge_job(self, key):
        del self.summaries[key]
        for allocation in self._allocations_of(key):
            del self.allocations[allocation["ID"]]
        self._publish("Job", self.jobs.pop(key), "JobDeregistered")

    def queue(self, key, number):
        """An evaluation ends, and leaves so many allocations without room."""
        self._set_queued(key, number)
        self._publish("Evaluation", self._evaluation(key))

    def place(self, key, node):
        job = self.jobs[key]
        asked = job["TaskGroups"][0]["Tasks"][0]["Resources"]
        reserved = {"Cpu": {"CpuShares": asked["CPU"]}, "Memory": {"MemoryMB": asked["MemoryMB"]}}
        self._set_queued(key, max(self.summaries[key]["Summary"]["web"]["Queued"] - 1, 0))
        index = next(self._indexes)
        name = f"allocation-{index}"
        self.allocations[name] = {
            "ID": name,
            "Namespace": job["Namespace"],
            "JobID": job["ID"],
            "TaskGroup": "web",
            "Name": f"{job['ID']}.web[0]",
            "NodeID": node,
            "CreateIndex": index,
            "AllocModifyIndex": index,
            "AllocatedResources": {"Tasks": {"app": reserved}},
            "Job": job,
        }
        self.update(name, DesiredStatus="run", ClientStatus="running")
        return name

    def update(self, name, **fields):
        self.allocations[name].update(fields, ModifyIndex=next(self._indexes))
        self._publish("Allocation", self.allocations[name] | {"Job": None})

    def update_in_place(self, name):
        allocation = self.allocations[name]
        job = self.jobs[allocation["Namespace"], allocation["JobID"]]
        self.update(name, Job=job, AllocModifyIndex=next(self._indexes))

    def close_streams(self):
        for queue in self.streams:
            queue.put_nowait(None)

    def _allocations_of(self, key):
        return [each for each in self.allocations.values() if (each["Namespace"], each["JobID"]) == key]

    def _set_queued(self, key, number):
        self.summaries[key] = {"ModifyIndex": next(self._indexes), "Summary": {"web": {"Queued": number}}}

    def _evaluation(self, key):
        queued = {"web": self.summaries[key]["Summary"]["web"]["Queued"]}
        namespace, job = key
        return {
            "Namespace": namespace,
            "JobID": job,
            "Status": "complete",
            "ModifyIndex": 1,
            "QueuedAllocations": queued,
        }

    def _publish(self, topic, thing, kind="Updated"):
        line = msgspec.json.encode({"Events": [{"Topic": topic, "Type": kind, "Payload": {topic: thing}}]})
        for queue, (namespaces, topics) in self.streams.items():
            is_covered = topic in topics and (topic == "Node" or thing["Namespace"] in namespaces)
            if is_covered and self.sends_events:
                queue.put_nowait(line)

    # The API

    async def lines(self, path, query, longest_silence):
        self.calls.append(path)
        await asyncio.sleep(LATENCY)
        namespace = dict(query)["namespace"]
        namespaces = set(self.namespaces) if namespace == "*" else {namespace}
        topics = {value for name, value in query if name == "topic"}
        lacks_nodes = "Node" in topics and not self.may_read_nodes
        if lacks_nodes or namespaces & self.unreadable or path in self.failing:
            raise NomadError("Nomad closed the event stream")
        queue = asyncio.Queue()
        self.streams[queue] = (namespaces, topics)
        try:
            line = b"{}"
            while line:
                yield line
                try:
                    async with asyncio.timeout(STREAM_SILENCE - 15):
                        line = await queue.get()
                except TimeoutError:
                    line = b"{}"
            raise NomadError("Nomad closed the event stream")
        finally:
            del self.streams[queue]

    async def answer(self, path, shape, query, body=None):
        """Returns the reply, and the index of the state that it shows. The state may then move on."""
        self.calls.append(path)
        index = next(self._indexes)
        try:
            if path in self.failing:
                raise NomadError("Nomad answered 500: no leader", 500)
            reply = msgspec.json.encode(self._route(path.split("/"), query or {}, body))
        finally:
            await asyncio.sleep(LATENCY)
        return msgspec.json.decode(reply, type=shape), index

    def _route(self, path, query, body):
        if path[0] in ("node", "nodes") and not self.may_read_nodes:
            raise _REFUSED
        match path:
            case ["nodes"]:
                return list(self.nodes.values())
            case ["jobs"]:
                jobs = [job | {"JobSummary": self.summaries[key]} for key, job in self.jobs.items()]
                return self._selected(jobs, query)
            case ["allocations"]:
                return self._selected(map(_stub, self.allocations.values()), query)
            case ["evaluations"]:
                ended = map(self._evaluation, self.jobs)
                return self._selected((each for each in ended if each["QueuedAllocations"]["web"]), query)
            case ["deployments"]:
                return []
            case ["namespaces"]:
                return [{"Name": name} for name in self.namespaces]
            case ["acl", "policies"] if self.unreadable:
                raise _REFUSED  # So its rights are tried.
            case ["acl", "policies"]:
                raise NomadError("Nomad answered 400: ACL support disabled", 400)
            case ["agent", "self"]:
                return {"stats": {}}
            case ["allocation", name]:
                return self.allocations[name]
            case ["node", name, *route]:
                return self._of_node(name, route, body)
            case ["job", name, *route]:
                return self._of_job((query["namespace"], unquote(name)), route)
        raise AssertionError(f"no route {path}")

    def _selected(self, things, query):
        if query["namespace"] in self.unreadable:
            raise _REFUSED
        namespaces = self.namespaces - self.unreadable if query["namespace"] == "*" else {query["namespace"]}
        unwanted = re.findall(r'(\w+) != "(.*?)"', query.get("filter", ""))
        return [
            thing
            for thing in things
            if thing["Namespace"] in namespaces and all(thing[field] != value for field, value in unwanted)
        ]

    def _of_node(self, name, route, body):
        if route == ["allocations"]:
            on_it = (each for each in self.allocations.values() if each["NodeID"] == name)
            return self._selected(on_it, {"namespace": "*"})
        if name not in self.nodes:
            raise NomadError("Nomad answered 404: node not found", 404)
        if route == ["eligibility"]:
            self.set_node(name, SchedulingEligibility=body["Eligibility"])
        elif route == ["drain"] and body["DrainSpec"]:
            # It ends at once, and moves nothing.
            self.set_node(name, LastDrain={"Status": "complete", "Meta": body["Meta"]})
        elif route == ["drain"] and body["MarkEligible"]:
            self.set_node(name, SchedulingEligibility="eligible")
        return self.nodes[name]

    def _of_job(self, key, route):
        if route == ["allocations"]:
            return [_stub(each) for each in self._allocations_of(key)]
        if key not in self.jobs:
            raise NomadError("Nomad answered 404: job not found", 404)
        if route == ["versions"]:
            return {"Versions": [self.jobs[key]]}
        return self.summaries[key] if route == ["summary"] else self.jobs[key]


def _stub(allocation):
    job = allocation["Job"]
    return allocation | {
        "Job": None,
        "AllocModifyIndex": 0,
        "JobType": job["Type"],
        "JobVersion": job["Version"],
    }


class _Calls(NomadCalls):
    def __init__(self, cluster, settings):
        super().__init__(settings)
        self._cluster = cluster

    async def _call(self, name, path, shape, params=None, body=None, guard=lambda: None, note_index=None):
        guard()
        reply, index = await self._cluster.answer(path, shape, params, body)
        if note_index:
            note_index(index)
        return reply, ""


class _NodeCalls(_Calls, NodeCalls):
    pass


class _Feeds(NomadFeeds):
    def __init__(self, cluster, settings):
        self.settings = settings
        self.connections = 8
        self._streams = cluster

    async def _get(self, name, path, shape, params):
        reply, _ = await self._streams.answer(path, shape, params)
        return reply
