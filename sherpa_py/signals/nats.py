"""NATS JetStream as a metric source. nats_reader.py does the reading."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.signals.lazy_source import LazySource
from sherpa_py.signals.nats_access import ACCESS_KEYS, NatsAccess, access_of
from sherpa_py.signals.present import bare
from sherpa_py.signals.query_cache import Terms
from sherpa_py.signals.service import Count, Service
from sherpa_py.support.endpoint import SettingError

KEYS = (*ACCESS_KEYS, "domain", "inbox_prefix")

# A name becomes one token of a subject, so it has no dot, wildcard or space.
_NAME = r"[^\s.*>/\\]{1,255}"
_QUERY = re.compile(rf"({_NAME})(?: *[/>] *| +)({_NAME})")
_FORM = "write STREAM/CONSUMER, as in ORDERS/workers"


def names_in(query: str) -> tuple[str, str] | None:
    """The stream and the consumer. The NATS CLI parts them with a space, and shows them with a `>`."""
    text = bare(query)
    found = _QUERY.fullmatch(text)
    if not found or not text.isprintable():
        return None
    return found[1], found[2]


@dataclass(frozen=True)
class Nats(Service):
    access: NatsAccess
    domain: str  # JetStream's; empty for that of the server
    inbox_prefix: str

    advice = f"Check that the stream and its durable consumer exist; {_FORM}."

    @staticmethod
    def objection(query: str) -> str | None:
        if names_in(query):
            return None
        return f"the query is not a stream and a consumer, whose names have no dot or wildcard; {_FORM}"

    @property
    def shown(self) -> str:
        return ", ".join(self.access.urls)

    def open(self, interval: float, count: Count) -> LazySource:
        return LazySource(self, interval, count, "nats_reader")


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> Nats:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    domain = block.setting("domain")
    inbox = block.setting("inbox_prefix")
    if domain.value and not re.fullmatch(_NAME, domain.value):
        raise SettingError(f"{domain.name} must be a name without a dot, a space or a wildcard")
    if inbox.value and not re.fullmatch(rf"{_NAME}(\.{_NAME})*", inbox.value):
        raise SettingError(f"{inbox.name} must be a subject without a wildcard, such as _INBOX_sherpa")
    return Nats(Terms(name), access_of(block, environ), domain.value or "", inbox.value or "_INBOX")


SERVICE = Nats
