"""Which allocation gets a request, when another is tried, and drains."""

import socket
from collections import Counter

from devcluster.proxy import Reply
from tests.support.gateway_rig import OK, saying, soon


def test_allocations_that_tie_take_turns(rig):
    host = rig.route(*(rig.app(saying(word)) for word in "abc"))
    assert Counter(rig.get(host)[2] for _ in range(9)) == {b"a/": 3, b"b/": 3, b"c/": 3}


def test_the_allocation_with_the_fewest_requests_in_flight_is_chosen(rig):
    busy = rig.app()
    host = rig.route(busy)
    rig.client().ask(host)
    busy.next_line()
    rig.leader.change(host, backends=(busy.backend, rig.app(saying("free")).backend))
    rig.wait_for_usable(host, 2)
    assert {rig.get(host)[2] for _ in range(6)} == {b"free/"}


def test_an_allocation_that_refuses_connections_is_passed_over_until_it_is_back(rig):
    gone = rig.app(saying("back"))
    host = rig.route(gone, rig.app(saying("other")))
    gone.close()
    assert {rig.get(host)[2] for _ in range(4)} == {b"other/"}
    rig.wait_for_usable(host, 1)
    gone.listen()
    soon(lambda: rig.get(host)[2] == b"back/", "the allocation to be used again")


def test_a_port_that_accepts_and_closes_at_once_is_not_ready(rig):
    """Docker's port forwarder does that until the application listens."""
    app = rig.app(saying("ready"), listening=False)
    with socket.create_server(("127.0.0.1", app.backend.port)) as forwarder:
        host = rig.leader.add(app)
        forwarder.settimeout(30)
        for _ in range(3):
            forwarder.accept()[0].close()
    client = rig.client().ask(host)
    rig.leader.wait_for_held(host, 1)
    app.listen()
    assert client.response()[2] == b"ready/"


def test_a_draining_allocation_gets_no_requests_and_is_reported_once_its_own_have_ended(rig):
    going = rig.app()
    name = going.backend.allocation
    host = rig.route(going, quiet_paths=("/quiet",))
    client = rig.client().ask(host, "/quiet")
    served = going.next_line()
    backends = (going.backend, rig.app(saying("stays")).backend)
    rig.leader.change(host, backends=backends, draining={name: 7.0})
    rig.leader.wait_until_obeyed()
    assert {rig.get(host)[2] for _ in range(4)} == {b"stays/"}
    assert not any(name in report.drained for report in rig.leader.reports)

    served.send(OK)
    assert client.status() == 200
    rig.leader.wait_for(lambda report: report.drained == {name: 7.0}, "the drain to end")


def test_a_drain_that_is_called_off_releases_what_it_held(rig):
    app = rig.app(saying(""))
    host = rig.route(app)
    rig.leader.change(host, draining={app.backend.allocation: 7.0})
    rig.wait_for_usable(host, 0)
    client = rig.client().ask(host)
    rig.leader.wait_for_held(host, 1)
    rig.leader.change(host, draining={})
    assert client.status() == 200


def test_a_drain_lapses_while_no_leader_replies_and_holds_again_afterwards(rig, monkeypatch):
    app = rig.app(saying(""))
    host = rig.route(app)
    rig.leader.change(host, draining={app.backend.allocation: 7.0})
    rig.wait_for_usable(host, 0)
    with monkeypatch.context() as outage:
        outage.setattr(rig.leader, "answer", lambda request: Reply(503))
        assert rig.get(host)[0] == 200
        heard = len(rig.leader.reports)
    rig.wait_for_usable(host, 0)
    assert rig.leader.reports[heard].drained == {}


def test_a_long_request_keeps_its_route_from_being_idle(rig):
    app = rig.app()
    host = rig.route(app)
    client = rig.client().ask(host)
    served = app.next_line()
    report = rig.leader.wait_for(
        lambda report: host in report.loads and report.loads[host].burst > 0.1, "load"
    )
    assert (report.loads[host].idle_for, report.loads[host].held) == (0, 0)
    served.send(OK)
    client.response()
    rig.leader.wait_for(lambda report: report.loads[host].idle_for > 0, "the route to be idle")


def test_a_draining_allocation_goes_on_serving_while_none_that_stays_is_ready(rig):
    going = rig.app(saying("going"))
    staying = rig.app(saying("staying"))
    host = rig.route(going, staying)
    draining = {going.backend.allocation: 7.0}
    rig.leader.change(host, draining=draining, some_stay=True)
    rig.leader.wait_for(lambda report: report.drained == draining, "the drain")
    staying.close()
    assert rig.get(host)[2] == b"going/"
    rig.leader.wait_for(lambda report: not report.drained, "the drain to be taken back")
    staying.listen()
    rig.leader.wait_for(lambda report: report.drained == draining, "the drain to go on")
    assert rig.get(host)[2] == b"staying/"


def test_an_allocation_that_keeps_failing_requests_is_set_aside(rig):
    host = rig.route(rig.app(lambda request: None), rig.app(saying("sound")))
    statuses = [rig.get(host)[0] for _ in range(20)]
    assert 3 <= statuses.count(502) <= 5


def test_held_requests_are_queued_only_behind_an_allocation_that_has_been_ready(rig):
    def answer_once(line):
        line.head()
        line.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")

    app = rig.app(answer_once, listening=False)
    host = rig.leader.add(app)
    rig.leader.wait_until_obeyed()
    first = rig.client().ask(host)
    rig.leader.wait_for(lambda report: host in report.loads and report.loads[host].held, "a held request")
    assert rig.leader.reports[-1].loads[host].queued == 0
    app.listen()
    assert first.status() == 200
    app.close()
    rig.client().ask(host)
    rig.leader.wait_for(lambda report: host in report.loads and report.loads[host].queued, "a queued request")


def test_a_quiet_path_is_matched_in_whole_segments(rig):
    host = rig.route(quiet_paths=("/", "/health"))
    rig.client().ask(host, "/healthcare")
    rig.leader.wait_for_held(host, 1)
