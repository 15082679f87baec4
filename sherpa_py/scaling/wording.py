"""Decisions in plain sentences."""

from sherpa_py.model.decision import Finding
from sherpa_py.model.limits import Bounds
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.scaling.choice import Choice
from sherpa_py.scaling.spec import CountSpec, Role, SelfWorded, Vote
from sherpa_py.scaling.votes import lowest_count
from sherpa_py.support.text import moment, sentence

_BOUNDS_ALONE = "no check or target applies, so only a request or a change of its bounds will move it"
_SENTENCES = {
    Reason.SCALE_OUT: "Scaling out from {previous} to {count}: {causes}{arithmetic}.",
    Reason.SCALE_IN: "Scaling in from {previous} to {count}: {causes}{arithmetic}.",
    Reason.BELOW_FLOOR: "Raising the count from {previous} to {count}, the floor set by {floor_by}.",
    Reason.ABOVE_CEILING: (
        "Lowering the count from {previous} to {count}: the ceiling is {ceiling}, set by {ceiling_by}."
    ),
    Reason.RETRY_PLACEMENT: "Asking again for {count} after the scale-out's deployment failed: {detail}.",
    Reason.AT_MIN: "Staying at {count}: load is low, but that is the floor set by {floor_by}.",
    Reason.ASLEEP: "Asleep, until {detail}.",
    Reason.DISABLED: "Not scaling: {detail}.",
    Reason.NO_JOB: "Nothing to scale: {detail}. The policy applies once the job is run.",
    Reason.PENDING: "Not evaluated yet.",
    Reason.COOLDOWN: "Waiting to go from {previous} to {wanted}: the {noun} is in cooldown until {until}.",
    Reason.SCALE_IN_DELAY: (
        "Waiting to go from {previous} to {wanted}{in_steps}: load must stay low until {until}."
    ),
    Reason.STARTING: "Staying at {count}{starting}.",
    Reason.WOULD_OVERLOAD: "Staying at {count}: {overload}.",
    Reason.DEPLOYING: (
        "Waiting to go from {previous} to {wanted}: a deployment of the job is under way{aside}."
    ),
    Reason.DRAINING: "Waiting to go from {previous} to {wanted}: {detail}{deadline}.",
    Reason.READING: "Staying at {count} for now: {detail}.",
    Reason.BOOTING: "Staying at {count}, with {detail}.",
    Reason.NODES_NEEDED: "Staying at {count}: {detail}.",
    Reason.UNREADY: "{staying} for now: {detail}.",
    Reason.PAUSED: "Staying at {count}: scaling is paused {detail}.",
    Reason.DRY_RUN: "Dry run: it would go from {previous} to {wanted}{because}.",
    Reason.AT_MAX: "Overloaded at {count}, the ceiling set by {ceiling_by}: {causes}.",
    Reason.ABOVE_MAX: (
        "Staying at {count}, above the ceiling of {ceiling} set by {ceiling_by}, "
        "until the readings show that fewer allocations are enough."
    ),
    Reason.NO_DATA: "Staying at {count} for lack of data: {unknown}.",
    Reason.MEMORY_NOT_FALLING: "Staying at {count}: two scale-outs in a row have not lowered memory use.",
    Reason.OUT_OF_MEMORY: "Staying at {count}: {detail}{retry}.",
    Reason.FAILING: "Staying at {count}: some allocations are failing{aside}{retry}.",
    Reason.UNPLACED: "Staying at {count}: {detail}{retry}.",
    Reason.FAILED_RELEASE: (
        "Leaving the job alone: a release failed with older allocations still running, "
        "and scaling would restart its rollout."
    ),
    Reason.INVALID_POLICY: "Not scaling, because the policy is invalid: {detail}.",
    Reason.NOT_SCALABLE: "Not scaling: {detail}.",
    Reason.UNSETTLED: (
        "Waiting to go from {previous} to {wanted}: the last call got no clear answer, "
        "and may still take effect{aside}."
    ),
    Reason.NOMAD_FAILED: "{staying}, because a call to Nomad failed: {detail}.",
    Reason.PROVIDER_FAILED: "{staying}, because the pool's provider failed: {detail}.",
    Reason.STORE_FAILED: (
        "Not going from {previous} to {wanted}: a scaling must be stored first, and that failed ({detail})."
    ),
    Reason.ERROR: "The evaluation failed, from a fault in Sherpa: {detail}.",
}


def summary(choice: Choice, spec: CountSpec | None = None, noun: str = "group", counted: bool = True) -> str:
    """The choice in one sentence. `counted` is whether the target's count is known."""
    if choice.reason is Reason.STEADY:
        return f"Staying at {choice.count}: {_steady(choice, spec)}."
    bounds = choice.bounds or Bounds(0, 0)
    why = _why(choice)
    unknown = dict.fromkeys(reading(vote) for vote in choice.votes if isinstance(vote.value, Unknown))
    until = moment(choice.until) if choice.until else ""
    text = _SENTENCES[choice.reason].format(
        previous=choice.previous,
        count=choice.count,
        staying=f"Staying at {choice.count}" if counted else "The count is not known",
        wanted=choice.wanted,
        detail=choice.detail.rstrip("."),
        aside=f" ({choice.detail})" if choice.detail else "",
        until=until,
        deadline=f", and has until {until}" if until else ", and has no deadline",
        noun=noun,
        floor_by=bounds.floor_by,
        ceiling=bounds.ceiling,
        ceiling_by=bounds.ceiling_by,
        causes="; ".join(filter(None, (why, choice.detail))),
        arithmetic=_arithmetic(choice, spec),
        in_steps=", perhaps in steps" if choice.previous - choice.wanted > 1 else "",
        starting=_starting(choice, spec) if choice.reason is Reason.STARTING else "",
        because=f", because {why}" if why else "",
        unknown="; ".join(unknown) or choice.detail,
        overload=_overload(choice) if choice.reason is Reason.WOULD_OVERLOAD else "",
        retry=f"; the next try is at {until}" if until else "",
    )
    return sentence(text.removesuffix("."))  # The detail may end in a question.


