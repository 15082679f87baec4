"""What comes of a reading of only a part of a target: nothing, or a full reading.

An estimate feeds the reports and the state, but no action. A full reading is asked for when the estimate
calls for an action, or when it would if the rest had risen like the part just read. Both are found by the
one decision function, so a target that a pause, a cooldown or its ceiling holds asks for nothing.

One turn in the budget pays for all that a decision needs, so no target has to win two in a row.
"""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf

from msgspec.structs import replace

from sherpa_py.decide.group.census import NOT_ASKED
from sherpa_py.decide.model import Evaluation, Finding, Observation, StoredState, rank
from sherpa_py.decide.reasons import Reason
from sherpa_py.decide.spec import Role
from sherpa_py.support.tasks import monotonic
from sherpa_py.support.text import duration
from sherpa_py.targets.base import BlockedError, Sampled, StatsBudget

FAINT = 1.02  # a rise that is left to the rotation
NOISE_HALVES_IN = 300  # seconds
RESTLESS, NEAR = 1.25, 0.9  # a rise, and a reading over its limit, that have a target watched
SECOND_READING_AFTER = 2.1  # seconds, by when a sample that has not moved counts as frozen
_IN_LINE = "it waits for a full reading, within --nomad-stats-rate"

Decide = Callable[[Observation | None], Awaitable[Evaluation]]  # on that observation, or on a new one


class Estimates:
    """Turns one target's estimates into full readings, and notices when those are overdue."""

    def __init__(self, target: Sampled | None, budget: StatsBudget, interval: float) -> None:
        """A target that is not sampled itself can still have a query that reads a group."""
        self._target = target
        self._budget = budget
        self._interval = interval
        self._noise, self._noisy_at = 0.0, 0.0  # the last rise that a full reading did not bear out
        self._asking_since: float | None = None  # for a turn in the budget
        self._waiting_since: float | None = None  # for a reading of any kind
        self._read_in_full_at = -inf

    async def settled(
        self,
        estimate: Evaluation,
        stored: StoredState,
        decide: Decide,
        read_in_full: Callable[[], Awaitable[None]],
        barred: BlockedError | None,
    ) -> Evaluation:
        """One on a full reading, or else one that does nothing. `stored` is as before the evaluation."""
        seen, now = estimate.observation, monotonic()
        assert seen
        noise = self._noise * 0.5 ** ((now - self._noisy_at) / NOISE_HALVES_IN)
        rise, load = seen.rise, _load(estimate)
        if self._target:
            self._target.watched = rise + noise > RESTLESS or (load or 0) > NEAR

        asking = estimate if _moves(estimate) else None
        far = load and load * rise <= NEAR  # which saves most second decisions
        if not (asking or barred or far) and rise > FAINT + noise:
            asking = _if_it_matters(await decide(seen.risen()), estimate)
        if not asking:
            self._asking_since = None
            return _unread(estimate)
        if barred:
            self._asking_since = None
            return _held(estimate, stored, barred.reason, barred.detail)

        self._asking_since = self._asking_since or now
        overload = asking.decision.overload * (rise if asking is estimate else 1)
        if not await self._budget.turn(rank(overload, self._asking_since), self._interval):
            return _held(estimate, stored, Reason.READING, _IN_LINE) if asking is estimate else estimate
        self._asking_since = None
        evaluation = await self._on_a_full_reading(decide, read_in_full)
        if asking is not estimate and evaluation.decision.wanted <= estimate.decision.wanted:
            self._noise, self._noisy_at = rise - 1, now
        return evaluation

    async def _on_a_full_reading(
        self, decide: Decide, read_in_full: Callable[[], Awaitable[None]]
    ) -> Evaluation:
        follows_another = monotonic() - self._read_in_full_at < 1.5 * self._interval
        await read_in_full()
        evaluation = await decide(None)
        scales_in = _moves(evaluation) and evaluation.decision.wanted < evaluation.decision.previous
        # A sample is known to be fresh by its timestamp having moved, which shows little after a rotation.
        if scales_in and not follows_another:
            await asyncio.sleep(SECOND_READING_AFTER)
            await read_in_full()
            evaluation = await decide(None)
        self._read_in_full_at = monotonic()
        return evaluation

    def overdue(self, evaluation: Evaluation) -> Finding | None:
        """Is told every evaluation. Gives a finding once a reading has been awaited for too long."""
        if not evaluation.estimated:
            self._asking_since = None
        if evaluation.decision.reason is not Reason.READING and self._asking_since is None:
            self._waiting_since = None
            return None
        if self._waiting_since is None:
            self._waiting_since = self._asking_since or monotonic()
        own_interval = evaluation.spec and evaluation.spec.interval
        bound = self._budget.longest_wait(own_interval or self._interval)
        if monotonic() - self._waiting_since <= bound:
            return None
        return Finding(
            "reading_overdue", f"A decision has waited for its reading for over {duration(bound)}."
        )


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
        state=replace(state, stored=replace(state.stored, waiting=waiting, pool=stored.pool)),
    )
