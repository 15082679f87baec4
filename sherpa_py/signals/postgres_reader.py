"""Runs a job's query on PostgreSQL, so that it can only give a number. It imports the extra's library.

A read-only transaction is not enough. In one, any role can still end its other sessions, take the
application's advisory locks, change settings and write to the WAL, and a superuser can read and write files.
So there are these guards too:

- A role with power over the server is refused.
- A query that may call a VOLATILE function is refused. PostgreSQL has its functions with side effects
  declared as that, apart from a few that are refused by name.
- The query runs in a cursor inside one DO block. A cursor takes only one statement, the block has one time
  limit, and neither a row nor the text of an error, which could quote a row, leaves the server whole.
- The transaction is always rolled back, and the session is reset before the next query gets it.
"""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any

import psycopg

from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.access import values_of
from sherpa_py.signals.postgres import MOST_CONNECTIONS, PostgresService
from sherpa_py.signals.postgres_query import possible_calls
from sherpa_py.signals.present import present
from sherpa_py.signals.query_cache import Reply
from sherpa_py.support.text import quoted, scrubbed

TIME_LIMIT = 5  # seconds

_DEFAULT_PARAMETERS = {
    "fallback_application_name": "sherpa",
    # It is for each host. A first one that hangs would otherwise use up the whole time of every call.
    "connect_timeout": "4",
    # By the system's own timers, a connection to a host that has vanished would keep its place for hours.
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
# They are VOLATILE only because their result varies.
_HARMLESS = {
    "clock_timestamp",
    "pg_database_size",
    "pg_relation_size",
    "pg_table_size",
    "pg_total_relation_size",
}
# These may have side effects, and yet are not VOLATILE.
_HARMFUL = [
    # They use up a transaction ID, which is written to the WAL.
    "pg_current_xact_id",
    "txid_current",
    # They are of PostgreSQL's own extensions, and run SQL that they are given as text.
    "connectby",
    "crosstab",
    "crosstab2",
    "crosstab3",
    "crosstab4",
    "xpath_table",
]
_POWERFUL_ROLES = [
    "pg_read_server_files",
    "pg_write_server_files",
    "pg_execute_server_program",
    "pg_signal_backend",
]

# With row_security on, a table whose rows are hidden from the role would look empty.
_BEGIN = f"""
    BEGIN READ ONLY;
    SET LOCAL statement_timeout = '{TIME_LIMIT}s';
    SET LOCAL idle_in_transaction_session_timeout = '{4 * TIME_LIMIT}s';
    SET LOCAL client_min_messages = error;
    SET LOCAL row_security = off
"""
_PREPARE = """
    SELECT
        EXISTS (
            SELECT FROM pg_catalog.pg_roles
            WHERE pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolname = ANY(%(roles)s::name[]))
        ),
        CASE WHEN pg_is_in_recovery() THEN NOT EXISTS (SELECT FROM pg_catalog.pg_stat_wal_receiver) END,
        (
            SELECT min(proname::text) FROM pg_catalog.pg_proc
            WHERE proname = ANY(%(calls)s::name[])
                AND (provolatile = 'v' OR proname = ANY(%(harmful)s::name[]))
                AND prorettype NOT IN ('trigger'::regtype, 'tsm_handler'::regtype)
        ),
        set_config('sherpa.query', %(query)s, true) IS NULL
"""
_RUN = """
    DO $$
    DECLARE
        result refcursor;
        first_row record;
        second_row record;
    BEGIN
        OPEN result NO SCROLL FOR EXECUTE current_setting('sherpa.query');
        FETCH result INTO first_row;
        IF NOT FOUND THEN
            PERFORM set_config('sherpa.result', '{"rows": 0}', true);
            RETURN;
        END IF;
        FETCH result INTO second_row;
        PERFORM set_config('sherpa.result', json_build_object(
            'rows', 1 + FOUND::int,
            'columns', count(*),
            'type', min(json_typeof(value)),
            'number', min(CASE WHEN json_typeof(value) = 'number' THEN value::text::float8 END)
        )::text, true) FROM json_each(row_to_json(first_row));
    EXCEPTION WHEN OTHERS THEN
        RAISE EXCEPTION USING ERRCODE = SQLSTATE, MESSAGE = left(SQLERRM, 300);
    END $$
"""
_RESULT = "SELECT current_setting('sherpa.result')"

_WORDS_FOR_SQLSTATE = {
    "25006": "it writes or locks rows, and may only read",
    "42501": "the role lacks SELECT or USAGE on what it reads, or row-level security applies to the role",
    "42P11": "it is not a single SELECT",
    "57014": f"it was cancelled, or took over {TIME_LIMIT} s",
}


class PostgresReader:
    def __init__(self, service: PostgresService) -> None:
        self._service = service
        self._name = service.terms.name
        self._parameters = {**_DEFAULT_PARAMETERS, **service.parameters, "client_encoding": "UTF8"}
        self._places = asyncio.Semaphore(MOST_CONNECTIONS)
        self._idle: list[Any] = []
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        while self._idle:
            await self._idle.pop().close()

    async def probe(self) -> Unknown | None:
        figure = await self._figure("SELECT 1")
        return figure if isinstance(figure, Unknown) else None

    async def read(self, signal: Signal) -> Reply:
        figure = await self._figure(signal.query)
        return figure if isinstance(figure, Unknown) else present(signal, figure)

    async def _figure(self, query: str) -> float | Unknown:
        async with self._places:
            try:
                connection = await self._in_a_transaction()
            except (psycopg.Error, OSError, UnicodeError) as error:
                return self._unreachable(error)
            try:
                answer = await self._answer(connection, query)
                await self._reset(connection)
            except BaseException:
                await connection.close()
                raise
            return answer

    async def _in_a_transaction(self) -> Any:
        """A connection whose transaction has begun. The server may have closed those that were idle."""
        while self._idle:
            with suppress(psycopg.Error):
                return await _begin(self._idle.pop())
        return await _begin(await self._connect())

    async def _connect(self) -> Any:
        login = self._service.login
        parameters = dict(self._parameters)
        if login.user:
            parameters["user"] = login.user
        if login.password:
            parameters["password"] = login.password.value
        # Prepared statements would not survive a reset, nor a pooler.
        return await psycopg.AsyncConnection.connect(
            psycopg.conninfo.make_conninfo(**parameters), autocommit=True, prepare_threshold=None
        )

    async def _reset(self, connection: Any) -> None:
        """Keeps the connection for the next query, with nothing left on it, or else closes it."""
        with suppress(psycopg.Error):
            await connection.execute("ROLLBACK")
            await connection.execute("DISCARD ALL")
            if not self._is_closed:
                self._idle.append(connection)
                return
        await connection.close()

    async def _answer(self, connection: Any, query: str) -> float | Unknown:
        try:
            refusal = await self._prepare(connection, query)
            if refusal:
                return refusal
            await connection.execute(_RUN)
            cursor = await connection.execute(_RESULT)
            (result,) = await cursor.fetchone()
        except psycopg.Error as error:
            if error.sqlstate is None:
                return self._unreachable(error)
            return Unknown(f"{self._name} refused the query: {_in_our_words(error, query)}")
        return _number(json.loads(result))

    async def _prepare(self, connection: Any, query: str) -> Unknown | None:
        """Hands the query to the server as a value. Says why it must not be run, if so."""
        calls = list(possible_calls(query) - _HARMLESS)
        values = {"query": query, "calls": calls, "harmful": _HARMFUL, "roles": _POWERFUL_ROLES}
        cursor = await connection.execute(_PREPARE, values)
        is_powerful, has_lost_its_primary, volatile_function, _ = await cursor.fetchone()
        if is_powerful:
            return Unknown(
                f"the role for {self._name} is a superuser, or can reach the server's files, programs or "
                "sessions; since jobs write the queries, use a role that has only SELECT"
            )
        if has_lost_its_primary:
            return Unknown(f"{self._name} is a standby that has lost its primary, so its figures are old")
        if volatile_function:
            return Unknown(
                f"the query names the function {quoted(volatile_function)}, which may have side effects; "
                "if it only reads, declare it STABLE, or call it in a view"
            )
        return None

    def _unreachable(self, error: Exception) -> Unknown:
        if isinstance(error, psycopg.errors.ConnectionTimeout):
            return Unknown(f"{self._name} gave no answer within {self._parameters['connect_timeout']} s")
        service = self._service
        secrets = values_of(service.login.password)
        first_line = str(error).partition("\n")[0]
        # What comes before this only repeats the address.
        cause = scrubbed(secrets, first_line.rpartition(" failed: ")[2])
        return Unknown(f"{self._name}: can't connect to {service.shown}: {cause}")


async def _begin(connection: Any) -> Any:
    try:
        await connection.execute(_BEGIN)
    except BaseException:
        await connection.close()
        raise
    return connection


def _in_our_words(error: Any, query: str) -> str:
    """Words an error without the server's message, which can quote a row, as it does for a failed cast."""
    words = _WORDS_FOR_SQLSTATE.get(error.sqlstate)
    if words is None:
        # The library's class has the condition's name, as in UndefinedTable.
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
    is_about_the_text = error.sqlstate.startswith("42")
    named = re.search(r'"([^"]+)"', error.diag.message_primary or "")
    if is_about_the_text and named and named[1].lower() in query.lower():
        words += f" {quoted(named[1])}"
    return f"{words} (SQLSTATE {error.sqlstate})"


def _number(result: dict[str, Any]) -> float | Unknown:
    if result["rows"] == 0:
        return Unknown("the query gave no row; count(*) with no GROUP BY always gives one")
    if result["rows"] > 1:
        return Unknown("the query gave several rows; aggregate them, for instance with sum()")
    if result["columns"] != 1:
        return Unknown(f"the query gave {result['columns']} columns; select one")
    if result["type"] == "null":
        return Unknown("the query gave NULL; if that means none, write coalesce(…, 0)")
    if result["type"] != "number":
        return Unknown(
            "the query's result is not a finite number; for an interval, use extract(epoch FROM …)"
        )
    return float(result["number"])


READER = PostgresReader
