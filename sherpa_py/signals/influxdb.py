"""InfluxDB 1, and later versions through their compatible `/query`. The InfluxQL must limit time itself."""

import re
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.model.readings import Answer, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.query_cache import Terms
from sherpa_py.signals.remote import EMPTY, Request, TimeSeriesService, located, reading
from sherpa_py.support.endpoint import Endpoint, Setting, SettingError, basic_auth, client_tls

KEYS = ("address", "database", "db", "username", "password", "shared_secret", "version")
TOKEN_LASTS = 120


class _InfluxSeries(Struct):
    columns: list[str]
    values: list[list[float | str | bool | None]] = []
    partial: bool = False


class _StatementResult(Struct):
    series: list[_InfluxSeries] = []
    error: str = ""


class _InfluxReply(Struct):
    results: list[_StatementResult] | None = None
    error: str = ""


@dataclass(frozen=True, kw_only=True)
class InfluxDB(TimeSeriesService):
    database: str
    user: str = ""
    shared_secret: str = field(default="", repr=False)

    # Unlike SHOW, a SELECT says so if the database does not exist.
    any_query = "SELECT * FROM sherpa_doctor LIMIT 1"
    advice = "Make it select one series of numbers, and limit its time, as with WHERE time > now() - 1m."

    @staticmethod
    def objection(query: str) -> str | None:
        """Says why a query may not be sent, or returns None if it may.

        Whoever may submit a job writes its queries, and InfluxDB runs a DROP even from a GET.
        """
        if re.fullmatch(r"(?is)\s*select\b(?!.*(?<![a-z_])into\b)[^;]*(;\s*)?", query):
            return None
        return "InfluxDB is sent only SELECT, one at a time and without INTO; rewrite the query"

    def request(self, signal: Signal, end: float) -> Request:
        asked = {"db": self.database, "q": signal.query, "epoch": "ms"}
        if not self.shared_secret:
            return Request("/query", asked)
        import jwt  # not at the top, where every server would pay for it

        claims = {"username": self.user, "exp": int(time.time()) + TOKEN_LASTS}
        with warnings.catch_warnings(action="ignore"):  # of a short secret, in a line that is not the log's
            token = jwt.encode(claims, self.shared_secret)
        return Request("/query", asked, headers={"Authorization": f"Bearer {token}"})

    def answer(self, signal: Signal, status: int, body: bytes) -> Answer:
        reply = msgspec.json.decode(body, type=_InfluxReply)
        error = reply.error or next((result.error for result in reply.results or () if result.error), "")
        has_failed = status != 200 or error
        if has_failed or reply.results is None:
            return self.refusal(status, error or body.decode())
        if any(one.partial for result in reply.results for one in result.series):
            return Unknown(f"{self.terms.name} cut the result off at its max-row-limit; select fewer rows")
        try:
            series = [_points(one) for result in reply.results for one in result.series]
        except (ValueError, IndexError):
            return Unknown("the query's result is not a time and a number; select a numeric field")
        series = [points for points in series if points]
        return reading(signal, series, "by grouping on no tag") if series else EMPTY


def _points(series: _InfluxSeries) -> list[float]:
    """Returns the column called `value`, or else the first that is not the time, oldest row first."""
    columns = series.columns
    time_column = columns.index("time")
    if "value" in columns:
        value_column = columns.index("value")
    elif time_column == 0:
        value_column = 1
    else:
        value_column = 0
    # ORDER BY time DESC puts the newest first.
    rows = sorted(series.values, key=lambda row: float(row[time_column] or 0))
    return [float(str(row[value_column])) for row in rows if row[value_column] is not None]


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> InfluxDB:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    url, headers, parameters = located(block.setting("address"))
    given = {key: block.setting(key).value or "" for key in KEYS}
    database = given["database"] or given["db"]
    user = given["username"]
    password = given["password"]
    shared_secret = given["shared_secret"]
    if not database:
        raise SettingError(f"{block.place}: database is missing; add it to config")
    if given["version"] not in ("", "1"):
        raise SettingError(f'{block.place}: version must be "1", which later versions answer too; remove it')
    if password and shared_secret:
        raise SettingError(f"{block.place}: password and shared_secret exclude each other; keep one")
    if bool(user) != bool(password or shared_secret):
        raise SettingError(f"{block.place}: username goes with password or shared_secret")
    if password:
        headers = basic_auth(f"{user}:{password}")
    elif shared_secret:
        headers = {}  # Each request carries a token of its own.
    endpoint = Endpoint(url, headers, client_tls(url, Setting("")))
    return InfluxDB(
        Terms(name), endpoint, parameters, database=database, user=user, shared_secret=shared_secret
    )


SERVICE = InfluxDB
