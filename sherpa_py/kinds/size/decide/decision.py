"""Whether to resize a job now.

A failed resize is taken back before anything else. Otherwise each task with a policy gets as much of its
advice as that policy allows, and all of the job's changes go into one registration.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.size.decide.observation import SizeInputs, TaskFacts
from sherpa_py.kinds.size.decide.spec import SizeSpec
from sherpa_py.kinds.size.decide.stored import ResizeOrder, SizeState
from sherpa_py.kinds.size.decide.trials import review_trials
from sherpa_py.kinds.size.decide.wishes import advice_for, advised_size, allowed_size, has_seen_its_release
from sherpa_py.model.decision import Decision
from sherpa_py.model.reasons import Reason
from sherpa_py.model.sizes import Kill, Resize, Size

BETWEEN_RESIZES = 3600  # seconds, unless a task has been killed
KILL_IS_NEWS_FOR = 3600
CALM_INTERVALS = 6  # between two decisions, while nothing is under way
MOST_TASKS = 100  # in one registration, so that its event can hold them all


class Wish(Struct, frozen=True):
    """A change that a policy calls for."""

    resize: Resize
    after_a_kill: bool


class SizeChoice(Struct, frozen=True):
    """What a decision is put into words from."""

    reason: Reason
    resizes: tuple[Resize, ...] = ()  # that are made now, or wait
    takes_back: bool = False
    until: float | None = None  # the end of the wait
    behind_another_job: bool = False


def decide(
    spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float
) -> Decision[SizeState, SizeChoice]:
    state = review_trials(state, inputs, now, spec.groups)
    choice = _taking_back(inputs, state) or _resizing(spec, inputs, state, now)
    choice = choice or SizeChoice(_why_nothing_is_done(spec, inputs, state, now))

    order = None
    if choice.reason in (Reason.RESIZE, Reason.TAKE_BACK):
        resizes = choice.resizes[:MOST_TASKS]
        order = ResizeOrder(resizes, inputs.version + 1, inputs.job_created, choice.takes_back)
    is_busy = choice.resizes or state.is_rolling_out or not inputs.knows_use
    intervals = 1 if is_busy else CALM_INTERVALS
    return Decision(choice.reason, state, choice, now + intervals * inputs.interval, order)


def _taking_back(inputs: SizeInputs, state: SizeState) -> SizeChoice | None:
    """It waits for no window and no other job, since the job is worse off than Sherpa found it."""
    resizes = tuple(
        Resize(each.group, each.task, each.expected, each.trial.back_to)
        for each in state.tasks
        if each.trial and each.trial.back_to
    )
    if not resizes:
        return None
    choice = SizeChoice(Reason.TAKE_BACK, resizes, takes_back=True)
    if any(resize.group in inputs.paused for resize in resizes):
        return replace(choice, reason=Reason.PAUSED)
    if inputs.deploying and not _is_our_version(inputs):
        return replace(choice, reason=Reason.DEPLOYING)
    return choice


def _is_our_version(inputs: SizeInputs) -> bool:
    return inputs.latest is not None and inputs.latest.order.version == inputs.version


def _resizing(spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float) -> SizeChoice | None:
    if not spec.groups:
        return None
    if not inputs.knows_use:
        return SizeChoice(Reason.PENDING)
    wishes = list(_wishes(spec, inputs, state, now))
    if not wishes:
        return None

    unpaused = [wish for wish in wishes if wish.resize.group not in inputs.paused]
    if not unpaused:
        return _choice(Reason.PAUSED, wishes)
    due = [wish for wish in unpaused if _is_in_its_window(wish, spec, inputs)]
    if not due:
        return _choice(Reason.OUTSIDE_WINDOW, unpaused)
    urgent = [wish for wish in due if wish.after_a_kill]
    if urgent:
        return _after_a_kill(urgent, inputs)

    if inputs.deploying:
        return _choice(Reason.DEPLOYING, due)
    if inputs.deployments.get(inputs.version) == "failed":
        return _choice(Reason.FAILED_RELEASE, due)  # Registering it would roll that release out again.
    if inputs.latest and now < inputs.latest.time + BETWEEN_RESIZES:
        return replace(_choice(Reason.COOLDOWN, due), until=inputs.latest.time + BETWEEN_RESIZES)
    if inputs.another_job_resizes:
        return replace(_choice(Reason.DEPLOYING, due), behind_another_job=True)
    return _choice(Reason.RESIZE, due)


def _after_a_kill(urgent: list[Wish], inputs: SizeInputs) -> SizeChoice:
    """Only the killed tasks change, so that nothing else can fail their rollout."""
    if inputs.deploying and not _is_our_version(inputs):
        return _choice(Reason.DEPLOYING, urgent)
    if inputs.another_job_resizes:
        return replace(_choice(Reason.DEPLOYING, urgent), behind_another_job=True)
    return _choice(Reason.RESIZE, urgent)


def _choice(reason: Reason, wishes: list[Wish]) -> SizeChoice:
    return SizeChoice(reason, tuple(wish.resize for wish in wishes))


def _is_in_its_window(wish: Wish, spec: SizeSpec, inputs: SizeInputs) -> bool:
    window = spec.groups[wish.resize.group].window
    return window is None or window.ends(inputs.time_of_day) is not None


def _wishes(spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float) -> Iterator[Wish]:
    for facts in inputs.tasks:
        policy = spec.groups.get(facts.group)
        if not policy:
            continue
        setbacks = state.setbacks(facts.group, facts.task)
        advice = advice_for(facts, setbacks)
        was_killed = advice.kill is not None
        if not facts.running and not was_killed:
            continue  # A parked group gains nothing, and would wake with a size that was never tried.
        resized = state.of_task(facts.group, facts.task)
        original = resized.original if resized else facts.size
        may_lower = policy.lowers and not was_killed and has_seen_its_release(facts, now)
        size = allowed_size(facts, advised_size(facts.size, advice), policy, original, setbacks, may_lower)
        if size != facts.size:
            has_more_memory = (size.memory, size.memory_max) != (facts.size.memory, facts.size.memory_max)
            yield Wish(Resize(facts.group, facts.task, facts.size, size), was_killed and has_more_memory)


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
