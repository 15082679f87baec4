"""What a gateway passes on, byte by byte. Each test plays both the client and the application."""

import socket
import struct

import pytest

from tests.support.gateway_rig import OK, saying, soon

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def app(rig):
    return rig.app()


@pytest.fixture
def host(rig, app):
    return rig.route(app)


def added(host):
    return (
        f"X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Host: {host}\r\nX-Forwarded-Proto: http\r\n\r\n".encode()
    )


def reset(line):
    line.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    line.close()


def test_a_request_and_its_response_are_passed_on_byte_for_byte(rig, app, host):
    typed_host = f"{host.upper()}.:8080"
    head = b"BREW //a/../%2f%zz\xc3\xa9?b=+&b HTTP/1.1\r\nhOST:" + typed_host.encode()
    head += b"\r\nCookie: a\r\nx-odd:\t caf\xe9 \r\nCookie: b\r\nEmpty:\r\nContent-Length: 256\r\n"
    body = bytes(range(256))
    client = rig.client().send(head + b"\r\n" + body)
    served = app.next_line()
    assert served.head() == head + added(typed_host)
    assert served.read(256) == body

    response = b"HTTP/1.1 299 Tr\xe8s bien\r\nSet-Cookie: a\r\nset-cookie: b\r\nContent-Encoding: gzip\r\n"
    response += b"Content-Length: 256\r\n\r\n" + body
    served.send(response)
    assert client.read(len(response)) == response


def test_hop_by_hop_headers_go_no_further_but_the_framing_does(rig, app, host):
    hop = "Connection: X-Hop, content-length, host\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nUpgrade: x\r\n"
    hop += "Proxy-Authorization: a\r\nProxy-Authenticate: b\r\nProxy-Connection: c\r\nTE: gzip\r\n"
    client = rig.client().send(f"POST / HTTP/1.1\r\nHost: {host}\r\n{hop}Content-Length: 2\r\n\r\nhi")
    served = app.next_line()
    assert served.head() == f"POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: 2\r\n".encode() + added(host)
    served.send(f"HTTP/1.1 200 OK\r\n{hop}Content-Length: 2\r\n\r\nok")
    assert client.read(len(OK)) == OK


CLAIMS = ("X-Forwarded-For: 192.0.2.1", "X-Forwarded-Host: front.test", "X-Forwarded-Proto: https")


def test_a_trusted_proxys_word_on_the_client_is_kept(rig, app, host):
    rig.client().ask(host, "/", *CLAIMS, "X-Forwarded-For: 192.0.2.2", "X-Real-IP: 192.0.2.1")
    assert app.next_line().head().decode().splitlines()[2:-1] == [
        "X-Real-IP: 192.0.2.1",
        "X-Forwarded-For: 192.0.2.1, 192.0.2.2, 127.0.0.1",
        *CLAIMS[1:],
    ]


def test_anybody_elses_word_on_the_client_is_dropped(own_rig):
    rig = own_rig.start("--trusted-proxies", "192.0.2.0/24", "--stop-timeout", "0")
    app = rig.app()
    host = rig.route(app)
    others = ("Forwarded: for=a", "X-Real-IP: a", "X_Forwarded_For: a", "X-Forwarded-Port: 1")
    rig.client().ask(host, "/", *CLAIMS, *others)
    assert app.next_line().head() == f"GET / HTTP/1.1\r\nHost: {host}\r\n".encode() + added(host)


def test_bodies_stream_both_ways_at_once_with_their_trailers(rig, app, host):
    client = rig.client().ask(host, "/", "Transfer-Encoding: chunked", "TE: trailers", method="POST")
    served = app.next_line()
    assert b"\r\nTE: trailers\r\n" in served.head()
    served.send(CHUNKED)
    assert client.head().startswith(CHUNKED[:-2])
    for piece in (b"5;note=1\r\nhel", b"lo\r\n", b"A\r\ndata: hi\n\n\r\n", b"0\r\nDigest: abc\r\n\r\n"):
        client.send(piece)
        assert served.read(len(piece)) == piece
        served.send(piece)
        assert client.read(len(piece)) == piece


@pytest.mark.parametrize(("interim", "final"), [(b"HTTP/1.1 100 Continue\r\n\r\n", 200), (b"", 417)])
def test_the_application_decides_on_expect_100_continue(rig, app, host, interim, final):
    client = rig.client().ask(host, "/", "Expect: 100-continue", "Content-Length: 2", method="PUT")
    served = app.next_line()
    assert b"Expect: 100-continue" in served.head()
    if interim:
        served.send(interim)
        assert client.head() == interim
        client.send("hi")
        assert served.read(2) == b"hi"
    served.send(f"HTTP/1.1 {final} X\r\nContent-Length: 0\r\n\r\n")
    status, headers, _ = client.response()
    assert (status, headers["Connection"]) == (final, None if interim else "close")


