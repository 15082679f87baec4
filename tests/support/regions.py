"""Federated regions in virtual time. tests/slow/test_regions.py holds their replies to real ones."""

import asyncio
from collections import Counter

from devcluster.jobs import NO_DEPLOYMENTS, group, job
from sherpa_py.kinds.group.decide.federation import Counts
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.regions import PeerJob
from sherpa_py.support.tasks import CALL_TIMEOUT
from tests.support.fake_nomad import FakeNomad, use
from tests.support.virtual import World, standard


class CrampedNomad(FakeNomad):
    """Places only as many allocations of a group as there is `room` for."""

    room = 1000

    def place(self, job, group, index, age=0):
        return super().place(job, group, index, age) if index < self.room else None

    def make_room(self):
        self.room = 1000
        for registered in self.registered.values():
            for name, wanted in registered.groups.items():
                for index in range(len(self.of(registered.key, name)), wanted.count):
                    self.place(registered, name, index)

    async def placement_failures(self, key):
        return True, {
            name: "no room" for name, g in self.registered[key].groups.items() if g.count > self.room
        }


class Region(World):
    """A region with its own Sherpa. It also stands in for that Sherpa's RegionCalls."""

    def __init__(self, name, federation, logs):
        super().__init__(logs)
        self.name, self.federation = name, federation
        self.nomad = CrampedNomad(self.now)
        self.nomad.usage = lambda allocation: use(0, 5)  # so the count is at its floor
        self.regions = _Calls(self)
        self.fate = "up"  # as others find it; or "killed", "frozen" or "forbidden"

    def deploy(self, count, name="shop", stop=False, **keys):
        quick = {"cooldown": 0, "scale_in_delay": 0, "scale_in_count": 100, "warmup": 0}
        listed = {"min_count": count, "max_count": 50, "regions": "east=2, west=1, north=3"}
        web = group("web", count, standard(**quick | listed | keys), Update=NO_DEPLOYMENTS)
        return self.nomad.run(job(name, web, Region=self.name, Stop=stop))

    def become(self, fate):
        self.fate, self.nomad.down = fate, fate in ("killed", "frozen")

    def peers(self):
        return {s.labels["peer"]: s.labels["state"] for s in self.series() if s.name == "sherpa_group_peer"}


class _Calls:
    def __init__(self, home):
        self._home = home
        self.made = Counter()

    def close(self):
        pass

    async def _reach(self, name, call):
        self.made[name, call] += 1
        await asyncio.sleep(0.01)
        region = self._home.federation[name]
        fates = (self._home.fate, region.fate)
        if "frozen" in fates:
            await asyncio.sleep(CALL_TIMEOUT)
            raise NomadError("no answer in time")
        if "killed" in fates:
            raise NomadError("Nomad answered 500: rpc error: connection refused", 500)
        if region.fate == "forbidden" and region is not self._home:
            raise NomadError("Nomad answered 403: Permission denied", 403)
        return region.nomad

    async def regions(self):
        await self._reach(self._home.name, "regions")
        return list(self._home.federation)

    async def check_home(self, key):
        await self._reach(self._home.name, "check")

    async def jobs(self, region, namespace, prefix):
        nomad = await self._reach(region, "jobs")
        listed = [j for key, j in nomad.registered.items() if key.namespace == namespace]
        return [PeerJob(j.key.job, j.stopped, j.modify_index) for j in listed if j.key.job.startswith(prefix)]

    async def counts(self, region, key):
        nomad = await self._reach(region, "counts")
        counts = {}
        for name, wanted in nomad.registered[key].groups.items():
            placed = nomad.of(key, name)
            counts[name] = Counts(
                wanted.count, len(placed), sum(a["ClientStatus"] == "running" for a in placed)
            )
        return counts
