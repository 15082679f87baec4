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
    return error.status is not None and error.status < 500 and error.status not in (408, 429)


class Probe:
    """One region."""

    def __init__(self, name: str, calls: RegionCalls, now: Clock) -> None:
        self.name, self._calls, self._now = name, calls, now
        self.unanswered_since: float | None = None
        self.failure = ""
        self.silent_until: float | None = None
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
        self._listed, self._seen = {}, {}

    def _ask(self) -> None:
        if self.unanswered_since is None:
            self.unanswered_since = self._now()

    def _answered(self) -> None:
        if self.silent_until is not None:
            self.forget()
        self.unanswered_since, self.silent_until, self.failure, self.has_answered = None, None, "", True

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
            stub, seen = listed.get(key.job), self._seen.get(key)
            whole = isinstance(seen, Mapping) and all(c.running == c.count for c in seen.values())
            if not stub:
                self._seen[key] = Gone(f"it has no job {quoted(key.job)} in {quoted(key.namespace)}")
            elif stub.Stop:
                self._seen[key] = Gone("its job is stopped")
            elif not whole or stub != self._listed.get(key):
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
        self._seen[key], self._listed[key] = counts, stub


class Peers:
    def __init__(self, calls: RegionCalls, interval: float, now: Clock) -> None:
        self._calls, self._now = calls, now
        self._period = min(interval / PROBES_EACH_INTERVAL, LONGEST_PERIOD)
        self._named: dict[TargetKey, tuple[str, ...]] = {}
        self._probes: dict[str, Probe] = {}
        self._wanted = asyncio.Event()
        self._home_failure: str | None = None
        self._home_failed_at = -inf

    def update(self, key: TargetKey, spec: GroupSpec | None, job: Job | None) -> None:
        if spec and spec.regions and job and job.region in spec.regions.weights:
            if not self._named:
                self._wanted.set()
            self._named[key] = tuple(name for name in spec.regions.weights if name != job.region)
        elif self._named:
            self._named.pop(key, None)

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
                    if jobs and (live := await self._look_home()) is not None:
                        reads = {name: read for name, read in reads.items() if not read.done()}
                        for name, probe in self._probes.items():
                            # So a misspelt name costs no call, however many there are.
                            if name not in live:
                                probe.fail(unknown_region(name, () if probe.has_answered else live))
                            elif name not in reads:
                                reads[name] = tasks.create_task(probe.read(jobs[name]), name=f"region {name}")
                    await (wait_for(self._wanted, self._period) if self._named else self._wanted.wait())
        finally:
            self._calls.close()

    def _jobs_by_region(self) -> dict[str, set[JobKey]]:
        jobs: dict[str, set[JobKey]] = {}
        for key, names in self._named.items():
            for name in names:
                jobs.setdefault(name, set()).add(key.job_key)
        self._probes = {name: self._probes.get(name) or Probe(name, self._calls, self._now) for name in jobs}
        return jobs

    async def _look_home(self) -> list[str] | None:
        """The live regions, unless our own Nomad fails. Its answer confirms the peers' silence."""
        began, job = self._now(), next(iter(self._named)).job_key
        silent = {
            probe: since
            for probe in self._probes.values()
            if (since := probe.unanswered_since) is not None
            and (probe.failure or began - since >= SLOW_ANSWER)
        }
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
            self._home_failure, self._home_failed_at = None, self._now()
            return live
        for probe, since in silent.items():
            if probe.unanswered_since == since:
                probe.silent_until = began
        return live