def test_an_upload_that_is_refused_midway_still_gets_its_answer(rig):
    def refuse(line):
        line.head()
        line.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    host = rig.route(rig.app(refuse))
    for _ in range(10):
        client = rig.client().ask(host, "/", "Content-Length: 8000000", method="PUT").send(bytes(8_000_000))
        assert client.status() == 413


def test_pipelined_requests_are_answered_in_order_over_one_kept_connection(rig, app, host):
    post = f"POST /1 HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n\r\n"
    client = rig.client().send(post + f"GET /2 HTTP/1.1\r\nHost: {host}\r\n\r\n").ask("nobody.test")
    served = app.next_line()
    assert served.head().startswith(b"POST /1 ")
    assert served.head() == b"1\r\na\r\n0\r\n\r\n"
    served.send(OK)
    assert served.head().startswith(b"GET /2 ")
    served.send(OK.replace(b"200", b"201"))
    assert [client.status() for _ in range(3)] == [200, 201, 404]


def test_responses_without_a_body_end_at_their_head(rig, app, host):
    exchanges = [
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n"),
        ("HEAD", CHUNKED),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n"),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 99\r\n\r\n"),
        ("GET", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK),
    ]
    client = rig.client()
    for method, _ in exchanges:
        client.ask(host, method=method)
    served = app.next_line()
    for _, response in exchanges:
        served.head()
        served.send(response)
        assert client.read(len(response)) == response


def test_a_body_that_ends_with_its_connection_is_chunked_for_the_client(rig, app, host):
    client = rig.client().ask(host)
    served = app.next_line()
    served.head()
    served.send("HTTP/1.0 200 OK\r\n\r\nhello").close()
    assert client.head() == CHUNKED
    assert client.head() == b"5\r\nhello\r\n0\r\n\r\n"
    assert client.ask("nobody.test").status() == 404


def test_a_client_of_http_1_0_gets_no_chunks_and_is_kept_only_if_it_asks(rig, app, host):
    client = rig.client().send(f"GET / HTTP/1.0\r\nHost: {host}\r\nConnection: keep-alive\r\n\r\n")
    served = app.next_line()
    assert served.head().startswith(b"GET / HTTP/1.1\r\n")
    served.send(b"HTTP/1.1 100 Continue\r\n\r\n" + OK)
    assert client.response()[1]["Connection"] == "keep-alive"
    client.send(f"GET / HTTP/1.0\r\nHost: {host}\r\n\r\n")
    served.head()
    served.send(CHUNKED + b"2\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\n")
    assert client.read() == b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhello"


def test_an_upgrade_becomes_a_tunnel_that_can_close_one_way(rig, app, host):
    client = (
        rig.client().ask(host, "/", "Connection: keep-alive, Upgrade", "Upgrade: websocket").send("early")
    )
    served = app.next_line()
    assert b"\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" in served.head()
    switch = b"HTTP/1.1 101 Switching\r\nSec-WebSocket-Accept: a\r\n"
    switch += b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    served.send(switch + b"\x00first")
    assert client.read(len(switch) + 6) == switch + b"\x00first"
    assert rig.gateway.metric("requests_in_flight", route=host) == 1
    client.send(b"\xff").socket.shutdown(socket.SHUT_WR)
    assert served.read() == b"early\xff"
    served.send("last").close()
    assert client.read() == b"last"


def test_what_follows_a_declined_upgrade_is_a_request_of_its_own(rig):
    host = rig.route(rig.app(saying("")))
    client = rig.client().ask(host, "/", "Connection: Upgrade", "Upgrade: websocket").ask("nobody.test")
    assert [client.status(), client.status()] == [200, 404]


def test_an_upgrade_to_h2c_is_not_offered_to_the_application(rig, app, host):
    rig.client().ask(host, "/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA")
    assert app.next_line().head() == f"GET / HTTP/1.1\r\nHost: {host}\r\n".encode() + added(host)


def test_a_whole_url_as_the_target_becomes_a_path(rig):
    host = rig.route(rig.app(saying("")))
    assert rig.get(host, f"http://{host}/a?b")[2] == b"/a?b"


