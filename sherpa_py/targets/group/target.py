"""A task group as a target.

Observing reads the fleet in memory, and asks Nomad only when something is amiss. A write names the job's
modify index, so of calls that were decided on one version of the job, at most one lands.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from sherpa_py.decide.group.boots import Boots
from sherpa_py.decide.group.census import Census, take_census
from sherpa_py.decide.group.decision import decide
from sherpa_py.decide.group.figures import figures
from sherpa_py.decide.group.observation import GroupObservation
from sherpa_py.decide.model import StoredState
from sherpa_py.decide.readings import Unknown
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Spec
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.model import EVERYTHING, GroupKey, JobKey
from sherpa_py.policy.resolver import Resolved, Resolver
from sherpa_py.store.records import FROM_AUTOSCALER, GroupRecord, Intent
from sherpa_py.support.tasks import Clock
from sherpa_py.support.text import quoted
from sherpa_py.targets.base import BlockedError, ConflictError, Outcome, Revision
from sherpa_py.targets.group.drain import Drainer, Drains
from sherpa_py.targets.group.fleet import Fleet
from sherpa_py.targets.group.jobs import JobView
from sherpa_py.targets.group.overflow import Overflow
from sherpa_py.targets.group.peers import Peers
from sherpa_py.targets.group.rivals import Ours, Rivals
from sherpa_py.targets.group.rotation import Rotation
from sherpa_py.targets.group.sampler import Sampler
from sherpa_py.targets.group.supersede import Superseder

PLACED_WITHIN = 10  # seconds


@dataclass(frozen=True)
class Groups:
    """Every task group in the watched namespaces, and what they share."""

    fleet: Fleet
    resolver: Resolver
    sampler: Sampler
    drainer: Drainer
    overflow: Overflow
    peers: Peers
    now: Clock
    ours: Ours = lambda key, event_id: True

    @property
    def loaded(self) -> bool:
        return self.fleet.loaded

    def target(self, key: GroupKey, record: GroupRecord) -> "GroupTarget":
        return GroupTarget(key, self, Drains(key, self.drainer, record))

    def watches(self, key: GroupKey) -> bool:
        return not key.is_pool and self.fleet.nomad.settings.watches(key.namespace)

    def keys(self, job: JobKey | None) -> Iterable[GroupKey]:
        if self.fleet.nomad.settings.by_policies and job not in self.fleet.jobs:
            self.fleet.expect({key.job_key for key in self.resolver.keys(()) if self.watches(key)})
        if job is None:
            return filter(self.watches, self.resolver.keys(view.job for view in self.fleet.jobs.values()))
        return map(job.group, self.fleet.jobs[job].job.groups if job in self.fleet.jobs else ())

    async def finish(self) -> None:
        """A group's writes all end within `apply`."""

    def problems(self) -> list[str]:
        jobs = (view.job for view in self.fleet.jobs.values())
        of_policies = self.resolver.problems() + self.resolver.hints(jobs)
        if self.fleet.failure:
            return [self.fleet.failure, *of_policies]
        unreadable = self.fleet.unreadable.items()
        return of_policies + [
            f"the job {quoted(k.job)} in {quoted(k.namespace)} can't be read: {why}" for k, why in unreadable
        ]


