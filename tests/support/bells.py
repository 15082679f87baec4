"""A whole kind of target in one file: a bell that is rung once for each visitor. It has no count."""

from enum import StrEnum, auto
from typing import ClassVar

from msgspec import Struct, json

from sherpa_py.core.target import BlockedError, Outcome, Revision, Target
from sherpa_py.kinds.services import KindOfTarget
from sherpa_py.model.decision import Decision, Finding, Step
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.logic import Description, Logic
from sherpa_py.model.policy import Origin, Parsed, Resolved, Spec
from sherpa_py.model.reasons import Reason
from sherpa_py.store.checkpoints import read_checkpoint

DOOR = TargetKey("@bells", "door", "bell")
BY_THE_DOOR = Origin("door", "is painted on the door", "the door", "paint it again", "scrape it off")


class House:
    """The world outside Sherpa."""

    def __init__(self):
        self.waiting = []  # visitors
        self.rung = {}  # by event ID, for whom
        self.loses_replies = False


class BellReason(StrEnum):
    RINGING = auto()
    QUIET = auto()


class BellSpec(Spec, frozen=True, kw_only=True):
    crowd: int = 3


class BellInputs(Struct, frozen=True):
    waiting: tuple[str, ...]
    looked_twice: bool


class BellState(Struct, frozen=True):
    longest_queue: int = 0


class Ring(Struct, frozen=True):
    visitor: str


class LookAgain(Struct, frozen=True):
    pass


class BellLogic(Logic):
    name = "bell"
    title = "door bell"
    remedies: ClassVar = {"crowd": "Open the door."}

    def decide(self, spec, inputs, state, now):
        state = BellState(max(state.longest_queue, len(inputs.waiting)))
        if not inputs.waiting:
            return Decision(BellReason.QUIET, state, "Nobody is at the door.", due=now + 60)
        if not inputs.looked_twice:
            return Decision(Reason.READING, state, "Somebody may be there.", due=now, need=LookAgain())
        visitor = inputs.waiting[0]
        return Decision(BellReason.RINGING, state, f"Ringing for {visitor}.", now + 10, Ring(visitor))

    def step(self, evaluation):
        action = evaluation.decision.action
        return Step(action=action, message=f"rang for {action.visitor}")

    def describe(self, evaluation, unreadable=()):
        if evaluation.hold:
            return Description(f"Not ringing: {evaluation.reason}.")
        is_crowded = len(evaluation.basis.inputs.waiting) >= evaluation.basis.spec.crowd
        findings = (Finding("crowd", "A crowd is waiting."),) if is_crowded else ()
        return Description(evaluation.decision.why, findings=findings)

    def sections(self, report, time_of_day):
        return {"Door": [f"The longest queue was {report.evaluation.state.longest_queue}."]}


class Bell(Target):
    def __init__(self, key, house, store):
        self.key, self._house, self._store, self._looked_twice = key, house, store, False

    def policy(self):
        return Resolved(Parsed(BellSpec()), BY_THE_DOOR) if self.key == DOOR else Resolved()

    def first_state(self):
        return read_checkpoint(self._store, self.key, BellState)

    def checkpoint(self, evaluation):
        return json.encode(evaluation.state)

    def revision(self):
        return Revision(index=len(self._house.rung))

    async def glance(self):
        return bool(self._house.waiting)

    async def collect(self, spec, state):
        self._looked_twice = False

    async def fetch(self, need):
        self._looked_twice = True

    async def observe(self, spec, state, barred):
        return BellInputs(tuple(self._house.waiting), self._looked_twice)

    async def refresh(self):
        return self.revision()

    async def act(self, step, event_id, intent, guard):
        guard()
        self._house.waiting.remove(step.action.visitor)
        self._house.rung[event_id] = step.action.visitor
        if self._house.loses_replies:
            raise BlockedError(Reason.UNSETTLED, "nobody heard whether it rang")
        return ""

    async def settle(self, event_id, intent):
        if self._house.loses_replies:
            return None
        return Outcome(intent.time, error="" if event_id in self._house.rung else "it never rang")


class Bells(KindOfTarget):
    logic = BellLogic()
    namespace = DOOR.namespace
    house = House()

    def keys(self, job):
        return [DOOR] if job in (None, DOOR.job_key) else []

    def target(self, key):
        return Bell(key, self.house, self.services.store)
