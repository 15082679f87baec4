"""Nomad in virtual time. tests/e2e/test_fake_nomad.py holds it to a real agent's behaviour."""

import asyncio
import uuid
from datetime import UTC, datetime
from itertools import count

import msgspec
from msgspec.structs import replace

from sherpa_py.model.allocations import Scaling
from sherpa_py.model.keys import JobKey
from sherpa_py.model.sizes import Size
from sherpa_py.nomad import wire
from sherpa_py.nomad.calls import read_job
from sherpa_py.nomad.feeds import STREAM_SILENCE
from sherpa_py.nomad.model import Deployment, JobSeen, NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.nomad.stats import read_stats
from sherpa_py.support.endpoint import Endpoint
from tests.support.fake_dispatching import FakeDispatching

RESERVED = 1000  # MHz and MiB


def use(cpu=0, memory=50, **memory_stats):
    """A task's stats in Nomad's shape, from percentages of its reservation."""
    held = {
        name: int(percent / 100 * RESERVED * 2**20)
        for name, percent in (memory_stats or {"RSS": memory}).items()
    }
    return {"CpuStats": {"TotalTicks": cpu / 100 * RESERVED, "Percent": cpu / 10}, "MemoryStats": held}


def using(mhz, mib):
    """A task's stats in Nomad's shape, from amounts."""
    return use(100 * mhz / RESERVED, 100 * mib / RESERVED)


