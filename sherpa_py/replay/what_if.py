"""Decides a record under other settings, as if they had been changed just before that decision.

A record has only what was read for the recorded policy. A setting that needs more is refused, and where the
answer rests on an assumption, a caveat says so.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from sherpa_py.kinds.dispatch.decide.spec import DispatchSpec
from sherpa_py.kinds.group.decide.decision import SecondSample
from sherpa_py.kinds.group.decide.observation import GroupInputs
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.pool.decide.spec import PoolSpec
from sherpa_py.model.decision import Basis, Evaluation, Hold
from sherpa_py.model.policy import Parsed, Written
from sherpa_py.model.reasons import Reason
from sherpa_py.model.report import Report
from sherpa_py.policy.dispatch import for_dispatch
from sherpa_py.policy.edits import edited
from sherpa_py.replay.again import decided, report_of
from sherpa_py.replay.reading import Record
from sherpa_py.reporting.status import Section, decision_sections
from sherpa_py.scaling.inputs import CheckTargets, CountInputs
from sherpa_py.scaling.spec import IN_FLIGHT, NOTHING, POOL, CountSpec, Rule

AnyBasis = Basis[Any, Any, Any]

# For each need that can be answered without a cluster: what `Fetched` then says, and what that assumes.
_ASSUMED: dict[object, tuple[dict[str, bool], str]] = {
    SecondSample(): (
        {"sampled_twice": True},
        "Sherpa would first have taken a second sample. This assumes that it is like the recorded one.",
    ),
    CheckTargets(): (
        {"has_unchecked_targets": False},
        "Sherpa would first have asked whether a target of the metric source is down. This assumes none is.",
    ),
}


class SettingsError(Exception):
    """The settings are invalid, or the record can't tell what they would have done."""


class WhatIf(NamedTuple):
    report: Report
    sections: list[Section]
    caveats: list[str]


def what_if(record: Record, settings: Mapping[str, str]) -> WhatIf:
    """Raises SettingsError."""
    recorded = record.recorded
    basis = recorded.evaluation.basis
    written = recorded.policy.parsed.written
    if not basis:
        reason = recorded.evaluation.reason
        raise SettingsError(f"no decision was made ({reason}), so the record has no readings to try it on")
    if not isinstance(basis.spec, CountSpec):
        raise SettingsError(f"other settings can't be tried on a decision about {record.logic.title}")
    if not written:
        raise SettingsError("the record does not have this policy as it was written")
    parsed = _policy_with(written, settings, basis.spec)
    spec = parsed.spec_as(CountSpec)
    assert spec
    if not spec.enabled:
        raise SettingsError("a disabled policy makes no decisions, so nothing would have been done")
    for lack in _lacks(basis.spec, spec):
        raise SettingsError(f"the record can't tell what this would have done: {lack}")

    evaluation, assumptions = _decided_with(record, basis, spec)
    report = report_of(
        record,
        evaluation,
        replace(recorded.policy, parsed=parsed, warnings=parsed.warnings, pitfalls=parsed.pitfalls),
    )
    caveats = [*_without_effect(written, settings), *assumptions, *_doubts(basis, spec)]
    return WhatIf(report, decision_sections(report, recorded.time_of_day), caveats)


def _policy_with(written: Written, settings: Mapping[str, str], decided_by: CountSpec) -> Parsed:
    try:
        parsed = edited(written, settings)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    unchanged = edited(written, {}).spec
    if isinstance(decided_by, DispatchSpec):
        parsed = for_dispatch(parsed)
        unchanged = for_dispatch(edited(written, {})).spec
    if parsed.faults:
        raise SettingsError(parsed.problem)
    spec = parsed.spec
    assert spec and unchanged
    if isinstance(decided_by, PoolSpec):  # The record has no `target` block, and no edit reaches it.
        unchanged = replace(unchanged, pool=decided_by.pool)
        spec = replace(spec, pool=decided_by.pool)
    if decided_by.dry_run and not unchanged.dry_run:  # The whole server was a dry run.
        unchanged = replace(unchanged, dry_run=True)
        spec = replace(spec, dry_run=True)
    if unchanged != decided_by:
        cause = "the autoscaler was off, or the policy changed during the evaluation"
        raise SettingsError(f"this decision was not made by the policy as it is written: {cause}")
    return replace(parsed, spec=spec)


