"""A group's past use, from a real Prometheus that is filled with figures."""

import json
import time

import pytest

from devcluster.jobs import group, job
from devcluster.process import free_port, wait_until
from devcluster.prometheus import Prometheus
from devcluster.proxy import Reply, Server
from sherpa_py.kinds.size.live.past import past_use
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.model.sizes import MIB
from sherpa_py.signals import prometheus
from sherpa_py.signals.query_cache import Terms
from sherpa_py.signals.remote import Remote
from sherpa_py.support.endpoint import Endpoint

START = (time.time() // 300 - 9) * 300
TIMES = range(0, 2401, 30)
STEADY = list(range(300, 2101, 300))  # the moments with a step on either side
ODD = 'a"}\\ .*é'
RAW_EXEC = {"cpu_total_ticks": 200, "cpu_total_percent": 10, "memory_rss": 100 * MIB}


def allocation(figures, times=TIMES, prefix="nomad", **labels):
    """Yields a task's samples. A figure is a number, or a function of the second."""
    labels = {"namespace": "default", "task_group": "web", "task": "app", "alloc_id": "a"} | labels
    spelt = ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())
    for metric, figure in figures.items():
        for second in times:
            value = figure(second) if callable(figure) else figure
            yield f"{prefix}_client_allocs_{metric}{{{spelt}}} {value} {(START + second) * 1000:.0f}\n"


def of_job(name, figures=None, times=TIMES, **labels):
    return allocation(RAW_EXEC | (figures or {}), times, job=name, **labels)


def samples():
    large = {"cpu_total_ticks": 9000, "memory_rss": 9000 * MIB}
    yield from of_job("renamed")
    yield from of_job("renamed", instance="scraped twice")
    yield from of_job("renamed", large, namespace="other", alloc_id="b")
    yield from of_job("renamed", large, exported_namespace="other", alloc_id="c")
    yield from of_job("renamed", large, task_group="web2", alloc_id="d")
    yield from of_job("relabelled", namespace="monitoring", exported_namespace="default")
    yield from allocation(RAW_EXEC, prefix="nomad_node_1", job="prefixed")
    yield from of_job(ODD)

    def for_a_scrape(second):
        return (900 if second == 1020 else 100) * MIB

    yield from of_job("uneven", {"cpu_total_ticks": 1000})
    yield from of_job("uneven", {"cpu_total_ticks": 1000, "memory_rss": for_a_scrape}, alloc_id="b")
    yield from of_job("uneven", {"cpu_total_ticks": 0}, alloc_id="c")
    yield from of_job("uneven", {"memory_rss": 10 * MIB}, task="sidecar")

    # It starts slowly, and Nomad shows its last, low figures for a minute after its end.
    def while_it_works(amount):
        return lambda second: amount if 630 < second < 1790 else 1

    ending = {"cpu_total_ticks": while_it_works(200), "memory_rss": while_it_works(100 * MIB)}
    yield from of_job("ended", ending, range(570, 1861, 30))

    growing_cache = {"memory_usage": lambda second: (100 + second) * MIB, "memory_cache": lambda s: s * MIB}
    yield from of_job("cgroups-v2", {"memory_rss": 0, **growing_cache})
    yield from of_job("rss-first", growing_cache | {"memory_usage": 9000 * MIB})
    yield from of_job("no-cache", {"memory_rss": 0, "memory_usage": 100 * MIB})
    yield from of_job("idle", {"cpu_total_ticks": 0, "cpu_total_percent": 0})
    yield from of_job("no-clock-speed", {"cpu_total_ticks": 0})
    yield from of_job("wrapped", {"cpu_total_ticks": 1e12, "cpu_total_percent": 1e10})
    yield from of_job("windows", {"memory_usage": 100 * MIB, "memory_max_usage": 100 * MIB})
    yield from of_job("no-process", dict.fromkeys(RAW_EXEC, 0))


