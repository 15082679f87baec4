"""The store's values as typed tables."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import structlog

from sherpa_py.compat.sherpa_0_4 import zeros
from sherpa_py.kinds.group.decide.forecast import Learned
from sherpa_py.kinds.group.decide.stored import ScaleInRequest, StoredGateway, StoredRoute
from sherpa_py.model.limits import Override
from sherpa_py.model.policy import Parsed, refused
from sherpa_py.policy import parse
from sherpa_py.store.event_pages import EventPage
from sherpa_py.store.history import JournalPage, StoredHistory
from sherpa_py.store.room import encode_event, encode_intent
from sherpa_py.store.schema import AuditEntry, Intent, Layout, Name, home_in, read_event
from sherpa_py.support.text import plural, quoted
from sherpa_py.support.values import json_document

log = structlog.get_logger()

T = TypeVar("T")
FOR_STRANDED = (
    "add it to NOMAD_NAMESPACE, or if they belong to another, export the store and import it with "
    "--force --from-namespace NAME"
)


class Table(dict[Name, T], Generic[T]):
    """The stored values of one type. Read it as a dict, and pass `put` and `drop` to `StoreView.write`."""

    def __init__(
        self,
        name: str,
        decode: Callable[[bytes], T],
        encode: Callable[[T], bytes] = msgspec.json.encode,
        parts: int = 3,
    ) -> None:
        super().__init__()
        self.name = name
        self.decode = decode
        self.encode = encode
        self.parts = parts  # how many a value's name has

    def put(self, name: Name, value: T) -> "Edit":
        return Edit(self, name, value)

    def drop(self, name: Name) -> "Edit":
        return Edit(self, name, None)


class Edit(NamedTuple):
    """A change that is still to be stored. A value of None deletes the name."""

    table: Table[Any]
    name: Name
    value: Any


def _of(shape: type[T]) -> Callable[[bytes], T]:
    return msgspec.json.Decoder(shape).decode


def _json_object(raw: bytes) -> bytes:
    """Checks the text, and keeps it as it is."""
    msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    return raw


def _read_policy(raw: bytes) -> Parsed:
    """An unreadable policy is an invalid one, so that its group is reported and left alone."""
    try:
        return parse.from_json(zeros.from_store(json_document(raw)))
    except Exception as error:
        return refused(f"the stored policy can't be read: {error}")


def _write_policy(parsed: Parsed) -> bytes:
    return msgspec.json.encode(zeros.to_store(parse.to_keep(parsed)))


class Tables:
    """Everything that is stored, decoded."""

    def __init__(self, home: str) -> None:
        """`home` is the namespace of Sherpa 0.4.2's keys, for a store that does not name one."""
        self.policies = Table("policies", _read_policy, _write_policy)
        self.events = Table("events", read_event, encode_event, parts=4)
        self.event_pages = Table("event-pages", _of(EventPage))
        self.latest = Table("latest-events", read_event, encode_event)
        self.intents = Table("intents", _of(Intent), encode_intent, parts=4)
        self.checkpoints = Table("groups", _json_object, bytes)
        self.pauses = Table("pauses", _of(Override))
        self.pins = Table("pins", _of(Override))
        self.requests = Table("requests", _of(ScaleInRequest))
        self.audit = Table("audit", _of(AuditEntry), parts=4)
        self.forecasts = Table("forecasts", _of(Learned))
        self.routes = Table("routes", _of(StoredRoute))
        self.gateways = Table("gateways", _of(StoredGateway))
        self.sizes: Table[bytes] = Table("sizes", _json_object, bytes)
        self.history = Table("history", _of(StoredHistory))
        self.journal = Table("journal", _of(JournalPage))
        self.unreadable: dict[str, str] = {}  # by key, why
        self.layout = Layout(home)
        # Values under a key other than the one we would write.
        self.found_at: dict[tuple[str, Name], str] = {}

    def load(self, values: Mapping[str, bytes]) -> None:
        """Puts stored values, by key, into their tables. One that can't be read is noted as unreadable."""
        home = home_in(values)
        if home:
            self.layout = Layout(home)
        tables = {table.name: table for table in vars(self).values() if isinstance(table, Table)}
        # `ext/` last: where both places hold a value, that one is ours and the newer.
        for key in sorted(values, key=lambda key: key.startswith("ext/")):
            parsed = self.layout.parse(key)
            if not parsed:
                continue
            table_name, name = parsed
            if table_name in tables:
                self._load(tables[table_name], name, key, values[key])

    def stranded(self, watches: Callable[[str], bool]) -> str | None:
        """Says so if Sherpa 0.4.2's keys hold policies of a namespace that is not watched."""
        home = self.layout.home
        count = sum(namespace == home for namespace, *_ in self.policies)
        if not count or watches(home):
            return None
        return (
            f"the store has API policies for {plural(count, 'group')} of the namespace {quoted(home)}, "
            f"which is not watched; {FOR_STRANDED}"
        )

    def set_aside(self, table: Table[Any], name: Name, why: str) -> None:
        """Makes a value an unreadable one, which is reported and is never tidied away."""
        key = self.layout.key(table.name, name)
        del table[name]
        self.unreadable[key] = why
        log.warning("a stored value can't be read, and is left in place", key=key, error=why)

    def is_unreadable(self, table: Table[Any], name: Name) -> bool:
        return self.layout.key(table.name, name) in self.unreadable

    def apply(self, edit: Edit) -> None:
        """Brings the tables up to date with an edit that has been stored."""
        table, name, value = edit
        self.unreadable.pop(self.layout.key(table.name, name), None)
        self.found_at.pop((table.name, name), None)
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value

    def _load(self, table: Table[Any], name: Name, key: str, raw: bytes) -> None:
        try:
            if len(name) != table.parts:
                raise ValueError("the key has the wrong form")
            table[name] = table.decode(raw)
        except Exception as error:  # no one value may keep the store from opening
            self.unreadable[key] = str(error) or type(error).__name__
            return
        if key != self.layout.key(table.name, name):
            self.found_at[table.name, name] = key
