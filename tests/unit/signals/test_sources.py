"""The sources of a config's `apm` blocks. tests/debian has the real Prometheus and InfluxDB."""

import json
import time
from urllib.parse import parse_qsl, urlsplit

import pytest

from devcluster.proxy import Reply, Server
from sherpa_py.doctor.result import FAULT
from sherpa_py.doctor.services import check_sources
from sherpa_py.model.readings import AtLeast, Series, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.sources import services, unread_keys
from sherpa_py.support.endpoint import SettingError
from tests.support.fake_datadog import API_KEY, APP_KEY, Datadog
from tests.support.sources import NO_FLAGS, apm, config_of, read


def matrix(*series, **more):
    result = [{"metric": {}, "values": list(enumerate(values))} for values in series]
    reply = {"status": "success", "data": {"resultType": "matrix", "result": result}, **more}
    return Reply(200, json.dumps(reply).encode())


@pytest.mark.parametrize(("window", "step"), [(60, "1"), (3 * 3600, "1"), (24 * 3600, "8")])
async def test_a_window_is_a_range_that_ends_at_the_offset(window, step):
    settings = {"basic_auth_user": "me", "basic_auth_password": "s@cret", "header_X-Scope-OrgID": "shop"}
    with Server(lambda request: matrix(["1", "2.5"])) as server:
        before = time.time()
        config = apm("prometheus", "main", address=server.url, **settings)
        assert await read(config, Signal("main", "a&b", window=window, offset=300)) == [Series((1, 2.5))]
    (request,) = server.requests
    form = dict(parse_qsl(request.body.decode()))
    assert (request.method, request.path, form["query"]) == ("POST", "/api/v1/query_range", "a&b")
    assert before - 301 < float(form["end"]) < time.time() - 299
    assert (round(float(form["end"]) - float(form["start"])), form["step"]) == (window, step)
    assert request.headers["Authorization"] == "Basic bWU6c0BjcmV0"
    assert request.headers["X-Scope-OrgID"] == "shop"


@pytest.mark.parametrize(
    ("series", "cause", "empty"),
    [
        ([], "empty", True),
        ([["1"], ["2"]], "2 series", False),
        ([["NaN", "1"]], "NaN", False),
        ([["1", "NaN"]], "NaN", True),
        ([["+Inf", "1"]], "infinite", False),
        ([["one"]], "not a query's result", False),
    ],
)
async def test_a_range_that_is_not_one_series_of_numbers_is_unknown(series, cause, empty):
    with Server(lambda request: matrix(*series)) as server:
        (answer,) = await read(apm("prometheus", address=server.url), Signal("prometheus", "q", window=60))
    assert cause in answer.cause and answer.empty is empty


async def test_each_label_has_its_own_server_and_a_partial_range_is_a_lower_bound():
    with Server(lambda _: matrix(["1"])) as one, Server(lambda _: matrix(["2"], warnings=["away"])) as two:
        config = apm("prometheus", "eu", address=one.url) + apm("prometheus", "us", address=two.url)
        answers = await read(config, Signal("eu", "q", window=5), Signal("us", "q", window=5))
    assert answers == [Series((1,)), AtLeast(Series((2,)), 'Prometheus "us" gave a partial answer: "away"')]


async def test_a_driver_or_label_that_we_lack_is_named():
    lacked, misspelt = await read(apm("instana", "shop"), Signal("shop", "q"), Signal("shopp", "q"))
    assert 'the plugin "instana" is not part of Sherpa' in lacked.cause
    assert misspelt == Unknown('there is no source "shopp"; did you mean "shop"?')


async def test_datadog_gives_its_points_without_nulls_or_for_no_window_the_newest():
    with Datadog() as datadog:
        datadog.series = {"a{*}": [[1.0, None, 3.0, None]], "b{*}": [[1.0], [2.0]], "c{*}": [[None]]}
        signals = [Signal("datadog", query, window=90, offset=30) for query in (*datadog.series, "d{*}", "e")]
        some, several, nulls, none, wrong, newest = await read(
            datadog.block(), *signals, Signal("datadog", "a{*}")
        )
    assert (some, newest) == (Series((1, 3)), 3)
    assert "2 series" in several.cause and nulls.empty and none.empty
    assert wrong == Unknown("Datadog answered 200: Error parsing query")
    asked = dict(parse_qsl(urlsplit(datadog.requests[0].target).query))
    assert int(asked["to"]) - int(asked["from"]) == 90 and int(asked["to"]) <= time.time() - 30


