"""A cluster's nodes, its scheduler and a pool's provider, in virtual time.

It packs the fullest node first and knows only CPU and memory. As in Nomad, a drain does not check for room,
and an instance that is ended stays ready until its heartbeat is missed. As in a cloud, a count under the
number of instances ends the oldest, whatever runs on them. Work goes on running on a machine that is cut off.
"""

import asyncio
from collections import defaultdict, deque
from contextlib import contextmanager
from itertools import count
from math import inf
from unittest import mock

from msgspec.structs import replace

from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.nodes import Cluster, Demands, Machines, Node, NodeAllocation, Resources, Shape, Work
from sherpa_py.model.pool_keys import pool_key
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.autoscaler.sources import Files
from sherpa_py.policy.files import read_policy_file

WORKERS = pool_key("workers")
SIZE = Resources(4000, 8192, 100_000)
FIT = 'check "room" {\n strategy "fit" {\n node_cpu = 4000\n node_memory = 8192\n %s\n}\n}'
HEARTBEAT, START = 20, 5
LONGEST_LAG = 120


def at_percent(target, resource="memory"):
    query = f'query = "percentage-allocated_{resource}"'
    return f'check "{resource}" {{\n{query}\n strategy "target-value" {{ target = {target} }}\n}}\n'


def pool_policy(checks=FIT % "", target="", name="workers", least=0, most=20):
    block = f'target "command" {{\n command = "/pool"\n node_pool = "workers"\n {target}\n}}'
    bounds = f"enabled = true\n min = {least}\n max = {most}"
    return f'scaling "{name}" {{\n {bounds}\n policy {{\n{checks}\n{block}\n}}\n}}\n'


def node(name, size=SIZE, facts=None, **more):
    known = {"node.pool": "workers", "node.datacenter": "dc1", "node.class": "", "node.unique.name": name}
    return Node(name, name, size, known | (facts or {}), **more)


def work(name, cpu, memory, number=1, kind="service", demands=None, **shape):
    shape = Shape(Resources(cpu, memory), demands or Demands("workers"), **shape)
    return Work(f"default/{name}:web", f"default/{name}", shape, kind, count=number)


@contextmanager
def without_threads():
    """Virtual time would race ahead while a thread works."""

    async def at_once(call):
        return call()

    with (
        mock.patch("sherpa_py.core.controller.in_thread", at_once),
        mock.patch("sherpa_py.kinds.pool.live.target.in_thread", at_once),
    ):
        yield


def failing(verb, error):
    """For `before` or `after`."""

    def fail(call):
        if call.startswith(verb):
            raise error

    return fail


async def until(condition, seconds=1000):
    for _ in range(seconds):
        if condition():
            return
        await asyncio.sleep(1)
    raise AssertionError("it never happened")


def explained(world):
    """Every sentence of the pool's `explain`."""
    return "\n".join(
        line for section in world.explain(WORKERS)["Explanation"] for line in section["Sentences"]
    )


