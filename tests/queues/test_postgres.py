"""Reading a real PostgreSQL, and what a job's query can't do there."""

import asyncio
import os
import signal
import socket

import pytest

from devcluster.postgres import PASSWORD, USER, Postgres
from devcluster.process import wait_until
from devcluster.tls import Certificates
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.postgres import MOST_CONNECTIONS
from tests.queues.reading import answer, answer_of, opened
from tests.support.one_source import ask_once, asking

PRIVATE = "alice@example.com"
SESSIONS = f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{USER}'"


@pytest.fixture(scope="session", autouse=True)
def tables(postgres):
    postgres.execute(f"""
        CREATE TABLE jobs (id int, owner text, state text);
        INSERT INTO jobs VALUES (1, '{PRIVATE}', 'new'), (2, '{PRIVATE}', 'random'), (3, '{PRIVATE}', 'done');
        CREATE TABLE ungranted (id int);
        CREATE TABLE guarded AS SELECT 1 AS id;
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE VIEW through_a_view AS SELECT id FROM guarded;
        CREATE SEQUENCE numbers;
        CREATE FUNCTION stable_backlog() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM jobs';
        CREATE FUNCTION "odd name"() RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE VIEW locking AS SELECT pg_try_advisory_lock(7)::int;
        CREATE VIEW setting AS SELECT length(set_config('work_mem', '77MB', false));
        CREATE VIEW unlimited AS SELECT set_config('statement_timeout', '0', false) || pg_sleep(60) AS text;
        CREATE VIEW napping AS SELECT length(pg_sleep(0.2)::text);
        CREATE EXTENSION dblink;
        CREATE EXTENSION tablefunc;
        GRANT ALL ON jobs, guarded, through_a_view, numbers, locking, setting, unlimited, napping TO {USER};
    """)


@pytest.fixture
async def source(postgres):
    async with opened("postgres", address=postgres.address, password=PASSWORD) as source:
        yield source


@pytest.mark.parametrize(
    ("query", "number"),
    [
        ("SELECT count(*) FROM jobs", 3),
        ("\n select count(*) from jobs where state like 'n%' ;\n", 1),
        ("-- waiting\nSELECT count(*) FROM jobs WHERE state IN ('new', 'random', ';'); -- that's all", 2),
        ("WITH open AS (SELECT * FROM jobs WHERE state <> 'done') SELECT avg(id) FROM open", 1.5),
        ("(SELECT -2.5::float8)", -2.5),
        ("SELECT length($$é$$)", 1),
        ("SELECT extract(epoch FROM interval '1 minute')", 60),
        ("SELECT (clock_timestamp() >= now())::int", 1),
        ("SELECT stable_backlog()", 3),
        ("SELECT count(*) FROM through_a_view", 1),
    ],
)
async def test_a_select_gives_its_number(source, query, number):
    assert await answer(source, query) == number
    assert (await answer(source, query, window=60)).values == (number,)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT max(id) FROM jobs WHERE false", "NULL"),
        ("SELECT id FROM jobs WHERE false", "no row"),
        ("SELECT generate_series(1, 1000000000)", "several rows"),
        ("SELECT count(*), count(*) FROM jobs", "2 columns"),
        ("SELECT FROM jobs LIMIT 1", "0 columns"),
        ("SELECT min(owner) FROM jobs", "not a finite number"),
        ("SELECT true", "not a finite number"),
        ("SELECT 'NaN'::float8", "not a finite number"),
        ("SELECT 1e400", "out of range"),
        ("SELECT count(*) FROM nothing", 'undefined table "nothing"'),
        ("SELECT sum(size) FROM jobs", 'undefined column "size"'),
        ("SELECT count(*) FORM jobs", "syntax error"),
        ("SELECT count(*) FROM ungranted", "lacks SELECT"),
        ("SELECT count(*) FROM guarded", "row-level security"),
        ("SELECT min(owner)::int FROM jobs", "invalid text representation"),
        ("SELECT quote_ident(min(owner))::regrole::int FROM jobs", "undefined object"),
        ("SELECT repeat(min(owner), 1000000)::int FROM jobs", "invalid text representation"),
    ],
)
async def test_what_is_not_one_number_is_unknown_and_shows_no_row(source, query, cause):
    reply = await answer(source, query)
    assert cause in reply.cause
    assert "alice" not in reply.cause
    assert await answer(source, "SELECT 1") == 1


