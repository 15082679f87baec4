"""The log never blocks the server, and counts the lines that it loses."""

import os
import subprocess
import sys

import pytest

from devcluster.process import wait_until
from sherpa_py.server import stderr

LOGGING = """
import structlog
from sherpa_py.server.logs import configure_logs
from sherpa_py.settings.model import LogOptions
configure_logs(LogOptions("info", "json", colour=False, source_lines=False))
for number in range(20_000):
    structlog.get_logger().info("line")
raise RuntimeError("the last word")
"""


def test_a_burst_and_a_last_error_are_all_written_before_the_exit():
    lines = subprocess.run(
        [sys.executable, "-c", LOGGING], capture_output=True, text=True
    ).stderr.splitlines()
    assert sum('"message": "line"' in line for line in lines) == 20_000
    assert lines[-1] == "RuntimeError: the last word"


@pytest.mark.parametrize("blocking", [True, False])
def test_every_line_for_an_unread_pipe_is_written_later_or_counted(monkeypatch, blocking):
    monkeypatch.setattr(stderr, "MOST_QUEUED", 100_000)
    out, into = os.pipe()
    os.set_blocking(into, blocking)
    log = stderr.QueuedStderr(into, str)
    for _ in range(5000):
        log.write(b"x" * 99 + b"\n")
    written = reported = 0
    with os.fdopen(out) as pipe:
        while written + reported < 5000:
            line = pipe.readline()
            written, reported = (
                (written + 1, reported) if len(line) == 100 else (written, reported + int(line))
            )
    os.close(into)
    assert written >= 1000 and reported == log.dropped == 5000 - written > 0


def test_half_a_line_on_a_full_disk_does_not_spoil_the_next(monkeypatch):
    disk = bytearray()
    size = 6
    write = os.write

    def filling(descriptor, data):
        if descriptor != -1:
            return write(descriptor, data)
        if not (taken := data[: size - len(disk)]):
            raise OSError("No space left on device")
        disk.extend(taken)
        return len(taken)

    monkeypatch.setattr(os, "write", filling)
    log = stderr.QueuedStderr(-1, "{} dropped".format)
    log.write(b"one\ntwo\nthree\n")
    wait_until(lambda: log.dropped == 2, "two lines to be dropped", every=0.01)
    size = 100
    log.write(b"four\n")
    log.finish()
    assert disk == b"one\ntw\n2 dropped\nfour\n"
