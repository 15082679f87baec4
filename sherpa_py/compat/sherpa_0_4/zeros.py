"""Where a 0 in a JSON policy stands for the default.

Sherpa 0.4.2's client sends 0 for each count that its user left out, and its server stored those zeros. So
they mean the default in that client's requests and in the store. Anywhere else a 0 is a 0.
"""

from collections.abc import Mapping
from typing import Any

_COUNTS = ("Cooldown", "MinCount", "MaxCount", "ScaleOutCount", "ScaleInCount")
_NO_COOLDOWNS = {"ScaleOutCooldown": 0, "ScaleInCooldown": 0}
_FIELDS_OF_THE_OLD_CLIENT = {
    "Enabled",
    *_COUNTS,
    "ScaleOutCPUPercentageThreshold",
    "ScaleOutMemoryPercentageThreshold",
    "ScaleInCPUPercentageThreshold",
    "ScaleInMemoryPercentageThreshold",
    "ExternalChecks",
}
_GO_CLIENT = "Go-http-client/"


def is_zero(raw: object) -> bool:
    return str(raw).strip() in ("0", "0.0")


def from_client(body: object, group: str | None, user_agent: str) -> object:
    """Returns the body of a request, for one group or a whole job, with null for each 0 that nobody wrote."""
    if group or not isinstance(body, dict):
        return _as_meant(body, user_agent)
    return {name: _as_meant(policy, user_agent) for name, policy in body.items()}


def _as_meant(policy: object, user_agent: str) -> object:
    if not isinstance(policy, dict) or policy.keys() != _FIELDS_OF_THE_OLD_CLIENT:
        return policy
    # A person may write all of these fields too. The nulls tell where a proxy has replaced the user agent.
    if user_agent.startswith(_GO_CLIENT) or None in policy.values():
        return _with_defaults(policy)
    return policy


def without_nulls(policy: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the same policy, in a form that no server takes for the old client's."""
    return {name: value for name, value in policy.items() if value is not None}


def _with_defaults(policy: Mapping[str, Any]) -> dict[str, Any]:
    counts = [name.lower() for name in _COUNTS]
    zeros = [name for name, raw in policy.items() if name.strip().lower() in counts and is_zero(raw)]
    return {**policy, **dict.fromkeys(zeros)}


def to_store(policy: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the fields that keep a true 0 from reading back as the default."""
    stored = dict(policy)
    if policy["MinCount"] == 0:
        stored["ScaleToZero"] = True
    if policy["Cooldown"] == 0:
        stored |= {name: policy.get(name, 0) for name in _NO_COOLDOWNS}
    return stored


def from_store(stored: object) -> object:
    """Undoes `to_store`. Any other 0 among the counts is the default."""
    if not isinstance(stored, dict):
        return stored
    policy = _with_defaults(stored)
    has_both_cooldowns = all(stored.get(name) is not None for name in _NO_COOLDOWNS)
    if has_both_cooldowns and is_zero(stored.get("Cooldown")):
        policy["Cooldown"] = 0
        policy |= {name: None for name in _NO_COOLDOWNS if is_zero(stored[name])}
    return policy
