"""What comes of a reading of only a part of a target: nothing, or a full reading.

An estimate feeds the reports and the state, but no action. A full reading is asked for when the estimate
calls for an action, or when it would if the rest had risen like the part just read. Both are found by the
one decision function, so a target that a pause, a cooldown or its ceiling holds asks for nothing.
"""

from collections.abc import Awaitable, Callable
from math import inf

from msgspec.structs import replace

from sherpa_py.decide.group.census import NOT_ASKED
from sherpa_py.decide.model import Evaluation, Observation, StoredState, rank
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Role
from sherpa_py.support.tasks import monotonic
from sherpa_py.targets.base import BlockedError, Sampled

FAINT = 1.02  # a rise that is left to the rotation
NOISE_HALVES_IN = 300  # seconds
RESTLESS, NEAR = 1.25, 0.9  # a rise, and a reading over its limit, that have a target watched

_IN_LINE = "it waits for a full reading, within --nomad-stats-rate"
_ONCE_MORE = "a scale-in waits for a second full reading"

Decide = Callable[[Observation | None], Awaitable[Evaluation]]  # on that observation, or on a new one


class Estimates:
    """One target's."""

    def __init__(self, target: Sampled) -> None:
        self._target = target
        self._noise, self._noisy_at = 0.0, 0.0  # the last rise that a full reading did not bear out
        self._asking_since: float | None = None
        self._was_whole = False  # the last estimate was followed by a full reading

    async def settled(
        self, estimate: Evaluation, stored: StoredState, decide: Decide, barred: BlockedError | None
    ) -> Evaluation:
        """One on a full reading, or else one that does nothing. `stored` is as before the evaluation."""
        seen, now = estimate.observation, monotonic()
        assert seen
        was_whole, self._was_whole = self._was_whole, False
        noise = self._noise * 0.5 ** ((now - self._noisy_at) / NOISE_HALVES_IN)
        rise, load = seen.rise, _load(estimate)
        self._target.watched = rise + noise > RESTLESS or (load or 0) > NEAR
        asking = estimate if _moves(estimate) else None
        far = load and load * rise <= NEAR  # which saves most second decisions
        if not (asking or barred or far) and rise > FAINT + noise:
            asking = _if_it_matters(await decide(seen.risen()), estimate)
        if barred or not asking:
            self._asking_since = None
            return (
                _held(estimate, stored, barred.reason, barred.detail)
                if barred and asking
                else _unread(estimate)
            )
        self._asking_since = self._asking_since or now
        overload = asking.decision.overload * (rise if asking is estimate else 1)
        if not await self._target.await_turn(rank(overload, self._asking_since)):
            return _held(estimate, stored, Reason.READING, _IN_LINE) if asking is estimate else estimate
        await self._target.sample_all()
        self._asking_since, self._was_whole = None, True
        evaluation = await decide(None)
        if asking is not estimate and evaluation.decision.wanted <= estimate.decision.wanted:
            self._noise, self._noisy_at = rise - 1, now
        # A sample is known to be fresh by its timestamp having moved, which shows little after a rotation.
        if _moves(evaluation) and evaluation.decision.wanted < seen.count and not was_whole:
            return _held(evaluation, stored, Reason.READING, _ONCE_MORE)
        return evaluation


def _moves(evaluation: Evaluation) -> bool:
    return evaluation.decision.acts or evaluation.decision.reason is Reason.DRAINING


def _load(evaluation: Evaluation) -> float | None:
    """The highest reading over its scale-out limit: infinite if a change is wanted, or None if unknown."""
    decision = evaluation.decision
    if decision.wanted != decision.previous:
        return inf
    loads = [v.load(decision.previous) for v in decision.votes if v.rule.signal.own and v.role is not Role.IN]
    return max(loads) if loads and (all(loads) or max(loads) > NEAR) else None


def _if_it_matters(risen: Evaluation, estimate: Evaluation) -> Evaluation | None:
    """A rise matters if it calls for a scale-out, or would start a scale-in's delay anew."""
    delayed = estimate.decision.reason is Reason.SCALE_IN_DELAY
    breaks_off = delayed and risen.decision.wanted >= risen.decision.previous
    return risen if risen.decision.reason is Reason.SCALE_OUT or breaks_off else None


def _unread(estimate: Evaluation) -> Evaluation:
    """An allocation that was not asked is no lack of data."""
    decision = estimate.decision
    if decision.reason is Reason.NO_DATA and any(vote.value is NOT_ASKED for vote in decision.votes):
        return replace(estimate, decision=replace(decision, reason=Reason.READING, detail=NOT_ASKED.cause))
    return estimate


def _held(evaluation: Evaluation, stored: StoredState, reason: Reason, detail: str) -> Evaluation:
    """The count stays, and no drain starts."""
    decision, state = evaluation.decision, evaluation.state
    waiting = {name: since for name, since in state.stored.waiting.items() if name in stored.waiting}
    return replace(
        evaluation,
        decision=replace(decision, count=decision.previous, reason=reason, detail=detail, until=None),
        state=replace(state, stored=replace(state.stored, waiting=waiting)),
    )
