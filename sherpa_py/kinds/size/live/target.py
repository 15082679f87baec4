"""One job's sizes, as the core observes them and acts on them.

A resize registers the whole job, and names the modify index that it was decided on. So it can't overwrite a
release, and of two calls that were decided on one version, at most one lands.
"""

from msgspec import json
from msgspec.structs import asdict, replace

from sherpa_py.cluster.jobs import JobView
from sherpa_py.core.target import BlockedError, ConflictError, Guard, Lapse, Outcome, Revision, Target
from sherpa_py.kinds.services import Services, asking_nomad
from sherpa_py.kinds.size.decide.observation import LatestResize, Refusal, SizeInputs
from sherpa_py.kinds.size.decide.spec import SizeSpec
from sherpa_py.kinds.size.decide.stored import ResizeOrder, SizeCheckpoint, SizeState, order_in
from sherpa_py.kinds.size.decide.trials import TRIAL_LASTS
from sherpa_py.kinds.size.live.adviser import Adviser
from sherpa_py.kinds.size.live.policies import policy_of
from sherpa_py.kinds.size.live.rollouts import Rollouts
from sherpa_py.model.allocations import Phase
from sherpa_py.model.decision import Evaluation, Hold, Step
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.schema import COMPLETED, FROM_AUTOSCALER, NEVER_LANDED, Intent