def _lacks(before: CountSpec, after: CountSpec) -> Iterator[str]:
    """What a decision by the new policy needs, and the record does not have."""
    for rule in after.rules:
        if not _was_read(rule, before):
            yield f"{rule.title} needs a reading that was not taken"
    if isinstance(before, GroupSpec) and isinstance(after, GroupSpec):
        if after.forecast and not before.forecast:
            yield "no history was kept for a forecast; `sherpa simulate` can try one"
        if after.busy_above and not before.busy_above:
            yield "the CPU use of each single allocation was not kept"


def _was_read(rule: Rule, spec: CountSpec) -> bool:
    signal = rule.signal
    if signal == NOTHING or signal.source == POOL:
        return True
    if signal == IN_FLIGHT:
        return isinstance(spec, GroupSpec) and spec.http is not None
    if signal.own and not signal.figure:  # One sample has both CPU and memory.
        return isinstance(spec, GroupSpec) and spec.needs_stats
    return any(signal == earlier.signal for earlier in spec.rules)


def _decided_with(record: Record, basis: AnyBasis, spec: CountSpec) -> tuple[Evaluation, list[str]]:
    """Also returns what it had to assume."""
    inputs: CountInputs = basis.inputs
    was_sampled_twice = inputs.fetched.sampled_twice
    if inputs.barred and inputs.barred.reason is Reason.DRY_RUN and not spec.dry_run:
        inputs = replace(inputs, barred=None)
    # A second sample is only taken for a scale-out, which the new policy may not ask for.
    inputs = replace(inputs, fetched=replace(inputs.fetched, sampled_twice=False))
    evaluation = decided(record, replace(basis, spec=spec, inputs=inputs), None)
    assumptions = []
    while evaluation.decision and evaluation.decision.need is not None:
        need = evaluation.decision.need
        if need not in _ASSUMED:
            cause = "Sherpa would have read every allocation first, and the record has only an estimate"
            raise SettingsError(f"the record can't tell what this would have done: {cause}")
        fetched, assumption = _ASSUMED[need]
        if not (was_sampled_twice and need == SecondSample()):
            assumptions.append(assumption)
        inputs = replace(inputs, fetched=replace(inputs.fetched, **fetched))
        evaluation = decided(record, Basis(spec, inputs, evaluation.state, basis.now), None)
    if evaluation.acts:
        evaluation = replace(evaluation, hold=_hold_on_an_action(record, inputs, spec))
    return evaluation, assumptions


def _hold_on_an_action(record: Record, inputs: CountInputs, spec: CountSpec) -> Hold | None:
    """What kept the recorded action from being carried out would have held any other."""
    if spec.dry_run:
        return Hold(Reason.DRY_RUN)
    hold = record.recorded.evaluation.hold
    if hold and hold.reason is not Reason.DRY_RUN:
        return hold
    return inputs.barred


def _without_effect(written: Written, settings: Mapping[str, str]) -> Iterator[str]:
    """Names each setting that leaves the policy as it would be without it."""
    whole = edited(written, settings).spec
    for key, value in settings.items():
        others = {other: text for other, text in settings.items() if other != key}
        try:
            without = edited(written, others).spec
        except ValueError:
            continue  # The others need it.
        if without and whole and replace(without, spelling={}) == replace(whole, spelling={}):
            why = "it has that value already, another key overrides it, or nothing uses it"
            yield f"Setting {key}={value} changes nothing in this policy: {why}."


def _doubts(basis: AnyBasis, spec: CountSpec) -> Iterator[str]:
    """What the record brings along from earlier evaluations, which had the recorded settings."""
    before: CountSpec = basis.spec
    has_other_rules = spec.rules != before.rules
    waits = bool(spec.scale_in_delay)
    if spec.scale_in_delay > before.scale_in_delay:
        yield "The record reaches back less far than this delay, so a scale-in may have waited longer."
    elif waits and (has_other_rules or spec.unanimous != before.unanimous):
        yield "How long load had been low was judged with the recorded settings."
    inputs = basis.inputs
    if has_other_rules and isinstance(inputs, GroupInputs) and inputs.seen.census.left_out:
        yield "Which allocations count was judged with the recorded settings."
