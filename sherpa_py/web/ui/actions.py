"""What a page's buttons offer.

A button holds an `Action`, from which actions.js fills in the page's one form. The form then calls one of the
API's own routes, so the rights, the refusals and the audit trail are the API's.
"""

from collections.abc import Iterable, Mapping
from typing import Literal
from urllib.parse import quote, urlencode

from msgspec import Struct

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.listed import logic_of
from sherpa_py.model.keys import EVERYTHING, TargetKey, whole_namespace
from sherpa_py.model.limits import Override
from sherpa_py.model.report import Report

_PAUSE = "Nothing is scaled or resized while it is paused, on request either."
_UNPAUSE = "This ends that one pause. Any other stays."
_PIN = "A pin overrides the floor, the ceiling or both. It acts at once, whatever the load."
_UNPIN = "The policy's own bounds apply again."
_SCALE = "The request is held to the policy's bounds and cooldown. To keep a count, pin it."


class Call(Struct, frozen=True):
    """One of the things that a form can ask of the API."""

    label: str
    path: str
    done: str  # what the page says afterwards


class Action(Struct, frozen=True):
    verb: Literal["pause", "unpause", "pin", "unpin", "scale"]
    title: str
    meaning: str
    calls: list[Call]
    question: str = ""  # that picks one of the calls, if there are several
    values: Mapping[str, int | None] = {}  # that its fields start with
    drains: bool = False  # a scale-in waits for a drain, which the form offers to skip


def of_target(report: Report) -> list[Action]:
    """Returns what can be begun for a target. Only a count can be pinned, and only a group's be scaled."""
    actions = [_pause(_scopes_to_pause(report.key))]
    if report.logic.unit and report.policy.running:
        actions.append(_pin(report.key, report.pin))
    if report.logic.name == "group" and not report.policy.unscalable:
        actions.append(_scale(report))
    return actions


def of_fleet(namespaces: Iterable[str], sees_everything: bool) -> list[Action]:
    scopes = [whole_namespace(name) for name in sorted(namespaces, key=_kinds_last)]
    if sees_everything:
        scopes.append(EVERYTHING)
    return [_pause(scopes)] if scopes else []


def _kinds_last(namespace: str) -> tuple[bool, str]:
    return namespace.startswith("@"), namespace


def _scopes_to_pause(key: TargetKey) -> list[TargetKey]:
    """Outside Nomad a name has one target, so the whole of it is the narrowest scope."""
    wider = [key.job_key.group(""), whole_namespace(key.namespace)]
    return [key, *wider] if key.is_in_nomad else wider


def _pause(scopes: Iterable[TargetKey]) -> Action:
    calls = [_call("pause", scope, f"Paused {_name(scope)}.") for scope in scopes]
    title = "Pause scaling" if len(calls) > 1 else f"Pause {calls[0].label}"
    return Action("pause", title, _PAUSE, calls, "What to pause")


def unpause(scope: TargetKey) -> Action:
    call = _call("unpause", scope, f"Ended the pause of {_name(scope)}.", only="true")
    return Action("unpause", f"Unpause {_name(scope)}", _UNPAUSE, [call])


def _pin(key: TargetKey, present: Override | None) -> Action:
    call = _call("pin", key, f"Pinned {_name(key)}.")
    if not present:
        return Action("pin", f"Pin {_name(key)}", _PIN, [call])
    meaning = f"{_PIN} This one replaces the present pin."
    return Action(
        "pin", f"Pin {_name(key)}", meaning, [call], values={"min": present.min, "max": present.max}
    )


def unpin(key: TargetKey) -> Action:
    return Action("unpin", f"Unpin {_name(key)}", _UNPIN, [_call("unpin", key, f"Unpinned {_name(key)}.")])


def _scale(report: Report) -> Action:
    key = report.key
    calls = [
        Call(label, _path(f"scale/{direction}", key), f"Scaled {_name(key)} {direction}.")
        for direction, label in (("out", "out, to more allocations"), ("in", "in, to fewer allocations"))
    ]
    spec = report.policy.running_as(GroupSpec)
    drains = bool(spec and spec.graceful)
    return Action("scale", f"Scale {_name(key)}", _SCALE, calls, "Direction", {"count": 1}, drains)


def _call(verb: str, scope: TargetKey, done: str, **query: str) -> Call:
    return Call(_name(scope), _path(verb, scope, **query), done)


def _path(verb: str, scope: TargetKey, **query: str) -> str:
    namespace, job, group = (quote(name, safe="") for name in scope)
    if job:
        parts = [verb, job, group]
        query["namespace"] = scope.namespace
    else:
        parts = ["namespace", namespace, verb] if namespace else [verb]
    path = "/".join(["/v1", *filter(None, parts)])
    return f"{path}?{urlencode(query)}" if query else path


def _name(scope: TargetKey) -> str:
    if not scope.job:
        return scope.scope_in_words
    job = scope.job_key.group("").scope_in_words
    if not scope.is_in_nomad:
        return f"the {logic_of(scope).title} {job}"
    if not scope.group:
        return f"the job {job}"
    if scope.group.startswith("@"):
        return f"the {logic_of(scope).title} of {job}"
    return f"the group {scope.scope_in_words}"
