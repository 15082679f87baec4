"""A pool whose instances are Nomad clients on loopback, and the program that Sherpa runs to change it.

The program only passes its arguments to this process. So the clients are our own children, and end with us.
"""

import contextlib
import json
import socketserver
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Self

import requests

from devcluster.jobs import PYTHON
from devcluster.nomad import Nomad

_PROGRAM = """#!{python} -IS
import socket, sys
with socket.create_connection(("127.0.0.1", {port})) as pool, pool.makefile() as reply:
    pool.sendall(" ".join(sys.argv[1:]).encode() + b"\\n")
    text = reply.read()
sys.exit(text or "no reply") if not text.startswith("{{") else print(text)
"""
_POLICY = """
scaling "{name}" {{
  enabled = true
  min     = 0
  max     = {most}
  policy {{
    evaluation_interval = "1s"
    check "room" {{
      strategy "fit" {{
        node_memory  = {memory}
        unneeded_for = "{unneeded_for}"
      }}
    }}
    target "command" {{
      command    = "{program}"
      timeout    = "{timeout}"
      node_pool  = "{name}"
      node_purge = true
    }}
  }}
}}
"""


class LoopbackPool:
    def __init__(self, folder: Path, server: Nomad, name: str = "workers", memory: int = 1000) -> None:
        self.name, self.program, self.policies = name, folder / "pool", folder / "policies"
        self.instances: dict[str, Nomad] = {}
        self.writes: list[str] = []  # those that took effect
        # Told each call before it takes effect and after. Text that it returns fails the call.
        self.intercept: Callable[[str, bool], str | None] = lambda call, done: None
        self._folder, self._server, self._memory = folder, server, memory
        self._numbers, self._lock = count(1), threading.Lock()
        self._machines = ThreadPoolExecutor(1)  # in order, so that none is ended before it has started
        pool = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                self.wfile.write(pool._answer(self.rfile.readline().decode().strip()).encode())

        self._listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self.policies.mkdir(parents=True)
        self.program.write_text(_PROGRAM.format(python=PYTHON, port=self._listener.server_address[1]))
        self.program.chmod(0o755)

    def __enter__(self) -> Self:
        self._server.call("POST", f"/v1/node/pool/{self.name}", {"Name": self.name})
        threading.Thread(target=self._listener.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._listener.shutdown()
        self._listener.server_close()
        self._machines.shutdown()
        # While the clients still run, or the server would wait to hear that their allocations have ended.
        with contextlib.suppress(requests.RequestException, TimeoutError):
            self._server.purge_all("*")
        for client in self.instances.values():
            client.close()

    def write_policy(self, most: int = 5, unneeded_for: str = "2s", timeout: str = "1m") -> None:
        settings = {"most": most, "unneeded_for": unneeded_for, "timeout": timeout, "memory": self._memory}
        (self.policies / "pool.hcl").write_text(
            _POLICY.format(name=self.name, program=self.program, **settings)
        )

    def nodes(self) -> list[dict[str, object]]:
        return [node for node in self._server.get("/v1/nodes") if node["NodePool"] == self.name]

    def resize(self, to: int) -> None:
        self._answer(f"resize {to}")

    def _answer(self, call: str) -> str:
        if failure := self.intercept(call, False):
            return failure
        verb, *arguments = call.split()
        with self._lock:
            if verb == "resize":
                while len(self.instances) < int(arguments[0]):
                    self._add()
            elif verb == "remove":
                for name in arguments:
                    self._machines.submit(self.instances.pop(name).close)
            if verb != "status":
                self.writes.append(call)
            status = json.dumps({"desired": len(self.instances), "instances": list(self.instances)})
        return self.intercept(call, True) or status

    def _add(self) -> None:
        folder = self._folder / f"{self.name}-{next(self._numbers)}"
        client = Nomad(folder, join=self._server, memory=self._memory, node_pool=self.name)
        client.http.headers.update(self._server.http.headers)
        self.instances[client.name] = client
        self._machines.submit(client.start)
