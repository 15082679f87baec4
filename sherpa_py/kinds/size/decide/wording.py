"""A decision on sizes, in sentences."""

from collections.abc import Iterator, Sequence

from sherpa_py.kinds.size.decide.decision import SizeChoice, fresh_kill
from sherpa_py.kinds.size.decide.observation import SizeInputs, TaskFacts
from sherpa_py.kinds.size.decide.spec import SizeSpec
from sherpa_py.kinds.size.decide.stored import SizeState
from sherpa_py.kinds.size.decide.trials import TRIAL_LASTS
from sherpa_py.kinds.size.decide.wishes import (
    MOST_GROWTH,
    advice_for,
    advised_size,
    allowed_size,
    has_seen_its_release,
    setback_in_words,
)
from sherpa_py.model.decision import Finding, Hold
from sherpa_py.model.reasons import Reason
from sherpa_py.model.rollouts import rollout_findings
from sherpa_py.model.sizes import Resize, ResizePolicy, killed_in_words
from sherpa_py.support.text import moment, plural, quoted, sentence

NAMED_TASKS = 3
SETBACK_IS_NEWS_FOR = 24 * 3600

_HOLDS = {
    Reason.PAUSED: "the job is paused",
    Reason.DRY_RUN: "this is a dry run",
    Reason.UNSETTLED: "the outcome of the last call to Nomad is not known yet",
    Reason.NOMAD_FAILED: "a call to Nomad failed",
    Reason.STORE_FAILED: "the store can't be written",
    Reason.PENDING: "the job has not been evaluated yet",
    Reason.ERROR: "the evaluation failed",
}


def task_name(group: str, task: str) -> str:
    return f"{quoted(task)} in {quoted(group)}"


def resizes_in_words(resizes: Sequence[Resize]) -> str:
    named = [_resize_in_words(resize) for resize in resizes[:NAMED_TASKS]]
    if len(resizes) > NAMED_TASKS:
        named.append(f"and {plural(len(resizes) - NAMED_TASKS, 'more task')}")
    return "; ".join(named)


def _resize_in_words(resize: Resize) -> str:
    before = resize.before
    after = resize.after
    figures = (
        ("cpu", before.cpu, after.cpu, "MHz"),
        ("memory", before.memory, after.memory, "MiB"),
        ("memory_max", before.memory_max, after.memory_max, "MiB"),
    )
    changes = [
        f"{name} from {old or 'none'} to {new} {unit}" if new else f"{name} from {old} {unit} to none"
        for name, old, new, unit in figures
        if old != new
    ]
    return f"{task_name(resize.group, resize.task)}, {' and '.join(changes)}"


def deed(resizes: Sequence[Resize], takes_back: bool) -> str:
    """What a registration does, for its event."""
    verb = "taking back the resize of" if takes_back else "resizing"
    return f"{verb} {resizes_in_words(resizes)}"


def without_a_decision(hold: Hold) -> str:
    if hold.reason is Reason.DISABLED:
        return "No resize is called for."
    return sentence(f"not resizing: {_cause(hold)}")


def summary(
    spec: SizeSpec, inputs: SizeInputs, state: SizeState, choice: SizeChoice, hold: Hold | None, now: float
) -> str:
    if choice.resizes:
        return _of_a_change(choice, hold)
    if hold:
        return without_a_decision(hold)
    if choice.reason is Reason.INVALID_POLICY:
        return sentence(f"not resizing, as the policy is invalid: {spec.problem}")
    if choice.reason is Reason.PENDING:
        return "Not resizing yet: the stored history of its use is being read."
    if choice.reason is Reason.OUT_OF_MEMORY:
        return next(_kills(inputs, now))
    if choice.reason is Reason.DEPLOYING:
        return (
            "The last resize waits for room." if inputs.unplaced else "The last resize is being rolled out."
        )
    watched_until = max((each.trial.time + TRIAL_LASTS for each in state.tasks if each.trial), default=None)
    if watched_until:
        return f"Watching the last resize until {moment(watched_until)}."
    return "No resize is called for."


