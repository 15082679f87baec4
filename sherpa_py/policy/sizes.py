"""How large policies may be. They are read on the loop that scales every job, so each cost has a bound."""

import json
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from sherpa_py.support import values

MOST_CHECKS = 200
MOST_MESSAGES = 10


class Size(NamedTuple):
    groups: int
    keys: int
    schedules: int
    characters: int


POLICY = Size(groups=1, keys=500, schedules=200, characters=256 * 1024)
JOB = Size(groups=1000, keys=10_000, schedules=1000, characters=1024 * 1024)


def excess(policies: Collection[Any], limit: Size) -> str | None:
    """Names the limit that these policies, in meta or in JSON, are over. Returns None if they fit."""
    what = "the policy has" if limit is POLICY else "the job's policies have"
    documents = [policy for policy in policies if isinstance(policy, Mapping)]
    for unit, most in zip(Size._fields, limit, strict=True):
        size = len(policies) if unit == "groups" else sum(_size(document, unit) for document in documents)
        if size > most:
            return f"{what} {size:,} {unit}, and the limit is {most:,}; remove some"
    return None


def unfolded(block: object) -> dict[str, Any]:
    """Lays every key and list item of a nested block side by side, as in meta, for `excess` to count."""
    flat: dict[str, Any] = {}
    pending = [("", block)]
    while pending and len(flat) <= JOB.keys:
        name, value = pending.pop()
        kind = "sherpa_schedule_" if "schedule" in name.lower() else ""
        flat[f"{kind}{len(flat)}{name}"] = None if isinstance(value, Mapping | list) else value
        if isinstance(value, Mapping):
            pending += value.items()
        elif isinstance(value, list):
            pending += (("", item) for item in value)
    return flat


def _size(policy: Mapping[str, Any], unit: str) -> int:
    if unit == "keys":
        return len(policy)
    if unit == "characters":
        return len(json.dumps(dict(policy), ensure_ascii=False, separators=(",", ":")))
    in_meta = sum(name.startswith("sherpa_schedule_") for name in values.folded(policy))
    in_json = sum(
        len(value)
        for name, value in policy.items()
        if name.strip().lower() == "schedules" and isinstance(value, dict)
    )
    return in_meta + in_json


def first_few(messages: Iterable[str]) -> list[str]:
    """Returns the first messages, and a note if there are more. The rest are never worked out."""
    few = list(islice(messages, MOST_MESSAGES + 1))
    if len(few) <= MOST_MESSAGES:
        return few
    return [*few[:MOST_MESSAGES], "more of the same kind are not shown"]
