"""A fake pool whose nodes have GPUs of one model, and whose scheduler counts them."""

from msgspec.structs import replace

from tests.support.fake_pool import FakePool, work

T4 = "nvidia/gpu/Tesla T4"


def gpu_work(name, gpus=1, number=1, memory=100, **more):
    return work(name, 100, memory, number, devices=(("nvidia/gpu", gpus),), **more)


def gpus_in(devices):
    return sum(count for _, count in devices)


class DevicePool(FakePool):
    def __init__(self, world):
        super().__init__(world)
        self.gpus = 4  # of each new node
        self.delays = []  # for each of the next nodes, the seconds until its GPUs are healthy
        self.shows_unhealthy = False  # until then; otherwise it shows no GPUs at all
        self.refuses = self._lacks_gpus
        self._healthy_at = {}

    def _lacks_gpus(self, load, name):
        held = sum(gpus_in(each.devices) for each in self.allocations.values() if each.node == name)
        return gpus_in(load.shape.devices) > max(gpus_in(self.nodes[name].devices) - held, 0)

    def _join(self, instance, **more):
        devices = ((T4, self.gpus),) if self.gpus else ()
        fields = {"devices": devices}
        delay = self.delays.pop(0) if self.delays else 0
        if delay:
            self._healthy_at[self.name_of(instance)] = self.now() + delay
            fields = {"unhealthy_devices": devices if self.shows_unhealthy else ()}
        super()._join(instance, registered=self.now(), **fields | more)

    def _place(self, load, on, delay):
        super()._place(load, on, delay)
        if load.shape.devices:
            placed = next(reversed(self.allocations.values()))
            self.allocations[placed.id] = replace(placed, devices=((T4, gpus_in(load.shape.devices)),))

    def step(self):
        for name, at in list(self._healthy_at.items()):
            if self.now() >= at and name in self.nodes:
                del self._healthy_at[name]
                self.set(name, devices=((T4, self.gpus),), unhealthy_devices=())
        super().step()

    def queued(self):
        return sum(load.queued for load in self.work.values())