class FakePool:
    id_key, drains = None, False

    def __init__(self, world, policy=None):
        self.now = world.now
        self.nodes, self.work, self.allocations = {}, {}, {}
        self.instances = {}  # by name, when it joins
        self.boot, self.size, self.hidden, self.told = 60, SIZE, "", {}
        self.refuses = lambda work, node: False  # for a cause that Sherpa can't see
        self.name_of = lambda instance: instance
        self.before = self.after = lambda call: None  # of each call; they may raise
        self.writes, self.killed = [], []
        self.stranded = {}  # by node, what still runs on a machine that Nomad can't reach
        self.unfilled = 0  # desired, and not launched
        self.capacity = inf  # the cloud launches no more instances than this
        self.limit = inf  # nor takes a higher count, but says nothing
        self.deaf = False  # writes end well, and change nothing
        self.lag = 0  # of its status
        self.joins_as = {}  # fields of each new node
        self.stuck = set()  # nodes whose drain does not end
        self.deadlines = []  # of the drains
        self._statuses = deque()
        self._numbers, self._starts, self._down_at, self._joined = count(1), {}, {}, set()
        self.files = Files()
        self.set_policy(pool_policy() if policy is None else policy)
        world.more = {
            "more_policies": [self.files],
            "nodes": self,
            "cluster": self,
            "providers": {"command": self},
        }

    def has_slot(self, name):
        most = self.nodes[name].max_allocations
        return not most or sum(a.node == name for a in self.allocations.values()) < most

    def set_policy(self, text):
        self.files.hold(
            {"pool.hcl": read_policy_file(text.encode(), "pool.hcl", Dialect()).policies} if text else {}
        )

    def add(self, *loads, **more):
        """A running instance, with an allocation of each of these."""
        name = f"i-{next(self._numbers)}"
        self.instances[name] = self.now()
        self._join(name, **more)
        for load in loads:
            self.work[load.name] = load
            self._place(load, self.name_of(name), 0)
        return self.name_of(name)

    def run(self, load):
        self.work[load.name] = load
        for surplus in self.of(load)[load.count :]:
            del self.allocations[surplus.id]
        self.step()

    def of(self, load):
        return [a for a in self.allocations.values() if a.work == load.name]

    @property
    def desired(self):
        return len(self.instances) + self.unfilled

    def ready(self):
        """The nodes that are ready, and whose instance has not been ended."""
        return [n.id for n in self.nodes.values() if n.status == "ready" and n.id not in self._down_at]

    def set(self, name, **fields):
        self.nodes[name] = replace(self.nodes[name], **fields)

    def cut_off(self, name, status="down"):
        """Nomad loses touch with the node and replaces its work, but the machine runs on."""
        self.set(name, status=status)
        for allocation in [a for a in self.allocations.values() if a.node == name]:
            self.stranded.setdefault(name, []).append(self.allocations.pop(allocation.id))

    def reconnect(self, name):
        self.set(name, status="ready")
        self.stranded.pop(name, None)

    def lose(self, instance):
        """The cloud takes an instance away, and launches another if it can."""
        self._end(instance)
        self.unfilled += 1

    def closed(self):
        return [n.id for n in self.nodes.values() if n.status == "ready" and (n.draining or not n.eligible)]

    def calls(self, verb):
        return [call for call in self.writes if call.startswith(verb)]

    def _join(self, instance, **more):
        self._joined.add(instance)
        name = self.name_of(instance)
        more = {"size": self.size, "registered": self.now()} | more
        self.nodes[name] = node(name, created=next(self._numbers), **more)

    def _launch(self):
        while self.unfilled and len(self.instances) < self.capacity:
            self.unfilled -= 1
            self.instances[f"i-{next(self._numbers)}"] = self.now() + self.boot
        self._statuses.append((self.now(), Machines(self.desired, tuple(self.instances))))
        while len(self._statuses) > 1 and self._statuses[1][0] <= self.now() - max(self.lag, LONGEST_LAG):
            self._statuses.popleft()

    def _end(self, instance):
        """Returns the allocations that it was running."""
        del self.instances[instance]
        if (name := self.name_of(instance)) not in self.nodes:
            return []
        self._down_at[name] = self.now() + HEARTBEAT
        running = [*self.allocations.values(), *self.stranded.pop(name, ())]
        return [a for a in running if a.node == name and a.type != "system"]

    def _place(self, load, on, delay):
        index = next(self._numbers)
        fields = (str(index), on, load.name, load.job, load.shape.size, load.type, 0, index)
        self.allocations[str(index)] = NodeAllocation(*fields, running=not delay)
        self._starts[str(index)] = self.now() + delay

    def step(self):
        now = self.now()
        self._launch()
        for name, at in self.instances.items():
            if name not in self._joined and now >= at:
                self._join(name, **self.joins_as)
        for name in [name for name, at in self._down_at.items() if now >= at]:
            del self._down_at[name]
            if name in self.nodes:
                self.set(name, status="down")
        draining = {name for name, each in self.nodes.items() if each.draining} - self.stuck
        free = {n.id: list(n.size[:2]) for n in self.nodes.values() if n.open}
        placed = defaultdict(int)
        for a in list(self.allocations.values()):
            if a.node in draining or self.nodes[a.node].status == "down":
                del self.allocations[a.id]
                continue
            if not a.running and now >= self._starts[a.id]:
                self.allocations[a.id] = replace(a, running=True)
            placed[a.work] += 1
            if room := free.get(a.node):
                room[:] = room[0] - a.size.cpu, room[1] - a.size.memory
        for name in draining:
            self.set(name, draining=False, drained=True)
        for load in self.work.values():
            (cpu, memory, _), left = (
                load.shape.size,
                0 if load.type == "system" else load.count - placed[load.name],
            )
            while left > 0:
                able = [
                    n for n, (c, m) in free.items() if c >= cpu and m >= memory and not self.refuses(load, n)
                ]
                able = [name for name in able if self.has_slot(name)]
                if not (name := min(able, key=lambda n: self._emptiness(n, free[n], load), default=None)):
                    break
                free[name] = [free[name][0] - cpu, free[name][1] - memory]
                self._place(load, name, START)
                left -= 1
            if load.queued != left:
                self.work[load.name] = replace(load, queued=left)

    def _emptiness(self, name, free, load):
        """The node for which this is least gets the allocation."""
        return free[::-1]

    @contextmanager
    def _call(self, call, guard=lambda: None):
        guard()
        self.before(call)
        yield
        if call not in ("status", "cluster"):
            self.writes.append(call)
        self.after(call)

    def expect_a_reading(self, within):
        pass

    async def read(self, since, recheck):
        """Stands in for the cache, and is never behind. fake_cluster.py stands behind the real one."""
        try:
            return await self.cluster()
        except NomadError as error:
            return Unknown(str(error))

    async def cluster(self):
        with self._call("cluster"):
            self.step()
            by_node = defaultdict(list)
            for allocation in self.allocations.values():
                by_node[allocation.node].append(allocation)
            return Cluster(dict(self.nodes), dict(by_node), dict(self.work), hidden=self.hidden)

    async def close_node(self, name, guard):
        with self._call(f"close {name}", guard):
            self.set(name, eligible=False)

    async def drain(self, name, mark, deadline, system_jobs, guard):
        with self._call(f"drain {name}", guard):
            self.deadlines.append(deadline)
            self.set(name, eligible=False, draining=True, drained=False, last_drain=mark)

    async def end_drain(self, name, reopen, guard):
        with self._call(f"reopen {name}", guard):
            self.set(name, draining=False, eligible=reopen or self.nodes[name].eligible)

    async def purge(self, name, guard):
        with self._call(f"purge {name}", guard):
            del self.nodes[name]

    async def status(self, config):
        with self._call("status"):
            self._launch()
            shown = [machines for at, machines in self._statuses if at <= self.now() - self.lag]
            return replace(shown[-1] if shown else self._statuses[0][1], **self.told)

    async def resize(self, config, to, previous):
        with self._call(f"resize {to}"):
            if to < previous and to < len(self.instances) and not self.drains:
                raise ProviderError("they have been launched by now", refused=True)
            if self.deaf:
                return
            to = min(to, max(self.limit, self.desired))
            for instance in list(self.instances)[: max(len(self.instances) - to, 0)]:
                self.killed += self._end(instance)
            self.unfilled = to - len(self.instances)
            self._launch()

    async def remove(self, config, instances):
        with self._call(f"remove {' '.join(instances)}"):
            if not self.instances.keys() >= {*instances}:
                raise ProviderError("there is no such instance", refused=True)
            if self.desired - len(instances) < self.told.get("floor", 0):
                raise ProviderError("that is under the min", refused=True)
            for instance in () if self.deaf else instances:
                self.killed += self._end(instance)
            self._launch()
