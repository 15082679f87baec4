"""A gateway with huge bodies, with clients that are slow or silent, and as several processes."""

import os
import re
import signal
import threading
from pathlib import Path

import psutil
import pytest

from devcluster.proxy import Reply
from devcluster.sherpa import COMMAND
from tests.support.gateway_rig import OK, Rig, saying, soon

MIB = 2**20


@pytest.fixture
def rig(stack, tmp_path):
    return Rig(stack, tmp_path)


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])


@pytest.mark.parametrize("framing", ["Content-Length: 1073741824", "Transfer-Encoding: chunked"])
def test_a_gibibyte_passes_each_way_within_50_mib(rig, framing):
    block = os.urandom(MIB)
    is_chunked = "chunked" in framing

    def pieces():
        for number in range(1024):
            content = number.to_bytes(4) + block[4:]
            yield b"100000\r\n%b\r\n" % content if is_chunked else content
        if is_chunked:
            yield b"0\r\n\r\n"

    def transfer(sender, receiver):
        """The receiver starts late, so that the gateway has to hold the sender back."""
        sending = threading.Thread(target=lambda: [sender.send(piece) for piece in pieces()], daemon=True)
        sending.start()
        rig.leader.wait_until_obeyed()
        rig.leader.wait_until_obeyed()
        receiver.head()
        assert all(receiver.read(len(piece)) == piece for piece in pieces())
        sending.join()

    app = rig.start("--stop-timeout", "0").app()
    host = rig.route(app)
    before = psutil.Process(rig.gateway.pid).memory_info().rss
    client = rig.client().ask(host, "/", framing, method="PUT")
    served = app.next_line()
    transfer(client, served)
    transfer(served.send(f"HTTP/1.1 200 OK\r\n{framing}\r\n\r\n"), client)
    extra = peak_memory(rig.gateway.pid) - before
    print(f"extra memory: {extra / MIB:.1f} MiB")
    assert extra < 50 * MIB


def never_answer(line):
    line.read()


def answer_without_end(line):
    line.head()
    line.send("HTTP/1.1 200 OK\r\n\r\n")
    while True:
        line.send(bytes(MIB))


def by_path(line):
    """/ is answered, /endless without end, and anything else never."""
    path = line.file.peek().split()[1]
    {b"/": saying(""), b"/endless": answer_without_end}.get(path, never_answer)(line)


STALLS = {
    "silent": lambda client, host: client,
    "half a head": lambda client, host: client.send(f"GET / HTTP/1.1\r\nHost: {host}\r\nA:"),
    "half a body": lambda client, host: client.ask(host, "/up", "Content-Length: 9", method="PUT").send("a"),
    "not reading": lambda client, host: client.ask(host, "/endless"),
}


@pytest.mark.parametrize("stall", STALLS)
def test_stalling_clients_beyond_every_limit_make_way_for_others_of_the_same_route(rig, stall):
    rig.start(
        "--max-connections", "50", "--header-timeout", "1h", "--client-timeout", "1h", "--stop-timeout", "0"
    )
    host = rig.route(rig.app(by_path))
    for _ in range(300):
        STALLS[stall](rig.client(), host)
    soon(lambda: rig.get(host)[0] == 200, "a request to be served")
    assert [rig.get(host)[0] for _ in range(50)] == [200] * 50
    assert rig.gateway.metric("connections") <= 50
    assert psutil.Process(rig.gateway.pid).num_fds() < 150


def test_stalling_clients_are_cut_at_their_time_limits_and_patient_ones_are_not(rig):
    rig.start("--header-timeout", "1s", "--client-timeout", "1s", "--stop-timeout", "0")
    slow_app = rig.app()
    patient = rig.client().ask(rig.route(slow_app))
    host = rig.route(rig.app(by_path))
    for stall in STALLS.values():
        stall(rig.client(), host)
    soon(lambda: rig.gateway.metric("connections_dropped_total", reason="timeout") == 4, "all four to be cut")
    assert rig.gateway.metric("requests_in_flight", route=host) == 0
    slow_app.next_line().send(OK)
    assert patient.status() == 200


def test_a_route_that_hangs_leaves_room_for_the_others(rig):
    rig.start("--max-connections", "50", "--stop-timeout", "0")
    hung = rig.route(rig.app(never_answer))
    sound = rig.route(rig.app(saying("")))
    for _ in range(200):
        rig.client().ask(hung)
    soon(lambda: rig.gateway.metric("requests_in_flight", route=hung) == 40, "the route to be full")
    assert rig.get(hung)[1]["Sherpa-Reason"] == "busy"
    assert rig.get(sound)[0] == 200


def test_a_low_limit_on_open_files_lowers_the_connections(stack, tmp_path):
    rig = Rig(stack, tmp_path, command=("prlimit", "--nofile=64:160", *COMMAND)).start("--stop-timeout", "0")
    host = rig.route(rig.app(saying("")))
    for _ in range(400):
        rig.client()
    assert rig.get(host)[0] == 200
    assert '"connections": 20' in rig.gateway.log
    assert "can't accept" not in rig.gateway.log


def children(rig):
    return psutil.Process(rig.gateway.pid).children()


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_each_process_is_a_gateway_their_metrics_add_up_and_a_dead_one_is_replaced(rig):
    host = rig.leader.add(rig.app(saying("")))
    gateway = rig.start("--processes", "2").gateway
    soon(lambda: gateway.metric("processes_with_routes") == 2, "both to have routes")
    assert len({request.path for request in rig.leader.requests}) == 2

    for frozen in children(rig):
        frozen.suspend()
        assert [rig.get(host)[0] for _ in range(10)] == [200] * 10
        frozen.resume()
    soon(lambda: gateway.metric("responses_total", route=host) == 20, "the metrics to add up")

    # The new process can get no routes, so it must leave all clients to the other.
    rig.leader.answer = lambda request: Reply(503)
    children(rig)[0].kill()
    soon(lambda: len({request.path for request in rig.leader.requests}) == 3, "a new process")
    soon(lambda: gateway.metric("processes") - gateway.metric("processes_with_routes") == 1, "its metrics")
    assert [rig.get(host)[0] for _ in range(30)] == [200] * 30
    soon(lambda: gateway.metric("responses_total", route=host) == 50, "the dead one's count to stay")

    rig.leader.answer = rig.leader.reply
    last = children(rig)
    assert gateway.stop() == 0
    assert all(map(has_ended, last))
    assert sum(report.leaving for report in rig.leader.reports) == 2


def test_no_process_outlives_a_killed_parent(rig):
    gateway = rig.start("--processes", "2").gateway
    soon(lambda: gateway.metric("processes_with_routes") == 2, "both to have routes")
    orphans = children(rig)
    gateway.stop(signal.SIGKILL)
    soon(lambda: all(map(has_ended, orphans)), "the processes to end")
    assert sum(report.leaving for report in rig.leader.reports) == 2
