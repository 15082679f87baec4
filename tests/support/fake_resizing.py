"""The calls that resize a job, on a FakeNomad. tests/slow/test_resize_calls.py makes them on a real agent."""

import uuid

from msgspec.structs import replace

from sherpa_py.nomad.plans import Planned
from sherpa_py.nomad.resizing import SizesAt
from sherpa_py.nomad.whole_job import JobChangedError


class FakeResizing:
    def __init__(self, nomad):
        self.registrations = []  # the resizes of each that landed
        self.before_register = lambda: None  # may raise
        self.after_register = lambda: None  # likewise
        self._nomad = nomad
        self._versions = {}
        self._deployments = {}
        publish = nomad._publish

        def remember_and_publish(change):
            for key, job in nomad.registered.items():
                self._versions[key, job.version] = job
            for key, deployment in nomad.deploys.items():
                self._deployments[key, deployment.job_version] = deployment
            publish(change)

        nomad._publish = remember_and_publish
        nomad.resizing = self
        nomad.sized = True

    async def oversubscribes(self):
        await self._nomad._call("scheduler")
        return self._nomad.oversubscribes

    async def plan(self, job, modify_index, resizes):
        await self._nomad._call("plan")
        return Planned([f"{len(resizes)} changes"], [])

    async def register(self, job, modify_index, resizes, guard):
        await self._nomad._call("register")
        guard()
        self.before_register()
        known = self._nomad.registered[job]
        if known.modify_index != modify_index:
            raise JobChangedError
        groups = dict(known.groups)
        for resize in resizes:
            group = groups[resize.group]
            assert group.sizes[resize.task] == resize.before
            groups[resize.group] = replace(group, sizes={**group.sizes, resize.task: resize.after})
        self._nomad._commit(replace(known, groups=groups))
        self.registrations.append(tuple(resizes))
        self.after_register()
        return str(uuid.uuid4())

    async def sizes_at(self, job, version):
        await self._nomad._call("versions")
        known = self._versions.get((job, version))
        if not known:
            return None
        sizes = {
            (name, task): size for name, group in known.groups.items() for task, size in group.sizes.items()
        }
        return SizesAt(known.submitted_at, sizes)

    async def deployments(self, job):
        await self._nomad._call("job_deployments")
        return [deployment for (key, _), deployment in self._deployments.items() if key == job]
