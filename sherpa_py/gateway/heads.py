"""Reads the head of a request or a response: its first line and its header fields.

Fields are passed on as the lines that they came in. httptools only judges them, and refuses all that two
programs might frame differently. It does not read the connection itself, because it can't say where in its
input a message ends, can't be told that a response is to a HEAD, and knows only a fixed list of methods.
"""

import re

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from sherpa_py.gateway.wire import Wire

LARGEST_HEAD = 2**16
CHUNKED = -1  # in place of a body's length
UNTIL_CLOSE = -2  # likewise

_REQUEST_LINE = re.compile(rb"([-!#$%&'*+.^_`|~0-9A-Za-z]+) ([!-~\x80-\xff]+) HTTP/(\d\.\d)")
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)(?: [\t -~\x80-\xff]*)?")
_WHOLE_URL = re.compile(rb"https?://([^/?#]*)/?(.*)", re.IGNORECASE)
_HOST = re.compile(rb"([-\w.~]*|\[[0-9A-Fa-f:.]+\])(?::\d*)?")
_NOT_TEXT = re.compile(rb"[^\t\r\n -~\x80-\xff]|(?<!\r)\n")

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization te upgrade".split()
)
# If `Connection` could remove these, the next hop would read another message than we did.
_ESSENTIAL = frozenset((b"host", b"content-length", b"transfer-encoding"))
_NO_OPTIONS: frozenset[bytes] = frozenset()


class MalformedError(Exception):
    """A message that can't be passed on. `status` is the answer to it, if it is a request."""

    def __init__(self, problem: str, status: int = 400) -> None:
        super().__init__(problem)
        self.status = status


def take_head(wire: Wire) -> bytes | None:
    """Takes a head from the buffer if all of it is there, and returns it without its last empty line."""
    end = wire.buffer.find(b"\r\n\r\n", 0, LARGEST_HEAD)
    if end < 0:
        return None
    return wire.take(end + 4)[:-4]


async def read_head(wire: Wire) -> bytes:
    """Like `take_head`, but waits. Raises MalformedError or WireEndedError."""
    searched = 0  # so that a head which comes byte by byte is not searched from its start each time
    while wire.buffer.find(b"\r\n\r\n", max(searched - 3, 0), LARGEST_HEAD) < 0:
        if len(wire.buffer) >= LARGEST_HEAD:
            raise MalformedError(f"its headers take more than {LARGEST_HEAD // 1024} KiB", 431)
        if _NOT_TEXT.search(wire.buffer, searched):
            raise MalformedError("it is not HTTP, or its lines don't end with CR LF")
        searched = len(wire.buffer)
        await wire.more()
    return take_head(wire) or b""


def check_fields(lines: bytes) -> None:
    """Raises MalformedError unless these fields are sound. Each has its line break before it."""
    if b"\n " in lines or b"\n\t" in lines:
        raise MalformedError("a header is folded over several lines")
    try:
        HttpRequestParser(None).feed_data(b"PUT / HTTP/1.1%b\r\n\r\n" % lines)
    except HttpParserUpgrade:
        pass
    except HttpParserError as error:
        raise MalformedError(f"its headers are malformed ({error})") from None


def _words(value: bytes) -> frozenset[bytes]:
    return frozenset(value.lower().replace(b",", b" ").split())


