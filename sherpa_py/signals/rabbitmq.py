"""A RabbitMQ queue's ready and unacknowledged messages. Only the management API tells the second figure.

That API has two kinds of figures. Its statistics are some seconds old, are absent for a new queue, and turn
to 0 for a queue that has stopped. Its totals need no statistics, and a classic queue gives them first hand.
So the totals are read. A quorum queue's totals are noted every few seconds on the node that leads it, and a
node without such a note says 0. So there a 0 counts only if the statistics, which all nodes share, agree.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.access import LOGIN_KEYS, TLS_KEYS
from sherpa_py.signals.http_access import TOKEN_KEYS, authorization, endpoint_of
from sherpa_py.signals.present import bare, present, refusal_of_offset
from sherpa_py.signals.query_cache import Reply, Terms
from sherpa_py.signals.remote import Exchange, HttpService, Request
from sherpa_py.support.endpoint import SettingError, variable
from sherpa_py.support.text import quoted

KEYS = ("address", *LOGIN_KEYS, *TOKEN_KEYS, *TLS_KEYS)
LONGEST_NAME = 255  # bytes
DEFAULT_VHOST = "/"

_FORM = "write QUEUE or VHOST/QUEUE, with %2F for a slash within a name"
_TOTALS = {"disable_stats": "true", "enable_queue_totals": "true"}
# Without the consumers and the rates, whose size has no bound.
_STATISTICS = {"columns": "type,state,messages_ready,messages_unacknowledged"}
_WORKING = ("running", "idle", "flow")
_AMQP_PORTS = (":5671", ":5672")


class _QueueName(NamedTuple):
    vhost: str
    name: str

    @property
    def path(self) -> str:
        return f"/api/queues/{quote(self.vhost, safe='')}/{quote(self.name, safe='')}"

    def __str__(self) -> str:
        return f"queue {quoted(self.name)} in the vhost {quoted(self.vhost)}"


class _QueueFigures(Struct):
    type: str = "classic"
    state: str = "running"  # if the reply names none
    messages_ready: int | None = None
    messages_unacknowledged: int | None = None

    @property
    def total(self) -> int | None:
        if self.messages_ready is None or self.messages_unacknowledged is None:
            return None
        return self.messages_ready + self.messages_unacknowledged


def _queue_in(query: str) -> _QueueName:
    """Reads a query. All before its last slash is the vhost. Raises ValueError with the cause."""
    vhost, _, name = bare(query).rpartition("/")
    queue = _QueueName(unquote(vhost.strip()) or DEFAULT_VHOST, unquote(name.strip()))
    if not queue.name:
        raise ValueError(f"the query names no queue; {_FORM}")
    if "://" in query:
        raise ValueError(f"the query is an address, which only the apm block can give; {_FORM}")
    for part in queue:
        if len(part.encode(errors="replace")) > LONGEST_NAME:
            raise ValueError(f"a name in RabbitMQ has {LONGEST_NAME} bytes at most; {_FORM}")
        # A proxy on the way may decode the slashes, and then follow the dots.
        has_dot_segment = bool({".", ".."} & set(part.split("/")))
        if has_dot_segment or not part.isprintable():
            raise ValueError(f"{quoted(part)} is not a name that Sherpa can ask RabbitMQ for; {_FORM}")
    return queue


class RabbitMQ(HttpService):
    advice = f"Check that the queue exists and that Sherpa's user may see its vhost; {_FORM}."

    @staticmethod
    def objection(query: str) -> str | None:
        try:
            _queue_in(query)
        except ValueError as error:
            return str(error)
        return None

    async def ask(self, signal: Signal, exchange: Exchange) -> Reply:
        refusal = refusal_of_offset(signal, self.terms.name)
        if refusal:
            return refusal
        total = await self._total(_queue_in(signal.query), exchange)
        return total if isinstance(total, Unknown) else present(signal, total)

    async def probe(self, exchange: Exchange) -> Unknown | None:
        def read(status: int, body: bytes) -> Unknown | None:
            if status == 200 and b'"tags"' in body:
                return None
            return self._failure(status)

        return await exchange(Request("/api/whoami", {}), read)

    async def _total(self, queue: _QueueName, exchange: Exchange) -> int | Unknown:
        read = partial(self._figures, queue)
        totals = await exchange(Request(queue.path, _TOTALS), read)
        if isinstance(totals, Unknown):
            return totals
        is_first_hand = "classic" in totals.type
        if totals.total is not None and (totals.total > 0 or is_first_hand):
            return totals.total
        statistics = await exchange(Request(queue.path, _STATISTICS), read)
        if isinstance(statistics, Unknown):
            return statistics
        if statistics.total is None:
            return Unknown(
                f"{self.terms.name} has no statistics of the {queue}: it is new, or they are switched off"
            )
        return statistics.total

    def _figures(self, queue: _QueueName, status: int, body: bytes) -> _QueueFigures | Unknown:
        name = self.terms.name
        if status == 404 and b"Object Not Found" in body:
            return Unknown(f"{name} has no {queue}")
        if status != 200:
            return self._failure(status)
        try:
            figures = msgspec.json.decode(body, type=_QueueFigures)
        except msgspec.DecodeError:
            return self._failure(status)
        if "stream" in figures.type:
            return Unknown(f"the {queue} is a stream, which keeps what was handled; name a queue")
        if figures.state not in _WORKING:
            return Unknown(f"{name} says that the state of the {queue} is {quoted(figures.state)}")
        return figures

    def _failure(self, status: int) -> Unknown:
        name = self.terms.name
        if status in (401, 403):
            return Unknown(
                f"{name} answered {status}: the user or password is wrong, "
                "or the user lacks the tag `management` or access to the vhost"
            )
        if status >= 500:
            return Unknown(f"{name} answered {status}; see its log")
        return Unknown(f"{name} answered {status}, but not as its management API does; check the address")


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> RabbitMQ:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    address = block.setting("address")
    typed = (address.value or "").lower().rstrip("/")
    if typed.startswith(("amqp:", "amqps:")) or typed.endswith(_AMQP_PORTS):
        raise SettingError(
            f"{address.name} is for AMQP, which doesn't tell of unacknowledged messages; write the address "
            "of the management API, as in http://HOST:15672, and name the vhost in the query"
        )
    user = block.setting("username")
    password = block.setting("password")
    has_credentials = "@" in typed or any(block.setting(key).value for key in (*TOKEN_KEYS, *LOGIN_KEYS))
    if not has_credentials:
        user = variable(environ, "RABBITMQADMIN_USERNAME")
        password = variable(environ, "RABBITMQADMIN_PASSWORD")
    headers = authorization(block, user, password, block.setting("password_file"))
    endpoint, parameters = endpoint_of(block, headers)
    # The address is often copied from a client that wants the API's own folder.
    endpoint = replace(endpoint, url=re.sub(r"(?<!/)/api$", "", endpoint.url))
    return RabbitMQ(Terms(name), endpoint, parameters)


SERVICE = RabbitMQ
