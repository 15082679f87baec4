"""The whole engine in virtual time, on a fake Nomad and a store in memory."""

import asyncio
import contextlib

import msgspec

from devcluster.jobs import group, job, policy
from sherpa_py.control.assembly import assemble
from sherpa_py.kinds.settings import EngineSettings
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.readings import Unknown
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.store.backend import ClusterMember, Private
from sherpa_py.store.local import MemoryStore
from sherpa_py.support.clock import SteadyClock
from sherpa_py.web.operating import explanation
from tests.support.fake_nomad import FakeNomad

EPOCH = 1_800_000_000  # Friday 15 January 2027, 08:00 UTC
WEB = TargetKey("default", "shop", "web")
THRESHOLDS = {
    f"scale_{direction}_{resource}_percentage_threshold": percent
    for direction, percent in (("out", 70), ("in", 30))
    for resource in ("cpu", "memory")
}


def standard(**keys):
    """Min 1, max 5, step 1; out above 70% and in below 30%, for CPU and memory."""
    return policy(**{"min_count": 1, "max_count": 5, **THRESHOLDS, **keys})


class Notes:
    dropped = 0

    def __init__(self):
        self.sent = []

    def send(self, kind, sentence, key=None, reason=None):
        self.sent.append((kind, reason, sentence))

    async def run(self):
        await asyncio.Event().wait()


class Queries(dict):
    async def read(self, signal):
        return self.get(signal.query, Unknown("the query's result is empty", empty=True))


class World:
    def __init__(self, logs):
        self.logs = logs
        self.epoch = EPOCH
        self.jump = 0  # of the server's time of day
        self.nomad = FakeNomad(self.now)
        self.lease, self.store = (
            Private(ClusterMember("id", "127.0.0.1:8000", "http://127.0.0.1:8000")),
            MemoryStore(),
        )
        self.notes, self.queries = Notes(), Queries()
        self.engine = self._running = self.regions = None
        self.clients = None  # the calls and the feeds, if they are not `nomad`
        self.more = {}  # further arguments of `assemble`

    def now(self):
        return self.epoch + asyncio.get_running_loop().time()

    def shop(self, count, meta=None, **more):
        return self.nomad.run(job("shop", group("web", count, meta or standard(), **more)))

    async def start(self, **settings):
        now = SteadyClock(lambda: self.now() + self.jump, self.now)
        services = (
            *(self.clients or (self.nomad, self.nomad)),
            self.lease,
            self.store,
            {"prometheus": self.queries},
            None,
            self.notes,
        )
        self.engine = assemble(
            EngineSettings(**settings), *services, Telemetry(), now, regions=self.regions, **self.more
        )
        self._running = asyncio.create_task(self.engine.run())
        await asyncio.sleep(0.5)

    async def stop(self):
        if self._running:
            self._running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._running
            self._running = None

    async def run_for(self, seconds, **settings):
        if not self._running:
            await self.start(**settings)
        await asyncio.sleep(seconds)

    @property
    def term(self):
        return self.engine.term

    def reason(self, key=WEB):
        return self.term.report(key).reason

    def sentence(self, key=WEB):
        return self.term.report(key).summary

    def findings(self, key=WEB):
        return {finding.kind: finding.sentence for finding in self.term.report(key).findings}

    def explain(self, key=WEB):
        return msgspec.to_builtins(explanation(self.term, key))

    def watch_writes(self, monkeypatch):
        """Returns a list that gathers the keys written from now on, but for the history's journal."""
        keys = []
        write = self.store.write

        async def watched(changes):
            keys.extend(key for key in changes if not key.startswith("ext/journal/"))
            await write(changes)

        monkeypatch.setattr(self.store, "write", watched)
        return keys

    def problems(self):
        return list(self.term.overview().problems)

    def series(self):
        families = self.engine.registry.collect()
        return [sample for family in families for sample in family.samples]

    def said(self, text):
        return [line for line in self.logs if text in line["event"]]