class Head:
    """What requests and responses have in common."""

    __slots__ = ("_lines", "_options", "fields", "first_line", "is_old", "keeps_alive")

    def __init__(self, head: bytes) -> None:
        self.first_line, *lines = head.split(b"\r\n")
        check_fields(head[len(self.first_line) :])
        self.fields: dict[bytes, bytes] = {}  # by the name in lower case; repeated ones are joined
        self._lines: list[tuple[bytes, bytes]] = []  # each with that name
        for line in lines:
            name, _, value = line.partition(b":")
            name = name.lower()
            self._lines.append((name, line))
            if name in self.fields:
                self.fields[name] += b", " + value.strip()
            else:
                self.fields[name] = value.strip()
        connection = self.fields.get(b"connection")
        self._options = _words(connection) if connection else _NO_OPTIONS

    def lines_to_pass_on(self, without: frozenset[bytes] = _NO_OPTIONS) -> list[bytes]:
        """The fields as they came, but for those that are meant for this hop alone."""
        for_this_hop = self._options - _ESSENTIAL
        return [
            line
            for name, line in self._lines
            if name not in _HOP_BY_HOP and name not in for_this_hop and name not in without
        ]

    def _note_version(self, is_old: bool) -> None:
        self.is_old = is_old  # it is HTTP/1.0
        self.keeps_alive = b"close" not in self._options
        if is_old and b"keep-alive" not in self._options:
            self.keeps_alive = False

    def _body_length(self, if_untold: int) -> int:
        coding = self.fields.get(b"transfer-encoding")
        length = self.fields.get(b"content-length")
        if coding is None:
            return if_untold if length is None else int(length.lstrip(b"0") or b"0")
        if self.is_old or length is not None:
            raise MalformedError("the length of its body is ambiguous")
        if coding.lower() != b"chunked":
            raise MalformedError("its Transfer-Encoding is not chunked", 501)
        return CHUNKED


class RequestHead(Head):
    __slots__ = ("body_length", "host", "method", "target", "upgrade")

    def __init__(self, head: bytes) -> None:
        """Raises MalformedError."""
        super().__init__(head.removeprefix(b"\r\n"))  # Some clients end a body with a line break too many.
        found = _REQUEST_LINE.fullmatch(self.first_line)
        if not found:
            raise MalformedError("its first line is not a method, a target and HTTP's version")
        self.method, self.target, version = found.groups()
        if version not in (b"1.1", b"1.0"):
            raise MalformedError("only HTTP/1.1 and HTTP/1.0 are served", 505)
        self._note_version(is_old=version == b"1.0")
        self.body_length = self._body_length(if_untold=0)
        self.host = self._host()  # in lower case, with no port or last dot
        self.upgrade = self._upgrade() if b"upgrade" in self._options else b""
        if not self.target.startswith(b"/"):
            self._read_unusual_target()

    @property
    def path(self) -> bytes:
        return self.target.partition(b"?")[0]

    @property
    def is_navigation(self) -> bool:
        """Whether a browser will show the response as a page."""
        return self.method == b"GET" and b"text/html" in self.fields.get(b"accept", b"").lower()

    @property
    def takes_trailers(self) -> bool:
        return b"te" in self.fields and b"trailers" in _words(self.fields[b"te"])

    def _host(self) -> bytes:
        if self.is_old and b"host" not in self.fields:
            return b""
        found = _HOST.fullmatch(self.fields.get(b"host", b"?"))
        if not found:
            raise MalformedError("it needs one Host header, with a host's name in ASCII")
        return found[1].lower().removesuffix(b".")

    def _upgrade(self) -> bytes:
        """The protocols that it asks for. With h2c, a client could send requests that no proxy sees."""
        protocols = self.fields.get(b"upgrade", b"")
        if self.is_old or b"h2c" in _words(protocols):
            return b""
        return protocols

    def _read_unusual_target(self) -> None:
        if self.method == b"CONNECT":
            raise MalformedError("CONNECT is not served", 501)
        if self.method == b"OPTIONS" and self.target == b"*":
            return
        url = _WHOLE_URL.fullmatch(self.target)
        if not url or url[1].lower() != self.fields.get(b"host", b"").lower():
            raise MalformedError("its target is neither a path nor a URL of its Host")
        self.target = b"/" + url[2]


class ResponseHead(Head):
    __slots__ = ("body_length", "status")

    def __init__(self, head: bytes, method: bytes) -> None:
        """`method` is the request's. Raises MalformedError."""
        super().__init__(head)
        found = _STATUS_LINE.fullmatch(self.first_line)
        if not found:
            raise MalformedError("its first line is not HTTP's version and a status")
        self._note_version(is_old=found[1] == b"0")
        self.status = int(found[2])
        has_no_body = self.status < 200 or self.status in (204, 304) or method == b"HEAD"
        self.body_length = 0 if has_no_body else self._body_length(if_untold=UNTIL_CLOSE)

    @property
    def status_line(self) -> bytes:
        """With our own version of HTTP."""
        return b"HTTP/1.1" + self.first_line[8:].ljust(5)
