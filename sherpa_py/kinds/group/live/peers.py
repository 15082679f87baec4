"""Watches the other regions that groups name, and publishes what it last saw.

An evaluation only reads that, so a hung peer delays nothing. Each region has at most one call under way,
however many groups name it: a list for each namespace, and then the counts of the jobs that have changed.
A peer's silence counts only up to the last moment at which our own Nomad is known to have answered.
"""

import asyncio
from collections.abc import Collection, Mapping
from math import inf
from os.path import commonprefix

from sherpa_py.kinds.group.decide.federation import (
    Blind,
    Counts,
    Federation,
    Gone,
    Refused,
    Sighting,
    Silence,
)
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.regions import PeerJob, RegionCalls
from sherpa_py.policy.jobs import Job
from sherpa_py.support.tasks import Clock, wait_for
from sherpa_py.support.text import did_you_mean, quoted

PROBES_EACH_INTERVAL = 3  # a loss then shows within `lost_after` and two intervals
LONGEST_PERIOD = 5
SLOW_ANSWER = 2  # seconds


def unknown_region(name: str, known: Collection[str]) -> str:
    return f"Nomad knows of no live server in it{did_you_mean(name, known, 0.6)}"


def _is_refusal(error: NomadError) -> bool:
    """Whether the region answered, and would give the same answer again."""
    if error.status is None:
        return False
    return error.status < 500 and error.status not in (408, 429)


class Probe:
    """What was last seen of the jobs in one other region, and since when that has not answered."""

    def __init__(self, name: str, calls: RegionCalls, now: Clock) -> None:
        self.name = name
        self._calls = calls
        self._now = now
        self.unanswered_since: float | None = None
        self.failure = ""
        self.silent_until: float | None = None  # the last time that our own Nomad confirmed its silence
        self.has_answered = False
        self._listed: dict[JobKey, PeerJob] = {}
        self._seen: dict[JobKey, Mapping[str, Counts] | Gone | Refused] = {}

    def latest(self, key: TargetKey) -> Counts | Gone | Refused | None:
        seen = self._seen.get(key.job_key)
        if isinstance(seen, Mapping):
            return seen.get(key.group) or Gone(f"its job has no group {quoted(key.group)}")
        return seen

    def fail(self, cause: str) -> None:
        self._ask()
        self.failure = cause

    def forget(self) -> None:
        """What was seen before a gap says nothing of the time after it."""
        self._listed = {}
        self._seen = {}

    def _ask(self) -> None:
        if self.unanswered_since is None:
            self.unanswered_since = self._now()

    def _answered(self) -> None:
        if self.silent_until is not None:
            self.forget()
        self.unanswered_since = None
        self.silent_until = None
        self.failure = ""
        self.has_answered = True

    async def read(self, jobs: Collection[JobKey]) -> None:
        self._seen = {key: seen for key, seen in self._seen.items() if key in jobs}
        self._listed = {key: stub for key, stub in self._listed.items() if key in jobs}
        try:
            for namespace in sorted({key.namespace for key in jobs}):
                await self._read_namespace(namespace, [key for key in jobs if key.namespace == namespace])
        except NomadError as error:
            self.fail(str(error))

    async def _read_namespace(self, namespace: str, jobs: list[JobKey]) -> None:
        self._ask()
        prefix = commonprefix([key.job for key in jobs])  # noqa: RUF071 (these are IDs, not paths)
        try:
            stubs = await self._calls.jobs(self.name, namespace, prefix)
        except NomadError as error:
            if not _is_refusal(error):
                raise
            self._answered()
            self._seen |= dict.fromkeys(jobs, Refused(str(error)))
            return
        self._answered()
        listed = {stub.ID: stub for stub in stubs}
        for key in jobs:
            stub = listed.get(key.job)
            seen = self._seen.get(key)
            all_ran = isinstance(seen, Mapping) and all(
                group.running == group.count for group in seen.values()
            )
            if not stub:
                self._seen[key] = Gone(f"it has no job {quoted(key.job)} in {quoted(key.namespace)}")
            elif stub.Stop:
                self._seen[key] = Gone("its job is stopped")
            elif not all_ran or stub != self._listed.get(key):
                await self._read_job(key, stub)

    async def _read_job(self, key: JobKey, stub: PeerJob) -> None:
        self._ask()
        try:
            counts = await self._calls.counts(self.name, key)
        except NomadError as error:
            if error.status is None:
                raise
            # Whether the job or the region has gone is for the next list to tell; other jobs get their turn.
            if _is_refusal(error) and error.status != 404:
                self._answered()
                self._seen[key] = Refused(str(error))
            return
        self._answered()
        self._seen[key] = counts
        self._listed[key] = stub


