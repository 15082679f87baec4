"""PostgreSQL as a metric source. postgres_reader.py does the reading.

The block becomes libpq's parameters. For those that it leaves out, libpq reads its own variables and files.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.signals.access import LOGIN_KEYS, TLS_KEYS, Login, asks_for_tls, login_of, tls_of
from sherpa_py.signals.database_url import DatabaseUrl, database_url, no_host
from sherpa_py.signals.lazy_source import LazySource
from sherpa_py.signals.postgres_query import objection_to
from sherpa_py.signals.query_cache import SLOW_CONNECTIONS, Terms
from sherpa_py.signals.service import Count, Service
from sherpa_py.support.endpoint import SettingError, flag

KEYS = ("address", "database", *LOGIN_KEYS, *TLS_KEYS)
MOST_CONNECTIONS = 2 * SLOW_CONNECTIONS

_EXAMPLE = "postgres://sherpa@127.0.0.1:5432/shop"
_PARAMETER_OF_KEY = {
    "database": "dbname",
    "ca_cert": "sslrootcert",
    "client_cert": "sslcert",
    "client_key": "sslkey",
}
_VARIABLES_WITH_A_HOST = ("PGHOST", "PGHOSTADDR", "PGSERVICE")


@dataclass(frozen=True)
class PostgresService(Service):
    place: str  # its hosts and its database
    parameters: Mapping[str, str] = field(repr=False)  # libpq's, apart from the login
    login: Login

    advice = (
        "Make it one SELECT that gives one number; `coalesce(…, 0)` stands in for a NULL that means none."
    )

    @staticmethod
    def objection(query: str) -> str | None:
        return objection_to(query)

    @property
    def shown(self) -> str:
        return f"postgres://{self.place}"

    def open(self, interval: float, count: Count) -> LazySource:
        return LazySource(self, interval, count, "postgres_reader")


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> PostgresService:
    """Makes the service that an `apm` block describes. Raises SettingError."""
    address = block.setting("address")
    url = database_url(address, ("postgres", "postgresql"), _EXAMPLE)
    parameters = _in_address(url)
    for key, parameter in _PARAMETER_OF_KEY.items():
        value = block.setting(key).value
        if value:
            parameters[parameter] = value
    if asks_for_tls(block):
        _require_tls(block, parameters)

    hosts = _shown_hosts(block, url, environ)
    if not hosts:
        raise no_host(address, _EXAMPLE)
    database = parameters.get("dbname") or environ.get("PGDATABASE", "")

    user = parameters.pop("user", url.user)
    password = parameters.pop("password", url.password)
    place = f"{hosts}/{database}"
    # If more calls were let through, one that only waited for a connection would be taken for a slow query.
    terms = Terms(name, connections=MOST_CONNECTIONS)
    return PostgresService(terms, place, parameters, login_of(block, user, password))


def _shown_hosts(block: Plugin, url: DatabaseUrl, environ: Mapping[str, str]) -> str:
    """Where libpq will connect to, or nothing if it has not been told."""
    candidates = [",".join(host.shown for host in url.hosts)]
    candidates += [url.parameters.get(name, "") for name in ("host", "hostaddr", "service")]
    # An address that a template has left without its host must not lead to another server.
    if "address" not in block.config:
        candidates += [environ.get(name, "") for name in _VARIABLES_WITH_A_HOST]
    return next(filter(None, candidates), "")


def _in_address(url: DatabaseUrl) -> dict[str, str]:
    parameters = {
        "host": ",".join(host.name for host in url.hosts),
        "dbname": url.path.strip("/"),
    }
    if any(host.port for host in url.hosts):
        parameters["port"] = ",".join(str(host.port or "") for host in url.hosts)
    parameters |= url.parameters
    return {name: value for name, value in parameters.items() if value}


def _require_tls(block: Plugin, parameters: dict[str, str]) -> None:
    """Left to itself, libpq would check no certificate, and would go on without TLS if that failed."""
    tls_of(block, secure=False)  # for its errors about the files
    if parameters.get("sslmode") in ("disable", "allow", "prefer"):
        raise SettingError(f"{block.place}: it has keys for TLS, so remove sslmode from its address")
    if flag(block.setting("skip_verify"), False):
        parameters["sslmode"] = "require"
        parameters.pop("sslrootcert", None)  # With one, libpq would check after all.
    else:
        parameters.setdefault("sslmode", "verify-full")


SERVICE = PostgresService
