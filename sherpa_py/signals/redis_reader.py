"""Counts the messages in Redis. It imports the extra's library.

All the keys of a query are read in one transaction, so a message that moves between two of them is counted
exactly once. The command that counts a key depends on its type. So the transaction uses the type that the
key had last time, asks for the type too, and is sent again if that has changed. It also asks for the state
of replication, since a replica that has lost its master answers with old figures as if nothing were wrong.
"""

import asyncio
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Connection, Redis, UnixDomainSocketConnection
from redis.credentials import CredentialProvider

from sherpa_py.model.decision import Finding
from sherpa_py.model.readings import NEVER_SEEN, AtLeast, Qualified, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.access import values_of
from sherpa_py.signals.present import present
from sherpa_py.signals.query_cache import Reply
from sherpa_py.signals.redis import RedisService
from sherpa_py.signals.redis_query import RedisQueue, queues_in
from sherpa_py.support.renewal import Secret
from sherpa_py.support.text import quoted, scrubbed

MOST_CONNECTIONS = 8
LONGEST_SILENCE = 30  # seconds; a master pings its replicas every 10
# Where Redis doesn't know a group's lag, its entries are fetched to be counted, within these limits.
ENTRIES_AT_ONCE = 50
MOST_ENTRIES = 2000
MOST_BYTES = 2**20

_MISSING = "none"  # the type of a key that doesn't exist
_COUNTED_BY = {"list": "LLEN", "zset": "ZCARD"}
_CLUSTER_ERRORS = (exceptions.AskError, exceptions.ClusterCrossSlotError, exceptions.TryAgainError)


class _NoFigureError(Exception):
    """Redis has answered, and the answer gives no figure. The message is the cause."""


# The last four come of a reply that has the wrong shape.
_FAILURES = (
    _NoFigureError,
    exceptions.RedisError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)


class _KeyState(NamedTuple):
    queue: RedisQueue
    length: int
    groups: Sequence[Mapping[str, Any]]  # of a stream


class _Tally(NamedTuple):
    messages: int
    is_whole: bool = True


class _Credentials(CredentialProvider):
    """Gives each new connection the password of the moment."""

    def __init__(self, user: str, password: Secret) -> None:
        self._user = user
        self._password = password

    async def get_credentials_async(self) -> tuple[str] | tuple[str, str]:
        return self.get_credentials()

    def get_credentials(self) -> tuple[str] | tuple[str, str]:
        if self._user:
            return (self._user, self._password.value)
        return (self._password.value,)


class _TlsConnection(Connection):
    """The library's own takes no context, and would neither follow our files nor load them only once."""

    def __init__(self, *, tls: ssl.SSLContext, **options: Any) -> None:
        super().__init__(**options)
        self._tls = tls

    def _connection_arguments(self) -> dict[str, Any]:
        return {**super()._connection_arguments(), "ssl": self._tls}


def _pool(service: RedisService) -> Any:
    host = service.host
    options: dict[str, Any]
    if host.port is None:
        options = {"connection_class": UnixDomainSocketConnection, "path": host.name}
    else:
        options = {"host": host.name, "port": host.port}
    if service.tls:
        options |= {"connection_class": _TlsConnection, "tls": service.tls}
    if service.login.password:
        options["credential_provider"] = _Credentials(service.login.user, service.login.password)
    return BlockingConnectionPool(
        max_connections=MOST_CONNECTIONS,
        db=service.database,
        protocol=2,  # With 3, a server could send the library to another address.
        # The caller limits the time.
        timeout=None,
        socket_timeout=None,
        socket_connect_timeout=None,
        **options,
    )


