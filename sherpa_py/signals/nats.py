"""A JetStream consumer's backlog: the messages that wait for it, and those that it has not acknowledged."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, field

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.model.decision import Finding
from sherpa_py.model.readings import Qualified, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.nats_access import ACCESS_KEYS, NatsAccess, access_of
from sherpa_py.signals.present import bare, present, refusal_of_offset
from sherpa_py.signals.query_cache import Reply, Terms
from sherpa_py.signals.service import Count, Service, Source
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.text import quoted

if TYPE_CHECKING:
    from sherpa_py.signals.nats_connection import NatsConnection

KEYS = (*ACCESS_KEYS, "domain", "inbox_prefix")

# A name becomes one token of a subject, so it has no dot, wildcard or space.
_NAME = r"[^\s.*>/\\]{1,255}"
_QUERY = re.compile(rf"({_NAME})(?: *[/>] *| +)({_NAME})")
_FORM = "write STREAM/CONSUMER, as in ORDERS/workers"
_NO_STREAM = 10059
_NO_CONSUMER = 10014
_NO_ACKS = "the consumer acknowledges nothing, so work in progress is not counted; give it explicit acks"


class _JetStreamError(Struct):
    err_code: int = 0
    description: str = ""


class _ConsumerConfig(Struct):
    ack_policy: str = ""


class _Delivered(Struct):
    stream_seq: int = 0


class _RaftGroup(Struct):
    leader: str = ""


class _ConsumerInfo(Struct):
    error: _JetStreamError | None = None
    num_pending: int | None = None
    num_ack_pending: int | None = None
    config: _ConsumerConfig = field(default_factory=_ConsumerConfig)
    delivered: _Delivered = field(default_factory=_Delivered)
    cluster: _RaftGroup | None = None


def _names_in(query: str) -> tuple[str, str] | None:
    """The stream and the consumer. The NATS CLI parts them with a space, and shows them with a `>`."""
    text = bare(query)
    found = _QUERY.fullmatch(text)
    if not found or not text.isprintable():
        return None
    return found[1], found[2]


@dataclass(frozen=True)
class Nats(Service):
    access: NatsAccess
    api: str  # how the subjects of JetStream's API begin
    inbox_prefix: str

    advice = f"Check that the stream and its durable consumer exist; {_FORM}."

    @staticmethod
    def objection(query: str) -> str | None:
        if _names_in(query):
            return None
        return f"the query is not a stream and a consumer, whose names have no dot or wildcard; {_FORM}"

    @property
    def shown(self) -> str:
        return ", ".join(self.access.urls)

    def open(self, interval: float, count: Count) -> "NatsSource":
        return NatsSource(self, interval, count)


class NatsSource(Source[Nats]):
    _connection: "NatsConnection | None" = None

    async def close(self) -> None:
        await super().close()
        if self._connection:
            await self._connection.close()

    async def probe(self) -> Unknown | None:
        """Only logs in. The user may have no right but to ask for its own consumers."""
        client = await self._shared_connection().connected()
        return client if isinstance(client, Unknown) else None

    async def ask(self, signal: Signal) -> Reply:
        name = self.service.terms.name
        refusal = refusal_of_offset(signal, name)
        if refusal:
            return refusal
        names = _names_in(signal.query)
        assert names
        info = await self._info(*names)
        if isinstance(info, Unknown):
            return info
        if info.num_pending is None or info.num_ack_pending is None:
            return Unknown(f"{name} answered without the consumer's figures")
        backlog = info.num_pending + info.num_ack_pending
        if self._is_without_leader(info, backlog):
            return Unknown(f"{name} has no leader for the consumer yet, so its figures are not known")
        if info.config.ack_policy == "none":
            return Qualified(present(signal, backlog), caution=Finding("no_acknowledgements", _NO_ACKS))
        return present(signal, backlog)

    def _shared_connection(self) -> "NatsConnection":
        from sherpa_py.signals.nats_connection import NatsConnection  # It needs the extra.

        service = self.service
        if not self._connection:
            self._connection = NatsConnection(service.access, service.terms, service.inbox_prefix)
        return self._connection

    async def _info(self, stream: str, consumer: str) -> _ConsumerInfo | Unknown:
        name = self.service.terms.name
        subject = f"{self.service.api}.CONSUMER.INFO.{stream}.{consumer}"
        reply = await self._shared_connection().request(subject)
        if isinstance(reply, Unknown):
            return reply
        try:
            info = msgspec.json.decode(reply, type=_ConsumerInfo)
        except msgspec.DecodeError:
            return Unknown(f"{name} answered, but not as JetStream does")
        if not info.error:
            return info
        if info.error.err_code == _NO_STREAM:
            return Unknown(f"{name} has no stream {quoted(stream)}")
        if info.error.err_code == _NO_CONSUMER:
            return Unknown(f"{name} has no consumer {quoted(consumer)} of the stream {quoted(stream)}")
        return Unknown(f"{name} answered: {self.service.access.scrub(info.error.description)}")

    def _is_without_leader(self, info: _ConsumerInfo, backlog: int) -> bool:
        """A cluster's member that has yet to start a consumer answers with zeros, and names no group."""
        if info.cluster:
            return not info.cluster.leader
        is_blank = backlog == 0 and info.delivered.stream_seq == 0
        return is_blank and self._shared_connection().is_to_a_cluster


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> Nats:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    domain = block.setting("domain")
    inbox = block.setting("inbox_prefix")
    if domain.value and not re.fullmatch(_NAME, domain.value):
        raise SettingError(f"{domain.name} must be a name without a dot, a space or a wildcard")
    if inbox.value and not re.fullmatch(rf"{_NAME}(\.{_NAME})*", inbox.value):
        raise SettingError(f"{inbox.name} must be a subject without a wildcard, such as _INBOX_sherpa")
    api = f"$JS.{domain.value}.API" if domain.value else "$JS.API"
    return Nats(Terms(name), access_of(block, environ), api, inbox.value or "_INBOX")


SERVICE = Nats
