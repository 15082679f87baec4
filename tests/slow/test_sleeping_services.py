"""Real gateways in front of a real service on real Nomad."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
import requests

from devcluster.gateway import Gateway
from devcluster.jobs import SECOND, policy, task, web_service
from devcluster.process import wait_until
from tests.support.front import HOST, ask, wait_for_route


def shop(count, of_its_task=None, **keys):
    meta = policy(**{"min_count": 0, "http_host": HOST, "http_port": "http"} | keys)
    return web_service("shop", count, meta, **of_its_task or {})


@pytest.fixture
def start_gateway(stack, folders, nomad):
    def start(*servers):
        env = nomad.client_env | {"SHERPA_ADDR": ",".join(server.url for server in servers)}
        gateway = stack.enter_context(Gateway(folders("gateway"), env))
        stack.callback(lambda: print(gateway.log[-5000:]))
        return gateway

    return start


def test_200_requests_at_a_sleeping_group_get_their_own_answers_from_one_scale_call(
    nomad, namespace, serve, start_gateway
):
    service = nomad.run(shop(0), namespace)
    sherpa = serve(SHERPA_AUTOSCALER_EVALUATION_INTERVAL="3600")  # So only a request can wake it.
    gateway = start_gateway(sherpa)
    wait_for_route(sherpa)
    sherpa.wait_for_evaluations("shop", 0)

    with ThreadPoolExecutor(200) as pool:
        replies = list(pool.map(lambda number: ask(gateway.url, f"/{number}"), range(200)))
    (allocation,) = wait_until(service.by_index, "Nomad to call it running")
    assert [reply.text for reply in replies] == [f"{allocation} /{number}\n" for number in range(200)]
    assert service.counts_sent() == [1]


def test_a_long_request_keeps_it_awake_and_a_quiet_one_neither_that_nor_wakes_it(
    nomad, namespace, serve, start_gateway
):
    service = nomad.run(shop(0, idle_after="2s", http_quiet_paths="/healthz"), namespace)
    sherpa = serve(SHERPA_UI="true")
    gateway = start_gateway(sherpa)
    wait_for_route(sherpa)
    sherpa.wait_for_reason("shop", "asleep")
    assert ask(gateway.url, "/healthz").status_code == 503
    sherpa.wait_for_evaluations("shop", 3)
    assert service.counts_sent() == []

    assert ask(gateway.url, "/report?takes=10").status_code == 200
    assert service.counts_sent() == [1]
    wait_until(lambda: ask(gateway.url, "/healthz").status_code == 503, "it to sleep beside health checks")
    sherpa.wait_for_reason("shop", "asleep")
    assert ask(gateway.url, "/again").status_code == 200
    assert service.counts_sent()[:3] == [1, 0, 1]

    assert "Requests for 1 route pass through 1 gateway." in sherpa.cli("status").stdout
    assert f'Requests for "{HOST}" go to the port "http".' in sherpa.cli("explain", "shop").stdout
    assert "1 gateway" in sherpa.request("GET", "/ui").text
    assert "sherpa_gateways 1" in sherpa.metrics()
    gateway.stop()
    assert sherpa.get("/v1/gateways")["Gateways"] == []


def test_a_request_for_a_paused_group_is_told_why_at_once(nomad, namespace, serve, start_gateway):
    service = nomad.run(shop(0, http_wait="1h"), namespace)
    sherpa = serve()
    gateway = start_gateway(sherpa)
    wait_for_route(sherpa)
    sherpa.cli("pause", "shop", "--reason", "a secret migration")
    sherpa.wait_for_reason("shop", "paused")
    reply = ask(gateway.url, "/")
    assert (reply.status_code, "Retry-After" in reply.headers, service.counts_sent()) == (503, True, [])
    assert "paused" in reply.text and "secret" not in reply.text
    sherpa.cli("resume", "shop")
    wait_until(lambda: ask(gateway.url, "/").ok, "an answer")


def test_a_service_that_never_listens_is_reported(nomad, namespace, serve, start_gateway):
    nomad.run(shop(1, task()), namespace)
    sherpa = serve()
    start_gateway(sherpa)
    wait_for_route(sherpa)
    wait_until(lambda: "finds it not ready" in str(sherpa.status("shop")["Findings"]), "the finding")


@contextmanager
def steady_load(urls, clients=4, takes=0.2):
    """Yields how many requests each allocation has answered, and fails the test if any request did."""
    answers = Counter()
    failures = []
    done = threading.Event()
    numbers = count()

    def keep_asking(url):
        with requests.Session() as session:
            while not done.is_set():
                path = f"/{next(numbers)}?takes={takes}"
                try:
                    reply = ask(url, path, session)
                    allocation, _, echoed = reply.text.partition(" ")
                    assert (reply.status_code, echoed) == (200, f"{path}\n"), reply.text
                    answers[allocation] += 1
                except (requests.RequestException, AssertionError) as error:
                    failures.append(repr(error))

    with ThreadPoolExecutor(clients * len(urls)) as pool:
        for url in urls * clients:
            pool.submit(keep_asking, url)
        try:
            yield answers
        finally:
            done.set()
    assert failures == []


def test_requests_in_flight_at_two_gateways_add_up_to_the_count(nomad, namespace, serve, start_gateway):
    service = nomad.run(shop(1, min_count=1, target_concurrency=4, scale_in_delay="2s", warmup=0), namespace)
    sherpa = serve()
    urls = [start_gateway(sherpa).url for _ in range(2)]
    wait_for_route(sherpa)
    with steady_load(urls, clients=8, takes=1) as answers:
        wait_until(lambda: len(answers) >= 4, "four allocations to have answered")
    assert 4 <= max(service.counts_sent()) <= 8
    service.wait_for_count(1)


def test_no_request_fails_through_a_release_ten_scalings_each_way_and_a_killed_leader(
    nomad, namespace, serve, start_gateway, in_consul
):
    """Only the first version has a shutdown delay. So in a scale-in, the drain alone saves the requests."""
    first = shop(2, {"ShutdownDelay": 2 * SECOND}, min_count=1)
    first["TaskGroups"][0]["Update"] |= {"MaxParallel": 1, "MinHealthyTime": SECOND}
    service = nomad.run(first, namespace).wait_until_settled()
    servers = [serve(**in_consul) for _ in range(2)]
    urls = [start_gateway(*servers).url for _ in range(2)]
    wait_for_route(servers[0])

    def go_to(count):
        def pinned():
            return servers[0].call("POST", "/v1/pin/shop", {"Min": count, "Max": count})

        wait_until(pinned, "a leader to take the pin")
        service.wait_for_count(count)
        allocations = service.wait_until_settled().by_index()
        wait_until(lambda: all(answers[one] for one in allocations), "every allocation to have answered")

    with steady_load(urls) as answers:
        old = set(service.by_index())
        first["TaskGroups"][0]["Tasks"][0] |= {"ShutdownDelay": 0, "Env": {"RELEASE": "2"}}
        nomad.run(first, namespace)
        wait_until(lambda: old.isdisjoint(service.by_index()), "the release")
        for turn in range(10):
            go_to(3)
            if turn == 4:  # as a drain begins
                leader = next(server for server in servers if server.leads())
                leader.call("POST", "/v1/pin/shop", {"Min": 1, "Max": 1})
                leader.stop(signal.SIGKILL)
                servers.remove(leader)
            go_to(1)
    assert len(answers) >= 2 + 2 + 10
