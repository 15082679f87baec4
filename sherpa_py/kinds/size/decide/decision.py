"""Whether to resize a job now.

A failed resize is taken back before anything else. Otherwise each task with a policy gets as much of its
advice as that policy allows, and all of the job's changes go into one registration.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from sherpa_py.kinds.size.decide import waits
from sherpa_py.kinds.size.decide.observation import SizeInputs, TaskFacts
from sherpa_py.kinds.size.decide.spec import SizeSpec
from sherpa_py.kinds.size.decide.stored import ResizeOrder, SizeState
from sherpa_py.kinds.size.decide.trials import review_trials
from sherpa_py.kinds.size.decide.waits import Wait
from sherpa_py.kinds.size.decide.wishes import advice_for, advised_size, allowed_size, has_seen_its_release
from sherpa_py.model.decision import Decision
from sherpa_py.model.reasons import Reason
from sherpa_py.model.sizes import Kill, Resize, Size

KILL_IS_NEWS_FOR = 3600
CALM_FOR = 60  # seconds between two decisions, while nothing is under way
MOST_TASKS = 100  # in one registration, so that its event can hold them all


class Wish(Struct, frozen=True):
    """A change that a policy calls for."""

    resize: Resize
    killed_at: float | None  # set if it answers a kill that no resize has answered yet


class SizeChoice(Struct, frozen=True):
    """What a decision is put into words from."""

    reason: Reason
    resizes: tuple[Resize, ...] = ()  # that are made now, or wait
    takes_back: bool = False
    wait: Wait | None = None


def decide(
    spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float
) -> Decision[SizeState, SizeChoice]:
    state = review_trials(state, inputs, now, spec.groups)
    choice = _taking_back(inputs, state) or _resizing(spec, inputs, state, now)
    choice = choice or SizeChoice(_why_nothing_is_done(spec, inputs, state, now))

    order = None
    if choice.resizes and not choice.wait:
        resizes = choice.resizes[:MOST_TASKS]
        order = ResizeOrder(resizes, inputs.version + 1, inputs.job_created, choice.takes_back)
    is_busy = order or state.is_rolling_out or not inputs.knows_use
    due_in = inputs.interval if is_busy else min(max(CALM_FOR, inputs.interval), 6 * inputs.interval)
    return Decision(choice.reason, state, choice, now + due_in, order)


def _taking_back(inputs: SizeInputs, state: SizeState) -> SizeChoice | None:
    resizes = tuple(
        Resize(each.group, each.task, each.expected, each.trial.failure.back_to)
        for each in state.tasks
        if each.trial and each.trial.failure
    )
    if not resizes:
        return None
    is_paused = any(resize.group in inputs.paused for resize in resizes)
    wait = waits.PAUSED if is_paused else waits.wait_to_take_back(inputs, state)
    reason = wait.reason if wait else Reason.TAKE_BACK
    return SizeChoice(reason, resizes, takes_back=True, wait=wait)


def _resizing(spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float) -> SizeChoice | None:
    if not spec.groups:
        return None
    if not inputs.knows_use:
        return SizeChoice(Reason.PENDING)
    wishes = list(_wishes(spec, inputs, state, now))
    if not wishes:
        return None

    def is_outside_its_window(group: str) -> bool:
        window = spec.groups[group].window
        return window is not None and window.ends(inputs.time_of_day) is None

    # These hold up single groups, and the others go ahead.
    obstacles: list[tuple[Wait, Callable[[str], bool]]] = [
        (waits.PAUSED, inputs.paused.__contains__),
        (waits.PROMOTION, inputs.promoted_by_hand.__contains__),
        (waits.WINDOW, is_outside_its_window),
    ]
    for wait, holds_up in obstacles:
        free = [wish for wish in wishes if not holds_up(wish.resize.group)]
        if not free:
            return _choice(wishes, wait)
        wishes = free

    kill_times = [wish.killed_at for wish in wishes if wish.killed_at]
    if kill_times:
        # Only the killed tasks change, so that nothing else can fail their rollout.
        urgent = [wish for wish in wishes if wish.killed_at]
        return _choice(urgent, waits.wait_after_a_kill(inputs, state, max(kill_times)))
    return _choice(wishes, waits.ordinary_wait(inputs, state, now))


def _choice(wishes: Sequence[Wish], wait: Wait | None) -> SizeChoice:
    reason = wait.reason if wait else Reason.RESIZE
    return SizeChoice(reason, tuple(wish.resize for wish in wishes), wait=wait)


def _wishes(spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float) -> Iterator[Wish]:
    for facts in inputs.tasks:
        policy = spec.groups.get(facts.group)
        if not policy or (policy.dry_run and not spec.dry_run):
            continue
        setbacks = state.setbacks(facts.group, facts.task)
        advice = advice_for(facts, setbacks)
        kill = fresh_kill(facts, now) if advice.kill else None
        if not facts.running and not kill:
            continue  # A parked group gains nothing, and would wake with a size that was never tried.
        may_lower = policy.lowers and not advice.kill and has_seen_its_release(facts, now)
        wished = advised_size(facts.size, advice)
        original = state.original(facts.group, facts.task) or facts.size
        size = allowed_size(facts.size, wished, policy, original, setbacks, may_lower)
        if size == facts.size:
            continue
        has_more_memory = size.memory > facts.size.memory or size.memory_max > facts.size.memory_max
        is_unanswered = kill is not None and (state.landed is None or kill.time > state.landed.time)
        killed_at = kill.time if kill and is_unanswered and has_more_memory else None
        yield Wish(Resize(facts.group, facts.task, facts.size, size), killed_at)


def _why_nothing_is_done(spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float) -> Reason:
    if spec.problem:
        return Reason.INVALID_POLICY
    if any(fresh_kill(facts, now) for facts in inputs.tasks):
        return Reason.OUT_OF_MEMORY
    if state.is_rolling_out and inputs.deploying:
        return Reason.DEPLOYING  # which counts as trouble if it lasts
    return Reason.STEADY


def fresh_kill(facts: TaskFacts, now: float) -> Kill | None:
    """The task's latest kill, if that is recent and the task has not been given more memory since."""
    if not facts.kills:
        return None
    kill = facts.kills[-1]
    return kill if is_fresh(kill, facts.size, now) else None


def is_fresh(kill: Kill, size: Size, now: float) -> bool:
    has_more_memory = size.memory > kill.reserved or size.memory_max > kill.limit > kill.reserved
    return now - kill.time < KILL_IS_NEWS_FOR and not has_more_memory
