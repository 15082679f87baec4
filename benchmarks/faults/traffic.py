"""Keeps a cluster's groups moving, registers releases, and copies Nomad's records before it drops them."""

import contextlib
import random
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import requests

from benchmarks.faults.checks import Completed, History, Rules, Scaling, Version, Violation, changes
from benchmarks.faults.cluster import Cluster
from benchmarks.faults.load import HIGH, LOW, TOTAL, Gauges, following_a_total, gauged_job, needing
from devcluster.nomad import RunningJob
from devcluster.process import wait_until

FLOOR = 1
CEILING = 4
STEP = 2  # so that every other step must be shortened to a bound
RELEASE_EVERY = 25


@dataclass(frozen=True)
class Service:
    groups: tuple[str, ...]
    cooldown: int
    deploys: bool
    ceiling: int = CEILING


NEEDY = "needy"
SERVICES = {
    "pair": Service(("web", "worker"), cooldown=6, deploys=True),
    # With no deployment in its way, only the index stops a late call.
    "bare": Service(("web",), cooldown=3, deploys=False),
    # Its cooldown outlasts a takeover.
    "slow": Service(("web",), cooldown=25, deploys=True),
    TOTAL: Service(("web",), cooldown=3, deploys=False),
    # It rests at its floor until a fault takes its dependency away.
    NEEDY: Service(("web",), cooldown=3, deploys=True, ceiling=FLOOR + 1),
}
QUICK = ("pair", "bare", TOTAL)
MOVING = (*QUICK, "slow")


class Traffic:
    def __init__(self, cluster: Cluster, gauges: Gauges, seed: str, dependency: Path) -> None:
        self.histories = {
            job: History(job, Rules(FLOOR, s.ceiling, s.cooldown)) for job, s in SERVICES.items()
        }
        self.violations: list[Violation] = []  # those that no history shows
        self.dependency = dependency
        self._cluster = cluster
        self._held_high = False
        self.gauges = gauges
        self._random = random.Random(seed)
        self._releases = 0
        self._turn_at: dict[str, float] = {}
        self._calm = threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """On leaving, the load goes steady. Nomad's records are still gathered by calling `gather`."""
        self.dependency.touch()
        for job in SERVICES:
            self.release(job)
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._calm.set()
            thread.join()
            self.gauges.levels.clear()

    @contextlib.contextmanager
    def held_high(self) -> Iterator[None]:
        self._held_high = True
        try:
            yield
        finally:
            self._held_high = False

    def counts(self, job: str) -> Mapping[str, int]:
        versions = self.histories[job].versions
        return versions[max(versions)].counts if versions else {}

    def release(self, job: str) -> None:
        service = SERVICES[job]
        with self._cluster.job_writes:
            self._releases += 1
            spec = gauged_job(
                job,
                {
                    name: self._random.randint(FLOOR, FLOOR if job == NEEDY else CEILING)
                    for name in service.groups
                },
                self._releases,
                service.deploys,
                min_count=FLOOR,
                max_count=service.ceiling,
                cooldown=service.cooldown,
                scale_out_count=STEP,
                scale_in_count=STEP,
                **(following_a_total() if job == TOTAL else {}),
            )
            if job == NEEDY:
                spec = needing(spec, self.dependency)
            self._cluster.nomad.run(spec, self._cluster.namespace)
            self.histories[job].releases.append(self._releases)

    def gather(self) -> None:
        """Nomad keeps six versions of a job, and twenty scaling events of a group."""
        for job, history in self.histories.items():
            running = RunningJob(self._cluster.nomad, self._cluster.namespace, job)
            history.versions = history.versions | {
                version["Version"]: Version(
                    version["SubmitTime"],
                    int(version["Meta"]["release"]),
                    {group["Name"]: group["Count"] for group in version["TaskGroups"]},
                )
                for version in running.get("/versions")["Versions"]
            }
            history.scalings = history.scalings | {
                event["Time"]: Scaling(
                    name, event["Meta"]["sherpa_event_id"], event["Meta"].get("reason", "")
                )
                for name, group in running.get("/scale")["TaskGroups"].items()
                for event in group["Events"] or ()
            }
            history.failed |= {
                d["JobVersion"] for d in running.get("/deployments") if d["Status"] == "failed"
            }

    def wait_for_steps(self, *jobs: str, every_group: bool = False, timeout: float) -> None:
        since = time.time_ns()

        def stepped(job: str) -> bool:
            groups = {change.group for change in changes(self.histories[job]) if change.time > since}
            return groups >= set(SERVICES[job].groups) if every_group else bool(groups)

        for job in jobs:
            wait_until(lambda job=job: stepped(job), f"{job} to be scaled again", timeout)  # type: ignore[misc]

    def completed(self, job: str) -> list[Completed]:
        found = []
        for key, event in self._cluster.events().items():
            of_job, _, group = key.partition("/")[2].partition(":")
            size = event["Details"]["Count"]
            direction = event["Details"]["Direction"]
            if of_job == job and event["Status"] == "Completed":
                found.append(
                    Completed(event["ID"], group, event["Time"], size if direction == "out" else -size)
                )
        return found

    def _run(self) -> None:
        while not self._calm.wait(1):
            with contextlib.suppress(requests.RequestException):  # Nomad is restarted now and then
                self.gather()
                self._move_the_load()
                if self._random.random() < 1 / RELEASE_EVERY:
                    self.release(self._random.choice(MOVING))

    def _move_the_load(self) -> None:
        """The load pushes a group to a bound, and often leans on it past the cooldown before it turns."""
        levels = self.gauges.levels
        now = time.monotonic()
        for job in MOVING:
            for group, count in self.counts(job).items():
                name = f"{job}:{group}"
                if self._held_high:
                    levels[name] = HIGH
                    continue
                high = levels.setdefault(name, self._random.choice((LOW, HIGH))) == HIGH
                if count < CEILING if high else count > FLOOR:
                    self._turn_at.pop(name, None)
                elif now >= self._turn_at.setdefault(name, now + self._random.uniform(0, 6)):
                    levels[name] = LOW if high else HIGH
