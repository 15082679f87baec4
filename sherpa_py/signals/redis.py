"""Redis as a metric source. redis_reader.py does the reading."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.signals.access import LOGIN_KEYS, TLS_KEYS, Login, login_of, refuse_unused_tls, tls_of
from sherpa_py.signals.database_url import DatabaseUrl, Host, database_url, no_host
from sherpa_py.signals.lazy_source import LazySource
from sherpa_py.signals.query_cache import Terms
from sherpa_py.signals.redis_query import RedisQueryError, queues_in
from sherpa_py.signals.service import Count, Service
from sherpa_py.support.endpoint import Setting, SettingError, variable
from sherpa_py.support.text import quoted

KEYS = ("address", "database", *LOGIN_KEYS, *TLS_KEYS)

_EXAMPLE = "redis://127.0.0.1:6379/0"
_PORT = 6379


@dataclass(frozen=True)
class RedisService(Service):
    host: Host  # with no port, its name is the path of a Unix socket
    database: int
    login: Login
    tls: ssl.SSLContext | None

    advice = "Name a list or a sorted set, as in `jobs + jobs:working`, or `STREAM group GROUP`."

    @staticmethod
    def objection(query: str) -> str | None:
        try:
            queues_in(query)
        except RedisQueryError as error:
            return str(error)
        return None

    @staticmethod
    def misses_work_in_progress(query: str) -> str | None:
        if RedisService.objection(query):
            return None
        first, *others = queues_in(query)
        if others or first.group:
            return None
        example = quoted(f"{first.key} + {first.key}:working", 200)
        return f"have workers move each message to a second list with BLMOVE, and name both, as in {example}"

    @property
    def shown(self) -> str:
        if self.host.port is None:
            return f"unix://{self.host.name}?db={self.database}"
        scheme = "rediss" if self.tls else "redis"
        return f"{scheme}://{self.host.shown}/{self.database}"

    def open(self, interval: float, count: Count) -> LazySource:
        return LazySource(self, interval, count, "redis_reader")


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> RedisService:
    """Makes the service that an `apm` block describes. Raises SettingError."""
    address = block.setting("address") if "address" in block.config else variable(environ, "REDIS_URL")
    url = database_url(address, ("redis", "rediss", "unix"), _EXAMPLE)
    if url.parameters.keys() - {"db"}:
        raise SettingError(
            f"{address.name} can have no parameter but db; use the keys {', '.join(KEYS[2:])} for the rest"
        )
    host = _host(address, url)
    secure = url.scheme == "rediss"
    if not secure:
        refuse_unused_tls(block, "rediss")
    login = login_of(block, url.user, url.password or environ.get("REDISCLI_AUTH", ""))
    # With no password there would be no login, and jobs would get the rights of the default user.
    if login.user and not login.password:
        raise SettingError(
            f"{block.place}: it has a user and no password; set password or password_file, "
            "or write redis://:PASSWORD@HOST"
        )
    return RedisService(Terms(name), host, _database(block, url), login, tls_of(block, secure))


def _host(address: Setting, url: DatabaseUrl) -> Host:
    if url.scheme == "unix":
        if url.hosts or not url.path:
            raise SettingError(f"{address.name} needs a socket's whole path, as in unix:///run/redis.sock")
        return Host(url.path, None)
    if not url.hosts:
        raise no_host(address, _EXAMPLE)
    if len(url.hosts) > 1:
        raise SettingError(f"{address.name} names several hosts; name the one that holds the queues")
    return Host(url.hosts[0].name, url.hosts[0].port or _PORT)


def _database(block: Plugin, url: DatabaseUrl) -> int:
    """The database's number. In a wrong one every list looks empty, so nothing is guessed."""
    in_path = "" if url.scheme == "unix" else url.path.strip("/")
    places = (block.setting("database").value, url.parameters.get("db"), in_path)
    given = {number for number in places if number}
    if len(given) > 1:
        raise SettingError(f"{block.place}: it names two different databases; name one")
    number = given.pop() if given else "0"
    if not re.fullmatch(r"[0-9]{1,9}", number):
        raise SettingError(f"{block.place}: the database must be a number, as in {_EXAMPLE}")
    return int(number)


SERVICE = RedisService
