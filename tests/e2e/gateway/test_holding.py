"""Requests for a group that has no allocation ready."""

import threading

from sherpa_py.model.gateways import Obstacle
from tests.support.gateway_rig import OK, saying, soon


def test_200_held_requests_get_their_own_answers_through_a_backlog_of_5(rig):
    host = rig.route()
    clients = [rig.client().ask(host, f"/{number}") for number in range(200)]
    rig.leader.wait_for_held(host, 200)
    rig.leader.change(host, backends=(rig.app(saying(""), backlog=5).backend,))
    assert [client.response()[2] for client in clients] == [b"/%d" % number for number in range(200)]


def test_a_held_request_waits_for_the_port_and_keeps_its_body(rig):
    app = rig.app(listening=False)
    host = rig.route(app, usable=0)
    body = bytes(range(256)) * 4000
    client = rig.client().ask(host, "/", f"Content-Length: {len(body)}", method="PUT")
    threading.Thread(target=client.send, args=(body,), daemon=True).start()
    rig.leader.wait_for_held(host, 1)
    served = app.listen().next_line()
    served.head()
    assert served.read(len(body)) == body
    served.send(OK)
    assert client.status() == 200


def test_a_held_request_waits_for_the_ready_path(rig):
    app = rig.app()
    host = rig.route(app, usable=0, ready_path="/ready é")
    client = rig.client().ask(host, "/wanted")
    for status in (503, 404, 200):
        probe = app.next_line()
        assert probe.head().startswith(f"GET /ready%20%C3%A9 HTTP/1.1\r\nHost: {host}\r\n".encode())
        probe.send(f"HTTP/1.1 {status} X\r\n\r\n").close()
    served = app.next_line()
    assert served.head().startswith(b"GET /wanted ")
    served.send(OK)
    assert client.status() == 200


def test_after_the_wait_the_answer_is_503_with_the_leaders_cause(rig):
    host = rig.route(wait=0.3)
    status, headers, body = rig.get(host)
    assert (status, headers["Retry-After"], headers["Sherpa-Reason"]) == (503, "5", "timeout")
    assert b"did not become ready within" in body

    rig.leader.obstacles[host] = Obstacle("the cluster has no room for it")
    soon(lambda: b"the cluster has no room for it" in rig.get(host)[2], "the cause")
    assert rig.gateway.metric("not_served_total", route=host, reason="timeout") >= 2


def test_a_lasting_obstacle_refuses_at_once_until_it_is_lifted(rig):
    host = rig.route()
    held = rig.client().ask(host)
    rig.leader.wait_for_held(host, 1)
    rig.leader.obstacles[host] = Obstacle("it is <paused>", lasts=True)
    assert held.response()[1]["Sherpa-Reason"] == "obstacle"
    assert b"it is &lt;paused&gt;" in rig.get(host, "/", "Accept: text/html")[2]

    del rig.leader.obstacles[host]
    rig.leader.wait_until_obeyed()
    rig.leader.wait_until_obeyed()
    rig.client().ask(host)
    rig.leader.wait_for_held(host, 1)


def test_held_requests_are_bounded_for_each_route_and_in_all(rig):
    rig.leader.wait_until_obeyed()
    crowded = rig.route()
    other = rig.route()
    for host, room in ((crowded, 200), (other, 3)):
        for _ in range(room):
            rig.client().ask(host)
        rig.leader.wait_for_held(host, room)
        status, headers, _ = rig.get(host)
        assert (status, headers["Sherpa-Reason"]) == (503, "full")
    assert rig.get(rig.route(rig.app(saying(""))))[0] == 200


def test_a_browser_gets_a_page_that_reloads_while_a_program_waits_on(rig):
    host = rig.route()
    rig.client().ask(host, "/", "Accept: */*")
    status, headers, page = rig.get(host, "/", "Accept: text/html,*/*")
    assert (status, headers["Cache-Control"], headers.get_content_type()) == (503, "no-store", "text/html")
    assert b'http-equiv="refresh"' in page and b"it is starting" in page
    assert b"job-" not in page
    rig.leader.wait_for_held(host, 1)


def test_quiet_requests_wake_nothing_and_are_no_load(rig):
    host = rig.route(quiet_paths=("/health",), quiet_agents=("GoogleBot",))
    quiet = [("/health?a",), ("/health/live",), ("/", "User-Agent: Mozilla (googlebot/2.1)")]
    assert [rig.get(host, *request)[1]["Sherpa-Reason"] for request in quiet] == ["asleep"] * 3

    rig.leader.change(host, backends=(rig.app(saying("")).backend,))
    rig.wait_for_usable(host, 1)
    assert [rig.get(host, *request)[0] for request in quiet] == [200] * 3
    rig.leader.wait_until_obeyed()
    rig.leader.wait_until_obeyed()
    assert not any(host in report.loads for report in rig.leader.reports)


def test_a_client_that_leaves_is_no_longer_held_even_with_its_body_unread(rig):
    host = rig.route()
    plain = rig.client().ask(host)
    uploading = rig.client().ask(host, "/", "Content-Length: 999999", method="PUT").send(bytes(70_000))
    rig.leader.wait_for_held(host, 2)
    plain.close()
    uploading.close()
    rig.leader.wait_for_held(host, 0)


def test_requests_that_are_held_for_a_route_which_goes_are_refused(rig):
    host = rig.route()
    held = rig.client().ask(host)
    rig.leader.wait_for_held(host, 1)
    del rig.leader.routes[host]
    assert held.response()[1]["Sherpa-Reason"] == "removed"
    assert rig.get(host)[0] == 404