def test_requests_that_could_be_read_in_two_ways_are_refused_and_reach_nobody(rig, app, host):
    post = "POST / HTTP/1.1\r\nHost: HOST\r\n"
    refused = {
        post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
        post + "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n": 400,
        post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n": 400,
        post + "Content-Length: +1\r\n\r\n": 400,
        post + "Content-Length: 1_0\r\n\r\n": 400,
        post + "Content-Length: 1, 1\r\n\r\n": 400,
        post + "Content-Length:\r\n\r\n": 400,
        post + f"Content-Length: {'9' * 5000}\r\n\r\n": 400,
        post + "Content-Length : 1\r\n\r\n": 400,
        post + "Transfer-Encoding: gzip, chunked\r\n\r\n": 501,
        post + "Transfer-Encoding: chunked\r\n\r\n0x1\r\na\r\n0\r\n\r\n": 400,
        post + "Transfer-Encoding: chunked\r\n\r\n1;\na\r\n0\r\n\r\n": 400,
        post + "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n": 400,
        post + "A: b\r\n c\r\n\r\n": 400,
        post + "A: b\nContent-Length: 1\r\n\r\n": 400,
        post + "A: b\n\nGET / HTTP/1.1\r\n\r\n": 400,
        post + "A: b\rc\r\n\r\n": 400,
        post + "A: \0\r\n\r\n": 400,
        post + "no colon\r\n\r\n": 400,
        post + "Host: other.test\r\n\r\n": 400,
        post + f"A: {'a' * 70000}\r\n\r\n": 431,
        "POST / HTTP/1.0\r\nHost: HOST\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
        "GET / HTTP/1.1\r\n\r\n": 400,
        "GET / HTTP/1.1\nHost: HOST\n\n": 400,
        "GET /a b HTTP/1.1\r\nHost: HOST\r\n\r\n": 400,
        "GET http://other.test/ HTTP/1.1\r\nHost: HOST\r\n\r\n": 400,
        "CONNECT HOST:80 HTTP/1.1\r\nHost: HOST\r\n\r\n": 501,
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n": 505,
        "\x16\x03\x01": 400,
    }
    for request, status in refused.items():
        client = rig.client().send(request.replace("HOST", host))
        assert client.status() == status, request[:200]
        assert client.is_cut()
    assert app.lines.empty()


def test_a_body_that_turns_malformed_is_cut_off_from_the_application(rig, app, host):
    client = rig.client().ask(host, "/", "Transfer-Encoding: chunked", method="POST")
    served = app.next_line()
    served.head()
    assert client.send("zz\r\n").status() == 400
    assert served.is_cut()


@pytest.mark.parametrize(
    "response",
    [
        b"",
        b"SSH-2.0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nUpgrade: unasked\r\n\r\n",
    ],
)
def test_no_proper_response_is_a_502_that_names_nothing(rig, app, host, response):
    client = rig.client().ask(host)
    served = app.next_line()
    served.head()
    served.send(response).close()
    assert client.response()[::2] == (502, b"This service gave no proper response.\n")


@pytest.mark.parametrize("start", [CHUNKED + b"2\r\nab\r\n", b"HTTP/1.0 200 OK\r\n\r\nab"])
def test_a_response_that_breaks_off_does_not_look_whole(rig, app, host, start):
    client = rig.client().ask(host)
    served = app.next_line().send(start)
    assert client.read(len(CHUNKED) + 7) == CHUNKED + b"2\r\nab\r\n"
    reset(served)
    assert client.is_cut()


def test_a_client_of_http_1_0_can_tell_that_a_response_broke_off(rig, app, host):
    client = rig.client().send(f"GET / HTTP/1.0\r\nHost: {host}\r\n\r\n")
    served = app.next_line().send(CHUNKED + b"2\r\nab\r\n")
    client.head()
    served.close()
    with pytest.raises(ConnectionResetError):
        client.read()


def test_bytes_after_a_response_never_reach_the_next_client(rig, app, host):
    first = rig.client().ask(host)
    app.next_line().send(OK + OK.replace(b"200", b"500"))
    assert first.status() == 200
    second = rig.client().ask(host)
    app.next_line().send(OK)
    assert second.status() == 200


def test_a_client_that_only_closes_its_own_side_gets_a_prompt_response(rig):
    client = rig.client().ask(rig.route(rig.app(saying(""))))
    client.socket.shutdown(socket.SHUT_WR)
    assert client.status() == 200


def test_a_client_that_leaves_ends_its_request_at_the_application(rig, app, host):
    client = rig.client().ask(host)
    served = app.next_line()
    served.head()
    client.close()
    assert served.is_cut()
    soon(lambda: rig.gateway.metric("requests_in_flight", route=host) == 0, "the request to end")