class RedisReader:
    def __init__(self, service: RedisService) -> None:
        self._service = service
        self._name = service.terms.name
        self._pool = _pool(service)
        self._client = Redis(connection_pool=self._pool)
        self._last_types: dict[str, str] = {}  # of every key that has been seen

    async def close(self) -> None:
        # A connection with TLS would otherwise wait for a hung server's farewell.
        with suppress(TimeoutError, exceptions.RedisError):
            async with asyncio.timeout(1):
                await self._pool.disconnect()

    async def probe(self) -> Unknown | None:
        try:
            await self._states([])
        except _FAILURES as error:
            return Unknown(self._cause(error))
        return None

    async def read(self, signal: Signal) -> Reply:
        queues = queues_in(signal.query)
        try:
            tallies = [await self._tally(state) for state in await self._states(queues)]
        except _FAILURES as error:
            return Unknown(self._cause(error))
        total = present(signal, sum(tally.messages for tally in tallies))
        if not all(tally.is_whole for tally in tallies):
            return AtLeast(total, f"{self._name} doesn't know the group's lag, which is too long to count")
        if not any(queue.key in self._last_types for queue in queues):
            return Qualified(total, caution=Finding(NEVER_SEEN, self._never_seen(queues)))
        return total

    def _never_seen(self, queues: Sequence[RedisQueue]) -> str:
        keys = " or ".join(quoted(queue.key) for queue in queues[:3])
        return (
            f"the queue is empty, or its name is wrong: no key {keys} has been seen in database "
            f"{self._service.database} of {self._name}; the first message ends this warning"
        )

    async def _states(self, queues: Sequence[RedisQueue]) -> list[_KeyState]:
        """The state of all the keys at one moment."""
        # Each key that turns up as a sorted set may cost one more try.
        for _ in range(len(queues) + 1):
            states = await self._try_states(queues)
            if states is not None:
                return states
        raise _NoFigureError(f"a key in {self._name} keeps changing its type")

    async def _try_states(self, queues: Sequence[RedisQueue]) -> list[_KeyState] | None:
        """Returns None if a key was counted with the command for another type."""
        async with self._client.pipeline(transaction=True) as transaction:
            transaction.info("replication")
            for queue in queues:
                transaction.type(queue.key)
                if queue.group:
                    transaction.xlen(queue.key)
                    transaction.xinfo_groups(queue.key)
                else:
                    last_type = self._last_types.get(queue.key, _MISSING)
                    transaction.execute_command(_COUNTED_BY.get(last_type, "LLEN"), queue.key)
            replies = iter(await transaction.execute(raise_on_error=False))
        self._check_replication(_unless_error(next(replies)))
        states = []
        for queue in queues:
            key_type = _unless_error(next(replies)).decode()
            length = next(replies)
            groups = next(replies) if queue.group else ()
            self._check_type(queue, key_type)
            if key_type != _MISSING:
                self._last_types[queue.key] = key_type
            if not str(length).startswith("WRONGTYPE"):
                states.append(_KeyState(queue, _unless_error(length), _unless_error(groups)))
        return states if len(states) == len(queues) else None

    def _check_replication(self, info: Mapping[str, Any]) -> None:
        if info.get("role") != "slave":
            return
        is_silent = info.get("master_last_io_seconds_ago", 0) > LONGEST_SILENCE
        if is_silent or info.get("master_link_status") != "up":
            raise _NoFigureError(
                f"{self._name} is a replica that has lost its master, so its figures are old"
            )

    def _check_type(self, queue: RedisQueue, key_type: str) -> None:
        key = quoted(queue.key)
        if queue.group:
            if key_type == _MISSING:
                raise _NoFigureError(f"database {self._service.database} of {self._name} has no stream {key}")
            if key_type != "stream":
                raise _NoFigureError(f"{key} is a {key_type}, and only a stream has a group")
        elif key_type == "stream":
            raise _NoFigureError(
                f"{key} is a stream; name its consumer group too, as in events group workers"
            )
        elif key_type not in (_MISSING, *_COUNTED_BY):
            raise _NoFigureError(f"{key} is a {key_type}, not a list, a sorted set or a stream")

    async def _tally(self, state: _KeyState) -> _Tally:
        queue = state.queue
        if not queue.group:
            return _Tally(state.length)
        group = next((group for group in state.groups if group["name"] == queue.group.encode()), None)
        if group is None:
            raise _NoFigureError(f"the stream {quoted(queue.key)} has no group {quoted(queue.group)}")
        # Redis 6 gives no lag. Later ones give none after a deletion, or for a group that began mid-stream.
        lag = group.get("lag")
        if lag is None or lag < 0:
            unread = await self._count_after(queue.key, group["last-delivered-id"])
            return _Tally(group["pending"] + unread.messages, unread.is_whole)
        # Some versions go on counting entries that were trimmed away.
        return _Tally(group["pending"] + min(lag, state.length))

    async def _count_after(self, stream: str, last_id: bytes) -> _Tally:
        count = 0
        size = 0
        while count < MOST_ENTRIES and size < MOST_BYTES:
            # Only Redis 6.2 and later can leave out the start of a range.
            time, sequence = last_id.decode().split("-")
            start = f"{time}-{int(sequence) + 1}"
            entries: Any = await self._client.xrange(stream, start, "+", ENTRIES_AT_ONCE)
            count += len(entries)
            if len(entries) < ENTRIES_AT_ONCE:
                return _Tally(count)
            size += sum(len(value) for _, fields in entries for value in fields.values())
            last_id, _ = entries[-1]
        return _Tally(count, is_whole=False)

    def _cause(self, error: Exception) -> str:
        name = self._name
        if isinstance(error, _NoFigureError):
            return str(error)
        if isinstance(error, exceptions.BusyLoadingError):
            return f"{name} is still loading its data"
        if isinstance(error, _CLUSTER_ERRORS):
            return (
                f"{name} is a node of a cluster, and doesn't hold all these keys in one slot; give them one "
                "hash tag, as in {jobs} + {jobs}:working, and name the master that holds it in address"
            )
        text = scrubbed(values_of(self._service.login.password), str(error))
        if isinstance(error, exceptions.AuthenticationError):
            return f"{name} refused the credentials: {text}"
        if isinstance(error, exceptions.ResponseError):
            return f"{name} answered: {text.rpartition('caused error: ')[2]}"
        if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError | OSError):
            return f"{name}: can't reach {self._service.shown}: {text}"
        return f"{name}: what answers at {self._service.shown} doesn't speak as Redis does"


def _unless_error(reply: Any) -> Any:
    if isinstance(reply, Exception):
        raise reply
    return reply


READER = RedisReader
