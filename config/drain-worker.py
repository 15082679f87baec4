#!/usr/bin/env python3
"""A worker that Sherpa can scale in without cutting a job short. It needs only the standard library.

    POST /drain {"LeaseSeconds": N}   take no new job for N seconds; 202 while one runs, 200 when idle
    DELETE /drain                     take jobs again

The queue is a folder, QUEUE_DIR. A job is a file there that holds a number of seconds to sleep, and moves
from new/ to working/ to done/. For your own queue and work, give `serve` another `claim` and `perform`,
as redis-worker.py does.
"""

import json
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

QUEUE = Path(os.environ.get("QUEUE_DIR", "queue"))


def claim() -> Path | None:
    """Take a job, without waiting for one."""
    for job in sorted((QUEUE / "new").iterdir()):
        try:
            return job.rename(QUEUE / "working" / f"{job.name}.{os.environ['NOMAD_ALLOC_ID']}")
        except FileNotFoundError:
            continue  # another worker was quicker
    return None


def perform(job: Path) -> None:
    time.sleep(float(job.read_text()))
    job.rename(QUEUE / "done" / job.name)


class Worker:
    def __init__(self) -> None:
        # One lock covers claiming a job and answering a drain. Without it, the worker could say "idle"
        # and then start the job that it was just claiming.
        self.lock = threading.Lock()
        self.job: Any = None
        # A deadline, not a flag: if Sherpa dies, the lease runs out and the work goes on.
        self.drained_until = -math.inf
        self.stopping = False

    def drain(self, seconds: float) -> bool:
        """Take no job for this long. Returns whether the worker is idle."""
        with self.lock:
            self.drained_until = time.monotonic() + seconds
            return self.job is None

    def run(self, claim: Callable[[], Any], perform: Callable[[Any], None]) -> None:
        while not self.stopping:
            with self.lock:
                self.job = claim() if time.monotonic() >= self.drained_until else None
            if self.job is not None:
                perform(self.job)
            else:
                time.sleep(0.2)

    def stop(self, *_: object) -> None:
        """Nomad's signal. The job in hand has until `kill_timeout` to finish."""
        self.stopping = True


worker = Worker()


class Handler(BaseHTTPRequestHandler):
    timeout = 5

    def do_POST(self) -> None:
        """Sherpa repeats this at every evaluation, which renews the lease."""
        if self.path != "/drain":
            return self.answer(404)
        try:
            lease = float(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["LeaseSeconds"])
        except (KeyError, TypeError, ValueError):
            return self.answer(400)
        if not 0 < lease < math.inf:
            return self.answer(400)
        return self.answer(200 if worker.drain(lease) else 202)

    def do_DELETE(self) -> None:
        """The scale-in is off."""
        if self.path != "/drain":
            return self.answer(404)
        worker.drain(0)
        return self.answer(200)

    def answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


def serve(claim: Callable[[], Any], perform: Callable[[Any], None]) -> None:
    """Perform each job that `claim` returns, and answer Sherpa, until Nomad stops the task."""
    # Nomad sets these two for the port labelled "drain".
    host, port = os.environ["NOMAD_IP_drain"], os.environ["NOMAD_PORT_drain"]  # noqa: SIM112
    server = ThreadingHTTPServer((host, int(port)), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    signal.signal(signal.SIGINT, worker.stop)
    signal.signal(signal.SIGTERM, worker.stop)
    worker.run(claim, perform)


if __name__ == "__main__":
    for folder in ("new", "working", "done"):
        (QUEUE / folder).mkdir(parents=True, exist_ok=True)
    serve(claim, perform)
