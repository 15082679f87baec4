"""A small web service, for tests and the demo. It uses the standard library alone, so that it starts quickly.

It listens on the port "http", and answers with its allocation and the path. `?takes=SECONDS` delays that. With
the argument `graceful` it finishes its requests when it is stopped. Otherwise it dies at once, and cuts them.
"""

import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

stopping = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 2  # for a connection that is kept alive

    def do_GET(self) -> None:
        query = parse_qs(urlsplit(self.path).query)
        time.sleep(float(query.get("takes", ["0"])[0]))
        body = f"{os.environ['NOMAD_ALLOC_ID']} {self.path}\n".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        if stopping.is_set():
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Quiet."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    daemon_threads = False  # so that closing it waits for the requests


def main() -> None:
    with Server(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])), Handler) as server:  # noqa: SIM112
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        stopping.wait()
        if "graceful" not in sys.argv:
            os._exit(0)
        # New connections would be lost in the listening socket's queue if it were closed at once.
        time.sleep(1)
        server.shutdown()


if __name__ == "__main__":
    main()