def _of_a_change(choice: SizeChoice, hold: Hold | None) -> str:
    changes = resizes_in_words(choice.resizes)
    if hold:
        cause = _cause(hold)
    elif choice.wait:
        cause = choice.wait.why
    else:
        verb = "Taking back the resize of" if choice.takes_back else "Resizing"
        return f"{verb} {changes}."
    verb = "take back the resize of" if choice.takes_back else "resize"
    return f"Would {verb} {changes}, but {cause}."


def _cause(hold: Hold) -> str:
    detail = "" if hold.reason is Reason.PAUSED else hold.detail
    return ": ".join(filter(None, (_HOLDS.get(hold.reason), detail)))


def _kills(inputs: SizeInputs, now: float) -> Iterator[str]:
    for facts in inputs.tasks:
        kill = fresh_kill(facts, now)
        if kill:
            yield f"In the group {quoted(facts.group)}, {killed_in_words(kill, facts.last_reading)}."


def findings(inputs: SizeInputs, state: SizeState, choice: SizeChoice, now: float) -> Iterator[Finding]:
    yield from rollout_findings(inputs.rollout)
    kills = list(_kills(inputs, now))
    if choice.reason is Reason.OUT_OF_MEMORY:
        del kills[0]  # The summary names it.
    for text in kills[:NAMED_TASKS]:
        yield Finding("out_of_memory", text)
    for resized in state.tasks:
        causes = {each.why for each in resized.setbacks if now - each.time < SETBACK_IS_NEWS_FOR}
        for why in sorted(causes):
            name = task_name(resized.group, resized.task)
            yield Finding("resize_failed", f"The resize of {name} failed, as {why}. It will not be repeated.")


def task_sections(spec: SizeSpec, inputs: SizeInputs, state: SizeState, now: float) -> dict[str, list[str]]:
    """A section for each task that has a policy, a resize behind it or a kill."""
    sections = {}
    for facts in inputs.tasks:
        policy = spec.groups.get(facts.group)
        resized = state.of_task(facts.group, facts.task)
        if not (policy or resized or facts.kills):
            continue
        setbacks = state.setbacks(facts.group, facts.task)
        lines = list(advice_for(facts, setbacks).why)
        lines += (sentence(f"for {each.resource}, {setback_in_words(each)}") for each in setbacks)
        if policy:
            lines += _limits_in_words(facts, policy, state, now)
        sections[f"Task {task_name(facts.group, facts.task)}"] = lines
    return sections


def behind_resizes(inputs: SizeInputs, state: SizeState, choice: SizeChoice) -> Iterator[str]:
    """Why each task is resized, or why its resize is taken back."""
    resized = {(resize.group, resize.task) for resize in choice.resizes}
    for facts in inputs.tasks:
        if (facts.group, facts.task) not in resized:
            continue
        setbacks = state.setbacks(facts.group, facts.task)
        if choice.takes_back:
            lines = [sentence(f"for {each.resource}, {setback_in_words(each)}") for each in setbacks]
        else:
            lines = list(advice_for(facts, setbacks).why)
        yield from (f"{task_name(facts.group, facts.task)}: {line}" for line in lines)


def _limits_in_words(facts: TaskFacts, policy: ResizePolicy, state: SizeState, now: float) -> Iterator[str]:
    """Why the policy does not go all the way to the advice, if it doesn't."""
    setbacks = state.setbacks(facts.group, facts.task)
    original = state.original(facts.group, facts.task) or facts.size
    wished = advised_size(facts.size, advice_for(facts, setbacks))
    within_bounds = allowed_size(facts.size, wished, policy, original, setbacks, may_lower=True)
    only_raised = allowed_size(facts.size, wished, policy, original, setbacks, may_lower=False)
    if policy.dry_run:
        yield "Its group is in a dry run, so it is not resized."
    if within_bounds != wished:
        yield (
            "The policy's bounds, or a resize that failed, keep it from the advice. Without a max, "
            f"Sherpa stops at {MOST_GROWTH} times the size that the job came with."
        )
    if within_bounds == only_raised:
        return
    if not policy.lowers:
        yield 'The policy is "up", so nothing is lowered.'
    elif not has_seen_its_release(facts, now):
        yield "Nothing is lowered until it has been sampled for a day as it is. A release may need more."
