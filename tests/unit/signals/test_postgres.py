"""The queries and the `apm` block of a PostgreSQL source. tests/queues has the tests on a real server."""

import pytest

from devcluster.tls import Certificates
from sherpa_py.signals import postgres
from sherpa_py.signals.postgres_query import possible_calls
from sherpa_py.signals.service import NoHostError
from sherpa_py.support.endpoint import SettingError
from tests.support.sources import apm, config_of


def service(environ=None, **config):
    block = config_of(apm("postgres", **config)).apms["postgres"]
    return postgres.from_block(block, "PostgreSQL", environ or {})


@pytest.mark.parametrize(
    "query",
    [
        "select 1 ;\r\n",
        "/* a; b */ (SELECT 1) -- c; d",
        "WITH a AS (SELECT ';', E'\\';', $x$;$x$ AS \";\") SELECT 1",
    ],
)
def test_a_single_select_meets_no_objection(query):
    assert postgres.SERVICE.objection(query) is None


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("jobs", "must begin with SELECT"),
        ('"SELECT 1"', "must begin with SELECT"),
        ("-- SELECT\nDELETE FROM jobs", "must begin with SELECT"),
        ("SELECT 1; SELECT 2", "second statement"),
        ('SELECT U&"pg_sl\\0065ep"(1)', "could hide a function"),
        ("SELECT 1\0", "NUL"),
        ("SELECT " + "1" * 9000, "over 8192"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_meets_an_objection(query, cause):
    assert cause in postgres.SERVICE.objection(query)


def test_a_column_or_a_word_in_a_string_is_not_taken_for_a_call():
    assert possible_calls("SELECT count(random) FROM jobs WHERE kind = 'nextval'") == {"count"}


@pytest.mark.parametrize(
    ("config", "shown", "parameters"),
    [
        ({"address": "postgresql://me:s3cret@db/shop"}, "db/shop", {"host": "db", "dbname": "shop"}),
        (
            {"address": "one:5433,[::1]?user=me&password=s3cret&sslmode=require", "database": "shop"},
            "one:5433,[::1]/shop",
            {"host": "one,::1", "port": "5433,", "dbname": "shop", "sslmode": "require"},
        ),
        (
            {"address": "postgres:///shop?host=/run/postgresql", "username": "me", "password": "s3cret"},
            "/run/postgresql/shop",
            {"host": "/run/postgresql", "dbname": "shop"},
        ),
    ],
)
def test_a_block_becomes_libpqs_parameters(config, shown, parameters):
    described = service(**config)
    assert described.shown == f"postgres://{shown}"
    assert described.parameters == parameters
    assert (described.login.user, described.login.password.value) == ("me", "s3cret")
    assert "s3cret" not in repr(described)


def test_a_ca_makes_tls_a_must(tmp_path):
    ca = Certificates(tmp_path).ca
    assert service(address="db", ca_cert=ca).parameters["sslmode"] == "verify-full"
    with pytest.raises(SettingError, match="remove sslmode"):
        service(address="db?sslmode=prefer", ca_cert=ca)


def test_an_address_in_libpqs_other_form_is_refused_without_showing_it():
    with pytest.raises(SettingError, match="an address such as postgres://") as refusal:
        service(address="host=db password=s3cret")
    assert "s3cret" not in str(refusal.value)


def test_pghost_stands_in_for_no_address_but_not_for_one_that_has_lost_its_host():
    assert service({"PGHOST": "db", "PGDATABASE": "shop"}).shown == "postgres://db/shop"
    with pytest.raises(NoHostError):
        service({"PGHOST": "db"}, address="postgres://me@:/shop")
