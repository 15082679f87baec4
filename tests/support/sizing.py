"""The whole engine with sizes on, at an interval that lets days pass quickly."""

from msgspec import json

from devcluster.jobs import group, job, task
from sherpa_py.control import resize_requests
from sherpa_py.control.commands import NOBODY
from sherpa_py.kinds.size.decide.rows import Prices
from sherpa_py.kinds.size.decide.spec import sizes_key
from sherpa_py.kinds.size.decide.usage import UsageModel
from sherpa_py.kinds.size.live.models import GroupUse
from sherpa_py.model.keys import JobKey
from tests.support.fake_nomad import using
from tests.support.fake_resizing import FakeResizing

INTERVAL = 60
HOUR = 3600
DAY = 24 * HOUR
SHOP = JobKey("default", "shop")
SHOP_SIZES = sizes_key(SHOP)


def resize(mode, **keys):
    return {"sherpa_resize": mode, **{f"sherpa_resize_{name}": str(value) for name, value in keys.items()}}


class Sizing:
    """Unless a test says otherwise, a task reserves 1000 MHz and 1000 MiB, and uses a tenth of each."""

    def __init__(self, world):
        self.world = world
        self.nomad = world.nomad
        self.resizing = FakeResizing(world.nomad)
        self.registrations = self.resizing.registrations
        self.use(100, 100)

    def use(self, mhz, mib):
        self.nomad.usage = lambda _: using(mhz, mib)

    def run(self, meta=None, count=2, name="shop", cpu=1000, memory=1000, age=HOUR, **more):
        spec = job(name, group("web", count, meta, [task(cpu=cpu, memory=memory)]), **more)
        return self.nomad.run(spec, age=age)

    async def run_watched(self, meta=None, **more):
        """Runs a job of which the store has two days of history, which saves living through them."""
        model = UsageModel()
        for age in range(2 * DAY, 0, -900):
            model.add(self.world.now() - age, 100, 100)
        await self.world.store.write({"ext/sizes/default/shop/web": json.encode(GroupUse({"app": model}))})
        self.run(meta, age=2 * DAY, **more)

    async def run_for(self, seconds, **settings):
        await self.world.run_for(seconds, **{"sizes": True, "interval": INTERVAL, **settings})

    async def change_leader(self):
        await self.world.stop()
        await self.run_for(1)

    async def listed(self):
        return await resize_requests.sizes_of(self.world.term).listing.of_namespaces(bool, Prices(None, None))

    async def row(self, name="shop"):
        return next(row for row in (await self.listed()).Tasks if row.Job == name)

    def size(self, key=SHOP):
        return self.nomad.registered[key].groups["web"].sizes["app"]

    def kill(self, key=SHOP):
        self.nomad.kill(self.nomad.of(key)[0])

    async def plan(self, provisional=False):
        return await resize_requests.plan(self.world.term, SHOP, provisional)

    async def apply(self, plan=None, provisional=False):
        plan = plan or await self.plan(provisional)
        term = self.world.term
        return await resize_requests.ApplyRequest(
            term, SHOP, plan.JobModifyIndex, plan.Changes, provisional, NOBODY
        ).apply()

    def events(self):
        return sorted(self.world.term.store.events.values(), key=lambda event: event.Time)
