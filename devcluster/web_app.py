"""A small web service, for tests and the demo. It uses the standard library alone, so that it starts quickly.

It listens on the port "http", and answers with its allocation and the path. `?takes=SECONDS` delays that.
When it is stopped it dies at once, and cuts any request.
"""

import os
import signal
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        query = parse_qs(urlsplit(self.path).query)
        time.sleep(float(query.get("takes", ["0"])[0]))
        body = f"{os.environ['NOMAD_ALLOC_ID']} {self.path}\n".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Quiet."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Server(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])), Handler).serve_forever()  # noqa: SIM112
