"""The audit trail: who changed what. Old entries make way for new ones, but never for another namespace's."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import structlog

from sherpa_py.model.keys import TargetKey
from sherpa_py.store.schema import AuditEntry, Name
from sherpa_py.store.tables import Edit
from sherpa_py.store.view import StoreView

log = structlog.get_logger()

MOST_IN_A_NAMESPACE = 500
BYTES_OF_A_TARGET = 2**14  # its entries share one Nomad variable
LONGEST_TEXT = 500
SCALE = "scale"


@dataclass(frozen=True)
class Actor:
    """Whoever made a request, and the reason that they gave."""

    who: str = "anonymous"
    address: str = ""
    reason: str = ""
    token: str = field(default="", repr=False)

    def entry(self, time: float, action: str, key: TargetKey, detail: str, reason: str = "") -> AuditEntry:
        texts = (detail, reason or self.reason, self.who, self.address)
        return AuditEntry(time, action, *key, *(self.hide(text)[:LONGEST_TEXT] for text in texts))

    def hide(self, text: str) -> str:
        """A token can be pasted into a note, which others read."""
        return text.replace(self.token, "<hidden>") if self.token else text


def edits(state: StoreView, entries: Sequence[AuditEntry]) -> Iterator[Edit]:
    """Yields the edits that store the entries, and those that drop old ones to make room.

    The entries are all of one namespace, or all about everything.
    """
    new: dict[Name, AuditEntry] = {
        (entry.Namespace, entry.Job, entry.Group, uuid.uuid4().hex[:12]): entry for entry in entries
    }
    for name, entry in new.items():
        yield state.audit.put(name, entry)
    for namespace in {name[0] for name in new}:
        for name in _crowded_out(state, namespace, new):
            yield state.audit.drop(name)


def _crowded_out(state: StoreView, namespace: str, new: Mapping[Name, AuditEntry]) -> set[Name]:
    """Returns the namespace's old entries that are over its limit, or over that of their target."""
    old = [name for name in state.audit if name[0] == namespace]
    # Those most worth keeping come first. A webhook's many scalings come last, since each is an event too.
    old.sort(key=lambda name: (state.audit[name].Action == SCALE, -state.audit[name].Time))
    most_kept = max(MOST_IN_A_NAMESPACE - len(new), 0)
    dropped = set(old[most_kept:])
    for name, entry in new.items():
        of_same_target = [other for other in old if other[:3] == name[:3]]
        size = _size(name, entry)
        for other in of_same_target:
            size += _size(other, state.audit[other])
            if size > BYTES_OF_A_TARGET:
                dropped.add(other)
    return dropped


def _size(name: Sequence[str], entry: AuditEntry) -> int:
    """Returns the most bytes that an entry takes with its key, in which any byte may be percent-encoded."""
    return len(msgspec.json.encode(entry)) + 3 * len("ext/audit/".join(name).encode())


def write_to_log(entries: Sequence[AuditEntry]) -> None:
    for entry in entries:
        log.info(
            "audit",
            action=entry.Action,
            namespace=entry.Namespace,
            job=entry.Job,
            group=entry.Group,
            detail=entry.Detail,
            why=entry.Reason,
            who=entry.Who,
            address=entry.From,
        )


def policy_change(before: Mapping[str, Any] | None, after: Mapping[str, Any] | None) -> str:
    """Says what changed in a policy. Text, such as a query, may be secret, so it is only named."""
    old = before or {}
    new = after or {}
    changes = []
    for name in {**new, **old}:
        was = old.get(name)
        now = new.get(name)
        if was == now:
            continue
        if not (_may_be_shown(was) and _may_be_shown(now)):
            changes.append(f"{name} changed")
        elif before:
            changes.append(f"{name} {_shown(was)} to {_shown(now)}")
        else:
            changes.append(f"{name} {_shown(now)}")
    return ", ".join(changes) or "no change"


def _may_be_shown(value: object) -> bool:
    return isinstance(value, int | float | None)  # A switch is an int too.


def _shown(value: object) -> str:
    return "unset" if value is None else str(value).lower()
