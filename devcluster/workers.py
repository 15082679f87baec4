"""The example worker of `config/`, its queue, and a demand to scale it by."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any

from devcluster.jobs import PYTHON, Spec, group, policy, task
from devcluster.prometheus import no_target_is_down
from devcluster.proxy import Reply, Request, Server

WORKER = Path(__file__).resolve().parent.parent / "config" / "drain-worker.py"
DRAIN_PORT = [{"DynamicPorts": [{"Label": "drain"}]}]


class Queue:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._numbers = count()
        for name in ("new", "working", "done"):
            (folder / name).mkdir(parents=True)

    def add(self, *lengths: float) -> None:
        for seconds in lengths:
            (self.folder / "next").write_text(str(seconds))
            (self.folder / "next").replace(self.folder / "new" / f"{next(self._numbers):06}")

    def add_open_ended(self, number: int) -> None:
        """Jobs that last until `finish`: each is a pipe, from which the worker waits to read its length."""
        for _ in range(number):
            os.mkfifo(self.folder / "new" / f"{next(self._numbers):06}")

    def finish(self, holder: str) -> None:
        (job,) = (self.folder / "working").glob(f"*.{holder}")
        job.write_text("0")

    def holders(self, state: str = "working") -> list[str]:
        """For each job that is `working` or `done`, the ID of the allocation that took it."""
        return [job.suffix[1:] for job in (self.folder / state).iterdir()]

    def workers(self, size: int, meta: dict[str, str] | None, **more: Any) -> Spec:
        worker = task(PYTHON, "-IS", WORKER) | {"Env": {"QUEUE_DIR": str(self.folder)}}
        return group("web", size, meta, [worker], Networks=DRAIN_PORT, **more)


class Demand(Server):
    """Stands in for Prometheus. A query is a group's name, and its value the allocations that it needs."""

    def __init__(self, **needs: float) -> None:
        super().__init__(self._query)
        self.needs = needs
        self.env = {"SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR": self.url}

    def _query(self, request: Request) -> Reply:
        if reply := no_target_is_down(request):
            return reply
        name = request.target.partition("query=")[2].partition("&")[0]
        data = {"resultType": "scalar", "result": [0, str(self.needs.get(name, "NaN"))]}
        return Reply(body=json.dumps({"status": "success", "data": data}).encode())


def following(query: str = "web", **keys: object) -> dict[str, str]:
    """Meta for a policy that follows a `Demand` without delay. A rise overshoots by the usual headroom."""
    quick = {"min_count": 1, "warmup": 0, "scale_in_delay": 1}
    return policy(target_query=query, target_query_value=1, **quick | keys)
