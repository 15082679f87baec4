"""Holds the fake Datadog, and what we ask of it, to the client that Datadog generates from its reference."""

from urllib.parse import parse_qs, urlsplit

import pytest
from datadog_api_client import ApiClient, Configuration
from datadog_api_client.exceptions import ApiException
from datadog_api_client.v1.api.metrics_api import MetricsApi
from datadog_api_client.v1.model.api_error_response import APIErrorResponse

from sherpa_py.model.readings import Series
from sherpa_py.scaling.spec import Signal
from tests.support.fake_datadog import API_KEY, APP_KEY, Datadog
from tests.support.sources import read

QUERY = "avg:shop.requests{env:a b,zone:c&d}"


@pytest.fixture
def datadog():
    with Datadog() as fake:
        fake.series[QUERY] = [[1.5, None, 3.0]]
        yield fake


def query(fake, start=1000, end=1060, text=QUERY, app_key=APP_KEY):
    configuration = Configuration(host=fake.url, api_key={"apiKeyAuth": API_KEY, "appKeyAuth": app_key})
    with ApiClient(configuration) as client:
        return MetricsApi(client).query_metrics(start, end, text)


def is_as_documented(model):
    return not model._unparsed and model.to_dict().keys() <= model.openapi_types.keys()


async def test_we_ask_as_datadogs_client_does_and_read_the_same_points(datadog):
    ours = await read(datadog.block(), Signal("datadog", QUERY, window=60))
    asked = parse_qs(urlsplit(datadog.requests[0].target).query)
    reply = query(datadog, int(asked["from"][0]), int(asked["to"][0]))

    def gist(request):
        keys = {name.lower(): value for name, value in request.headers.items() if name.startswith("DD-")}
        return request.method, request.path, parse_qs(urlsplit(request.target).query), keys

    assert gist(datadog.requests[0]) == gist(datadog.requests[1])
    (series,) = reply.series
    assert is_as_documented(reply) and is_as_documented(series)
    assert [point.value[1] for point in series.pointlist] == [1.5, None, 3]
    assert ours == [Series((1.5, 3))]


def test_the_fakes_refusals_have_the_documented_shapes(datadog):
    wrong = query(datadog, text="no scope")
    assert is_as_documented(wrong) and wrong.status == "error"
    for status, app_key, datadog.limited_for in ((403, "wrong", 0), (429, APP_KEY, 9)):
        with pytest.raises(ApiException) as refusal:
            query(datadog, app_key=app_key)
        assert refusal.value.status == status and is_as_documented(APIErrorResponse(**refusal.value.body))
