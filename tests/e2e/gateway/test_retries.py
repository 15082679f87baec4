"""What becomes of a request on a kept connection that the application closes.

These run a relay in the test's own loop, so that the close can fall exactly before or after its write.
"""

import asyncio
import socket
import struct
from contextlib import closing

import pytest
import uvloop

from sherpa_py.gateway.answers import NotServedError
from sherpa_py.gateway.heads import RequestHead
from sherpa_py.gateway.relay import Relay
from sherpa_py.gateway.settings import GatewayLimits
from sherpa_py.gateway.site import Commons, Site
from sherpa_py.gateway.wire import Wire
from sherpa_py.model.gateways import HttpSettings, Route
from tests.support.gateway_rig import OK, App

HEAD = b"POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 2"


class KeptConnection:
    """A site that has served one request, and the application's end of the connection that it has kept."""

    async def __aenter__(self):
        self.app = App().listen()
        route = Route("default", "shop", "web", HttpSettings(("shop.test",), "http"), (self.app.backend,))
        self.site = Site(route, Commons(GatewayLimits(9, 9, 9, 9, 9, 0, 0), lambda: None))
        ours, self._clients_end = socket.socketpair()
        _, self._client = await asyncio.get_running_loop().connect_accepted_socket(Wire, ours)
        _, self.line = await asyncio.gather(self.post(), self.answer_on_a_new_connection())
        return self

    async def __aexit__(self, *error):
        self.site.close()
        self.app.close()
        self._client.transport.abort()
        self._clients_end.close()

    async def post(self):
        self._client.buffer = b"hi"
        await Relay(self._client, RequestHead(HEAD), HEAD + b"\r\n\r\n", self.site).run()

    async def answer_on_a_new_connection(self):
        line = await asyncio.to_thread(self.app.next_line)
        assert line.head() + line.read(2) == HEAD + b"\r\n\r\nhi"
        return line.send(OK)


def test_a_request_that_crosses_the_applications_close_is_sent_again_whole():
    async def scenario():
        async with KeptConnection() as kept:
            answering = asyncio.create_task(kept.answer_on_a_new_connection())
            kept.line.close()
            await kept.post()  # which writes before the loop can have seen the close
            (await answering).close()
            return kept.site.totals

    totals = uvloop.run(scenario())
    assert (totals.retries, totals.responses) == (1, {200: 2})


@pytest.mark.parametrize("by_reset", [False, True])
def test_a_request_that_the_application_has_read_is_never_sent_again(by_reset):
    def read_and_close(line):
        with closing(line):
            line.head()
            line.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", by_reset, 0))

    async def scenario():
        async with KeptConnection() as kept, asyncio.timeout(10):
            # Its kernel then puts off the acknowledgement, and a reset carries none that counts.
            kept.line.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
            with pytest.raises(NotServedError) as refusal:
                await asyncio.gather(kept.post(), asyncio.to_thread(read_and_close, kept.line))
            assert (refusal.value.status, kept.site.totals.retries) == (502, 0)

    uvloop.run(scenario())