@pytest.fixture(scope="module")
def filled(folders):
    """Its samples carry their own times. Those of the target `honoured` get that as their job."""
    pages = {"/nomad": "".join(samples()), "/honoured": "".join(allocation(RAW_EXEC))}
    with (
        Server(lambda request: Reply(200, pages.get(request.path, "").encode())) as exporter,
        Prometheus(folders("prometheus"), {path[1:]: exporter.url + path for path in pages}) as server,
    ):
        wait_until(lambda: len(server.query("up == 1")) == len(pages), "the samples to be scraped")
        pages.clear()
        yield server


async def read(url, name, since=START, until=START + 7200, namespace="default", **options):
    source = Remote(prometheus.Prometheus(Terms("Prometheus"), Endpoint(url)), 10)
    try:
        return await past_use(
            {"prometheus": source}, TargetKey(namespace, name, "web"), since, until, **options
        )
    finally:
        await source.close()


@pytest.mark.parametrize(
    ("name", "cpu"),
    [
        *((name, 200) for name in ("renamed", "honoured", "relabelled", "prefixed", ODD)),
        *((name, 200) for name in ("cgroups-v2", "rss-first", "no-cache")),
        ("idle", 0),
        *((name, None) for name in ("no-clock-speed", "wrapped", "windows")),
    ],
)
async def test_each_spelling_and_driver_gives_the_groups_own_figures(filled, name, cpu):
    assert await read(filled.url, name) == {"app": [(START + second, cpu, 100) for second in STEADY]}


@pytest.mark.parametrize("name", ["no-process", "nomad", ".*", "absent"])
async def test_a_job_with_no_figures_of_its_own_has_no_past(filled, name):
    assert await read(filled.url, name) == {}


async def test_neither_a_short_peak_nor_a_busy_allocation_is_averaged_away(filled):
    past = await read(filled.url, "uneven")
    assert past["app"] == [(START + second, 1000, 900 if second == 1200 else 100) for second in STEADY]
    assert {memory for _, _, memory in past["sidecar"]} == {10}


async def test_the_start_and_the_lingering_end_of_an_allocation_are_not_low_use(filled):
    assert await read(filled.url, "ended") == {"app": [(START + s, 200, 100) for s in (900, 1200, 1500)]}


@pytest.mark.parametrize("mark", [{"warnings": ["a store is down"]}, {"isPartial": True}])
async def test_a_partial_answer_is_unknown(mark):
    series = {"metric": {"task": "app"}, "values": [[START, "1"]]}
    reply = {"status": "success", "data": {"resultType": "matrix", "result": [series]}} | mark
    with Server(lambda request: Reply(200, json.dumps(reply).encode())) as server:
        assert "partial" in (await read(server.url, "shop")).cause


async def test_a_prometheus_out_of_reach_is_unknown_and_none_at_all_is_none():
    assert isinstance(await read(f"http://127.0.0.1:{free_port()}", "shop"), Unknown)
    assert await past_use({}, TargetKey("default", "shop", "web"), 0, 1) is None


def test_a_server_starts_from_the_history(folders, namespace, deploy, serve):
    page = ["".join(of_job("shop", {"memory_rss": 900 * MIB}, namespace=namespace))]
    with (
        Server(lambda _: Reply(200, "".join(page).encode())) as exporter,
        Prometheus(folders("prometheus"), {"nomad": exporter.url}) as history,
    ):
        wait_until(lambda: history.query("up == 1"), "the samples to be scraped")
        page.clear()
        deploy(job("shop", group()))
        server = serve(
            "--metric-provider-prometheus-addr", history.url, "--autoscaler-evaluation-interval=0.2"
        )

        def at_risk():
            return next(
                (row for row in server.get("/v1/sizes")["Tasks"] if row["Verdict"] == "at_risk"), None
            )

        # The task itself only sleeps.
        assert wait_until(at_risk, "advice from the history")["Used"]["MemoryMB"] == 900