@pytest.mark.parametrize(
    "query",
    [
        "WITH gone AS (DELETE FROM jobs RETURNING 1) SELECT count(*) FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM jobs RETURNING 1",
        "SELECT id FROM jobs LIMIT 1 FOR UPDATE",
        "SELECT 1 INTO TEMPORARY copy",
        "SELECT 1; COMMIT; DELETE FROM jobs",
        "DELETE FROM jobs RETURNING 1",
        "COMMIT",
    ],
)
async def test_the_server_itself_refuses_a_write_and_a_second_statement(postgres, source, query):
    reply = await source.ask(Signal("", query))
    assert "refused the query" in reply.cause
    assert postgres.execute("SELECT count(*) FROM jobs") == "3"


@pytest.mark.parametrize(
    ("query", "function"),
    [
        ("SELECT pg_terminate_backend(pg_backend_pid())::int", "pg_terminate_backend"),
        ("SELECT PG_CATALOG.PG_CANCEL_BACKEND /* */ (0)::int", "pg_cancel_backend"),
        ('SELECT "pg_try_advisory_lock" -- \n (1)::int', "pg_try_advisory_lock"),
        ("SELECT (1::bigint).pg_try_advisory_lock::int", "pg_try_advisory_lock"),
        ("SELECT (1::bigint). -- \r pg_try_advisory_lock::int", "pg_try_advisory_lock"),
        ('SELECT (1::bigint)./* /* */ */"pg_try_advisory_lock"::int', "pg_try_advisory_lock"),
        ("SELECT length(set_config('role', 'none', false))", "set_config"),
        ("SELECT length(query_to_xml('SELECT 1', true, true, '')::text)", "query_to_xml"),
        ("SELECT count(*) FROM crosstab2('SELECT 1')", "crosstab2"),
        ("SELECT count(pg_logical_emit_message(false, 'a', 'b'))", "pg_logical_emit_message"),
        ("SELECT length(pg_read_file('PG_VERSION'))", "pg_read_file"),
        ("SELECT lo_export(1, 'copy')", "lo_export"),
        ("SELECT length(dblink_exec('SELECT 1'))", "dblink_exec"),
        ("SELECT nextval('numbers')", "nextval"),
        ('SELECT "odd name"()', "odd name"),
        ("SELECT txid_current()", "txid_current"),
        ("SELECT pg_current_xact_id()::text::bigint", "pg_current_xact_id"),
    ],
)
async def test_a_function_that_may_have_side_effects_is_refused(source, query, function):
    assert f'the function "{function}"' in (await answer(source, query)).cause


async def test_a_query_leaves_nothing_for_the_next_on_its_connection(postgres, source):
    session = await answer(source, "SELECT pg_backend_pid()")
    assert await answer(source, "SELECT * FROM locking") == 1
    assert await answer(source, "SELECT * FROM setting") == 4

    assert await answer(source, "SELECT pg_backend_pid()") == session
    assert await answer(source, "SELECT (current_setting('work_mem') = '77MB')::int") == 0
    assert postgres.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"
    assert postgres.execute(f"SELECT state FROM pg_stat_activity WHERE pid = {session:.0f}") == "idle"


async def test_a_query_cant_lift_its_time_limit_and_holds_up_no_other(source):
    slow = asyncio.create_task(answer(source, "SELECT length(text) FROM unlimited"))
    assert await answer(source, "SELECT 1") == 1
    assert not slow.done()
    assert "took over 5 s" in (await slow).cause


async def test_a_cancelled_query_ends_on_the_server_too(postgres, source):
    slow = asyncio.create_task(answer(source, "SELECT length(text) FROM unlimited"))
    sleeping = f"{SESSIONS} AND wait_event = 'PgSleep'"
    await asyncio.to_thread(wait_until, lambda: postgres.execute(sleeping) == "1", "the query to run")
    slow.cancel()
    await asyncio.wait([slow])
    assert postgres.execute(sleeping) == "0"
    wait_until(lambda: postgres.execute(SESSIONS) == "0", "its connection to close")


async def test_many_queries_share_a_few_connections_which_end_with_the_source(postgres, source):
    replies = await asyncio.gather(*(answer(source, "SELECT * FROM napping") for _ in range(60)))
    assert set(replies) == {0}
    assert 1 < int(postgres.execute(SESSIONS)) <= MOST_CONNECTIONS

    await source.close()
    wait_until(lambda: postgres.execute(SESSIONS) == "0", "the connections to close")