class Peers:
    """Keeps a probe going for each region that some group's policy names."""

    def __init__(self, calls: RegionCalls, interval: float, now: Clock) -> None:
        self._calls = calls
        self._now = now
        self._period = min(interval / PROBES_EACH_INTERVAL, LONGEST_PERIOD)
        self._named: dict[TargetKey, tuple[str, ...]] = {}
        self._probes: dict[str, Probe] = {}
        self._wanted = asyncio.Event()
        self._home_failure: str | None = None
        self._home_failed_at = -inf

    def update(self, key: TargetKey, spec: GroupSpec | None, job: Job | None) -> None:
        """Is told a group's running policy."""
        names = spec.regions.weights if spec and spec.regions else ()
        if not job or job.region not in names:
            self._named.pop(key, None)
            return
        if not self._named:
            self._wanted.set()
        self._named[key] = tuple(name for name in names if name != job.region)

    def of(self, key: TargetKey, spec: GroupSpec, home: str) -> Federation | None:
        if not spec.regions:
            return None
        names = (name for name in spec.regions.weights if name != home)
        return Federation(home, {name: self._sighting(key, self._probes.get(name)) for name in names})

    def _sighting(self, key: TargetKey, probe: Probe | None) -> Sighting:
        if self._home_failure:
            return Blind(self._home_failure)
        if not probe:
            return None
        latest = probe.latest(key)
        if probe.silent_until is None or probe.unanswered_since is None:
            return latest
        return Silence(
            probe.failure or "no answer in time",
            max(probe.unanswered_since, self._home_failed_at),
            probe.silent_until,
            latest if isinstance(latest, Counts) else None,
            unbroken=not probe.has_answered and self._home_failed_at == -inf,
        )

    async def run(self) -> None:
        reads: dict[str, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._wanted.clear()
                    jobs = self._jobs_by_region()
                    to_read = await self._live_probes() if jobs else []
                    reads = {name: read for name, read in reads.items() if not read.done()}
                    for probe in to_read:
                        name = probe.name
                        if name not in reads:
                            reads[name] = tasks.create_task(probe.read(jobs[name]), name=f"region {name}")
                    if self._named:
                        await wait_for(self._wanted, self._period)
                    else:
                        await self._wanted.wait()
        finally:
            self._calls.close()

    async def _live_probes(self) -> list[Probe]:
        """Those of the regions that our own Nomad knows. So a misspelt name costs no call."""
        live = await self._look_home()
        if live is None:
            return []
        for name, probe in self._probes.items():
            if name not in live:
                probe.fail(unknown_region(name, () if probe.has_answered else live))
        return [probe for name, probe in self._probes.items() if name in live]

    def _jobs_by_region(self) -> dict[str, set[JobKey]]:
        jobs: dict[str, set[JobKey]] = {}
        for key, names in self._named.items():
            for name in names:
                jobs.setdefault(name, set()).add(key.job_key)
        self._probes = {name: self._probes.get(name) or Probe(name, self._calls, self._now) for name in jobs}
        return jobs

    async def _look_home(self) -> list[str] | None:
        """The live regions, unless our own Nomad fails. Its answer confirms the peers' silence."""
        began = self._now()
        job = next(iter(self._named)).job_key
        silent: dict[Probe, float] = {}  # and since when
        for probe in self._probes.values():
            since = probe.unanswered_since
            if since is None:
                continue
            if probe.failure or began - since >= SLOW_ANSWER:
                silent[probe] = since
        try:
            live = await self._calls.regions()
            if silent or self._home_failure:
                await self._calls.check_home(job)
        except NomadError as error:
            self._home_failure = str(error)
            for probe in self._probes.values():
                probe.forget()
            return None
        if self._home_failure or self._now() - began > max(self._period, SLOW_ANSWER):
            # Calls to peers pass through our own Nomad, so its stall would pass for theirs.
            self._home_failure = None
            self._home_failed_at = self._now()
            return live
        for probe, since in silent.items():
            if probe.unanswered_since == since:
                probe.silent_until = began
        return live
