"""What is stored, and under which keys. docs/storage.md describes this format; keep the two in step."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from msgspec import UNSET, DecodeError, Struct, UnsetType, field, json
from msgspec.structs import replace

from sherpa_py.compat.sherpa_0_4 import layout as old_layout
from sherpa_py.model.account import Account
from sherpa_py.model.keys import TargetKey

FORMAT_VERSION = 1
FORMAT_KEY = "ext/format"
CLUSTER_KEY = "cluster/info"
IDENTITY = (CLUSTER_KEY, FORMAT_KEY)
HOME_KEY = "ext/home"  # the namespace of Sherpa 0.4.2's keys, which name none
IMPORTING_KEY = "ext/importing"  # there from an import's first write to its last
# The prefixes of what is read while a term runs, and of what is read before it begins.
PAST = (old_layout.EVENTS, "ext/events/")
SIZES = ("ext/sizes/",)
HISTORY = ("ext/history/",)
JOURNAL = ("ext/journal/",)
EVENT_PAGES = ("ext/event-pages/",)
# Their values may be large, so each is written by itself, and after all that is urgent.
BULKY = (*SIZES, *HISTORY, *JOURNAL, *EVENT_PAGES)
CURRENT = (
    *IDENTITY,
    HOME_KEY,
    IMPORTING_KEY,
    old_layout.POLICIES,
    old_layout.LATEST_EVENTS,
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
            "routes",
            "gateways",
        )
    ),
)

_COUNTS = "sherpa_from_to"
DEED = "sherpa_action"  # in the meta of an action that sets no count: what it does, in words
NO_CHECKPOINT = b"{}"
# An event's status, and its source.
COMPLETED = "Completed"
FAILED = "Failed"
NEVER_LANDED = "the call never reached Nomad"  # the error of such a failed event
FROM_API = "API"
FROM_AUTOSCALER = "InternalAutoscaler"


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
    Why: Account | UnsetType = UNSET

    @property
    def seconds(self) -> float:
        return self.Time / 1e9

    @property
    def deed(self) -> str | None:
        """What the action did, in words, if it set no count."""
        if self.Details.Direction or not self.Meta:
            return None
        return self.Meta.get(DEED)

    def without_account(self) -> "Event":
        """The event in the shape that Sherpa 0.4.2's routes have."""
        return replace(self, Why=UNSET)


def write_event(event: Event) -> bytes:
    """The counts go in the meta, where Sherpa 0.4.2 shows them. It ignores `Why`."""
    meta = event.Meta
    if event.From is not UNSET:
        meta = {**(meta or {}), _COUNTS: f"{event.From} {event.To}"}
    return json.encode(replace(event, Meta=meta, From=UNSET, To=UNSET))


def read_event(raw: bytes) -> Event:
    event = json.decode(raw, type=Event)
    meta = dict(event.Meta or {})
    counts = re.fullmatch(r"([0-9]{1,9}) ([0-9]{1,9})", meta.pop(_COUNTS, ""))
    if not counts:
        return event
    previous, count = counts.groups()
    return replace(event, Meta=meta, From=int(previous), To=int(count))


class Intent(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """A call that may have been sent, and whose outcome is not recorded yet."""

    time: float
    previous: int  # these two are 0 for an action that sets no count
    count: int
    index: int = field(name="JobModifyIndex")  # these two are of the revision that it was decided on
    version: int = field(name="JobVersion")
    source: str
    meta: dict[str, str]
    why: Account | None = None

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
        old_key = old_layout.key_for(table, job, group, *rest[:1])
        if old_key and namespace == self.home:
            return old_key
        # The marker stands for "every job" or "every group", and keeps a key from ending in a slash.
        return "/".join(["ext", table, *(quote(part, safe="") or "*" for part in name)])

    def parse(self, key: str) -> tuple[str, Name] | None:
        """Returns the table and the name that a key stands for, or None if it is of no table."""
        area, _, rest = key.partition("/")
        table, _, tail = rest.partition("/")
        if key.endswith("/") or not tail:
            return None
        if area == "ext":
            return table, tuple("" if part == "*" else unquote(part) for part in tail.split("/"))
        parsed = old_layout.parse_key(key)
        if not parsed:
            return None
        table, names = parsed
        return table, (self.home, *names)


def home_in(values: Mapping[str, bytes]) -> str | None:
    """Returns the namespace of Sherpa 0.4.2's keys, if the stored values name one."""
    try:
        return json.decode(values.get(HOME_KEY, b""), type=str) or None
    except (ValueError, DecodeError):
        return None


def key_of(name: Name) -> TargetKey:
    """Returns the target that a stored value belongs to."""
    return TargetKey(*name[:3])
