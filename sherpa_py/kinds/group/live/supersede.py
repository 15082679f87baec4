"""Ends the deployment of our own last step, so that a surge need not wait for it.

Failing a deployment leaves its allocations running. But with `auto_revert` Nomad then goes back to the latest
stable version, so this is done only where that is the present one. The call names the deployment, so it
can't hit a release that has come since.
"""

from collections.abc import Callable

from sherpa_py.cluster.jobs import JobView
from sherpa_py.core.target import BlockedError
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import Deployment, NomadError

_RIGHT = "give NOMAD_TOKEN submit-job, or from Nomad 1.11.2 fail-deployment"


class Superseder:
    """Judges and ends the deployments that hold up one group's scale-outs."""

    __slots__ = ("_judged", "_nomad", "_ours", "problem")

    def __init__(self, nomad: NomadCalls) -> None:
        self.problem: str | None = None  # with the last try
        self._nomad = nomad
        self._judged: dict[str, bool] = {}  # for the latest deployment, whether it may be ended
        self._ours: Deployment | None = None

    async def look(self, view: JobView, deployment: Deployment | None, wanted: bool) -> bool:
        """Whether the deployment may be ended. Raises NomadError."""
        self._ours = None
        if not wanted:
            self.problem = None
            return False
        if not deployment or not deployment.active:
            return False
        if deployment.job_version != view.job.version:
            return False
        if view.scalings is None:
            await view.read_scalings(self._nomad)
        if view.made_by_us and deployment.id not in self._judged:
            self._judged = {deployment.id: await self._is_a_stable_step(view)}
        if self._judged.get(deployment.id):
            self._ours = deployment
        return self._ours is not None

    async def _is_a_stable_step(self, view: JobView) -> bool:
        """Whether the job's version changed only counts, and is one that a revert would keep."""
        # A revert brings back a version's time too, so only the history shows it to be a release.
        releases = await self._nomad.releases(view.job.key)
        present = [release for release in releases if release.version == view.job.version]
        return any(release.scaled and release.stable for release in present)

    async def end(self, guard: Callable[[], None]) -> None:
        """Ends the deployment that the last look allowed, if any."""
        deployment = self._ours
        if not deployment:
            return
        try:
            await self._nomad.fail_deployment(deployment, guard)
        except NomadError as error:
            self._judged = {deployment.id: False}
            why = _RIGHT if error.status == 403 else str(error)
            self.problem = (
                f"a scale-out had to wait, since its last step's deployment could not be ended: {why}"
            )
            raise BlockedError(Reason.DEPLOYING, self.problem) from None
        self.problem = None
