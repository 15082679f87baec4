"""Finds the end of a body, in each of the three ways that HTTP has, and passes the body on as it comes."""

import asyncio
import re
from abc import ABC, abstractmethod

from sherpa_py.gateway.heads import LARGEST_HEAD, MalformedError, check_fields
from sherpa_py.gateway.wire import PIECE, Wire, WireEndedError

_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})(?:[ \t]*;[\t -~\x80-\xff]*)?")
_LONGEST_SIZE_LINE = 4096
_CHUNKS_AT_ONCE = 256  # so that a body of tiny chunks can't hold up other connections


class Body(ABC):
    """A body that is coming in on a wire."""

    is_complete = False

    @abstractmethod
    def take(self, wire: Wire) -> bytes:
        """Takes what has come of it, and returns what to write. Raises MalformedError or WireEndedError."""

    async def next_piece(self, wire: Wire) -> bytes:
        """Like `take`, but waits until there is something to write, or the body is complete."""
        while True:
            waiting = len(wire.buffer)
            if waiting:
                await asyncio.sleep(0)  # The others get a turn, even if this sender never makes us wait.
                waiting = len(wire.buffer)
            piece = self.take(wire)
            if piece or self.is_complete:
                return piece
            if len(wire.buffer) == waiting:
                await wire.more()

    async def pass_on(self, source: Wire, sink: Wire) -> None:
        """Passes on the rest, no faster than the sink takes it."""
        await sink.drain()
        while not self.is_complete:
            sink.write(await self.next_piece(source))
            await sink.drain()


class SizedBody(Body):
    def __init__(self, length: int) -> None:
        self._left = length
        self.is_complete = not length

    def take(self, wire: Wire) -> bytes:
        piece = wire.take(min(self._left, PIECE))
        self._left -= len(piece)
        self.is_complete = not self._left
        return piece


class BodyUntilClose(Body):
    """With `as_chunks`, it is written in chunks, so that the receiver's connection can stay open."""

    def __init__(self, as_chunks: bool = False) -> None:
        self._as_chunks = as_chunks

    def take(self, wire: Wire) -> bytes:
        piece = wire.take(PIECE)
        if not piece:
            if wire.was_reset:
                raise WireEndedError
            if not wire.has_ended:
                return b""
            self.is_complete = True
        return b"%x\r\n%b\r\n" % (len(piece), piece) if self._as_chunks else piece


class ChunkedBody(Body):
    """It is written as it came, with its trailers. With `as_chunks` false, only the content is written."""

    def __init__(self, as_chunks: bool = True) -> None:
        self._as_chunks = as_chunks
        self._left = 0  # of the present chunk's content
        self._read_framing = self._read_size

    def take(self, wire: Wire) -> bytes:
        data = wire.buffer
        content = []
        position = 0
        for _ in range(_CHUNKS_AT_ONCE):
            if self._left:
                end = min(position + self._left, len(data))
                self._left -= end - position
                content.append(slice(position, end))
            else:
                end = self._read_framing(data, position)
            is_stuck = end == position
            position = end
            if is_stuck or self.is_complete:
                break
        taken = wire.take(position)
        return taken if self._as_chunks else b"".join(taken[part] for part in content)

    # Each of these returns where its part ends, or `start` if not all of that part has come.

    def _read_size(self, data: bytes, start: int) -> int:
        end = data.find(b"\n", start, start + _LONGEST_SIZE_LINE)
        if end < 0 and len(data) - start < _LONGEST_SIZE_LINE:
            return start
        found = _SIZE_LINE.match(data, start, max(end, start))
        if not found or data[found.end() : end + 1] != b"\r\n":
            raise MalformedError("the size of a chunk is malformed")
        self._left = int(found[1], 16)
        if not self._left:
            self._read_framing = self._read_trailers
            return found.end()  # The line break counts as the start of the trailers.
        self._read_framing = self._read_chunks_end
        return end + 1

    def _read_chunks_end(self, data: bytes, start: int) -> int:
        if len(data) - start < 2:
            return start
        if not data.startswith(b"\r\n", start):
            raise MalformedError("a chunk is longer than it says")
        self._read_framing = self._read_size
        return start + 2

    def _read_trailers(self, data: bytes, start: int) -> int:
        end = data.find(b"\r\n\r\n", start, start + LARGEST_HEAD)
        if end < 0:
            if len(data) - start >= LARGEST_HEAD:
                raise MalformedError(f"its trailers take more than {LARGEST_HEAD // 1024} KiB", 431)
            return start
        check_fields(data[start:end])
        self.is_complete = True
        return end + 4