class FakeNomad:
    """Stands in for both NomadCalls and NomadFeeds."""

    connections = 8
    # Whether a task reserves what its job says, and is replaced when that changes. Otherwise it has RESERVED.
    sized = False
    oversubscribes = False  # whether a `memory_max` is in force

    def __init__(self, now):
        self.settings = NomadSettings(Endpoint("http://nomad.invalid"), ("*",))
        self.now = now
        # Called with an allocation; gives `use(...)`, None for a reply with no tasks, or an error to raise.
        self.usage = lambda allocation: use(50)
        self.down = False
        self.stream = "open"  # or "silent", or "refused"
        self.before_scale = lambda: None
        self.deploy_time = 10
        self.pages = 1  # of the list of allocations
        self.calls = []
        self.registered, self.allocs, self.deploys, self.events = {}, {}, {}, {}
        self._indexes = count(1)
        self._listeners = []
        self.allocations_index = 0
        self.dispatching = FakeDispatching(self)
        self.versions = {}  # of the clients, by node; or the error that listing them gives

    def run(self, spec, namespace="default", age=3600):
        """Registers a job. With an age, its allocations have long been running."""
        job = read_job(spec | {"Namespace": namespace})
        self._commit(job, age)
        return job.key

    def scale_by_hand(self, key, count, message=""):
        """Scales a group as `nomad job scale` does."""
        job = self.registered[key.job_key]
        group = job.groups[key.group]
        self._commit(replace(job, groups={**job.groups, key.group: replace(group, count=count)}))
        scaling = Scaling(self.now(), count, None, "", count > group.count, group.count, message)
        self.events.setdefault(job.key, {}).setdefault(key.group, []).insert(0, scaling)

    def purge(self, key):
        del self.registered[key]
        self.events.pop(key, None)
        self.deploys.pop(key, None)
        for allocation in self.of(key):
            self.update(allocation, DesiredStatus="stop", ClientStatus="complete")
            del self.allocs[allocation["ID"]]
        self._publish(JobSeen(key, None))

    def count(self, job="shop", group="web", namespace="default"):
        return self.registered[JobKey(namespace, job)].groups[group].count

    def counts(self, job="shop", group="web", namespace="default"):
        """What each scale call set, oldest first."""
        return [
            scaling.count for scaling in reversed(self.events.get(JobKey(namespace, job), {}).get(group, []))
        ]

    def of(self, key, group=None):
        mine = [a for a in self.allocs.values() if (a["Namespace"], a["JobID"]) == key]
        return [a for a in mine if group in (None, a["TaskGroup"]) and a["DesiredStatus"] == "run"]

    def update(self, allocation, **fields):
        allocation.update(fields, ModifyIndex=next(self._indexes))
        self._publish(_placement(allocation | {"JobVersion": None}))

    def kill(self, allocation, task="app", then="restart", oom=True, delay=15):
        """Ends a task with SIGKILL, for memory if `oom`.

        It `then` does a "restart" in place after `delay`, or its allocation fails. One that must "fail" stays
        as it is, and Nomad will "replace" the other after `delay`.
        """
        state = allocation["TaskStates"][task]
        details = {"exit_code": "137", "signal": "9", "oom_killed": "true" if oom else "false"}
        self._add_event(state, "Terminated", details)
        later = asyncio.get_running_loop().call_later
        if then == "restart":
            self._add_event(state, "Restarting")
            state["State"] = "pending"
            others_run = any(each["State"] == "running" for each in allocation["TaskStates"].values())
            self.update(allocation, ClientStatus="running" if others_run else "pending")
            later(delay, self._restart, allocation, state)
            return
        self._add_event(state, "Not Restarting")
        for each in allocation["TaskStates"].values():
            each["State"] = "dead"
        self.update(allocation, ClientStatus="failed")
        if then == "replace":
            later(delay, self._replace, allocation)

    def _add_event(self, state, kind, details=None):
        event = {"Type": kind, "Time": int(self.now() * 1e9), "Details": details or {}}
        state["Events"] = [*state.get("Events", ()), event][-10:]

    def _restart(self, allocation, state):
        if allocation["DesiredStatus"] == "run":
            self._add_event(state, "Started")
            state.update(State="running", StartedAt=datetime.fromtimestamp(self.now(), UTC).isoformat())
            self.update(allocation, ClientStatus="running")

    def _replace(self, allocation):
        if allocation["DesiredStatus"] == "run":
            job = self.registered[JobKey(allocation["Namespace"], allocation["JobID"])]
            successor = self.place(job, allocation["TaskGroup"], allocation["index"])
            self.update(allocation, DesiredStatus="stop", NextAllocation=successor["ID"])

    def end_deployment(self, key, status):
        if (deployment := self.deploys.get(key)) and deployment.active:
            self.deploys[key] = replace(
                deployment, status=status, order=(deployment.order[0], next(self._indexes))
            )
            self._publish(self.deploys[key])

    def _commit(self, job, age=0):
        index, old = next(self._indexes), self.registered.get(job.key)
        self.registered[job.key] = job = replace(
            job,
            version=old.version + 1 if old else 0,
            create_index=old.create_index if old else index,
            modify_index=index,
            submitted_at=self.now() - age,
        )
        self._publish(JobSeen(job.key, index))
        for name, group in job.groups.items():
            present = {a["index"]: a for a in self.of(job.key, name)}
            for place, allocation in present.items():
                gone = {"DesiredStatus": "stop", "ClientStatus": "complete"}
                is_resized = self.sized and allocation["AllocatedResources"] != self._resources(group)
                stays = place < group.count and not is_resized
                self.update(allocation, **({"JobVersion": job.version} if stays else gone))
            for place in set(range(group.count)) - {a["index"] for a in self.of(job.key, name)}:
                self.place(job, name, place, age)
        if job.uses_deployments and any(group.count for group in job.groups.values()):
            status = "successful" if age else "running"
            self.deploys[job.key] = made = Deployment(
                job.key, job.create_index, job.version, status, (index, index)
            )
            self._publish(made)

            def succeed():
                if self.deploys.get(job.key) is made:
                    self.end_deployment(job.key, "successful")

            asyncio.get_running_loop().call_later(self.deploy_time, succeed)

    def place(self, job, group, index, age=0):
        started = datetime.fromtimestamp(self.now() - age, UTC).isoformat()
        tasks = job.groups[group].tasks
        allocation = {
            "ID": str(uuid.uuid4()),
            "index": index,
            "Namespace": job.key.namespace,
            "JobID": job.key.job,
            "TaskGroup": group,
            "Name": f"{job.key.job}.{group}[{index}]",
            "NodeName": f"node-{index}",
            "JobVersion": job.version,
            "CreateTime": int((self.now() - age) * 1e9),
            "CreateIndex": next(self._indexes),
            "AllocatedResources": self._resources(job.groups[group]),
            "TaskStates": {task: {"State": "running", "StartedAt": started} for task in tasks},
        }
        self.allocs[allocation["ID"]] = allocation
        self.update(allocation, DesiredStatus="run", ClientStatus="running")
        return allocation

    def _resources(self, group):
        tasks = {}
        for name in group.tasks:
            size = group.sizes[name] if self.sized else Size(RESERVED, RESERVED)
            memory = {"MemoryMB": size.memory, "MemoryMaxMB": size.memory_max if self.oversubscribes else 0}
            tasks[name] = {"Cpu": {"CpuShares": size.cpu}, "Memory": memory}
        ports = [{"Label": label, "HostIP": "127.0.0.1", "Value": 20000} for label in group.ports]
        return {"Tasks": tasks, "Shared": {"Ports": ports}}

    def _publish(self, change):
        for listener in self._listeners if self.stream == "open" else ():
            listener.put_nowait(change)

    async def _call(self, name):
        self.calls.append(name)
        await asyncio.sleep(0.01)
        if self.down:
            raise NomadError("Nomad: can't reach http://nomad.invalid: connection refused")

    async def jobs(self):
        await self._call("jobs")
        return [JobSeen(key, job.modify_index) for key, job in self.registered.items()]

    async def allocations(self, pause=None, on_nodes=False):
        await self._call("allocations")
        listed = [_placement(allocation) for allocation in self.allocs.values()]
        index = next(self._indexes)
        for _ in range(self.pages - 1 if pause else 0):
            await pause()
        self.allocations_index = index
        return listed

    async def client_versions(self):
        await self._call("nodes")
        if isinstance(self.versions, Exception):
            raise self.versions
        return self.versions

    async def deployments(self):
        await self._call("deployments")
        return list(self.deploys.values())

    async def job(self, key):
        await self._call("job")
        return self.registered.get(key)

    async def deployment(self, key):
        await self._call("deployment")
        return self.deploys.get(key)

    async def scalings(self, key):
        await self._call("scalings")
        return {name: list(self.events.get(key, {}).get(name, [])) for name in self.registered[key].groups}

    async def job_versions_of_allocations(self, key):
        await self._call("job_allocations")
        return {allocation["ID"]: allocation["JobVersion"] for allocation in self.of(key)}

    async def placement_failures(self, key):
        await self._call("evaluations")
        return False, {}

    async def scale(self, key, count, modify_index, event_id, message, meta, guard):
        guard()
        await self._call("scale")
        self.before_scale()
        job = self.registered[key.job_key]
        group = job.groups[key.group]
        if group.native_bounds and not group.native_bounds[0] <= count <= group.native_bounds[1]:
            raise NomadError("Nomad answered 400: group count was outside the scaling policy", 400)
        if job.key in self.deploys and self.deploys[job.key].active:
            raise NomadError("Nomad answered 400: job scaling blocked due to active deployment", 400)
        if modify_index and modify_index != job.modify_index:
            raise NomadError("Nomad answered 500: Enforcing job modify index", 500)
        self._commit(replace(job, groups={**job.groups, key.group: replace(group, count=count)}))
        scaling = Scaling(self.now(), count, event_id, str(uuid.uuid4()), count > group.count, group.count)
        self.events.setdefault(job.key, {}).setdefault(key.group, []).insert(0, scaling)
        return scaling.eval_id

    async def stats(self, allocation_id):
        await self._call("stats")
        if allocation_id not in self.allocs:
            raise NomadError("Nomad answered 404: unknown allocation", 404)
        allocation = self.allocs[allocation_id]
        answer = self.usage(allocation)
        if isinstance(answer, Exception):
            raise answer
        by_task = (
            answer if answer and "CpuStats" not in answer else dict.fromkeys(allocation["TaskStates"], answer)
        )
        stamp = allocation.get("frozen_at") or int(self.now() * 1e9)
        tasks = {
            name: {"ResourceUsage": used, "Timestamp": stamp, "Pids": used.get("Pids")}
            for name, used in by_task.items()
            if used
        }
        return read_stats(msgspec.json.encode({"Tasks": tasks}))

    async def changes(self, whole=False, on_nodes=False):
        await self._call("stream")
        if self.stream == "refused":
            raise NomadError("Nomad closed the event stream")
        queue = asyncio.Queue()
        self._listeners.append(queue)
        try:
            yield []
            while not self.down:
                try:
                    async with asyncio.timeout(30 if self.stream == "open" else STREAM_SILENCE):
                        change = await queue.get()
                except TimeoutError:
                    if self.stream != "open":
                        break
                    change = None
                yield [change] if change else []
            raise NomadError("no answer in time")
        finally:
            self._listeners.remove(queue)

    def crash(self):
        self.down = True
        self._publish(None)


def _placement(allocation):
    return msgspec.convert(allocation, wire.Alloc).ours()
