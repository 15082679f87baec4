"""What holds for a group right now: its policy, its overrides and its snapshot."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

from msgspec import Struct

from sherpa_py.decide.census import Allocation, Answer, Census
from sherpa_py.decide.model import Override, Snapshot
from sherpa_py.engine.fleet import Fleet
from sherpa_py.engine.jobs import JobView
from sherpa_py.engine.settings import EngineSettings
from sherpa_py.nomad.model import unscalable
from sherpa_py.policy.model import GroupKey, Policy
from sherpa_py.policy.parse import Parsed, fitted
from sherpa_py.store.records import COMPLETED, GroupRecord
from sherpa_py.store.state import State
from sherpa_py.support.clock import SteadyClock

EVERYTHING = GroupKey("", "", "")  # a pause of all jobs; a pause of one job has "" as its group
FROM_META, FROM_API = "meta", "api"


class Source(Struct, frozen=True):
    parsed: Parsed = Parsed()
    origin: str | None = None
    shadows_meta: bool = False


class Facts:
    def __init__(self, settings: EngineSettings, fleet: Fleet, state: State, now: SteadyClock) -> None:
        self.settings = settings
        self.fleet = fleet
        self.state = state
        self.now = now
        self.ahead: dict[
            GroupKey, dict[float, float]
        ] = {}  # scalings stamped in the future, and when first seen

    def meta_policy(self, key: GroupKey) -> Parsed:
        view = self.fleet.jobs.get(key.job_key)
        found = view.meta_policies.get(key.group) if view and self.settings.meta_policies else None
        return found or Parsed()

    def source(self, key: GroupKey) -> Source:
        meta = self.meta_policy(key)
        stored = self.state.policies.get(key) if self.settings.api_policies else None
        if not stored:
            return Source(meta, FROM_META if meta.present else None)
        view = self.fleet.jobs.get(key.job_key)
        if view and (group := view.job.groups.get(key.group)):
            stored = fitted(stored, group.tasks, group.ports)
        return Source(stored, FROM_API, meta.present)

    def warnings(self, key: GroupKey) -> list[str]:
        view = self.fleet.jobs.get(key.job_key)
        group = view.job.groups.get(key.group) if view and self.settings.meta_policies else None
        misplaced = (*view.job.misplaced, *group.misplaced) if view and group else ()
        return [*self.source(key).parsed.warnings, *misplaced]

    def as_run(self, policy: Policy) -> Policy:
        return replace(policy, dry_run=True) if self.settings.dry_run else policy

    def pause(self, key: GroupKey) -> Override | None:
        """Of the pauses that cover the group, the one that lasts longest."""
        if not self.state.pauses:
            return None
        pauses = (self.state.pauses.get(scope) for scope in (key, key.job_key.group(""), EVERYTHING))
        lasting = [pause for pause in pauses if pause and pause.lasts(self.now())]
        return max(lasting, key=lambda pause: pause.until or inf, default=None)

    def pin(self, key: GroupKey) -> Override | None:
        pin = self.state.pins.get(key)
        return pin if pin and pin.lasts(self.now()) else None

    def last_scaled(self, key: GroupKey) -> float:
        """By our records or Nomad's. A time from the future counts from when it was first seen."""
        latest, view = self.state.latest.get(key), self.fleet.jobs.get(key.job_key)
        stamps = [latest.seconds if latest and latest.Status == COMPLETED else -inf]
        if view and (scaling := view.last_scaling(key.group)):
            stamps.append(scaling.time)
        if (now := self.now()) >= max(stamps) and key not in self.ahead:
            return max(stamps)
        seen = self.ahead.get(key, {})
        self.ahead[key] = seen = {t: at for t, at in seen.items() if t > now or t in stamps}
        return max(seen.setdefault(t, now) if t > now else seen.get(t, t) for t in stamps)

    def allocations(self, key: GroupKey) -> list[Allocation]:
        return [p.allocation for p in self.fleet.placements.get(key, {}).values() if p.allocation]

    def unscalable(self, key: GroupKey) -> str | None:
        view = self.fleet.jobs.get(key.job_key)
        return unscalable(view.job if view else None, key)

    async def snapshot(
        self,
        view: JobView,
        key: GroupKey,
        census: Census,
        queries: Mapping[str, Answer],
    ) -> Snapshot:
        """Asks Nomad only when something is amiss. Raises NomadError."""
        nomad, group = self.fleet.nomad, view.job.groups[key.group]
        deployment = self.fleet.deployment(view)
        failed = view.failed(deployment)
        failed_release = False
        if failed or deployment is None:
            whole_job = [a for name in view.job.groups for a in self.allocations(key.job_key.group(name))]
            failed_release = await view.failed_release(nomad, deployment, whole_job, self.now())
        shortage, disconnected = None, 0
        if (missing := group.count - len(census.allocations)) > 0:
            was_short = bool(self.state.groups.get(key, GroupRecord()).kept.unplaced)
            disconnected = sum(p.disconnected for p in self.fleet.placements.get(key, {}).values())
            shortage = await view.shortage(nomad, deployment, key.group, missing, was_short, disconnected)
        if (shortage or failed) and view.scalings is None:
            await view.read_scalings(nomad)
        return Snapshot(
            count=group.count,
            census=census,
            queries=queries,
            last_scaled=self.last_scaled(key),
            last_scaling=view.last_scaling(key.group),
            submitted_at=view.job.submitted_at,
            job_created=view.job.create_index,
            disconnected=disconnected,
            deploying=view.deploying(deployment),
            deployment_failed=failed and view.made_by_us,
            failed_release=failed_release,
            shortage=shortage,
            native_bounds=group.native_bounds,
            job_ceiling=self.fleet.ceiling(view, key.group),
            clock_jump=self.now.jump,
            pause=self.pause(key),
            pin=self.pin(key),
        )
