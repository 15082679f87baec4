"""A standard error that never blocks and never fails.

A write to a pipe that nobody reads hangs, and one to a full disk raises. Either would stop scaling, so
callers only queue their lines, and a thread writes them. What the queue has no room for, or the file
refuses, is dropped and counted, and the count is the first thing written once the file takes lines again.
"""

import io
import os
import select
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, Metric

MOST_QUEUED = 8 * 2**20
RETRY_EVERY = 1
EXIT_WAIT = 5


class QueuedStderr(io.RawIOBase):
    def __init__(self, descriptor: int, notice: Callable[[int], str]) -> None:
        self.dropped = 0
        self._descriptor = descriptor
        self._notice = notice
        self._reported = 0
        self._mid_line = False
        self._queue: deque[bytes] = deque()
        self._queued = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="log", daemon=True).start()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._changed:
            if self._queued + len(lines := bytes(data)) > MOST_QUEUED:
                self.dropped += lines.count(b"\n")
            elif lines:
                self._queue.append(lines)
                self._queued += len(lines)
            self._changed.notify_all()
        return len(lines)

    def finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queued, EXIT_WAIT)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("sherpa_log_lines_dropped", "Log lines that were lost.", self.dropped)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._changed.wait(RETRY_EVERY if self.dropped > self._reported else None)
                lines, missing = b"".join(self._queue), self.dropped - self._reported
                self._queue.clear()
            # A disk that filled up may have taken half a line.
            if missing and not self._put(b"\n" * self._mid_line + f"{self._notice(missing)}\n".encode()):
                self._reported, missing = self._reported + missing, 0
            refused = lines if missing else self._put(lines)
            with self._changed:
                self.dropped += refused.count(b"\n")
                self._queued -= len(lines)
                self._changed.notify_all()

    def _put(self, data: bytes) -> bytes:
        """Returns what the file refused."""
        rest = memoryview(data)
        while rest:
            try:
                written = os.write(self._descriptor, rest)
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                break
            else:
                self._mid_line, rest = rest[written - 1] != ord("\n"), rest[written:]
        return bytes(rest)
