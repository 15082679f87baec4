"""A pool whose instances are Nomad clients on loopback, and the program that Sherpa runs to change it.

The program only passes its call to this process. So the clients are our own children, and end with us.
One program can serve several pools: its first argument is a folder that has each pool's port under its name.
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
import os, socket, sys
ports, *call = sys.argv[1:]
with open(os.path.join(ports, os.environ["SHERPA_POOL"])) as file:
    port = int(file.read())
with socket.create_connection(("127.0.0.1", port)) as pool, pool.makefile() as reply:
    pool.sendall(" ".join(call).encode() + b"\\n")
    text = reply.read()
sys.exit(text or "no reply") if not text.startswith("{{") else print(text)
"""
_POLICY = """
scaling "{name}" {{
  enabled = true
  min     = {least}
  max     = {most}
  policy {{
    evaluation_interval = "1s"
    check "room" {{
      strategy "fit" {{
        {fit}
      }}
    }}
    target "command" {{
      command    = "{program}"
      args       = ["{ports}"]
      timeout    = "{timeout}"
      node_pool  = "{node_pool}"
      node_class = "{node_class}"
      node_purge = true
    }}
  }}
}}
"""


class LoopbackPool:
    """While `sold_out` is set, it takes orders and launches nothing. Those that stand are filled later."""

    def __init__(
        self,
        folder: Path,
        server: Nomad,
        name: str = "workers",
        memory: int = 1000,
        *,
        node_pool: str | None = None,
        beside: "LoopbackPool | None" = None,
    ) -> None:
        """With `node_pool`, its nodes join that Nomad node pool, and have this pool's name as their class.

        With `beside`, it shares that pool's program and policy folder.
        """
        self.name = name
        self.node_pool = node_pool or name
        self.node_class = name if node_pool else ""
        self._shared_folder: Path = beside._shared_folder if beside else folder
        self.program = self._shared_folder / "pool"
        self.policies = self._shared_folder / "policies"
        self.policy_file = self.policies / (f"{name}.hcl" if beside else "pool.hcl")
        self.ports = self._shared_folder / "ports"
        self.desired = 0
        self.sold_out = False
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
        if not beside:
            self.policies.mkdir(parents=True)
            self.ports.mkdir()
            self.program.write_text(_PROGRAM.format(python=PYTHON))
            self.program.chmod(0o755)
        (self.ports / name).write_text(str(self._listener.server_address[1]))

    def __enter__(self) -> Self:
        self._server.call("POST", f"/v1/node/pool/{self.node_pool}", {"Name": self.node_pool})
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

    def write_policy(
        self, most: int = 5, unneeded_for: str = "2s", timeout: str = "1m", least: int = 0, **fit: object
    ) -> None:
        """Further keywords are settings of the strategy `fit`, such as `priority=1`."""
        fit = {"node_memory": self._memory, "unneeded_for": unneeded_for, **fit}
        policy = _POLICY.format(
            name=self.name,
            least=least,
            most=most,
            fit="\n        ".join(f"{key} = {json.dumps(value)}" for key, value in fit.items()),
            program=self.program,
            ports=self.ports,
            timeout=timeout,
            node_pool=self.node_pool,
            node_class=self.node_class,
        )
        self.policy_file.write_text(policy)

    def nodes(self) -> list[dict[str, object]]:
        ours = (self.node_pool, self.node_class)
        return [
            node for node in self._server.get("/v1/nodes") if (node["NodePool"], node["NodeClass"]) == ours
        ]

    def resize(self, to: int) -> None:
        self._answer(f"resize {to}")

    def _answer(self, call: str) -> str:
        if failure := self.intercept(call, False):
            return failure
        verb, *arguments = call.split()
        with self._lock:
            if verb == "resize":
                if int(arguments[0]) < len(self.instances):
                    return f"{len(self.instances)} instances exist by now"
                self.desired = int(arguments[0])
            elif verb == "remove":
                for name in arguments:
                    self._machines.submit(self.instances.pop(name).close)
                    self.desired -= 1
            while len(self.instances) < self.desired and not self.sold_out:
                self._add()
            if verb != "status":
                self.writes.append(call)
            status = json.dumps(
                {"desired": self.desired, "instances": list(self.instances), "sold_out": self.sold_out}
            )
        return self.intercept(call, True) or status

    def _add(self) -> None:
        folder = self._folder / f"{self.name}-{next(self._numbers)}"
        client = Nomad(
            folder,
            join=self._server,
            memory=self._memory,
            node_pool=self.node_pool,
            node_class=self.node_class,
        )
        client.http.headers.update(self._server.http.headers)
        self.instances[client.name] = client
        self._machines.submit(client.start)
