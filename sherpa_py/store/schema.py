"""What is stored, and under which keys. docs/storage.md describes this format; keep the two in step."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from msgspec import UNSET, DecodeError, Struct, UnsetType, field, json
from msgspec.structs import replace

from sherpa_py.model.keys import TargetKey

FORMAT_VERSION = 1
FORMAT_KEY = "ext/format"
CLUSTER_KEY = "cluster/info"
IDENTITY = (CLUSTER_KEY, FORMAT_KEY)
HOME_KEY = "ext/home"  # the namespace of Sherpa 0.4.2's keys, which name none
IMPORTING_KEY = "ext/importing"  # there from an import's first write to its last
# The prefixes of past events, and of everything else that is read.
PAST = ("state/events/", "ext/events/")
CURRENT = (
    *IDENTITY,
    HOME_KEY,
    IMPORTING_KEY,
    "policies/",
    "state/latest-events/",
    *(
        f"ext/{table}/"
        for table in (
            "policies",
            "latest-events",
            "intents",
            "groups",
            "pauses",
            "pins",
            "requests",
            "audit",
            "forecasts",
        )
    ),
)

_COUNTS = "sherpa_from_to"
DEED = "sherpa_action"  # in the meta of an action that sets no count: what it does, in words
NO_CHECKPOINT = b"{}"
COMPLETED, FAILED = "Completed", "Failed"
FROM_API, FROM_AUTOSCALER = "API", "InternalAutoscaler"


class ClusterIdentity(Struct, frozen=True):
    ID: str
    Name: str


class EventDetails(Struct, frozen=True):
    Count: int
    Direction: str


class Event(Struct, frozen=True):
    ID: str
    EvalID: str
    Source: str
    Time: int  # Unix nanoseconds
    Status: str
    Details: EventDetails
    Meta: dict[str, str] | None = None
    From: int | UnsetType = UNSET  # earlier releases stored no counts
    To: int | UnsetType = UNSET

    @property
    def seconds(self) -> float:
        return self.Time / 1e9

    @property
    def deed(self) -> str | None:
        """What the action did, in words, if it set no count."""
        return None if self.Details.Direction else (self.Meta or {}).get(DEED)


def write_event(event: Event) -> bytes:
    """A stored event has just Sherpa 0.4.2's fields, so the counts go in its meta."""
    meta = event.Meta if event.From is UNSET else {**(event.Meta or {}), _COUNTS: f"{event.From} {event.To}"}
    return json.encode(replace(event, Meta=meta, From=UNSET, To=UNSET))


def read_event(raw: bytes) -> Event:
    event = json.decode(raw, type=Event)
    meta = dict(event.Meta or {})
    counts = re.fullmatch(r"([0-9]{1,9}) ([0-9]{1,9})", meta.pop(_COUNTS, ""))
    return replace(event, Meta=meta, From=int(counts[1]), To=int(counts[2])) if counts else event


class Intent(Struct, frozen=True, rename="pascal"):
    """A call that may have been sent, and whose outcome is not recorded yet."""

    time: float
    previous: int  # these two are 0 for an action that sets no count
    count: int
    index: int = field(name="JobModifyIndex")  # these two are of the revision that it was decided on
    version: int = field(name="JobVersion")
    source: str
    meta: dict[str, str]

    @property
    def deed(self) -> str | None:
        """What the action does, in words, if it sets no count."""
        return self.meta.get(DEED) if self.count == self.previous else None

    def is_for_the_same_as(self, other: "Intent") -> bool:
        return (self.count, self.deed, self.source) == (other.count, other.deed, other.source)


class Departure(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """The checkpoint of a target that has no policy any more. It is kept as long as the latest event."""

    gone_since: float | None = None  # when its job was purged


class AuditEntry(Struct, frozen=True):
    Time: float
    Action: str
    Namespace: str  # empty for all, as are the next two
    Job: str
    Group: str
    Detail: str
    Reason: str
    Who: str
    From: str


Name = tuple[str, ...]  # namespace, job and group; for events, intents and audit entries, then an ID


class Layout:
    """Sherpa 0.4.2's keys for what it can read there, and `ext/<table>/…` for everything else."""

    def __init__(self, home: str) -> None:
        self.home = home

    def key(self, table: str, name: Name) -> str:
        namespace, job, group, *rest = name
        if namespace == self.home and "/" not in job + group:
            if table == "policies":
                return f"policies/{job}/{group}"
            if table == "events" and ":" not in group:
                return f"state/events/{rest[0]}/{job}:{group}"
            if table == "latest-events" and ":" not in group:
                return f"state/latest-events/{job}:{group}"
        # The marker stands for "every job" or "every group", and keeps a key from ending in a slash.
        return "/".join(["ext", table, *(quote(part, safe="") or "*" for part in name)])

    def parse(self, key: str) -> tuple[str, Name] | None:
        area, _, rest = key.partition("/")
        table, _, tail = rest.partition("/")
        if key.endswith("/") or not tail:
            return None
        if area == "ext":
            return table, tuple("" if part == "*" else unquote(part) for part in tail.split("/"))
        if area == "policies":
            return area, (self.home, *rest.rsplit("/", 1))
        if area == "state" and table == "latest-events":
            return table, (self.home, *tail.rsplit(":", 1))
        if area == "state" and table == "events":
            event_id, _, label = tail.partition("/")
            return table, (self.home, *label.rsplit(":", 1), event_id)
        return None


def home_in(values: Mapping[str, bytes]) -> str | None:
    try:
        return json.decode(values.get(HOME_KEY, b""), type=str) or None
    except (ValueError, DecodeError):
        return None


def key_of(name: Name) -> TargetKey:
    return TargetKey(*name[:3])