def overload_in_a_pause(choice: Choice) -> Finding | None:
    """A pause takes the place of any other reason, and must not hide that the readings ask for more."""
    is_held_back = choice.reason is Reason.PAUSED and choice.wanted > choice.previous
    if not is_held_back or not choice.causes:
        return None
    return Finding("overloaded", f"It is overloaded meanwhile: {_why(choice)}.")


def _why(choice: Choice) -> str:
    """The readings that ask for a change, if the choice heads for one."""
    causes = choice.causes if choice.wanted != choice.previous else []
    if choice.reason is Reason.SCALE_OUT and not causes:
        return "every allocation is failing, perhaps from overload, so more are tried once"
    return " and ".join(map(reading, causes))


def _steady(choice: Choice, spec: CountSpec | None) -> str:
    if choice.detail:
        return choice.detail
    if spec and not spec.rules:
        return _BOUNDS_ALONE
    if not choice.votes:
        is_scheduled = spec and (spec.hours or any(rule.hours for rule in spec.rules))
        when = " at this time, by the policy's schedules" if is_scheduled else ""
        return f"no check or target applies{when}"
    for vote in choice.votes:
        is_check = vote.rule.group is not None
        if is_check and vote.wants is not None and vote.wants < choice.count:
            return f"{vote.rule.title} asks for {vote.wants}, but a scale-in needs every check to agree"
    return "nothing asks for a change"


def _overload(choice: Choice) -> str:
    """Which readings call for fewer allocations, and which would then be too high."""
    low = [vote for vote in choice.votes if vote.crossed and vote.role is Role.IN]
    blocking = [vote.rule for vote in choice.votes if vote.least >= choice.count and vote.role is not Role.IN]
    calls = " and ".join(map(reading, low)) or "load is low"
    if not blocking:
        return f"{calls}, but with fewer allocations it would be high enough to scale out again"
    rule = blocking[0]
    limit = "target" if rule.strategy.role is Role.TARGET else "scale-out threshold"
    too_high = f"{rule.title} would be above its {limit} of {rule.shown(rule.strategy.limit)}"
    return f"{calls}, but with fewer allocations {too_high}"


def _starting(choice: Choice, spec: CountSpec | None) -> str:
    """What the group waits for, if anything, while it has allocations that are not past their warm-up."""
    if not choice.count:
        return " while Nomad stops the allocations that are left"
    reads_no_use = spec is not None and not any(rule.signal.own for rule in spec.rules)
    if reads_no_use and choice.wanted == choice.count:
        return ": it has new allocations, and nothing asks for a change"
    return " until the allocations on the way have started and warmed up"


def _arithmetic(choice: Choice, spec: CountSpec | None) -> str:
    """How a target's need became the new count."""
    if choice.reason is Reason.SCALE_OUT:
        return _on_the_way_out(choice)
    if choice.reason is Reason.SCALE_IN and spec:
        return _on_the_way_in(choice, spec)
    return ""


def _on_the_way_in(choice: Choice, spec: CountSpec) -> str:
    """Why a scale-in stops above what its targets need."""
    count = choice.count
    bounds = choice.bounds
    targets = [vote for vote in choice.causes if vote.role is Role.TARGET and vote.rule.group is None]
    if not targets or not bounds or choice.detail or count <= max(vote.least for vote in targets):
        return ""
    if count > choice.wanted:
        return "; no more allocations can be stopped gracefully yet"
    if count == bounds.floor:
        return f"; the floor is {count}, set by {bounds.floor_by}"
    if choice.previous - count == spec.max_step_in:
        return f"; the limit on a step allows {count}"
    if count > lowest_count(spec, choice.previous, choice.votes, bounds):
        return f"; it stops at {count}, the most that was needed during the scale-in delay"
    return f"; the policy's other rules allow no fewer than {count}"


def _on_the_way_out(choice: Choice) -> str:
    """The headroom that a scale-out adds to a target's need, and what cuts it short."""
    top = max(choice.causes, key=lambda vote: vote.wants or 0, default=None)
    if not top or top.role is not Role.TARGET or top.rule.group is not None or not top.wants:
        return ""
    headroom = top.wants - top.least
    text = f"; {top.least} plus headroom of {headroom} makes {top.wants}" if headroom > 0 else ""
    if choice.count < top.wants and (bounds := choice.bounds):
        limit = bounds.ceiling_by if choice.count == bounds.ceiling else "the limit on a step"
        text += f", and {limit} allows {choice.count}"
    return text


def reading(vote: Vote) -> str:
    rule = vote.rule
    if isinstance(vote.value, Unknown):
        return f"{rule.title} is unknown ({vote.value.cause})"
    if isinstance(rule.strategy, SelfWorded) and not vote.partial:
        return rule.strategy.in_words(vote.value)
    value = rule.shown_reading(vote.value)
    value = f"at least {value} ({vote.partial})" if vote.partial else value
    return f"{rule.title} is {value}{rule.strategy.explain(vote)}"
