"""Follows each resize until it has proved itself, or has been taken back.

A resize is on trial for a day. It fails if its deployment does, if a raise finds no room, or if something was
lowered and the task is then killed for memory. A failed one leaves a setback, which keeps it from being made
again.

The trial starts from the resize's event, and not from the decision. So it also covers a resize that an
operator asked for, and one whose leader died during the call.
"""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from sherpa_py.kinds.size.decide.observation import LatestResize, SizeInputs, TaskFacts
from sherpa_py.kinds.size.decide.stored import Failure, Landed, ResizedTask, Setback, SizeState, Trial
from sherpa_py.model.sizes import RESOURCES, Kill, Resize, Size

TRIAL_LASTS = 24 * 3600
ROLLOUT_SHOWS_WITHIN = 6  # intervals; a job with no deployment is taken to be rolled out after them
WAITS_FOR_ROOM = 60  # intervals, in which a node pool may add a node
CLOCKS_DIFFER_BY = 300  # seconds, at most, between a client and this server


def review_trials(state: SizeState, inputs: SizeInputs, now: float, resizing: Collection[str]) -> SizeState:
    """Brings the state up to date. `resizing` are the groups whose policy lets Sherpa resize them."""
    state = _with_latest(state.of_job(inputs.job_created), inputs, now)
    kept = []
    for resized in state.tasks:
        facts = inputs.of_task(resized.group, resized.task)
        reviewed = _reviewed(resized, facts, inputs, now) if facts else None
        if not reviewed:
            continue
        # A policy needs the original size, from which its default bounds follow.
        is_still_needed = reviewed.trial or reviewed.setbacks or reviewed.group in resizing
        if is_still_needed:
            kept.append(reviewed)
    has_a_recent_resize = state.landed is not None and now - state.landed.time <= TRIAL_LASTS
    if not kept and not has_a_recent_resize:
        return SizeState()
    return replace(state, tasks=tuple(kept))


def _with_latest(state: SizeState, inputs: SizeInputs, now: float) -> SizeState:
    """Starts the trials of a resize that the state does not know yet."""
    latest = inputs.latest
    if not latest or state.knows(latest.event_id) or now - latest.time > TRIAL_LASTS:
        return state
    order = latest.order
    if order.job_created != inputs.job_created:
        return state
    tasks = {(each.group, each.task): each for each in state.tasks}
    for resize in () if order.takes_back else order.resizes:
        name = (resize.group, resize.task)
        tasks[name] = _on_trial(tasks.get(name), resize, latest)
    landed = Landed(latest.event_id, latest.time, order.version, order.job_created)
    return SizeState(tuple(tasks.values()), landed)


def _on_trial(known: ResizedTask | None, resize: Resize, latest: LatestResize) -> ResizedTask:
    trial = Trial(resize.before, resize.before, latest.time, latest.order.version)
    if not known or known.expected != resize.before:
        return ResizedTask(resize.group, resize.task, resize.before, resize.after, trial)
    if known.trial:  # What the last resize lowered has not proved itself yet either.
        trial = replace(trial, proven=_larger_of(known.trial.proven, resize.before))
    return replace(known, expected=resize.after, trial=trial)


def _reviewed(resized: ResizedTask, facts: TaskFacts, inputs: SizeInputs, now: float) -> ResizedTask | None:
    """Returns None once the job's owner has chosen a new size, which ends all that Sherpa knew."""
    trial = resized.trial
    if trial and inputs.version < trial.version:
        return resized  # The cache has yet to see the resize.
    if trial and not trial.failure:
        resized = _judged(resized, trial, facts, inputs, now)
    if facts.size == resized.expected:
        return resized
    # It has been taken back, by Sherpa or by Nomad's auto_revert, or the job's file has been run again.
    earlier = [resized.original]
    if resized.trial:
        earlier.append(resized.trial.before)
    if resized.trial and resized.trial.failure:
        earlier.append(resized.trial.failure.back_to)
    if facts.size in earlier:
        return replace(resized, expected=facts.size, trial=None)
    return None


def _judged(
    resized: ResizedTask, trial: Trial, facts: TaskFacts, inputs: SizeInputs, now: float
) -> ResizedTask:
    failure = _failure_of(resized, trial, facts, inputs, now)
    if failure:
        new = _setbacks(resized.expected, failure, now)
        setbacks = {(each.resource, each.was_lowered): each for each in (*resized.setbacks, *new)}
        return replace(resized, trial=replace(trial, failure=failure), setbacks=tuple(setbacks.values()))
    if trial.rolled_out and now - trial.time > TRIAL_LASTS:
        return replace(resized, trial=None)
    if _has_rolled_out(resized, trial, inputs, now):
        return replace(resized, trial=replace(trial, rolled_out=True))
    return resized


def _failure_of(
    resized: ResizedTask, trial: Trial, facts: TaskFacts, inputs: SizeInputs, now: float
) -> Failure | None:
    after = resized.expected
    was_killed = any(_came_after(kill, trial, after) for kill in facts.kills)
    without_cuts = _larger_of(trial.proven, after)
    if was_killed and without_cuts != after:
        return Failure("the task was then killed for memory", without_cuts)
    # A raise that was not enough is no reason to go back to less.
    if inputs.deployments.get(trial.version) == "failed" and not was_killed:
        return Failure("its deployment failed", trial.before)
    # Nomad's deadline runs only from a first placement, so such a deployment would lock the job for good.
    was_raised = after.cpu > trial.before.cpu or after.memory > trial.before.memory
    lacks_room = not trial.rolled_out and resized.group in inputs.unplaced
    if was_raised and lacks_room and now - trial.time >= WAITS_FOR_ROOM * inputs.interval:
        return Failure("Nomad found no room for it", trial.before)
    return None


def _has_rolled_out(resized: ResizedTask, trial: Trial, inputs: SizeInputs, now: float) -> bool:
    status = inputs.deployments.get(trial.version)
    if status is not None:
        return status in ("successful", "failed", "cancelled")
    has_had_time = now - trial.time > ROLLOUT_SHOWS_WITHIN * inputs.interval
    return has_had_time and resized.group not in inputs.unplaced


def _came_after(kill: Kill, trial: Trial, after: Size) -> bool:
    """Whether the killed allocation had the new size. Its figure may include a little for secrets."""
    before = trial.before
    if before.memory == after.memory:
        return kill.time > trial.time
    has_the_new_size = abs(kill.reserved - after.memory) < abs(kill.reserved - before.memory)
    return has_the_new_size and kill.time > trial.time - CLOCKS_DIFFER_BY


def _larger_of(earlier: Size, later: Size) -> Size:
    """Undoes what was lowered, and keeps what was raised."""
    with_more_memory = earlier if earlier.memory > later.memory else later
    return replace(with_more_memory, cpu=max(earlier.cpu, later.cpu))


def _setbacks(tried: Size, failure: Failure, now: float) -> Iterator[Setback]:
    for resource in RESOURCES:
        kept = failure.back_to.of(resource)
        if tried.of(resource) != kept:
            yield Setback(resource, tried.of(resource) < kept, kept, failure.why, now)
