import asyncio
import ssl

import pytest

from devcluster.proxy import Reply, Server
from devcluster.tls import Certificates
from sherpa_py.support import connections
from sherpa_py.support.connections import KeptConnections
from sherpa_py.support.endpoint import Endpoint

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"


class Script:
    """Answers each request with the next of its replies, byte by byte or in a list's pieces. None hangs."""

    def __init__(self, *replies, hang_up=False):
        self.replies, self.hang_up = list(replies), hang_up
        self.requests, self.connections = [], 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.host = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._pool = KeptConnections(Endpoint(f"http://{self.host}", {"X-Nomad-Token": "secret"}))
        return self._pool

    async def __aexit__(self, *error):
        self._pool.close()
        self._server.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        self.writer = writer
        try:
            while True:
                self.requests.append(await reader.readuntil(b"\r\n\r\n"))
                for piece in self.replies.pop(0) or b"":
                    writer.write(bytes([piece]) if isinstance(piece, int) else piece)
                    await writer.drain()
                    await asyncio.sleep(0)
                if self.hang_up:
                    break
        except (EOFError, OSError):
            pass
        finally:
            writer.close()


@pytest.mark.parametrize(
    "reply",
    [
        HELLO,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </x>\r\n\r\n" + HELLO,
        OK + b"content-LENGTH:5\r\n\r\nhello",
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;x=y\r\nllo\r\n0\r\n\r\n",
        OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\nTrailer: x\r\n\r\n",
    ],
)
async def test_calls_share_a_connection_however_the_reply_is_framed(reply):
    async with (script := Script(reply, reply)) as pool:
        assert [await pool.get("/a?b=c") for _ in range(2)] == [(200, b"hello")] * 2
    assert script.connections == 1
    assert script.requests[0].startswith(f"GET /a?b=c HTTP/1.1\r\nHost: {script.host}\r\n".encode())
    assert b"\r\nX-Nomad-Token: secret\r\n" in script.requests[0]


@pytest.mark.parametrize("reply", [HELLO, OK + b"\r\nhello", HELLO.replace(b"1.1", b"1.0")])
async def test_a_connection_that_the_server_closed_is_replaced(reply):
    async with (script := Script(reply, reply, hang_up=True)) as pool:
        assert [await pool.get("/") for _ in range(2)] == [(200, b"hello")] * 2
    assert script.connections == 2


async def test_a_connection_whose_call_timed_out_is_never_used_again():
    async with (script := Script(HELLO, None, HELLO)) as pool:
        await pool.get("/")
        call = asyncio.create_task(pool.get("/"))
        while len(script.requests) < 2:
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        assert await pool.get("/") == (200, b"hello")
    assert script.connections == 2


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (b"", "closed before"),
        (HELLO[:-1], "closed before"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n", "closed before"),
        (b"SSH-2.0\r\n\r\n", "not HTTP"),
        (OK + b"Content-Length: five\r\n\r\n", "not HTTP"),
        (OK + b"Content-Length: -1\r\n\r\n", "not HTTP"),
        (OK + b"Name: val", "closed before"),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "not HTTP"),
        ([OK + b"Name: " + b"x" * 2**17], "too large"),
        ([b"HTTP/1.1 100 Continue\r\n\r\n" * 5000], "too large"),
        ([OK + b"Content-Length: 99999999999\r\n\r\n", *[b"x" * 2**20] * 33], "too large"),
    ],
)
async def test_a_broken_reply_is_an_error_and_never_a_short_body(reply, problem):
    async with Script(reply, hang_up=True) as pool:
        with pytest.raises(ConnectionError, match=problem):
            await pool.get("/")


@pytest.mark.parametrize("stray", [HELLO.replace(b"hello", b"stray"), OK, b"junk"])
@pytest.mark.parametrize("later", [False, True])
async def test_a_reply_that_nobody_asked_for_is_never_the_next_calls(stray, later):
    async with (script := Script([HELLO if later else HELLO + stray], HELLO)) as pool:
        assert await pool.get("/") == (200, b"hello")
        if later:
            script.writer.write(stray)
        async with asyncio.timeout(30):
            await script.writer.wait_closed()
        assert await pool.get("/") == (200, b"hello")
    assert script.connections == 2


async def test_a_refusal_with_neither_length_nor_body_keeps_its_status():
    async with Script(b"HTTP/1.0 429 Slow down\r\n\r\n", hang_up=True) as pool:
        assert await pool.get("/") == (429, b"")


async def test_a_408_that_crosses_the_request_gets_a_new_connection():
    async with Script(HELLO, b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n", HELLO) as pool:
        assert [await pool.get("/") for _ in range(2)] == [(200, b"hello")] * 2


async def test_a_connection_that_was_idle_for_long_is_replaced(monkeypatch):
    monkeypatch.setattr(connections, "LONGEST_IDLE", 0)
    async with (script := Script(HELLO, HELLO)) as pool:
        assert [await pool.get("/") for _ in range(2)] == [(200, b"hello")] * 2
    assert (script.connections, len(script.requests)) == (2, 2)


async def test_a_long_reply_in_small_chunks_comes_whole():
    chunks = (b"40\r\n" + b"x" * 64 + b"\r\n") * 2**18
    async with Script([OK + b"Transfer-Encoding: chunked\r\n\r\n", chunks, b"0\r\n\r\n"]) as pool:
        assert await pool.get("/") == (200, b"x" * 2**24)


async def test_the_certificate_must_have_the_server_name(tmp_path):
    certificates = Certificates(tmp_path, ("server.global.nomad",))
    server = Server(lambda request: Reply(404, b"no"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)
    server.listener.socket = context.wrap_socket(server.listener.socket, server_side=True)
    url, trust = server.url.replace("http", "https"), ssl.create_default_context(cafile=certificates.ca)
    with server:
        named = KeptConnections(Endpoint(url, tls=trust, server_name="server.global.nomad"))
        assert await named.get("/") == (404, b"no")
        named.close()
        with pytest.raises(ssl.SSLCertVerificationError):
            await KeptConnections(Endpoint(url, tls=trust)).get("/")
