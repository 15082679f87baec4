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
    """Writes to `descriptor` from a thread. `notice` words the line that says how many were dropped."""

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
        lines = bytes(data)
        with self._changed:
            if self._queued + len(lines) > MOST_QUEUED:
                self.dropped += lines.count(b"\n")
            elif lines:
                self._queue.append(lines)
                self._queued += len(lines)
            self._changed.notify_all()
        return len(lines)

    def finish(self) -> None:
        """Gives the queue a little time to be written, before the process exits."""
        with self._changed:
            self._changed.wait_for(lambda: not self._queued, EXIT_WAIT)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("sherpa_log_lines_dropped", "Log lines that were lost.", self.dropped)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._changed.wait(RETRY_EVERY if self.dropped > self._reported else None)
                lines = b"".join(self._queue)
                unreported = self.dropped - self._reported
                self._queue.clear()
            # No line is written before the notice of a gap, so that the gap shows where it is.
            gap_is_reported = not unreported or self._report(unreported)
            refused = self._put(lines) if gap_is_reported else lines
            with self._changed:
                self.dropped += refused.count(b"\n")
                self._queued -= len(lines)
                self._changed.notify_all()

    def _report(self, dropped: int) -> bool:
        """Writes the notice of dropped lines, and returns whether the file took all of it."""
        notice = f"{self._notice(dropped)}\n".encode()
        if self._mid_line:  # A disk that filled up has taken half a line.
            notice = b"\n" + notice
        if self._put(notice):
            return False
        self._reported += dropped
        return True

    def _put(self, data: bytes) -> bytes:
        """Writes as much as the file takes, and returns the rest."""
        rest = memoryview(data)
        while rest:
            try:
                written = os.write(self._descriptor, rest)
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                break
            else:
                self._mid_line = rest[written - 1] != ord("\n")
                rest = rest[written:]
        return bytes(rest)
