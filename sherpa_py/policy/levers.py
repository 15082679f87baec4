"""What `sherpa tune` may change in a policy's JSON form, and that form as a job's meta."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from sherpa_py.policy.checks import whole
from sherpa_py.policy.keys import KEYS

_PERCENTAGES = ("TargetCPUPercentage", "ScaleOutCPUPercentageThreshold", "ScaleInCPUPercentageThreshold")
_QUERY_VALUE = "TargetQueryValue"


class Levers(Struct, frozen=True):
    scale_in_delay: float
    min_count: int
    forecast: bool
    scale: float = 1  # of the CPU target, the CPU thresholds and the target query's value


def adjusted(document: Mapping[str, Any], levers: Levers) -> dict[str, Any]:
    changed = {**document, "ScaleInDelay": whole(levers.scale_in_delay), "Forecast": levers.forecast}
    changed["Enabled"] = True  # or pasting it would switch scaling off
    changed["MinCount"] = levers.min_count
    if levers.scale == 1:
        return changed
    for field in (*_PERCENTAGES, _QUERY_VALUE):
        value = document.get(field)
        if not value:
            continue
        scaled = value * levers.scale
        digits = 3 if field == _QUERY_VALUE or scaled >= 100 else 2
        changed[field] = whole(float(f"{scaled:.{digits}g}"))
    return changed


def as_meta(document: Mapping[str, Any]) -> dict[str, str]:
    meta = {key.in_meta: document[key.in_json] for key in KEYS if key.in_json in document}
    meta |= {f"sherpa_schedule_{name}": source for name, source in document.get("Schedules", {}).items()}
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in meta.items()}
