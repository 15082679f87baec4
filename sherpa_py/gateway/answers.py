"""The responses that the gateway makes itself. Anybody may see them, so they name no job or address."""

import html
from email.utils import formatdate
from http import HTTPStatus
from typing import NamedTuple

from sherpa_py.gateway.heads import RequestHead

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<meta http-equiv="refresh" content="{seconds}">
<title>One moment</title>
<body style="font-family: system-ui, sans-serif; max-width: 32em; margin: 20vh auto; padding: 0 1em">
<h1>One moment</h1>
<p>{text}</p>
<p>This page reloads by itself.</p>
</body>
</html>
"""


class OwnResponse(NamedTuple):
    status: int
    text: str
    content_type: str = "text/plain; charset=utf-8"
    more_fields: tuple[str, ...] = ()

    def as_bytes(self, request: RequestHead | None, keep_alive: bool) -> bytes:
        body = self.text.encode(errors="replace")
        lines = [
            f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}",
            f"Date: {formatdate(usegmt=True)}",
            f"Content-Type: {self.content_type}",
            f"Content-Length: {len(body)}",
            "Cache-Control: no-store",
            "X-Content-Type-Options: nosniff",
            f"Connection: {'keep-alive' if keep_alive else 'close'}",
            *self.more_fields,
        ]
        head = "\r\n".join(lines).encode() + b"\r\n\r\n"
        if request and request.method == b"HEAD":
            return head
        return head + body


class NotServedError(Exception):
    """A request that gets no response from the application. `reason` is one word, for programs."""

    def __init__(self, status: int, reason: str, text: str, retry_after: int = 0) -> None:
        super().__init__(text)
        self.status = status
        self.reason = reason
        self._retry_after = retry_after

    def response(self, request: RequestHead | None) -> OwnResponse:
        fields: tuple[str, ...] = (f"Sherpa-Reason: {self.reason}",)
        if self._retry_after:
            fields += (f"Retry-After: {self._retry_after}",)
        gets_the_page = self._retry_after and request and request.is_navigation
        if not gets_the_page:
            return OwnResponse(self.status, f"{self}\n", more_fields=fields)
        page = _PAGE.format(seconds=self._retry_after, text=html.escape(str(self)))
        return OwnResponse(self.status, page, "text/html; charset=utf-8", fields)


def unavailable(reason: str, cause: str, retry_after: int = 5) -> NotServedError:
    return NotServedError(503, reason, f"This service can't answer yet: {cause}.", retry_after)