class SizeTarget(Target[SizeSpec, SizeInputs, SizeState]):
    def __init__(self, key: TargetKey, services: Services, adviser: Adviser, rollouts: Rollouts) -> None:
        self.key = key
        self._job = key.job_key
        self._services = services
        self._cache = services.cache
        self._adviser = adviser
        self._rollouts = rollouts

    def policy(self) -> Resolved:
        return policy_of(self._cache.job(self._job), self._adviser.resolver, self._services)

    def spec_without_autoscaler(self) -> SizeSpec | None:
        """A resize that an operator asked for is still watched."""
        spec = self.policy().running_as(SizeSpec)
        return replace(spec, groups={}) if spec else None

    def first_state(self) -> SizeState:
        return read_checkpoint(self._services.store, self.key, SizeState)

    def revision(self) -> Revision | Unknown | None:
        if self._cache.has_unread(self._job):
            return Unknown(self._cache.failure or self._cache.unreadable.get(self._job, ""))
        job = self._cache.job(self._job)
        return Revision(job.modify_index, job.version) if job else None

    # Reading

    async def glance(self) -> bool:
        return False  # A change of the job, and a kill, wake it.

    async def observe(self, spec: SizeSpec, state: SizeState, barred: Hold | None) -> SizeInputs:
        services = self._services
        view = self._cache.jobs[self._job]
        job = view.job
        latest = self._latest_resize()
        deploying = view.deploying(self._cache.deployment(view))
        on_trial = _versions_on_trial(state, latest)
        deployments = await self._deployments(view, on_trial)
        unplaced = await self._unplaced() if on_trial else frozenset()
        with asking_nomad():
            rollout = await self._cache.rollout(view, services.now())
        is_job_paused = services.gate.pause(self.key) is not None
        paused = [name for name in job.groups if is_job_paused or services.gate.pause(self._job.group(name))]
        return SizeInputs(
            version=job.version,
            job_created=job.create_index,
            submitted_at=job.submitted_at,
            tasks=self._adviser.facts(job),
            time_of_day=services.now.time_of_day(),
            interval=services.settings.interval,
            knows_use=self._adviser.knows_use,
            deployments=deployments,
            deploying=deploying,
            unplaced=unplaced,
            latest=latest,
            refusal=self._refusal(),
            failed_release=rollout is not None and rollout.has_failed,
            rollout=rollout,
            is_complete=all(self._running(name) >= group.count for name, group in job.groups.items()),
            promoted_by_hand=frozenset(name for name, group in job.groups.items() if group.promoted_by_hand),
            paused=frozenset(paused),
            another_job_resizes=self._rollouts.has_another(self._job),
        )

    def _latest_resize(self) -> LatestResize | None:
        event = self._services.store.latest.get(self.key)
        if not event or event.Status != COMPLETED or self._services.now() - event.seconds > TRIAL_LASTS:
            return None
        order = order_in(event.Meta)
        return LatestResize(event.ID, event.seconds, order) if order else None

    def _refusal(self) -> Refusal | None:
        event = self._services.store.latest.get(self.key)
        if not event or event.Status == COMPLETED or event.Source != FROM_AUTOSCALER:
            return None
        return Refusal(event.seconds, (event.Meta or {}).get("error", ""))

    def _running(self, group: str) -> int:
        allocations = self._cache.allocations(self._job.group(group))
        return sum(allocation.phase is Phase.RUNNING for allocation in allocations)

    async def _deployments(self, view: JobView, on_trial: set[int]) -> dict[int, str]:
        """The cache has only the latest, and after an auto_revert that is not the one that failed."""
        latest = self._cache.deployment(view)
        known = [latest] if latest else []
        if any(version < view.job.version for version in on_trial):
            with asking_nomad():
                known = await self._cache.nomad.resizing.deployments(self._job)
        of_this_job = [each for each in known if each.job_create_index == view.job.create_index]
        return {each.job_version: each.status for each in sorted(of_this_job, key=lambda each: each.order)}

    async def _unplaced(self) -> frozenset[str]:
        with asking_nomad():
            is_blocked, why_by_group = await self._cache.nomad.placement_failures(self._job)
        return frozenset(why_by_group if is_blocked else ())

    # Acting

    async def refresh(self) -> Revision | None:
        self._rollouts.claim(self._job)
        with asking_nomad():
            view = await self._cache.refresh(self._job)
        return Revision(view.job.modify_index, view.job.version) if view else None

    async def act(self, step: Step, event_id: str, intent: Intent, guard: Guard) -> str:
        order: ResizeOrder = step.action
        try:
            return await self._cache.nomad.resizing.register(self._job, intent.index, order.resizes, guard)
        except NomadError as error:
            if error.conflict:
                raise ConflictError(Reason.DEPLOYING, str(error)) from None
            raise BlockedError(
                Reason.NOMAD_FAILED if error.refused else Reason.UNSETTLED, str(error)
            ) from None
        finally:
            self._cache.want(self._job)

    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        """A registration leaves no mark of ours, so the version that it would have made tells."""
        never_landed = Outcome(intent.time, error=NEVER_LANDED)
        order = order_in(intent.meta)
        with asking_nomad():
            view = await self._cache.refresh(self._job)
            if not view or not order or view.job.create_index != order.job_created:
                return never_landed
            if view.job.modify_index == intent.index:
                return None
            made = await self._cache.nomad.resizing.sizes_at(self._job, order.version)
        if not made:
            return Outcome(intent.time, error="Nomad no longer has the version that would tell if it landed")
        if all(made.sizes.get((each.group, each.task)) == each.after for each in order.resizes):
            return Outcome(made.submitted_at)
        return never_landed

    # Keeping its state

    def stand_down(self, state: SizeState, lapse: Lapse) -> SizeState:
        """A job that is stopped keeps its setbacks, and one that is purged does not."""
        return state if self.revision() else SizeState()

    def has_loose_ends(self, state: SizeState) -> bool:
        return any(resized.setbacks for resized in state.tasks)

    def checkpoint(self, evaluation: Evaluation) -> bytes:
        return json.encode(SizeCheckpoint(**asdict(evaluation.state), blocks=self.policy().parsed.blocks))

    async def conclude(self, evaluation: Evaluation) -> None:
        self.close()

    def close(self) -> None:
        self._rollouts.release(self._job)


def _versions_on_trial(state: SizeState, latest: LatestResize | None) -> set[int]:
    """The job's versions that a resize made, and whose rollout is not known to have ended."""
    versions = {each.trial.version for each in state.tasks if each.trial and not each.trial.rolled_out}
    if latest and not state.knows(latest.event_id):
        versions.add(latest.order.version)
    return versions
