"""Reading a real InfluxDB."""

import time

import pytest

from devcluster.influxdb import DATABASE, PASSWORD, SHARED_SECRET, USER
from sherpa_py.model.readings import Series
from sherpa_py.scaling.spec import Signal
from tests.support.sources import apm, read


@pytest.fixture(scope="module")
def ask(influxdb):
    now = int(time.time())
    influxdb.write(
        *(f'load,host=a busy={n}i,value={n * 10},note="x",up=true {now - 50 + 10 * n}' for n in (1, 2, 4)),
        f"load,host=b busy=9i {now - 7200}",
        *(f"many value=1 {now - n}" for n in range(101)),
    )

    async def ask(query, window=60, **settings):
        given = {"address": influxdb.url, "db": DATABASE, "username": USER, "password": PASSWORD, **settings}
        return (await read(apm("influxdb", **given), Signal("influxdb", query, window=window)))[0]

    return ask


RECENT = "FROM load WHERE time > now() - 1h"


@pytest.mark.parametrize(
    ("query", "points"),
    [
        (f"SELECT busy {RECENT}", (1, 2, 4)),
        (f"SELECT busy, value {RECENT}", (10, 20, 40)),
        (f"SELECT busy {RECENT} ORDER BY time DESC", (1, 2, 4)),
        ("SELECT mean(busy) FROM load WHERE time > now() - 10m GROUP BY time(10s)", (1, 2, 4)),
    ],
)
async def test_points_come_oldest_first_without_nulls(ask, query, points):
    assert await ask(query) == Series(points)
    assert await ask(query, window=0) == points[-1]


@pytest.mark.parametrize(
    ("query", "settings", "cause"),
    [
        ("SELECT busy FROM nothing", {}, "empty"),
        ("SELECT busy FROM load GROUP BY host", {}, "2 series"),
        (f"SELECT note {RECENT}", {}, "numeric field"),
        (f"SELECT up {RECENT}", {}, "numeric field"),
        ("SELECT value FROM many", {}, "max-row-limit"),
        ("SELECT", {}, "400: error parsing query"),
        ("SELECT busy FROM load", {"db": "other"}, "database not found"),
        ("SELECT busy FROM load", {"password": "wrong"}, "401"),
        ("SELECT busy FROM load", {"password": "", "shared_secret": "wrong"}, "401"),
    ],
)
async def test_what_is_not_one_series_of_numbers_is_unknown(ask, query, settings, cause):
    assert cause in (await ask(query, **settings)).cause


async def test_a_shared_secret_signs_a_token(ask):
    assert await ask(f"SELECT busy {RECENT}", window=0, password="", shared_secret=SHARED_SECRET) == 4


@pytest.mark.parametrize(
    "statement",
    ["DROP MEASUREMENT load", "SELECT * FROM load; DROP MEASUREMENT load", "select *into copy from load"],
)
async def test_a_jobs_query_cant_change_the_database(ask, influxdb, statement):
    assert "only SELECT" in (await ask(statement)).cause
    listed = influxdb.execute("SHOW MEASUREMENTS")["results"][0]["series"][0]["values"]
    assert ["load"] in listed and ["copy"] not in listed
