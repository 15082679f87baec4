"""The API's port bounds what its clients can hold."""

import asyncio
import contextlib
import socket
import ssl
import threading
import tracemalloc

import pytest
import requests
import uvloop
from aiohttp import web

from devcluster.process import free_port, wait_until
from devcluster.tls import Certificates
from sherpa_py.server import listener

LARGE = 8 * 2**20


class Api:
    """A listener with 16 connections, on the server's kind of loop."""

    def __init__(self, stack, certificates):
        self.stack = stack
        self.certificates = certificates
        self.port = free_port()
        self.ready = threading.Event()
        self.release = threading.Event()
        self.made = self.writes = 0

    async def serve(self):
        app = web.Application()
        tls = None
        app.add_routes([web.get("/large", self.large), web.get("/ok", self.ok), web.post("/slow", self.slow)])
        if self.certificates:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*self.certificates.server)
        self.loop = asyncio.get_running_loop()
        self.task = asyncio.current_task()
        port = listener.Listener(app, tls, 16)
        await port.open("127.0.0.1", self.port)
        self.ready.set()
        with contextlib.suppress(asyncio.CancelledError):
            await port.run()
        await port.close()

    async def large(self, request):
        self.made += 1
        return web.Response(body=b"x" * LARGE, content_type="application/json")

    async def ok(self, request):
        return web.Response(text="ok")

    async def slow(self, request):
        await request.read()
        self.writes += 1
        while not self.release.is_set():
            await asyncio.sleep(0.01)
        return web.Response(status=201)

    def connect(self, sending=b"", handshake=True):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        if self.certificates and handshake:
            trust = ssl.create_default_context(cafile=self.certificates.ca)
            client = trust.wrap_socket(client, server_hostname="127.0.0.1")
        client.sendall(sending)
        return self.stack.enter_context(client)

    def call(self, method, path):
        with requests.Session() as session:
            session.trust_env = False
            session.verify = self.certificates and self.certificates.ca
            scheme = "https" if self.certificates else "http"
            return session.request(method, f"{scheme}://127.0.0.1:{self.port}{path}", timeout=30)


@pytest.fixture(params=["http", "https"])
def api(request, stack, tmp_path):
    made = Api(stack, Certificates(tmp_path) if request.param == "https" else None)
    (thread := threading.Thread(target=uvloop.run, args=[made.serve()], daemon=True)).start()
    assert made.ready.wait(30)
    yield made
    made.release.set()
    stack.close()
    made.loop.call_soon_threadsafe(made.task.cancel)
    thread.join()


def ask(method, path, more=""):
    return f"{method} {path} HTTP/1.1\r\nHost: x\r\n{more}\r\n".encode()


def until_closed(client):
    received = 0
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while more := client.recv(2**20):
            received += len(more)
    return received


def test_unread_replies_hold_little_memory_and_shut_nobody_out(api):
    tracemalloc.start()
    try:
        for _ in range(12):
            api.connect(ask("GET", "/large") * 3)
        assert api.call("GET", "/ok").text == "ok"
        wait_until(lambda: api.made >= 12, "every client's turn")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 7 * LARGE
    reply = api.call("GET", "/large")
    assert (len(reply.content), reply.headers["Content-Type"]) == (LARGE, "application/json")
    assert api.call("HEAD", "/large").headers["Content-Length"] == str(LARGE)


def test_a_client_that_stalls_at_any_step_is_closed(api, monkeypatch):
    monkeypatch.setattr(listener, "FIRST_REQUEST", 0.5)
    monkeypatch.setattr(listener, "LONGEST_IDLE", 0.5)
    unread = api.connect(ask("GET", "/large"))
    wait_until(lambda: api.made, "the reply", every=0.01)
    working = api.connect(ask("POST", "/slow"))
    silent = api.connect(handshake=False)
    answered = api.connect(ask("GET", "/ok"))
    trickling = api.connect(b"GET /ok HTTP/1.1\r\nName: ")
    with pytest.raises(OSError, match=r"pipe|reset|EOF"):
        wait_until(lambda: trickling.sendall(b"x"), "the trickle to be cut off", timeout=30, every=0.05)
    assert until_closed(silent) == 0 < until_closed(answered)
    assert until_closed(api.connect()) == 0
    assert until_closed(unread) < LARGE
    api.release.set()
    assert b" 201 " in working.recv(100)


def test_writes_that_wait_keep_their_connections_and_leave_room_for_a_read(api):
    working = [api.connect(ask("POST", "/slow")) for _ in range(8)]
    wait_until(lambda: api.writes == 8, "the writes to begin", every=0.01)
    for _ in range(24):
        api.connect(ask("POST", "/slow"))
    assert (api.call("GET", "/ok").text, api.writes) == ("ok", 8)
    api.release.set()
    assert all(b" 201 " in client.recv(100) for client in working)


def test_a_request_that_gets_no_turn_is_refused_and_not_carried_out(api, monkeypatch):
    for _ in range(8):
        api.connect(ask("POST", "/slow"))
    wait_until(lambda: api.writes == 8, "the writes to begin", every=0.01)
    monkeypatch.setattr(listener, "LONGEST_WAIT", 0.1)
    assert (api.call("POST", "/slow").status_code, api.writes) == (503, 8)


def test_bodies_that_never_come_leave_room_for_a_write(api):
    api.release.set()
    for _ in range(24):
        api.connect(ask("POST", "/slow", "Content-Length: 5\r\n"))
    assert api.call("POST", "/slow").status_code == 201


def test_a_burst_of_more_clients_than_seats_is_answered_whole(api):
    clients = [api.connect(ask("GET", "/ok", "Connection: close\r\n")) for _ in range(64)]
    assert all(b" 200 " in client.recv(100) for client in clients)
