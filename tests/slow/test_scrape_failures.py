"""A target that a real Prometheus fails to scrape."""

import asyncio
import json
import signal

import pytest

from devcluster.jobs import group, job, policy
from devcluster.process import wait_until
from devcluster.prometheus import Prometheus
from devcluster.proxy import Reply, Server
from sherpa_py.model.readings import AtLeast, Qualified
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals import scrapes
from sherpa_py.signals.remote import Remote
from sherpa_py.signals.sources import services
from tests.support.sources import NO_FLAGS, apm, config_of

TOTAL = 'sum(requests{job=~"shop-.*"})'


class Exporters(dict):
    """By job, what each exports, or None for a failed scrape."""

    def __init__(self, stack, folders, **exported):
        super().__init__(exported)
        urls = {name: stack.enter_context(Server(self._answer_as(name))).url for name in exported}
        jobs = {f"shop-{name}": url for name, url in urls.items()}
        self.prometheus = stack.enter_context(Prometheus(folders("prom"), jobs))
        self.wait_until_scraped()

    def _answer_as(self, name):
        def answer(request):
            if self[name] is None:
                return Reply(500)
            return Reply(200, f"{self[name]}\n".encode(), {"Content-Type": "text/plain"})

        return answer

    def set(self, **exported):
        self.update(exported)
        self.wait_until_scraped()

    def wait_until_scraped(self):
        def up():
            return {one["metric"]["job"]: one["value"][1] for one in self.prometheus.query("up")}

        expected = {f"shop-{name}": "0" if text is None else "1" for name, text in self.items()}
        wait_until(lambda: up() == expected, "Prometheus to scrape its targets")

    def remove(self, name):
        config = self.prometheus.folder / "prometheus.yml"
        settings = json.loads(config.read_text())
        (scrape,) = (one for one in settings["scrape_configs"] if one["job_name"] == f"shop-{name}")
        scrape["static_configs"] = []
        config.write_text(json.dumps(settings))
        self.prometheus.send(signal.SIGHUP)

    def read(self, query):
        async def carefully():
            config = config_of(apm("prometheus", address=self.prometheus.url))
            source = Remote(services(config, NO_FLAGS, {})["prometheus"], 1)
            try:
                return await source.read(Signal("prometheus", query, careful=True))
            finally:
                await source.close()

        return asyncio.run(carefully())


def test_a_target_that_is_down_holds_a_scale_in_until_it_leaves_service_discovery(
    deploy, serve, stack, folders
):
    exporters = Exporters(stack, folders, a="requests 50", b="requests 300")
    meta = policy(min_count=1, warmup=0, scale_in_delay=0, target_query=TOTAL, target_query_value=100)
    shop = deploy(job("shop", group("web", 4, meta)))
    sherpa = serve(SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR=exporters.prometheus.url)
    sherpa.wait_for_reason("shop", "steady")

    exporters.set(b=None)
    sherpa.wait_for_evaluations("shop", 3)
    assert shop.count() == 4
    summary = sherpa.wait_for_reason("shop", "no_data")["Summary"]
    assert "50 is only a lower bound" in summary and 'of the job "shop-b"' in summary

    exporters.remove("b")
    shop.wait_for_count(1)


def test_only_a_target_that_fed_the_query_counts_and_not_for_ever(stack, folders, monkeypatch):
    exporters = Exporters(stack, folders, a="requests 5", b="requests 7", c="queue 3", never=None)
    assert exporters.read(TOTAL) == Qualified(12)
    exporters.set(c=None)
    assert exporters.read(TOTAL) == Qualified(12)
    exporters.set(b=None)
    assert isinstance(exporters.read(TOTAL), AtLeast)
    assert exporters.read("count(up == 1)") == Qualified(1)

    monkeypatch.setattr(scrapes, "SILENCE_LIMIT", 2)
    whole = wait_until(lambda: isinstance(read := exporters.read(TOTAL), Qualified) and read, "the limit")
    assert whole.answer == 5 and 'of the job "shop-b"' in whole.left_out
    # No other target stands in for the queue's only one.
    assert 'of the job "shop-c"' in exporters.read(f"{TOTAL} + (sum(queue) or vector(0))").cause


@pytest.mark.parametrize("failing", [False, True])
def test_any_target_may_feed_a_query_that_cannot_be_parsed(stack, folders, failing):
    exporters = Exporters(stack, folders, a="requests 5", other="queue 3", never=None)
    if failing:
        exporters.set(other=None)
    assert isinstance(exporters.read(TOTAL + " " * 5000), AtLeast) == failing


def test_a_target_that_has_come_back_counts_only_once_its_gap_has_left_the_range(stack, folders):
    exporters = Exporters(stack, folders, a="requests 5", b="requests 7")
    exporters.set(b=None)
    gap = 'count_over_time((up{job="shop-b"} == 0)[1m:1s]) > 2'
    wait_until(lambda: exporters.prometheus.query(gap), "a gap of a few seconds")
    exporters.set(b="requests 7")
    wait_until(lambda: exporters.read(TOTAL) == Qualified(12), "the total to be whole")
    assert isinstance(exporters.read("sum(rate(requests[5m]))"), AtLeast)
