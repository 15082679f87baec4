"""Reads a JetStream consumer's backlog. It imports the extra's library.

The backlog is the messages that wait for the consumer, and those that it has not acknowledged.
"""

import msgspec
from msgspec import Struct, field

from sherpa_py.model.decision import Finding
from sherpa_py.model.readings import Qualified, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.nats import Nats, names_in
from sherpa_py.signals.nats_connection import NatsConnection
from sherpa_py.signals.present import present
from sherpa_py.signals.query_cache import Reply
from sherpa_py.support.text import quoted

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


class NatsReader:
    def __init__(self, service: Nats) -> None:
        self._service = service
        self._name = service.terms.name
        self._api = f"$JS.{service.domain}.API" if service.domain else "$JS.API"
        self._connection = NatsConnection(service.access, service.terms, service.inbox_prefix)

    async def close(self) -> None:
        await self._connection.close()

    async def probe(self) -> Unknown | None:
        """Only logs in. The user may have no right but to ask for its own consumers."""
        client = await self._connection.connected()
        return client if isinstance(client, Unknown) else None

    async def read(self, signal: Signal) -> Reply:
        names = names_in(signal.query)
        assert names
        info = await self._info(*names)
        if isinstance(info, Unknown):
            return info
        if info.num_pending is None or info.num_ack_pending is None:
            return Unknown(f"{self._name} answered without the consumer's figures")
        backlog = info.num_pending + info.num_ack_pending
        if info.cluster and not info.cluster.leader:
            return Unknown(f"{self._name} has no leader for the consumer yet, so its figures are not known")
        if self._may_be_a_placeholder(info, backlog):
            return Unknown(
                f"the consumer in {self._name} is starting or has never had a message, "
                "so its figures are not known"
            )
        if info.config.ack_policy == "none":
            return Qualified(present(signal, backlog), caution=Finding("no_acknowledgements", _NO_ACKS))
        return present(signal, backlog)

    async def _info(self, stream: str, consumer: str) -> _ConsumerInfo | Unknown:
        name = self._name
        reply = await self._connection.request(f"{self._api}.CONSUMER.INFO.{stream}.{consumer}")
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
        return Unknown(f"{name} answered: {self._service.access.scrub(info.error.description)}")

    def _may_be_a_placeholder(self, info: _ConsumerInfo, backlog: int) -> bool:
        """A cluster's member that has yet to start a consumer answers with zeros, and names no cluster.

        A lone server says the same of a consumer that has never had a message. So that is believed only
        of the server that we are connected to, and not of one behind it, as behind a leaf node.
        """
        if info.cluster or backlog or info.delivered.stream_seq:
            return False
        greeting = self._connection.greeting
        is_alone = not greeting.get("cluster")
        is_in_the_domain = self._service.domain in ("", greeting.get("domain"))
        answers_itself = is_alone and is_in_the_domain and greeting.get("jetstream")
        return not answers_itself


READER = NatsReader
