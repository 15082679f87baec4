"""What `simulate --job` and `tune --job` ask a server for: a group's history, and its policy."""

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from sherpa_py.cli.base import Failure
from sherpa_py.cli.client import call, route
from sherpa_py.model.history import Slot
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Parsed
from sherpa_py.policy import parse
from sherpa_py.support.text import quoted

_ONLY_SUMMARISED = ("scaling", "file")  # the sources of nomad-autoscaler's policies


class GroupHistory(NamedTuple):
    key: TargetKey
    slots: list[Slot]


def fetch_history(job: str, group: str | None, namespace: str | None, last: float) -> GroupHistory:
    reply = call("GET", route("history", job, group), since=last, namespace=namespace)
    groups = [one for one in reply["Groups"] if one["Kind"] == "group"]
    if not groups:
        raise Failure(f"{quoted(job)} is a node pool or a dispatched job; the simulator models a task group")
    if len(groups) > 1:
        names = ", ".join(quoted(one["Group"]) for one in groups)
        raise Failure(f"several groups of this job have a history; choose one with --group: {names}")
    (one,) = groups
    key = TargetKey(one["Namespace"], one["Job"], one["Group"])
    return GroupHistory(key, msgspec.convert(one["Slots"], list[Slot]))


def fetch_policy(key: TargetKey) -> tuple[Parsed, bool]:
    """The group's present policy, and whether it stands in the job."""
    (explained,) = call("GET", route("explain", key.job, key.group), namespace=key.namespace)["Groups"]
    policy: dict[str, Any] | None = explained["Policy"]
    source = explained["PolicySource"]
    if not policy or source in _ONLY_SUMMARISED:
        raise Failure("the server has no policy in Sherpa's own keys for this group; give POLICY as a file")
    unwritten = tuple(explained.get("UnwrittenBounds", ()))
    return replace(parse.from_json(policy), unwritten_bounds=unwritten), source == "meta"


def fitted_to(history: GroupHistory, parsed: Parsed) -> tuple[Parsed, list[str]]:
    """Moves the bounds that nobody wrote as far as the group has been, as a server does. Also gives notes."""
    counts = [slot.peak_count for slot in history.slots if slot.peak_count]
    if not counts or not parsed.document:
        return parsed, []
    document = parsed.document
    widest = {
        "MinCount": min(document.get("MinCount", 0), *counts),
        "MaxCount": max(document.get("MaxCount", 0), *counts),
    }
    moved = {name: widest[name] for name in parsed.unwritten_bounds if widest[name] != document[name]}
    notes = [
        f"nobody wrote a {name}, so it is taken as {moved[name]}, which the group has had" for name in moved
    ]
    return (parse.from_json(document | moved) if moved else parsed), notes
