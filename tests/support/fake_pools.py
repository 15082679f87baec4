"""Several pools in one fake cluster, each with a cloud of its own. All their nodes can take the same work."""

from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.nodes import Machines, Resources
from sherpa_py.model.pool_keys import pool_key
from tests.support.fake_pool import FakePool, work


@dataclass
class Cloud:
    size: Resources
    settings: dict  # of `fit`
    least: int = 0
    most: int = 20
    checks: str = ""  # beside `fit`
    target: str = ""
    boot: float = 60
    capacity: float = inf  # it launches no more instances than this
    says_sold_out: bool = True  # while it has an order that it can't fill
    failing: set = field(default_factory=set)  # the verbs that fail
    unfilled: int = 0
    joins_as: dict = field(default_factory=dict)

    def policy(self, name):
        settings = {"node_cpu": self.size.cpu, "node_memory": self.size.memory} | self.settings
        lines = "".join(f'{key} = "{value}"\n' for key, value in settings.items() if value is not None)
        check = f'check "room" {{\n strategy "fit" {{\n{lines}}}\n}}\n{self.checks}'
        selector = f'node_pool = "workers"\n node_class = "{name}"'
        target = (
            f'target "command" {{\n command = "/pool"\n {selector}\n node_purge = true\n {self.target}\n}}'
        )
        bounds = f"enabled = true\n min = {self.least}\n max = {self.most}"
        return f'scaling "{name}" {{\n {bounds}\n policy {{\n{check}\n{target}\n}}\n}}\n'


class FakePools(FakePool):
    """An instance is named for its pool, as in small-3. Calls are noted as in "resize small 2"."""

    def __init__(self, world):
        self.clouds = {}
        self.world = world
        super().__init__(world, policy="")

    def offer(self, name, cpu, memory, **settings):
        """Adds a pool. Settings that are not fields of `Cloud` go to `fit`."""
        own = {key: settings.pop(key) for key in list(settings) if key in Cloud.__dataclass_fields__}
        self.clouds[name] = Cloud(Resources(cpu, memory, 100_000), settings, **own)
        self.write_policies()
        return self.clouds[name]

    def write_policies(self):
        self.set_policy("".join(cloud.policy(name) for name, cloud in self.clouds.items()))

    def add_to(self, pool, *loads, age=3600, **more):
        """A running instance, with an allocation of each of these."""
        name = f"{pool}-{next(self._numbers)}"
        self.instances[name] = self.now()
        self._join(name, registered=self.now() - age, **more)
        for load in loads:
            self.work[load.name] = load
            self._place(load, name, 0)
        return name

    def instances_of(self, pool):
        return [name for name in self.instances if pool_of(name) == pool]

    def sizes(self):
        """How many instances each pool has, if any."""
        return {pool: len(self.instances_of(pool)) for pool in self.clouds if self.instances_of(pool)}

    def queued(self):
        return sum(load.queued for load in self.work.values())

    def explained(self, pool):
        sections = self.world.explain(pool_key(pool))["Explanation"]
        return "\n".join(line for section in sections for line in section["Sentences"])

    def _join(self, instance, **more):
        pool = pool_of(instance)
        cloud = self.clouds[pool]
        more = {"size": cloud.size} | cloud.joins_as | more
        super()._join(instance, **more | {"facts": {"node.class": pool} | more.get("facts", {})})

    def _emptiness(self, name, free, load):
        """Nomad's score for packing, which goes by shares, so that nodes of different sizes compare."""
        size = self.nodes[name].size
        left = (free[0] - load.shape.size.cpu, free[1] - load.shape.size.memory)
        return 10 ** (left[0] / size.cpu) + 10 ** (left[1] / size.memory)

    def _launch(self):
        for pool, cloud in self.clouds.items():
            while cloud.unfilled and len(self.instances_of(pool)) < cloud.capacity:
                cloud.unfilled -= 1
                self.instances[f"{pool}-{next(self._numbers)}"] = self.now() + cloud.boot

    def _cloud(self, config, verb):
        pool = config["sherpa_pool"]
        if verb in self.clouds[pool].failing:
            raise ProviderError(f"{verb} is refused", refused=True)
        return pool, self.clouds[pool]

    async def status(self, config):
        pool, cloud = self._cloud(config, "status")
        with self._call("status"):
            self._launch()
            instances = tuple(self.instances_of(pool))
            sold_out = cloud.says_sold_out and cloud.unfilled > 0
            return Machines(len(instances) + cloud.unfilled, instances, sold_out=sold_out)

    async def resize(self, config, to, previous):
        pool, cloud = self._cloud(config, "resize")
        with self._call(f"resize {pool} {to}"):
            if to < len(self.instances_of(pool)):
                raise ProviderError("they have been launched by now", refused=True)
            cloud.unfilled = to - len(self.instances_of(pool))
            self._launch()

    async def remove(self, config, instances):
        pool, _ = self._cloud(config, "remove")
        assert {pool_of(instance) for instance in instances} == {pool}
        await super().remove(config, instances)


def pool_of(instance):
    return instance.rpartition("-")[0]


def movable(name, memory, number=1, **shape):
    """A service that a drain may pause."""
    return replace(work(name, 100, memory, number, **shape), disruptable=True)