async def test_datadogs_keys_may_be_variables_and_a_wrong_one_is_reported():
    with Datadog() as datadog:
        datadog.series["a{*}"] = [[7.0]]
        signal = Signal("datadog", "a{*}")
        environ = {"DD_API_KEY": API_KEY, "DD_APP_KEY": APP_KEY}
        assert await read(apm("datadog", address=datadog.url), signal, environ=environ) == [7]
        refused = await read(datadog.block(app_key="wrong"), signal, environ=environ)
    assert refused == [Unknown("Datadog answered 403: Forbidden")]


async def test_datadog_is_left_alone_until_its_rate_limit_resets():
    with Datadog() as datadog:
        datadog.limited_for = 600
        first, second = await read(datadog.block(), Signal("datadog", "a{*}"), Signal("datadog", "b{*}"))
    assert "429: Too many requests" in first.cause and "resets in" in second.cause
    assert len(datadog.requests) == 1


@pytest.mark.parametrize(("site", "host"), [("", "datadoghq.com"), ("datadoghq.eu", "datadoghq.eu")])
def test_datadogs_site_makes_its_address(site, host):
    config = config_of(apm("datadog", site=site, dd_api_key="a", dd_app_key="b"))
    assert services(config, NO_FLAGS, {})["datadog"].endpoint.url == f"https://api.{host}"


INFLUX = {"address": "http://127.0.0.1:8086", "db": "d"}


@pytest.mark.parametrize(
    ("block", "fault"),
    [
        (apm("prometheus"), "address is missing"),
        (apm("prometheus", address="ftp://me:s3cret@x?key=s3cret"), "write an address"),
        (apm("prometheus", address="127.0.0.1", skip_verify="maybe"), "true or false"),
        (apm("influxdb", address="127.0.0.1"), "database is missing"),
        (apm("influxdb", **INFLUX, version=2), "version"),
        (apm("influxdb", **INFLUX, password="s3cret"), "username goes with"),
        (apm("influxdb", **INFLUX, username="u", password="s3cret", shared_secret="s3cret"), "keep one"),
        (apm("datadog", dd_api_key="s3cret"), "or set DD_APP_KEY"),
        (apm("datadog", dd_api_key="a", dd_app_key="b", site="https://app.datadoghq.eu"), "a site alone"),
    ],
)
def test_a_block_that_cant_work_is_refused_with_its_place(block, fault):
    with pytest.raises(SettingError, match=rf'agent.hcl:1: apm "\w+": .*{fault}') as refusal:
        services(config_of(block), NO_FLAGS, {})
    assert "s3cret" not in str(refusal.value)


def test_a_key_that_the_driver_passes_over_is_warned_of():
    config = config_of(apm("prometheus", address="127.0.0.1", header_A="b", basic_auth_username="me"))
    (warning,) = unread_keys(config)
    assert warning.endswith('"basic_auth_username" has no meaning here; did you mean "basic_auth_user"?')


@pytest.mark.parametrize("address", ["", "http://", "https://:9090", "http://:/prefix", ":"])
async def test_an_address_that_a_template_left_without_a_host_makes_only_its_source_unknown(address):
    config = apm("prometheus", address=address) + apm("influxdb", address=address, database="shop")
    answers = await read(config, Signal("prometheus", "up"), Signal("influxdb", "SELECT 1"))
    assert ["address names no host" in answer.cause for answer in answers] == [True, True]


async def test_doctor_finds_fault_with_an_address_that_names_no_host():
    described = services(config_of(apm("prometheus", address="http://:9090")), NO_FLAGS, {})
    (result,) = await check_sources(described, {})
    assert (result.level, result.subject) == (FAULT, "Prometheus")
    assert "address names no host" in result.finding
