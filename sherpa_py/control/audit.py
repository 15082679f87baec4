"""The audit trail: who changed what. Old entries make way for new ones, but never for another namespace's."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import msgspec
import structlog

from sherpa_py.policy.model import GroupKey
from sherpa_py.store.records import AuditEntry
from sherpa_py.store.state import State
from sherpa_py.store.tables import Edit

log = structlog.get_logger()

MOST_IN_A_NAMESPACE = 500
BYTES_OF_A_TARGET = 2**14  # its entries share one Nomad variable
LONGEST_TEXT = 500
SCALE = "scale"


@dataclass(frozen=True)
class Actor:
    who: str = "anonymous"
    address: str = ""
    reason: str = ""
    token: str = field(default="", repr=False)

    def entry(self, time: float, action: str, key: GroupKey, detail: str, reason: str = "") -> AuditEntry:
        texts = (detail, reason or self.reason, self.who, self.address)
        return AuditEntry(time, action, *key, *(self.hide(text)[:LONGEST_TEXT] for text in texts))

    def hide(self, text: str) -> str:
        """A token can be pasted into a note, which others read."""
        return text.replace(self.token, "<hidden>") if self.token else text


def edits(state: State, entries: Sequence[AuditEntry]) -> Iterator[Edit]:
    """Those that store the entries, which are of one namespace or of everything, and drop what is over."""
    new = {(e.Namespace, e.Job, e.Group, uuid.uuid4().hex[:12]): e for e in entries}
    yield from (state.audit.put(name, entry) for name, entry in new.items())
    for namespace in {name[0] for name in new}:
        # A webhook's many scalings go first, since each is an event too.
        old = [name for name in state.audit if name[0] == namespace]
        old.sort(key=lambda name: (state.audit[name].Action == SCALE, -state.audit[name].Time))
        over = set(old[max(MOST_IN_A_NAMESPACE - len(new), 0) :])
        for name, entry in new.items():
            own = [other for other in old if other[:3] == name[:3]]
            sizes = accumulate(_size(name, state.audit[name]) for name in own)
            room = BYTES_OF_A_TARGET - _size(name, entry)
            over.update(other for other, size in zip(own, sizes, strict=True) if size > room)
        yield from map(state.audit.drop, over)


def _size(name: Sequence[str], entry: AuditEntry) -> int:
    """With its key, in which any byte may be percent-encoded."""
    return len(msgspec.json.encode(entry)) + 3 * len("ext/audit/".join(name).encode())


def write_to_log(entries: Sequence[AuditEntry]) -> None:
    for e in entries:
        place = {"namespace": e.Namespace, "job": e.Job, "group": e.Group}
        log.info("audit", action=e.Action, **place, detail=e.Detail, why=e.Reason, who=e.Who, address=e.From)


def policy_change(before: Mapping[str, Any] | None, after: Mapping[str, Any] | None) -> str:
    """Numbers and switches with their values. Text, such as a query, may be secret and is only named."""
    old, new = before or {}, after or {}

    def change(name: str) -> str:
        values = [document.get(name) for document in (old, new)]
        if not all(isinstance(value, int | float | None) for value in values):
            return f"{name} changed"
        was, now = ("unset" if value is None else str(value).lower() for value in values)
        return f"{name} {was} to {now}" if before else f"{name} {now}"

    return ", ".join(change(name) for name in {**new, **old} if old.get(name) != new.get(name)) or "no change"
