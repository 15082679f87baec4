"""What `simulate --job` and `tune --job` ask a server for: a group's history, and its policy."""

from typing import Any, NamedTuple

import msgspec

from sherpa_py.cli.base import Failure
from sherpa_py.cli.client import call, route
from sherpa_py.model.history import Slot
from sherpa_py.model.keys import TargetKey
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


def fetch_policy(key: TargetKey) -> tuple[dict[str, Any], bool]:
    """The group's present policy as JSON, and whether it stands in the job."""
    (explained,) = call("GET", route("explain", key.job, key.group), namespace=key.namespace)["Groups"]
    policy: dict[str, Any] | None = explained["Policy"]
    source = explained["PolicySource"]
    if not policy or source in _ONLY_SUMMARISED:
        raise Failure("the server has no policy in Sherpa's own keys for this group; give POLICY as a file")
    return policy, source == "meta"
