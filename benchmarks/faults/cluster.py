"""Sherpa servers that share a store, each behind wires of its own."""

import json
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import requests

from benchmarks.faults.wires import Step, Trap, Wire
from devcluster.consul import Consul
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa

PATIENCE = 120  # seconds after which scaling has not resumed


@dataclass(frozen=True)
class Replica:
    sherpa: Sherpa
    nomad: Wire
    consul: Wire  # without a Consul, the store is behind the wire to Nomad, and this is that wire

    def in_office(self) -> bool:
        """It holds the lock, has loaded the store, and serves the leader's routes."""
        try:
            return self.sherpa.leads() and self.sherpa.request("GET", "/v1/status", allow_redirects=False).ok
        except (requests.ConnectionError, requests.Timeout):
            return False

    def known_leader(self) -> str:
        return str(self.sherpa.get("/v1/system/leader")["LeaderClusterAddress"])


class Cluster:
    def __init__(
        self,
        stack: ExitStack,
        launch: Callable[[dict[str, str]], Sherpa],
        nomad: Nomad,
        consul: Consul | None,
        namespace: str = "default",
        consul_path: str = "sherpa/",
        stats_rate: float = 0,
    ) -> None:
        self.nomad = nomad
        self.consul = consul
        self.namespace = namespace
        self.consul_path = consul_path
        self.stats_rate = stats_rate
        self.replicas: list[Replica] = []
        # Before 2.0.1, Nomad checks a job's index and writes the job in two steps. No client can close
        # that gap, so scale calls and releases enter Nomad one at a time.
        self.job_writes = threading.Lock()
        self._stack = stack
        self._launch = launch
        self._trap: Trap | None = None

    def add(self, **env: str) -> Replica:
        def wire_to(url: str) -> Wire:
            return self._stack.enter_context(Wire(url, self.consul_path, lambda: self._trap, self.job_writes))

        nomad = wire_to(self.nomad.url)
        consul = wire_to(self.consul.url) if self.consul else nomad
        store = "CONSUL" if self.consul else "NOMAD"
        shared = {
            "NOMAD_ADDR": nomad.url,
            "NOMAD_NAMESPACE": self.namespace,
            "SHERPA_NOMAD_STATS_RATE": str(self.stats_rate),
            "CONSUL_HTTP_ADDR": consul.url,
            f"SHERPA_STORAGE_{store}_ENABLED": "true",
            f"SHERPA_STORAGE_{store}_PATH": self.consul_path,
        }
        self.replicas.append(Replica(self._launch(shared | env), nomad, consul))
        for wire in (nomad, consul):
            self._stack.callback(wire.mend)
        return self.replicas[-1]

    def leader(self, besides: Replica | None = None) -> Replica:
        others = [replica for replica in self.replicas if replica is not besides]
        return wait_until(lambda: next(filter(Replica.in_office, others), None), "a leader", every=0.05)

    def set_trap(self, step: Step, job: str) -> Trap:
        self._trap = trap = Trap(step, job)
        self._stack.callback(trap.drop)
        return trap

    def caught_by(self, trap: Trap, timeout: float = 90) -> Replica:
        step, job = trap.moment
        wire = wait_until(lambda: trap.wire, f"an action on {job} to reach {step}", timeout, every=0.02)
        return next(replica for replica in self.replicas if wire in (replica.nomad, replica.consul))

    def stored(self, prefix: str) -> dict[str, Any]:
        """Read from the agent itself, by the rest of each key."""
        if self.consul:
            return {key: json.loads(raw) for key, raw in self.consul.tree(self.consul_path + prefix).items()}
        area = self.consul_path + (
            "events/" if "events/" in prefix and "latest" not in prefix else "records/"
        )
        items: dict[str, str] = {}
        for stub in self.nomad.get("/v1/vars", prefix=area, namespace=self.namespace):
            reply = self.nomad.request("GET", f"/v1/var/{stub['Path']}", params={"namespace": self.namespace})
            if reply.status_code != 404:
                items |= reply.json()["Items"]
        return {k.removeprefix(prefix): json.loads(text) for k, text in items.items() if k.startswith(prefix)}

    def intents(self) -> dict[str, Any]:
        return self.stored("ext/intents/")

    def events(self) -> dict[str, Any]:
        return self.stored("state/events/")
