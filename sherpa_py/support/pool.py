"""Kept-alive connections for one small GET that is made a thousand times a second.

It reads no more of HTTP than such a reply needs. docs/performance.md has what that saves.
"""

import asyncio
import re

from yarl import URL

from sherpa_py.support.endpoint import Endpoint

LARGEST_REPLY = 32 * 2**20
# A firewall may forget a quiet connection without telling either end.
LONGEST_IDLE = 90

_STATUS = re.compile(rb"HTTP/1\.([01]) (\d{3})")
_FRAMING = re.compile(rb"\r\n(content-length|transfer-encoding|connection):[ \t]*([^\r]*)")

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Pool:
    """Callers set the time limits. It never has more connections than they had calls at once."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._url = URL(endpoint.url)
        headers = {"Host": self._url.host_port_subcomponent, "User-Agent": "sherpa", **endpoint.headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._idle: list[tuple[_Streams, float]] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0][1].transport.abort()

    async def get(self, target: str) -> tuple[int, bytes]:
        """The status and body, for a path and query that are already quoted. Raises OSError."""
        request = f"GET {target} HTTP/1.1\r\n{self._headers}\r\n".encode()
        if self._idle and asyncio.get_running_loop().time() - self._idle[-1][1] < LONGEST_IDLE:
            streams, _ = self._idle.pop()
            try:
                return await self._exchange(streams, request)
            except OSError:
                pass  # the server may have closed it while it was idle, so a new one gets a try
        else:
            self.close()
        host, tls = self._url.raw_host, self._endpoint.tls
        name = (self._endpoint.server_name or host) if tls else None
        streams = await asyncio.open_connection(host, self._url.port, ssl=tls, server_hostname=name)
        return await self._exchange(streams, request)

    async def _exchange(self, streams: _Streams, request: bytes) -> tuple[int, bytes]:
        reader, writer = streams
        reusable = False
        try:
            if writer.is_closing():
                raise EOFError
            writer.write(request)
            status, body, reusable = await _reply(reader)
            return status, body
        except EOFError:
            problem = "the connection closed before the whole reply had come"
        except (ValueError, asyncio.LimitOverrunError):
            problem = "the reply is not HTTP, or is too large"
        finally:
            # After a timeout the reply may still come, and would be taken for the next call's.
            if reusable:
                self._idle.append((streams, asyncio.get_running_loop().time()))
            else:
                writer.transport.abort()
        raise ConnectionError(problem)


async def _reply(reader: asyncio.StreamReader) -> tuple[int, bytes, bool]:
    """Also says whether the connection can carry another call."""
    head = await reader.readuntil(b"\r\n\r\n")
    if not (status := _STATUS.match(head)):
        raise ValueError
    framing = dict(_FRAMING.findall(head.lower()))
    reusable = status[1] == b"1" and b"close" not in framing.get(b"connection", b"")
    body = b""
    if b"transfer-encoding" in framing:
        while size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
            body += (await reader.readexactly(_within(size, len(body)) + 2))[:-2]
        while await reader.readuntil(b"\r\n") != b"\r\n":
            pass  # a trailer
    elif b"content-length" in framing:
        body = await reader.readexactly(_within(int(framing[b"content-length"]), 0))
    else:
        reusable = False
        while more := await reader.read(2**16):
            body += more[: _within(len(more), len(body))]
    return int(status[2]), body, reusable


def _within(size: int, so_far: int) -> int:
    if not 0 <= size <= LARGEST_REPLY - so_far:
        raise ValueError
    return size
