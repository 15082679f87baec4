"""One version of a job, with the further facts that are fetched only when a decision needs them."""

import asyncio
from collections.abc import Sequence
from math import inf

from sherpa_py.model.allocations import STARTING_LIMIT, Allocation, Phase, Scaling, Shortage
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import Deployment
from sherpa_py.policy.jobs import Job
from sherpa_py.support.tasks import monotonic

# A new version's deployment and its scaling event both appear a moment after the version itself.
SETTLES_IN = 2
SHORTAGE_FRESH_FOR = 15
GIVEN_UP = "the deployment has failed, so Nomad waits for a new job version"


class JobView:
    def __init__(self, job: Job, ticket: int, new: bool) -> None:
        self.job = job
        self.ticket = ticket  # orders fetches that overlap
        self.scalings: dict[str, list[Scaling]] | None = None
        self._seen_at = monotonic() if new else -inf
        self._versions: dict[str, int | None] = {}
        self._shortages: dict[str, tuple[object, float, Shortage | None]] = {}

    @property
    def _just_made(self) -> bool:
        return monotonic() - self._seen_at < SETTLES_IN

    async def read_scalings(self, nomad: NomadCalls) -> None:
        scalings = await nomad.scalings(self.job.key)
        if self._just_made and not self.made_by_scaling(scalings):
            await asyncio.sleep(0.5)
            scalings = await nomad.scalings(self.job.key)
        self.scalings = scalings

    def made_by_scaling(self, scalings: dict[str, list[Scaling]]) -> bool:
        return any(events and events[0].time >= self.job.submitted_at for events in scalings.values())

    @property
    def made_by_us(self) -> bool:
        """Whether this version came from our own scale call, for any of its groups."""
        latest = filter(None, map(self.last_scaling, self.job.groups))
        return any(scaling.event_id and scaling.time >= self.job.submitted_at for scaling in latest)

    def last_scaling(self, group: str) -> Scaling | None:
        return next(iter((self.scalings or {}).get(group, ())), None)

    def deploying(self, deployment: Deployment | None) -> bool:
        if deployment and (deployment.active or deployment.job_version >= self.job.version):
            return deployment.active
        # Nomad makes none for a version that runs nothing.
        has_work = any(group.count for group in self.job.groups.values())
        return self.job.uses_deployments and has_work and self._just_made

    def failed(self, deployment: Deployment | None) -> bool:
        """Whether this version's deployment failed. Nomad then places nothing until the next version."""
        return bool(
            deployment and deployment.status == "failed" and deployment.job_version == self.job.version
        )

    async def version_left_running(
        self, nomad: NomadCalls, deployment: Deployment | None, allocations: Sequence[Allocation], now: float
    ) -> int | None:
        """The oldest version that still runs, if a rollout stopped half way. Any scale call would restart it.

        A scale call moves every allocation to the new version in place, so it leaves no older ones.
        """
        running = [a for a in allocations if a.phase is Phase.RUNNING]
        if self.failed(deployment):
            # A failed deployment updates nothing more, so these versions stay true.
            if any(allocation.id not in self._versions for allocation in running):
                versions = await nomad.job_versions_of_allocations(self.job.key)
                self._versions = dict.fromkeys(a.id for a in running) | versions
            known = [self._versions.get(allocation.id) for allocation in running]
        elif not deployment and self.job.uses_deployments and now - self.job.submitted_at > STARTING_LIMIT:
            # Nomad forgets a failed deployment after a while; the older allocations remain.
            known = [allocation.job_version for allocation in running]
        else:
            return None
        older = [version for version in known if version is not None and version < self.job.version]
        return min(older, default=None)

    async def shortage(
        self,
        nomad: NomadCalls,
        deployment: Deployment | None,
        group: str,
        missing: int,
        was_short: bool,
        disconnected: int = 0,
    ) -> Shortage | None:
        """Whether the group's missing allocations lack room, as opposed to being about to be placed."""
        situation = (missing, disconnected, deployment)
        asked_about, expires, shortage = self._shortages.get(group, (None, 0, None))
        if asked_about != situation or monotonic() > expires:
            blocked, why = await nomad.placement_failures(self.job.key)
            shortage = None
            if self.failed(deployment):
                # No new version would fill a place that an allocation on a disconnected node holds.
                cause = "; ".join(filter(None, (why.get(group), GIVEN_UP)))
                shortage = Shortage(missing - disconnected, cause) if missing > disconnected else None
            # While Nomad tries again, no evaluation is blocked. That moment must not end the shortage.
            elif (blocked or was_short) and group in why:
                shortage = Shortage(missing, why[group])
            fresh_for = SHORTAGE_FRESH_FOR if shortage or disconnected else 0
            self._shortages[group] = (situation, monotonic() + fresh_for, shortage)
        return shortage
