"""What node pools ask of Nomad. They have connections of their own, so that no group waits behind them."""

import asyncio
import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.decide.pool.model import Allocation, Cluster, Node, Work
from sherpa_py.nomad import node_wire as wire
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.policy.model import JobKey
from sherpa_py.support.text import quoted

Guard = Callable[[], None]

CONNECTIONS = 2
RIGHTS = "a pool needs the rights in config/nomad-acl-pools.hcl"
_LIVE = 'ClientStatus != "complete" and ClientStatus != "failed" and ClientStatus != "lost"'


class _Token(Struct):
    Type: str = ""


class _Rule(Struct):
    Name: str
    Capabilities: list[str] | None = None


class _Rules(Struct):
    Namespaces: list[_Rule] | None = None


class _Policy(Struct):
    Name: str
    RulesJSON: _Rules | None = None


class _Agent(Struct):
    stats: dict[str, dict[str, str]] = {}


class NodeCalls(NomadCalls):
    """Nodes and jobs are read again only when their index has moved."""

    def __init__(self, settings: NomadSettings) -> None:
        super().__init__(dataclasses.replace(settings, namespaces=(ALL_NAMESPACES,)), CONNECTIONS)
        self._nodes: dict[str, tuple[int, Node]] = {}
        self._work: dict[JobKey, tuple[int, dict[str, Work]]] = {}

    async def cluster(self) -> Cluster:
        """The queue is read last. Work placed meanwhile is then missed twice, which orders too little for
        one evaluation, and never counted twice."""
        try:
            hidden, agent = await self.hidden(), await self._agents_node()
            nodes = await self._read_nodes()
            params = {"resources": "true", "task_states": "false", "filter": _LIVE}
            allocations = await self._pages("allocations", list[wire.Alloc], wire.Alloc.ours, params)
            work = await self._read_work(hidden)
        except NomadError as error:
            raise _explained(error) from None
        by_node: defaultdict[str, list[Allocation]] = defaultdict(list)
        for allocation in allocations:
            by_node[allocation.node].append(allocation)
        own_job = next((a.job for a in allocations if a.id == self.settings.allocation), None)
        own = frozenset((agent, *(a.node for a in allocations if a.job == own_job)))
        return Cluster(nodes, dict(by_node), work, own, hidden)

    async def _read_nodes(self) -> dict[str, Node]:
        async def fetch(node_id: str) -> None:
            with _unless(404):
                node, _ = await self._call("node", f"node/{quote(node_id, safe='')}", wire.Node)
                self._nodes[node_id] = node.ModifyIndex, node.ours()

        stubs = await self._pages("nodes", list[wire.NodeStub], lambda stub: stub)
        known = self._nodes
        self._nodes = {s.ID: known[s.ID] for s in stubs if s.ID in known and known[s.ID][0] == s.ModifyIndex}
        await _each(fetch, (stub.ID for stub in stubs if stub.ID not in self._nodes))
        return {node_id: node for node_id, (_, node) in self._nodes.items()}

    async def _read_work(self, hidden: str) -> dict[str, Work]:
        async def fetch(key: JobKey) -> None:
            # An ID such as `x/summary` can be read only by a route below it.
            with _unless(403, 404):
                job = (await self._of_job("job", key, wire.JobVersions, "versions")).Versions[0]
                self._work[key] = job.JobModifyIndex, job.ours()

        listed = []
        with _unless(*([403] if hidden else [])):
            listed = await self._pages("jobs", list[wire.JobStub], lambda stub: stub)
        stubs = {JobKey(s.Namespace, s.ID): s for s in listed if not s.Stop and s.Status != "dead"}
        self._work = {k: v for k, v in self._work.items() if k in stubs and v[0] == stubs[k].JobModifyIndex}
        await _each(fetch, (key for key in stubs if key not in self._work and key.job not in (".", "..")))
        found = {}
        for key, (index, groups) in self._work.items():
            # The queue of another version than the one listed is not known.
            queued = stubs[key].queued if index == stubs[key].JobModifyIndex else {}
            for name, work in groups.items():
                waits = name in queued and work.type in ("service", "batch")
                found[work.name] = replace(work, queued=min(queued[name], work.count)) if waits else work
        return found

    async def hidden(self) -> str:
        """Nomad leaves out what a token may not see, without a word. Only the token's rules can tell."""
        try:
            listed, _ = await self._call("policies", "acl/policies", list[_Policy])
        except NomadError as error:
            if "ACL support disabled" in str(error):
                return ""
            if error.status != 403:
                raise
            listed = []
        with _unless(403, 404, 500):  # a workload identity is no token
            if (await self._call("token", "acl/token/self", _Token))[0].Type == "management":
                return ""
        rights: dict[str, set[str]] = {"*": set()}
        for stub in listed:
            policy, _ = await self._call("policy", f"acl/policy/{quote(stub.Name, safe='')}", _Policy)
            for rule in (policy.RulesJSON or _Rules()).Namespaces or ():
                rights.setdefault(rule.Name, set()).update(rule.Capabilities or ())
        # The closest rule alone counts, so a narrower one can take away what "*" gives.
        for name, granted in rights.items():
            if "deny" in granted or not granted >= {"list-jobs", "read-job"}:
                return f"the token lacks list-jobs or read-job in the namespace {quoted(name)}"
        return ""

    async def _agents_node(self) -> str:
        with _unless(403):
            agent, _ = await self._call("agent", "agent/self", _Agent)
            return agent.stats.get("client", {}).get("node_id", "")
        return ""

    async def close_node(self, node: str, guard: Guard) -> None:
        await self._write(node, "eligibility", {"Eligibility": "ineligible"}, guard)

    async def drain(self, node: str, mark: str, deadline: float, system_jobs: bool, guard: Guard) -> None:
        spec = {"Deadline": int(deadline * 1e9), "IgnoreSystemJobs": not system_jobs}
        meta = {"drained_by": "sherpa", wire.DRAIN_MARK: mark}
        await self._write(node, "drain", {"DrainSpec": spec, "Meta": meta}, guard)

    async def end_drain(self, node: str, reopen: bool, guard: Guard) -> None:
        """Reopens a node that is not draining too."""
        await self._write(node, "drain", {"DrainSpec": None, "MarkEligible": reopen}, guard)

    async def purge(self, node: str, guard: Guard) -> None:
        await self._write(node, "purge", {}, guard)

    async def may_write_nodes(self) -> bool:
        """Asks for an eligibility that doesn't exist. Nomad checks the token first, then rejects that."""
        try:
            await self._write("00000000-0000-0000-0000-000000000000", "eligibility", {"Eligibility": "?"})
        except NomadError as error:
            if error.status is None:
                raise
            return error.status != 403
        return True

    async def _write(self, node: str, route: str, body: dict[str, Any], guard: Guard = lambda: None) -> None:
        try:
            await self._call(route, f"node/{quote(node, safe='')}/{route}", dict[str, Any], None, body, guard)
        except NomadError as error:
            raise _explained(error) from None


def _explained(error: NomadError) -> NomadError:
    return NomadError(f"Nomad answered 403; {RIGHTS}", 403) if error.status == 403 else error


@contextlib.contextmanager
def _unless(*statuses: int) -> Iterator[None]:
    try:
        yield
    except NomadError as error:
        if error.status not in statuses:
            raise


async def _each(fetch: Callable[[Any], Awaitable[None]], keys: Iterable[Any]) -> None:
    """Every connection is kept busy, and a failure leaves no call behind."""
    pending = list(keys)

    async def work() -> None:
        while pending:
            await fetch(pending.pop())

    for failure in await asyncio.gather(*(work() for _ in range(CONNECTIONS)), return_exceptions=True):
        if failure:
            raise failure
