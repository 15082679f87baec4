"""One parameterized job, as the core observes it and acts on it.

Its revision is the number of the last child that Sherpa dispatched. An action dispatches the numbers after
it, one by one, and Nomad makes each number's child once (nomad/dispatching.py). So, as with a job's modify
index, two actions that were decided on one revision never add up.
"""

from operator import attrgetter

from msgspec import json
from msgspec.structs import replace

from sherpa_py.core.target import (
    BlockedError,
    CallUnderWayError,
    ConflictError,
    Guard,
    Lapse,
    Outcome,
    Revision,
)
from sherpa_py.kinds.counted import CountTarget
from sherpa_py.kinds.dispatch.decide.observation import (
    DispatchCheckpoint,
    DispatchInputs,
    DispatchObservation,
    DispatchState,
    WaitingChild,
)
from sherpa_py.kinds.dispatch.decide.spec import DispatchSpec
from sherpa_py.kinds.dispatch.live.children import Children
from sherpa_py.kinds.services import Services, asking_nomad
from sherpa_py.model.children import Child, ChildState
from sherpa_py.model.decision import Evaluation, Hold, Step
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.dispatching import BATCH_LENGTH
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.resolver import Resolver
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.schema import NEVER_LANDED, Intent, key_of

PLACED_WITHIN = 30  # seconds, after which a child that waits for room is reported
LANDS_WITHIN = 600  # seconds, after which a call that has left no child is taken never to have arrived
_UNREAD = -1  # for a revision's index, which no intent has
_TAKEN = "another server has dispatched the next child"


class DispatchTarget(CountTarget[DispatchSpec, DispatchInputs, DispatchState]):
    def __init__(self, key: TargetKey, services: Services, resolver: Resolver) -> None:
        super().__init__(key, services)
        self._job = key.job_key
        self._cache = services.cache
        self._calls = services.cache.nomad.dispatching
        self._resolver = resolver
        self._children = Children(self._calls, self._job)
        self._failure: NomadError | None = None  # of the latest reading of the children

    def policy(self) -> Resolved:
        return self._resolver.resolve(self.key, self._cache.job(self._job))

    def first_state(self) -> DispatchState:
        return DispatchState(stored=read_checkpoint(self._services.store, self.key, DispatchCheckpoint))

    def revision(self) -> Revision | Unknown | None:
        if self._cache.has_unread(self._job):
            return Unknown(self._cache.failure or self._cache.unreadable.get(self._job, ""))
        job = self._cache.job(self._job)
        if not job or not job.can_be_dispatched:
            return None
        active = self._children.active
        if active is None:
            return Revision(_UNREAD, job.version)
        return Revision(self._children.last_number, job.version, len(active))

    # Reading

    async def _collect_own(self, spec: DispatchSpec | None, state: DispatchState) -> None:
        if spec:
            await self._read_children()
        else:
            self._children.active = None

    async def _read_children(self) -> None:
        job = self._cache.job(self._job)
        places = sum(group.count for group in job.groups.values()) if job else 1
        try:
            await self._children.read(places)
        except NomadError as error:
            self._children.active = None
            self._failure = error
            return
        self._failure = None
        # Nomad may have collected every child, while a call that goes on from their numbers is in flight.
        for name, intent in self._services.store.intents.items():
            if key_of(name) == self.key:
                self._children.last_number = max(self._children.last_number, intent.index)

    async def _reread(self) -> Revision | None:
        with asking_nomad():
            await self._cache.refresh(self._job)
        await self._read_children()
        if self._failure:
            raise BlockedError(Reason.NOMAD_FAILED, str(self._failure))
        revision = self.revision()
        return revision if isinstance(revision, Revision) else None

    async def observe(self, spec: DispatchSpec, state: DispatchState, barred: Hold | None) -> DispatchInputs:
        children = self._children
        if self._failure:
            raise BlockedError(Reason.NOMAD_FAILED, str(self._failure))
        if children.active is None:
            raise BlockedError(Reason.PENDING)  # The policy came after the evaluation had begun.
        job = self._cache.jobs[self._job].job
        unplaced = [child for child in children.active if self._has_waited_for_room(child)]
        seen = DispatchObservation(
            count=len(children.active),
            scaled_at=children.last_dispatched_at,
            scaled_out=True,
            running=sum(child.state is ChildState.RUNNING for child in children.active),
            unplaced=len(unplaced),
            ended=tuple(child for child in children.ended if child.create_index > job.modify_index),
            job_created=job.create_index,
        )
        if unplaced:
            oldest = min(unplaced, key=attrgetter("create_index"))
            is_outdated = oldest.create_index < job.modify_index
            seen = replace(
                seen, waiting=WaitingChild(oldest.id, await self._why_unplaced(oldest), is_outdated)
            )
        return self._inputs(DispatchInputs, spec, seen, barred)

    def _has_waited_for_room(self, child: Child) -> bool:
        waited = self._services.now.time_of_day() - child.submitted_at
        return child.state is ChildState.UNPLACED and waited > PLACED_WITHIN

    async def _why_unplaced(self, child: Child) -> str:
        with asking_nomad():
            _, why_by_group = await self._cache.nomad.placement_failures(
                JobKey(self._job.namespace, child.id)
            )
        return "; ".join(why_by_group.values())

    # Acting

    async def act(self, step: Step, event_id: str, intent: Intent, guard: Guard) -> str:
        first = intent.index + 1
        eval_ids: list[str] = []
        for number in range(first, first + step.action.children):
            try:
                dispatched = await self._calls.dispatch(self._job, number, event_id[:BATCH_LENGTH], guard)
            except NomadError as error:
                self._children.doubt()
                changed_nothing = error.refused and not eval_ids
                reason = Reason.NOMAD_FAILED if changed_nothing else Reason.UNSETTLED
                raise BlockedError(reason, str(error)) from None
            self._children.note_dispatched(number)
            if not dispatched.is_new:
                self._children.doubt()
                # `settle` counts those that were made.
                raise CallUnderWayError(_TAKEN) if eval_ids else ConflictError(Reason.DEPLOYING, _TAKEN)
            eval_ids.append(dispatched.eval_id)
        return eval_ids[0]

    async def settle(self, event_id: str, intent: Intent) -> Outcome | None:
        """Each child bears the start of its event's ID. Those that are lacking are decided on anew."""
        with asking_nomad():
            children = await self._calls.children(self._job)
        made = [child for child in children if child.batch == event_id[:BATCH_LENGTH]]
        if made:
            return Outcome(max(child.submitted_at for child in made), count=intent.previous + len(made))
        is_overtaken = any(child.number > intent.index for child in children)
        if is_overtaken or self._services.now() - intent.time > LANDS_WITHIN:
            return Outcome(intent.time, error=NEVER_LANDED)
        return None

    # Keeping its state

    def stand_down(self, state: DispatchState, lapse: Lapse) -> DispatchState:
        is_given_up = lapse is Lapse.LEFT_ALONE and not self.policy().parsed.faults
        return DispatchState() if is_given_up else state

    def checkpoint(self, evaluation: Evaluation) -> bytes:
        return json.encode(evaluation.state.stored)