class GroupTarget:
    decide = staticmethod(decide)
    heavy = watched = False

    def __init__(self, key: GroupKey, kind: Groups, drains: Drains) -> None:
        self.key, self._job, self._drains = key, key.job_key, drains
        self._fleet, self._resolver, self._sampler = kind.fleet, kind.resolver, kind.sampler
        self._overflow, self._peers, self._now = kind.overflow, kind.peers, kind.now
        self._rotation = Rotation(key, kind.sampler)
        self._needs_stats = False
        self._silent_since: Mapping[str, float] = {}
        self._rivals = Rivals(kind.ours)
        self._boots, self._superseder = Boots(), Superseder(kind.fleet.nomad)
        kind.overflow.update(key, self.policy().running)

    def policy(self) -> Resolved:
        return self._resolver.resolve(self.key, self._fleet.job(self._job))

    def revision(self) -> Revision | Unknown | None:
        if self._fleet.has_unread(self._job):
            return Unknown(self._fleet.failure or self._fleet.unreadable.get(self._job, ""))
        return self._revision(self._fleet.jobs.get(self._job))

    def _revision(self, view: JobView | None) -> Revision | None:
        group = view.job.groups.get(self.key.group) if view else None
        return Revision(group.count, view.job.modify_index, view.job.version) if view and group else None

    async def collect(self, spec: Spec | None, stored: StoredState) -> None:
        self._overflow.update(self.key, spec)
        self._peers.update(self.key, spec, self._fleet.job(self._job))
        allocations = self._fleet.allocations(self.key)
        self._needs_stats = bool(spec and spec.needs_stats)
        interval = (spec and spec.interval) or self._fleet.interval
        self._sampler.budget.claim(EVERYTHING, self._fleet.unloaded())
        await self._rotation.read(allocations if self._needs_stats else (), interval, self.watched)
        if spec and stored.waiting:
            await self._drains.ask_again([a for a in allocations if a.id in stored.waiting])

    async def sample_all(self) -> None:
        if self._needs_stats:
            await self._rotation.read_all(self._fleet.allocations(self.key))

    async def sample_again(self) -> None:
        await self._rotation.read_again(self._fleet.allocations(self.key))

    def close(self) -> None:
        self._rotation.close()

    def _census(self, spec: Spec) -> Census:
        known = (self._rotation.samples, self._silent_since, self._now(), self._boots)
        census, silent_since = take_census(spec, self._fleet.allocations(self.key), *known)
        if self._rotation.drop_outdated(census):
            return self._census(spec)
        self._silent_since, self._boots = silent_since, census.boots
        return census

    async def observe(self, spec: Spec, stored: StoredState) -> GroupObservation:
        fleet, nomad, key = self._fleet, self._fleet.nomad, self.key
        view = fleet.jobs[self._job]
        group, deployment = view.job.groups[key.group], fleet.deployment(view)
        census = self._census(spec)
        failed, failed_release, shortage, disconnected = view.failed(deployment), False, None, 0
        with _asking_nomad():
            if failed or deployment is None:
                whole_job = [a for name in view.job.groups for a in fleet.allocations(self._job.group(name))]
                failed_release = await view.failed_release(nomad, deployment, whole_job, self._now())
            if (missing := group.count - len(census.allocations)) > 0:
                disconnected = fleet.disconnected(key)
                was_short = bool(stored.unplaced)
                shortage = await view.shortage(nomad, deployment, key.group, missing, was_short, disconnected)
            changed = stored.count is not None and stored.submitted_at != view.job.submitted_at
            if view.scalings is None and (changed or shortage or failed):
                await view.read_scalings(nomad)
            supersedable = await self._superseder.look(view, deployment, spec.supersedes)
        scaling, deploying = view.last_scaling(key.group), view.deploying(deployment)
        policy_file, policy_doubt = self._resolver.file_of(key, view.job, stored.policy_file)
        finished = 0
        # The places of a new version are empty too, until Nomad has filled them.
        if view.job.type == "batch" and not shortage and self._now() - view.job.submitted_at > PLACED_WITHIN:
            finished = max(missing - disconnected, 0)
        return GroupObservation(
            count=group.count - finished,
            finished=finished,
            limits=fleet.limits(view, key.group),
            scaled_at=scaling.time if scaling else -inf,
            scaled_out=bool(scaling and scaling.out),
            deploying=deploying,
            census=census,
            figures=figures(spec, census, self._rotation.samples) if spec.figures else {},
            coverage=self._rotation.coverage(spec, census),
            last_scaling=scaling,
            submitted_at=view.job.submitted_at,
            job_created=view.job.create_index,
            disconnected=disconnected,
            deployment_failed=failed and view.made_by_us,
            failed_release=failed_release,
            shortage=shortage,
            rival=self._rivals.latest(view, self._now()),
            overflow=self._overflow.into(key, stored),
            overflow_problem=self._overflow.problem(key, locked=bool(shortage and deploying)),
            drained=self._drains.idle,
            federation=self._peers.of(key, spec, view.job.region),
            supersedable=supersedable and not shortage,
            supersede_problem=self._superseder.problem,
            policy_file=policy_file,
            policy_doubt=policy_doubt,
        )

    async def refresh(self) -> Revision | None:
        with _asking_nomad():
            return self._revision(await self._fleet.refresh(self._job))

    async def apply(self, event_id: str, intent: Intent, message: str, guard: Callable[[], None]) -> str:
        try:
            if intent.source == FROM_AUTOSCALER and intent.count > intent.previous:
                await self._superseder.end(guard)
            return await self._fleet.nomad.scale(
                self.key, intent.count, intent.job_modify_index, event_id, message, intent.meta, guard
            )
        except NomadError as error:
            if limit := error.job_max_count:
                self._fleet.learn_limit(limit)
            # A count that was too high already can't be planned around, so that is a failure like any other.
            if error.conflict or (limit and intent.count > intent.previous):
                raise ConflictError(Reason.DEPLOYING, str(error)) from None
            reason = Reason.NOMAD_FAILED if error.refused else Reason.UNSETTLED
            raise BlockedError(Reason.DEPLOYING if error.deploying else reason, str(error)) from None
        finally:
            self._fleet.want(self._job)

    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        with _asking_nomad():
            view = await self._fleet.refresh(self._job)
            scalings = (view.scalings or {}) if view else {}
            if landed := next((s for s in scalings.get(self.key.group, ()) if s.event_id == event_id), None):
                return Outcome(landed.time, landed.eval_id)
            if view and view.job.modify_index == intent.job_modify_index:
                return None
            # Nomad writes the job and then the event, and can be stopped in between.
            now = self._revision(view)
            as_sent = now and (now.count, now.version) == (intent.count, intent.job_version + 1)
            if view and as_sent and not view.made_by_scaling(scalings):
                releases = await self._fleet.nomad.releases(self._job)
                # A release can happen to carry the same count.
                if any(release.version == view.job.version and release.scaled for release in releases):
                    return Outcome(view.job.submitted_at)
        return Outcome(intent.time, error="the call never reached Nomad")

    def stand_down(self, stored: StoredState, for_good: bool) -> StoredState:
        if not for_good:
            return replace(stored, waiting={})
        policy = self.policy()
        if not policy.parsed.faults or policy.unscalable:
            return StoredState(policy_file=stored.policy_file if policy.origin else None)
        # A mistake is soon mended. The release that brought it may have lowered the count, and a file that
        # is being written may be invalid at one moment and lack the policy at the next.
        return StoredState(
            count=stored.count,
            submitted_at=stored.submitted_at,
            job_created=stored.job_created,
            lowered_from=stored.lowered_from,
            lowered_at=stored.lowered_at,
            policy_file=stored.policy_file,
        )

    async def follow(self, record: GroupRecord) -> None:
        await self._drains.follow(record, self._fleet.allocations(self.key))


@contextmanager
def _asking_nomad() -> Iterator[None]:
    try:
        yield
    except NomadError as error:
        raise BlockedError(Reason.NOMAD_FAILED, str(error)) from None
