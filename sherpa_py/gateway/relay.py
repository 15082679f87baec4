"""Passes one request on to an allocation, and its response back.

The usual request has come whole, and is written in one piece. If more of its body is to come, a second task
uploads that while this one waits for the response, since an application may answer before it has read all.

A request goes to another allocation only if it is certain that the first got none of it: no connection could
be made, or the application had closed the connection before the first byte arrived.
"""

import asyncio
import contextlib
from time import monotonic

import structlog

from sherpa_py.gateway.answers import NotServedError
from sherpa_py.gateway.bodies import Body, BodyUntilClose, ChunkedBody, SizedBody
from sherpa_py.gateway.heads import (
    CHUNKED,
    UNTIL_CLOSE,
    MalformedError,
    RequestHead,
    ResponseHead,
    read_head,
    take_head,
)
from sherpa_py.gateway.site import Site
from sherpa_py.gateway.upstream import Upstream
from sherpa_py.gateway.wire import PIECE, Wire, WireEndedError

log = structlog.get_logger()

MOST_KEPT = PIECE  # of a request's bytes, for sending them again
WARN_EVERY = 10  # seconds, for each route
_ONLY_FOR_CHUNKS = frozenset((b"transfer-encoding", b"trailer"))


class Relay:
    def __init__(self, client: Wire, request: RequestHead, head: bytes, site: Site) -> None:
        """`head` is the request's, as the application gets it."""
        self.site = site
        self.keeps_alive = request.keeps_alive  # the client's connection may take another request
        self.is_tunnel = False
        self.body: Body = ChunkedBody() if request.body_length == CHUNKED else SizedBody(request.body_length)
        self._client = client
        self._request = request
        self._sent: bytes | None = head  # all that has been taken of the request, unless that is too much
        self._upload: asyncio.Task[None] | None = None
        self._upload_fault: Exception | None = None

    async def run(self) -> None:
        """Raises NotServedError or MalformedError while the client can still be told, or WireEndedError."""
        site = self.site
        came_at = monotonic()
        is_quiet = site.is_quiet(self._request)
        while True:
            upstream = site.choose()
            if not upstream:
                await site.hold(self._request, came_at)
                if self._client.peer_has_closed():
                    raise WireEndedError
                continue
            site.begin(upstream, is_quiet)
            try:
                if await self._try(upstream):
                    return
            finally:
                site.end(upstream, is_quiet)
            site.totals.retries += 1
            if monotonic() - came_at > site.route.settings.wait:
                raise site.timed_out()

    async def _try(self, upstream: Upstream) -> bool:
        """Returns False if the allocation got nothing."""
        app = upstream.kept_connection() or await upstream.new_connection()
        if not app:
            return False
        may_be_kept = False
        try:
            response = await self._send(app, upstream)
            if not response:
                return False
            upstream.failures = 0
            if response.status == 101:
                await self._tunnel(app, response)
            else:
                may_be_kept = await self._respond(app, response, upstream)
            return True
        finally:
            if self._upload:
                self._upload.cancel()
                self._upload = None
            if may_be_kept:
                upstream.keep(app)
            else:
                app.transport.abort()

    async def _send(self, app: Wire, upstream: Upstream) -> ResponseHead | None:
        """Returns the head of the final response, or None if the application got nothing."""
        assert self._sent
        written_before = app.written
        received_before = app.received
        if not self.body.is_complete:
            self._sent += self.body.take(self._client)
        app.write(self._sent)
        if not self.body.is_complete:
            self._upload = asyncio.create_task(self._upload_the_rest(app), name="upload")
        try:
            if not app.buffer:
                await app.more()
            while True:
                response = ResponseHead(take_head(app) or await read_head(app), self._request.method)
                if response.status == 101 and not self._request.upgrade:
                    raise MalformedError("it switched protocols unasked")
                if response.status >= 200 or response.status == 101:
                    return response
                await self._pass_on_interim(response)
        except MalformedError as error:
            raise self._bad_gateway(upstream, f"its response is malformed: {error}") from None
        except WireEndedError:
            if self._upload_fault:
                raise self._upload_fault from None
            is_repeatable = self._sent is not None and app.received == received_before
            if not (is_repeatable and app.never_received(app.written - written_before)):
                raise self._bad_gateway(upstream, "it closed the connection without a response") from None
        if not written_before:
            upstream.distrust("it closed a new connection at once")
        return None

    async def _upload_the_rest(self, app: Wire) -> None:
        while not self.body.is_complete:
            try:
                await app.drain()
            except WireEndedError:
                return  # The task that waits for the response sees that too.
            try:
                piece = await self.body.next_piece(self._client)
            except (MalformedError, WireEndedError) as fault:
                self._upload_fault = fault
                app.transport.abort()
                return
            if self._sent is not None:
                self._sent = self._sent + piece if len(self._sent) < MOST_KEPT else None
            app.write(piece)

    async def _pass_on_interim(self, response: ResponseHead) -> None:
        """Such as 100 Continue, which HTTP/1.0 does not have."""
        if not self._request.is_old:
            self._client.write(_head(response, response.lines_to_pass_on()))
            await self._client.drain()

    async def _respond(self, app: Wire, response: ResponseHead, upstream: Upstream) -> bool:
        """Returns whether the connection to the application may take another request."""
        body, lines = self._framing(response)
        # A client that is answered in the middle of its upload may never send the rest.
        was_read_whole = self.body.is_complete
        if not was_read_whole:
            self.keeps_alive = False
        if response.status == 426 and b"upgrade" in response.fields:
            lines += (b"Connection: Upgrade", b"Upgrade: " + response.fields[b"upgrade"])
        if not self.keeps_alive:
            lines.append(b"Connection: close")
        elif self._request.is_old:
            lines.append(b"Connection: keep-alive")
        try:
            first_piece = body.take(app)
        except (MalformedError, WireEndedError):
            raise self._bad_gateway(upstream, "its response broke off at its start") from None
        self.site.totals.responses[response.status] += 1
        self._client.write(_head(response, lines) + first_piece)
        if self._client.is_blocked or not body.is_complete:
            await self._download_the_rest(body, app, upstream)
        is_clean = was_read_whole and not app.is_blocked
        return is_clean and response.keeps_alive

    async def _download_the_rest(self, body: Body, app: Wire, upstream: Upstream) -> None:
        try:
            await body.pass_on(app, self._client)
        except MalformedError as error:
            self._warn(upstream, f"its response is malformed: {error}")
            raise WireEndedError from None
        finally:
            if self._request.is_old and not body.is_complete:
                self._client.reset()

    def _framing(self, response: ResponseHead) -> tuple[Body, list[bytes]]:
        """How to pass the response's body on, and the header lines that go with that."""
        takes_chunks = not self._request.is_old
        lines = response.lines_to_pass_on() if takes_chunks else response.lines_to_pass_on(_ONLY_FOR_CHUNKS)
        if response.body_length not in (CHUNKED, UNTIL_CLOSE):
            return SizedBody(response.body_length), lines
        if not takes_chunks:
            self.keeps_alive = False
        if response.body_length == CHUNKED:
            return ChunkedBody(takes_chunks), lines
        if takes_chunks:
            lines.append(b"Transfer-Encoding: chunked")
        return BodyUntilClose(takes_chunks), lines

    async def _tunnel(self, app: Wire, response: ResponseHead) -> None:
        """Passes bytes both ways, until the application closes."""
        self.keeps_alive = False
        self.site.totals.responses[response.status] += 1
        protocol = response.fields.get(b"upgrade", self._request.upgrade)
        lines = [*response.lines_to_pass_on(), b"Connection: Upgrade", b"Upgrade: " + protocol]
        self._client.write(_head(response, lines))
        if self._upload:
            await self._upload
        self.is_tunnel = True
        self._upload = asyncio.create_task(self._tunnel_upwards(app), name="tunnel")
        await BodyUntilClose().pass_on(app, self._client)

    async def _tunnel_upwards(self, app: Wire) -> None:
        with contextlib.suppress(WireEndedError):
            await BodyUntilClose().pass_on(self._client, app)
        app.end_writing()

    def _bad_gateway(self, upstream: Upstream, problem: str) -> NotServedError:
        self._warn(upstream, problem)
        upstream.note_failure()
        return NotServedError(502, "failed", "This service gave no proper response.")

    def _warn(self, upstream: Upstream, problem: str) -> None:
        if monotonic() - self.site.warned_at < WARN_EVERY:
            return
        self.site.warned_at = monotonic()
        allocation = upstream.backend.allocation
        log.warning(
            "an allocation failed a request", route=self.site.route.name, allocation=allocation, error=problem
        )


def _head(response: ResponseHead, lines: list[bytes]) -> bytes:
    return b"\r\n".join((response.status_line, *lines, b"\r\n"))
