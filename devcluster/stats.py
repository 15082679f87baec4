"""A proxy for Nomad that sets what allocations report as their CPU use."""

import json
import re
from dataclasses import replace

from devcluster.proxy import Proxy, Reply, Request

_STATS = re.compile(r"/v1/client/allocation/([^/]+)/stats")


class CpuReadings(Proxy):
    """Exact on a busy machine, and at once, whereas a new raw_exec task reads 0% for about 10 s.

    The rest of each sample is Nomad's own. Tasks must reserve the usual 100 MHz, so that a percent is a MHz.
    """

    def __init__(self, upstream: str, percent: float) -> None:
        super().__init__(upstream)
        self.answer = self._rewrite
        self.percent = percent
        self.exceptions: dict[str, float | None] = {}  # by allocation; None is silence
        self.env = {"NOMAD_ADDR": self.url}

    def _rewrite(self, request: Request) -> Reply | None:
        if not (asked := _STATS.fullmatch(request.path)):
            return self.forward(request)
        percent = self.exceptions.get(asked[1], self.percent)
        if percent is None:
            return Reply(404, b"No path to node")
        reply = self.forward(request)
        if not reply or reply.status != 200 or not isinstance(reply.body, bytes):
            return reply
        stats = json.loads(reply.body)
        for task in (stats.get("Tasks") or {}).values():
            task["ResourceUsage"]["CpuStats"]["TotalTicks"] = percent
        return replace(reply, body=json.dumps(stats).encode())
