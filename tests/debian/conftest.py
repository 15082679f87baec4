import pytest

from devcluster.influxdb import InfluxDB


@pytest.fixture(scope="session")
def influxdb(folders):
    with InfluxDB(folders("influxdb")) as server:
        yield server
