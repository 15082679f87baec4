import pytest

from sherpa_py.gateway.meter import LoadMeter
from sherpa_py.model.gateways import RouteLoad


class Timeline:
    def __init__(self):
        self.now = 1000.0
        self.meter = LoadMeter(lambda: self.now)

    def serve(self, requests, seconds):
        self.meter.add(requests)
        self.now += seconds
        self.meter.add(-requests)


def test_requests_far_shorter_than_a_report_are_counted():
    time = Timeline()
    for _ in range(3000):
        time.serve(6, 0.005)
        time.now += 0.005
    load = time.meter.load(0)
    assert (load.burst, load.mean) == pytest.approx((3, 3), rel=0.01)


def test_a_burst_shows_at_once_and_leaves_each_span_on_time():
    time = Timeline()
    time.now += 500
    time.serve(400, 0.05)
    assert time.meter.load(0) == RouteLoad(0, pytest.approx(10), pytest.approx(2), 0)
    time.now += 3
    time.meter.add(0)
    assert time.meter.load(0) == RouteLoad(0, 0, pytest.approx(2), 0)
    time.now += 7.5
    assert time.meter.load(0) == RouteLoad(0, 0, 0, pytest.approx(7.5))


def test_a_route_is_not_idle_while_a_request_is_in_flight_or_held():
    time = Timeline()
    time.meter.add(1)
    time.now += 3600
    assert time.meter.load(0) == RouteLoad(0, 1, 1, 0)
    time.meter.add(-1)
    time.now += 60
    assert time.meter.load(2) == RouteLoad(2, 0, 0, 0)
