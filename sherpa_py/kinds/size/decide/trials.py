"""Follows each resize until it has proved itself, or has been taken back.

A resize is on trial for a day. It fails if its deployment does, if a raise finds no room, or if something was
lowered and the task is then killed for memory. A failed one leaves a setback, which keeps it from being made
again.

The trial starts from the resize's event, and not from the decision. So it also covers a resize that an
operator asked for, and one whose leader died during the call.
"""

from collections.abc import Collection

from msgspec.structs import replace

from sherpa_py.kinds.size.decide.observation import LatestResize, SizeInputs, TaskFacts
from sherpa_py.kinds.size.decide.stored import ResizedTask, Setback, SizeState, Trial
from sherpa_py.model.sizes import RESOURCES, Kill, Resize, Resource, Size

TRIAL_LASTS = 24 * 3600
ROLLOUT_SHOWS_WITHIN = 6  # intervals; a job with no deployment is taken to be rolled out after them
WAITS_FOR_ROOM = 60  # intervals, in which a node pool may add a node
CLOCKS_DIFFER_BY = 300  # seconds, at most, between a client and this server


def amount(size: Size, resource: Resource) -> int:
    return size.cpu if resource == "cpu" else size.memory


def review_trials(state: SizeState, inputs: SizeInputs, now: float, resizing: Collection[str]) -> SizeState:
    """Brings the state up to date. `resizing` are the groups whose policy lets Sherpa resize them."""
    state = _with_latest(state, inputs, now)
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
    return replace(state, tasks=tuple(kept))


def _with_latest(state: SizeState, inputs: SizeInputs, now: float) -> SizeState:
    """Starts the trials of a resize that the state does not know yet."""
    latest = inputs.latest
    if not latest or now - latest.time > TRIAL_LASTS:
        return replace(state, noted_event="")
    order = latest.order
    if latest.event_id == state.noted_event or order.job_created != inputs.job_created:
        return state
    tasks = {(each.group, each.task): each for each in state.tasks}
    for resize in () if order.takes_back else order.resizes:
        name = (resize.group, resize.task)
        tasks[name] = _on_trial(tasks.get(name), resize, latest)
    return SizeState(tuple(tasks.values()), latest.event_id)


def _on_trial(known: ResizedTask | None, resize: Resize, latest: LatestResize) -> ResizedTask:
    trial = Trial(resize.before, latest.time, latest.order.version)
    if known and known.expected == resize.before:
        return replace(known, expected=resize.after, trial=trial)
    return ResizedTask(resize.group, resize.task, resize.before, resize.after, trial)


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
        earlier += filter(None, (resized.trial.before, resized.trial.back_to))
    if facts.size in earlier:
        return replace(resized, expected=facts.size, trial=None)
    return None


def _judged(
    resized: ResizedTask, trial: Trial, facts: TaskFacts, inputs: SizeInputs, now: float
) -> ResizedTask:
    before = trial.before
    after = resized.expected
    lowered = [each for each in RESOURCES if amount(after, each) < amount(before, each)]
    raised = [each for each in RESOURCES if amount(after, each) > amount(before, each)]
    was_killed = any(_came_after(kill, trial, after) for kill in facts.kills)
    status = inputs.deployments.get(trial.version)

    if was_killed and lowered:
        why = "the task was then killed for memory"
        return _failed(resized, why, _larger_of(before, after), lowered, [], now)
    # A raise that was not enough is no reason to go back to less.
    if status == "failed" and not was_killed:
        return _failed(resized, "its deployment failed", before, lowered, raised, now)
    # Nomad's deadline runs only from a first placement, so such a deployment would lock the job for good.
    if raised and not trial.rolled_out and resized.group in inputs.unplaced:
        if now - trial.time < WAITS_FOR_ROOM * inputs.interval:
            return resized
        return _failed(resized, "Nomad found no room for it", before, [], raised, now)
    if now - trial.time > TRIAL_LASTS and trial.rolled_out:
        return replace(resized, trial=None)
    if status is None:
        has_ended = now - trial.time > ROLLOUT_SHOWS_WITHIN * inputs.interval
    else:
        has_ended = status in ("successful", "failed", "cancelled")
    return replace(resized, trial=replace(trial, rolled_out=trial.rolled_out or has_ended))


def _came_after(kill: Kill, trial: Trial, after: Size) -> bool:
    """Whether the killed allocation had the new size. Its figure may include a little for secrets."""
    before = trial.before
    if before.memory == after.memory:
        return kill.time > trial.time
    has_the_new_size = abs(kill.reserved - after.memory) < abs(kill.reserved - before.memory)
    return has_the_new_size and kill.time > trial.time - CLOCKS_DIFFER_BY


def _larger_of(before: Size, after: Size) -> Size:
    """Undoes what was lowered, and keeps what was raised."""
    with_more_memory = after if after.memory > before.memory else before
    return replace(with_more_memory, cpu=max(before.cpu, after.cpu))


def _failed(
    resized: ResizedTask, why: str, back_to: Size, lowered: list[Resource], raised: list[Resource], now: float
) -> ResizedTask:
    assert resized.trial
    # A change of memory_max alone must not be repeated either.
    if not lowered and not raised:
        raised = ["memory"]
    new = [Setback(resource, resource in lowered, why, now) for resource in (*lowered, *raised)]
    setbacks = {(each.resource, each.was_lowered): each for each in (*resized.setbacks, *new)}
    trial = replace(resized.trial, failure=why, back_to=back_to)
    return replace(resized, trial=trial, setbacks=tuple(setbacks.values()))