async def test_a_connection_that_the_server_has_closed_goes_unnoticed(postgres, source):
    assert await answer(source, "SELECT 1") == 1
    postgres.change_password(PASSWORD)
    assert await answer(source, "SELECT 1") == 1


@pytest.mark.parametrize(
    "power",
    ["SUPERUSER", "IN ROLE pg_read_server_files", "IN ROLE pg_signal_backend", "NOINHERIT IN ROLE postgres"],
)
async def test_a_role_with_power_over_the_server_is_refused(postgres, name, power):
    postgres.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}' {power}")
    async with opened("postgres", address=postgres.address, username=name, password=PASSWORD) as source:
        assert "use a role that has only SELECT" in (await source.probe()).cause


async def test_libpqs_variables_and_files_are_read(postgres, monkeypatch, tmp_path):
    passwords = tmp_path / "pgpass"
    passwords.write_text(f"127.0.0.1:*:*:{USER}:{PASSWORD}\n")
    passwords.chmod(0o600)
    variables = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGUSER": USER}
    variables |= {"PGDATABASE": "postgres", "PGPASSFILE": str(passwords)}
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert await answer_of("postgres", "SELECT 1", variables) == 1


async def test_a_password_follows_its_file(postgres, tmp_path):
    file = tmp_path / "password"
    file.write_text("an old one\n")
    async with opened("postgres", address=postgres.address, password_file=file) as source:
        assert "password authentication failed" in (await source.probe()).cause
        file.write_text(f"{PASSWORD}\n")
        source.service.login.password.renew()
        assert await source.probe() is None


async def test_tls_checks_the_server_and_shows_a_certificate(stack, folders, tmp_path):
    tls = Certificates(tmp_path / "tls")
    stranger = Certificates(tmp_path / "stranger")
    cert, key = tls.client
    (tmp_path / key).chmod(0o600)
    server = stack.enter_context(Postgres(folders("postgres"), tls))
    anonymous = {"address": server.address, "password": PASSWORD}
    known = anonymous | {"client_cert": cert, "client_key": key}

    async def ask(**config):
        return await answer_of("postgres", "SELECT 1", **config)

    assert await ask(**known, ca_cert=tls.ca) == 1
    assert await ask(**known, ca_cert=stranger.ca, skip_verify="true") == 1
    assert "certificate verify failed" in (await ask(**known, ca_cert=stranger.ca)).cause
    assert "client certificate" in (await ask(**anonymous, ca_cert=tls.ca)).cause


async def test_a_standby_without_its_primary_is_unknown(stack, folders):
    server = stack.enter_context(Postgres(folders("postgres")))
    server.stop()
    (server.data / "standby.signal").touch()
    server.start()
    reply = await answer_of("postgres", "SELECT 1", address=server.address, password=PASSWORD)
    assert "lost its primary" in reply.cause


async def test_a_host_that_hangs_is_passed_over_for_the_next(postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        _, port = silent.getsockname()
        address = postgres.address.replace("@", f"@127.0.0.1:{port},")
        assert await ask_once("postgres", {"address": address, "password": PASSWORD}, "SELECT 1") == 1


async def test_a_call_whose_session_hangs_ends_when_it_is_cancelled(source):
    session = int(await answer(source, "SELECT pg_backend_pid()"))
    os.kill(session, signal.SIGSTOP)
    try:
        hung = asyncio.create_task(answer(source, "SELECT 1"))
        await asyncio.wait([hung], timeout=0.5)
        hung.cancel()
        await asyncio.wait([hung], timeout=30)
        assert hung.cancelled()
        assert await answer(source, "SELECT 1") == 1
    finally:
        os.kill(session, signal.SIGCONT)


async def test_a_query_that_waits_behind_slow_ones_is_not_taken_for_slow(postgres):
    async with asking("postgres", {"address": postgres.address, "password": PASSWORD}) as ask:
        assert await ask("SELECT 2") == 2
        slow = [ask(f"SELECT length(text) + {number} FROM unlimited") for number in range(MOST_CONNECTIONS)]
        *_, quick = await asyncio.gather(*slow, ask("SELECT 1"))
    assert quick == 1
