"""One task group, as the core observes it and acts on it.

Observing reads the cluster cache and the latest samples, and asks Nomad only when something is amiss.
While the group is calm, a tick only takes its next samples, and a `Lookout` says if they need a decision.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from msgspec.structs import replace

from sherpa_py.cluster.jobs import JobView
from sherpa_py.core.target import Guard, Lapse, Outcome, Revision
from sherpa_py.kinds.counted import CountTarget
from sherpa_py.kinds.group.decide.boots import Boots
from sherpa_py.kinds.group.decide.census import Census, take_census
from sherpa_py.kinds.group.decide.decision import SecondSample
from sherpa_py.kinds.group.decide.figures import figures
from sherpa_py.kinds.group.decide.forecast import Learned
from sherpa_py.kinds.group.decide.kills import Killed, review_kills
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.observation import GroupInputs, GroupObservation
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.kinds.group.decide.stored import GroupCheckpoint, ScaleInRequest, StoredGroup
from sherpa_py.kinds.group.live import scale_call
from sherpa_py.kinds.group.live.checkpoint import (
    LatestCheckpoint,
    blocks_of,
    checkpoint_of,
    not_after,
    without_policy,
)
from sherpa_py.kinds.group.live.drain import Drainer, Drains
from sherpa_py.kinds.group.live.forecasts import ForecastKeeper
from sherpa_py.kinds.group.live.gateways import Gateways
from sherpa_py.kinds.group.live.kills import KillWatch
from sherpa_py.kinds.group.live.lookout import Lookout
from sherpa_py.kinds.group.live.others import OthersWatch
from sherpa_py.kinds.group.live.overflow import Overflow
from sherpa_py.kinds.group.live.peers import Peers
from sherpa_py.kinds.group.live.rivals import Rivals
from sherpa_py.kinds.group.live.rotation import Rotation
from sherpa_py.kinds.group.live.routes import Routes
from sherpa_py.kinds.group.live.supersede import Superseder
from sherpa_py.kinds.services import Services, asking_nomad
from sherpa_py.model.allocations import Allocation, Shortage
from sherpa_py.model.decision import Evaluation, Hold, Step
from sherpa_py.model.keys import EVERYTHING, TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.hosts import unless_taken
from sherpa_py.policy.resolver import LatestPolicy, Resolver
from sherpa_py.policy.waking import cannot_wake
from sherpa_py.reporting.events.accounts import account_of_request
from sherpa_py.scaling.inputs import Estimating
from sherpa_py.scaling.window import Window
from sherpa_py.store.backend import StoreError
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.schema import FROM_API, Intent
from sherpa_py.store.tables import Edit

PLACED_WITHIN = 10  # seconds
_NOTHING_LEARNED = Learned()
_UNDECIDED = (Reason.PENDING, Reason.NOMAD_FAILED, Reason.READING)


@dataclass(frozen=True)
class GroupServices:
    """What all task groups share, beside what every kind is given."""

    resolver: Resolver
    drainer: Drainer
    overflow: Overflow
    peers: Peers
    routes: Routes
    gateways: Gateways


class GroupTarget(CountTarget[GroupSpec, GroupInputs, GroupState]):
    __slots__ = (
        "_blocks",
        "_boots",
        "_cache",
        "_checkpoint",
        "_drains",
        "_forecast",
        "_groups",
        "_has_glanced",
        "_job",
        "_kill_watch",
        "_lookout",
        "_needs_stats",
        "_others",
        "_policy",
        "_request",
        "_rivals",
        "_rotation",
        "_silent_since",
        "_stored_waits",
        "_superseder",
    )

    def __init__(self, key: TargetKey, services: Services, groups: GroupServices) -> None:
        super().__init__(key, services)
        self._job = key.job_key
        self._cache = services.cache
        self._groups = groups
        self._policy = LatestPolicy(groups.resolver, key)
        self._checkpoint = LatestCheckpoint()
        checkpoint = self._stored_checkpoint()
        self._blocks = checkpoint.blocks  # the `defaults` blocks that last gave it keys
        self._drains = Drains(key, groups.drainer, checkpoint)
        # The allocations whose wait is stored, and has not been called off since.
        self._stored_waits = tuple(checkpoint.kept.waiting)
        self._rotation = Rotation(key, services.sampler)
        self._needs_stats = False
        self._silent_since: Mapping[str, float] = {}
        self._boots = Boots()
        self._kill_watch: KillWatch | None = None  # most groups never need one
        self._rivals = Rivals(services.gate.made)
        self._others = OthersWatch(key, services, checkpoint.kept)
        self._superseder = Superseder(services.cache.nomad)
        self._forecast: ForecastKeeper | None = None
        self._request: ScaleInRequest | None = None  # that was waiting as the evaluation began
        self._lookout: Lookout | None = None  # while the last decision is calm
        self._has_glanced = False  # and so has this tick's samples already

    def policy(self) -> Resolved:
        job = self._cache.job(self._job)
        policy = self._policy.of(job)
        if job and self._blocks:
            policy = self._groups.resolver.unless_cut_off(policy, self.key, job, self._blocks)
        if job:
            self._blocks = blocks_of(policy)
        if not self._groups.overflow.may_wake(self.key):
            policy = policy.with_pitfalls(cannot_wake(policy.parsed))
        holders = self._groups.routes.holders
        return unless_taken(policy, self.key, holders) if holders else policy

    def spec_without_autoscaler(self) -> GroupSpec | None:
        spec = self.policy().running_as(GroupSpec)
        if not spec or self.key not in self._services.store.requests:
            return None
        return replace(
            spec, requests_only=True, rules=(), forecast=(), schedules=(), min_count=0, restores=False
        )

    def first_state(self) -> GroupState:
        stored = not_after(self._stored_checkpoint().kept, self._services.now())
        return GroupState(
            stored=stored, forecast=self._services.store.forecasts.get(self.key, _NOTHING_LEARNED)
        )

    def _stored_checkpoint(self) -> GroupCheckpoint:
        return read_checkpoint(self._services.store, self.key, GroupCheckpoint)

    def revision(self) -> Revision | Unknown | None:
        if self._cache.has_unread(self._job):
            return Unknown(self._cache.failure or self._cache.unreadable.get(self._job, ""))
        return scale_call.revision_of(self._cache.jobs.get(self._job), self.key)

    # Reading

    async def glance(self) -> bool:
        lookout = self._lookout
        allocations = self._cache.allocations(self.key)
        if not lookout or allocations is not lookout.allocations:
            return True
        if self._groups.overflow.has_sources(self.key):
            return True  # Another group's policy has named it since.
        rotation = self._rotation
        self._before_sampling()
        await rotation.read(allocations, self._services.settings.interval, watched=lookout.is_restless)
        if not rotation.in_part:
            stays_calm = False  # A full reading is always decided on.
        elif rotation.asked:
            stays_calm = lookout.stays_calm(rotation.before, rotation.samples)
        else:
            stays_calm = True  # The budget had no call for it in this interval.
        self._has_glanced = not stays_calm
        return not stays_calm

    async def _collect_own(self, spec: GroupSpec | None, state: GroupState) -> None:
        has_glanced = self._has_glanced
        self._has_glanced = False
        self._lookout = None
        self._request = self._services.store.requests.get(self.key)
        self._groups.overflow.update(self.key, spec)
        self._groups.peers.update(self.key, spec, self._cache.job(self._job))
        allocations = self._cache.allocations(self.key)
        self._needs_stats = bool(spec and spec.needs_stats)
        interval = (spec and spec.interval) or self._services.settings.interval
        self._services.sampler.budget.claim(EVERYTHING, self._cache.unloaded())
        if not has_glanced:
            self._before_sampling()
            to_read = allocations if self._needs_stats else ()
            await self._rotation.read(to_read, interval, state.estimating.watched)
        if spec and state.stored.waiting:
            await self._drains.ask_again([a for a in allocations if a.id in state.stored.waiting])

    def _before_sampling(self) -> None:
        """Saves what the samples say of any task that has been killed since they were taken."""
        watch = self._note_kills()
        if not self._cache.streaming:
            self._kill_watch = watch or KillWatch()
            self._kill_watch.keep(self._rotation.samples)

    def _note_kills(self) -> KillWatch | None:
        kills = self._cache.kills.of(self.key)
        if not kills and self._cache.streaming:
            self._kill_watch = None
        elif kills or self._kill_watch:
            self._kill_watch = self._kill_watch or KillWatch()
            self._kill_watch.note(kills, self._rotation.samples, self._services.now())
        return self._kill_watch

    async def _read_own_in_full(self) -> None:
        if self._needs_stats:
            await self._rotation.read_all(self._cache.allocations(self.key))

    async def _reread(self) -> Revision | None:
        with asking_nomad():
            return scale_call.revision_of(await self._cache.refresh(self._job), self.key)

    async def fetch(self, need: Any) -> None:
        if isinstance(need, SecondSample):
            await self._rotation.read_again(self._cache.allocations(self.key))
            self._fetched = replace(self._fetched, sampled_twice=True)
        else:
            await super().fetch(need)

    async def observe(self, spec: GroupSpec, state: GroupState, barred: Hold | None) -> GroupInputs:
        return self._inputs(GroupInputs, spec, await self.look(spec, state.stored), barred)

    async def look(self, spec: GroupSpec, stored: StoredGroup) -> GroupObservation:
        """The group as it is now. Raises BlockedError."""
        cache = self._cache
        key = self.key
        view = cache.jobs[self._job]
        deployment = cache.deployment(view)
        ordered = view.job.groups[key.group].count
        watch = self._note_kills()
        census = self._census(spec, cache.allocations(key))
        killed = self._killed(watch, spec, view, census) if watch else None
        missing = ordered - len(census.allocations)
        disconnected = cache.disconnected(key) if missing > 0 else 0
        failed = view.failed(deployment)
        shortage = None
        with asking_nomad():
            rollout = await cache.rollout(view, self._services.now())
            if missing > 0:
                was_short = bool(stored.unplaced)
                shortage = await view.shortage(
                    cache.nomad, deployment, key.group, missing, was_short, disconnected
                )
            has_new_version = stored.count is not None and stored.submitted_at != view.job.submitted_at
            if view.scalings is None and (has_new_version or shortage or failed):
                await view.read_scalings(cache.nomad)
            supersedable = await self._superseder.look(view, deployment, spec.supersedes)
        self._others.review(view)
        scaling = view.last_scaling(key.group)
        deploying = view.deploying(deployment)
        claim = self._groups.resolver.file_of(key, view.job, stored.policy_file)
        finished = self._finished(view, shortage, missing - disconnected)
        return GroupObservation(
            count=ordered - finished,
            finished=finished,
            limits=cache.limits(view, key.group),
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
            failed_release=rollout is not None and rollout.has_failed,
            rollout=rollout,
            shortage=shortage,
            rival=self._rivals.latest(view, self._services.now()),
            overflow=self._groups.overflow.into(key, stored),
            overflow_problem=self._groups.overflow.problem(key, locked=bool(shortage and deploying)),
            drained=self._drains.idle,
            federation=self._groups.peers.of(key, spec, view.job.region),
            supersedable=supersedable and not shortage,
            supersede_problem=self._superseder.problem,
            policy_file=claim.file,
            policy_doubt=claim.doubt,
            request=self._services.store.requests.get(key),
            past=self._forecast.past if self._forecast else None,
            killed=killed,
            traffic=self._groups.gateways.traffic(key) if spec.http else None,
        )

    def _killed(self, watch: KillWatch, spec: GroupSpec, view: JobView, census: Census) -> Killed | None:
        if not watch.series:
            return None
        sizes = view.job.groups[self.key.group].sizes
        samples = self._rotation.samples
        return review_kills(spec, watch.series, watch.kills, sizes, census, samples, self._services.now())

    def _census(self, spec: GroupSpec, allocations: Sequence[Allocation]) -> Census:
        samples = self._rotation.samples
        now = self._services.now()
        census, silent_since = take_census(spec, allocations, samples, self._silent_since, now, self._boots)
        if self._rotation.drop_outdated(census):
            return self._census(spec, allocations)
        self._silent_since = silent_since
        self._boots = census.boots
        return census

    def _finished(self, view: JobView, shortage: Shortage | None, empty_places: int) -> int:
        """How many of a batch job's places have run to their end."""
        # The places of a new version are empty too, until Nomad has filled them.
        is_settled = self._services.now() - view.job.submitted_at > PLACED_WITHIN
        if view.job.type == "batch" and is_settled and not shortage:
            return max(empty_places, 0)
        return 0

    # Acting

    async def act(self, step: Step, event_id: str, intent: Intent, guard: Guard) -> str:
        if not step.requested and intent.count > intent.previous:
            await self._superseder.end(guard)
        return await scale_call.scale(self._cache, self.key, event_id, intent, step.message, guard)

    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        return await scale_call.outcome(self._cache, self.key, event_id, intent)

    def edits_with(self, event_id: str) -> list[Edit]:
        """A request ends with its event."""
        requests = self._services.store.requests
        request = requests.get(self.key)
        return [requests.drop(self.key)] if request and request.event_id == event_id else []

    # Keeping its state

    def stand_down(self, state: GroupState, lapse: Lapse) -> GroupState:
        if lapse is Lapse.LEFT_ALONE:
            return GroupState(stored=without_policy(state.stored, self.policy()), forecast=state.forecast)
        # The load may be back, unseen, so no drain goes on.
        stored = replace(state.stored, waiting={})
        if lapse is Lapse.GAP:
            return GroupState(stored=stored, forecast=state.forecast)
        return replace(state, stored=stored, lowest=Window(), wanted=0, estimating=Estimating())

    def checkpoint(self, evaluation: Evaluation) -> bytes:
        return self._checkpoint.encoded(evaluation.state.stored, self.policy())

    def state_if_unstored(self, evaluation: Evaluation) -> GroupState:
        """A drain that is not stored does not start, nor does its timeout run."""
        state: GroupState = evaluation.state
        new = checkpoint_of(state.stored, self.policy())
        before = self._stored_checkpoint()
        known = set(self._stored_waits if new.drain_at == before.drain_at else ())
        waiting = {name: since for name, since in state.stored.waiting.items() if name in known}
        return replace(state, stored=replace(state.stored, waiting=waiting))

    async def end_called_off(self, going_on: GroupState) -> None:
        await self._follow(replace(self._stored_checkpoint(), kept=going_on.stored))

    async def follow(self, evaluation: Evaluation) -> None:
        await self._follow(self._stored_checkpoint())

    async def _follow(self, checkpoint: GroupCheckpoint) -> None:
        self._stored_waits = tuple(checkpoint.kept.waiting)
        self._groups.routes.drain(self.key, checkpoint)
        await self._drains.follow(checkpoint, self._cache.allocations(self.key))

    async def conclude(self, evaluation: Evaluation) -> None:
        await super().conclude(evaluation)
        self._lookout = _lookout_after(evaluation)
        self._groups.gateways.note_evaluation(self.key, evaluation)
        if self._request:
            await self._end_if_overtaken(self._request, evaluation)
        if evaluation.basis and evaluation.basis.spec.forecast:
            self._forecast = self._forecast or ForecastKeeper(self.key, self._services)
            await self._forecast.keep(evaluation.basis, evaluation.state)
        if not evaluation.acts and evaluation.reason not in _UNDECIDED:
            await self._review_others()

    async def _review_others(self) -> None:
        """A group that is left alone is not observed, but others' scalings of it are events all the same."""
        view = self._cache.jobs.get(self._job)
        if not view or self.key.group not in view.job.groups:
            return
        if self._others.lacks_scalings(view) and not self._cache.failure:
            with contextlib.suppress(NomadError):  # The next evaluation tries again.
                await view.read_scalings(self._cache.nomad)
        self._others.review(view)

    async def _end_if_overtaken(self, request: ScaleInRequest, evaluation: Evaluation) -> None:
        still_stands = evaluation.decision and evaluation.decision.why.request
        has_ended = self._services.store.requests.get(self.key) != request
        if still_stands or has_ended or evaluation.reason in _UNDECIDED:
            return
        summary = GroupLogic().describe(evaluation).summary
        why = f"the request was called off before its drain ended. {summary}".rstrip(".")
        account = account_of_request(request.who, request.reason)
        intent = Intent(request.time, request.previous, request.count, 0, 0, FROM_API, request.meta, account)
        with contextlib.suppress(StoreError):  # The next evaluation tries again.
            await self._services.actuator.call_off(self, request.event_id, intent, why)

    def close(self) -> None:
        self._rotation.close()
        self._groups.overflow.update(self.key, None)
        self._groups.gateways.forget(self.key)
        if self._forecast:
            self._forecast.close()


def _lookout_after(evaluation: Evaluation) -> Lookout | None:
    basis = evaluation.basis
    decision = evaluation.decision
    if not basis or not decision or not decision.why.calm:
        return None
    return Lookout(decision.why.calm, basis.inputs.seen.census, basis.spec.task)
