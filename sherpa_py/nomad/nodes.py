"""What node pools ask of Nomad. They have connections of their own, so that no group waits behind them."""

import asyncio
import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote

import structlog
from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.model.keys import JobKey
from sherpa_py.model.nodes import Cluster, Node, NodeAllocation, Work
from sherpa_py.nomad import node_wire as wire
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.support.text import quoted

log = structlog.get_logger()

Guard = Callable[[], None]

CONNECTIONS = 2
RIGHTS = "a pool needs the rights in config/nomad-acl-pools.hcl"
_OWN_NODE_UNKNOWN = "the token has no agent read, so any node could be the one that Sherpa talks to"
_NAMESPACE_HIDDEN = "the token lacks list-jobs or read-job in a namespace, which `sherpa doctor` names"
_ANY_OTHER = "sherpa-acl-check"  # a namespace that only a rule for "*" covers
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


class _Named(Struct):
    Name: str


class _Health(Struct):
    client: dict[str, object] | None = None


class _ClientStats(Struct):
    node_id: str = ""


class _Stats(Struct):
    client: _ClientStats | None = None


class _Agent(Struct):
    stats: _Stats


class NodeCalls(NomadCalls):
    """Nodes and jobs are read again only when their index has moved."""

    def __init__(self, settings: NomadSettings) -> None:
        super().__init__(dataclasses.replace(settings, namespaces=(ALL_NAMESPACES,)), CONNECTIONS)
        self._nodes: dict[str, tuple[int, Node]] = {}
        self._work: dict[JobKey, tuple[int, dict[str, Work]]] = {}
        self._logged_namespace = ""

    async def cluster(self) -> Cluster:
        """The queue is read last. Work placed meanwhile is then missed twice, which orders too little for
        one evaluation, and never counted twice."""
        try:
            namespace, agent = await self._hidden_namespace(), await self._agents_node()
            hidden = _NAMESPACE_HIDDEN if namespace else ""
            nodes = await self._read_nodes()
            params = {"resources": "true", "task_states": "false", "filter": _LIVE}
            allocations = await self._pages("allocations", list[wire.Alloc], wire.Alloc.ours, params)
            work = await self._read_work(hidden, allocations)
        except NomadError as error:
            raise _explained(error) from None
        by_node: defaultdict[str, list[NodeAllocation]] = defaultdict(list)
        for allocation in allocations:
            by_node[allocation.node].append(allocation)
        own_job = next((a.job for a in allocations if a.id == self.settings.allocation), None)
        own = frozenset((agent or "", *(a.node for a in allocations if a.job == own_job)))
        # A task's socket leads to the agent of its own node.
        if agent is None and not (own_job and self.settings.endpoint.socket):
            hidden = hidden or _OWN_NODE_UNKNOWN
        if namespace and namespace != self._logged_namespace:
            log.warning("no pool removes a node", cause=lacks_rights_in(namespace))
        self._logged_namespace = namespace
        return Cluster(nodes, dict(by_node), work, own, hidden, namespace)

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

    async def _read_work(self, hidden: str, allocations: list[NodeAllocation]) -> dict[str, Work]:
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
        placed = Counter((a.work, a.version) for a in allocations if a.wanted and not a.disconnected)
        found = {}
        for key, (index, groups) in self._work.items():
            # The queue of another version than the one listed is not known.
            queued = stubs[key].queued if index == stubs[key].JobModifyIndex else {}
            if queued and stubs[key].may_queue_what_is_done:
                placed.update(await self._completed(key))
            for name, work in groups.items():
                found[work.name] = work
                if name in queued and work.type in ("service", "batch"):
                    # While one group waits, Nomad does not bring its siblings' figures up to date.
                    missing = max(work.count - placed[work.name, work.version], 0)
                    found[work.name] = replace(work, queued=min(queued[name], missing))
        return found

    async def _completed(self, key: JobKey) -> list[tuple[str, int]]:
        """The group and version of each allocation of a batch that ran to its end."""
        with _unless(403, 404):
            stubs = await self._of_job("job_allocations", key, list[wire.Alloc], "allocations")
            done = (stub.ours() for stub in stubs if stub.ClientStatus == "complete")
            return [(a.work, a.version) for a in done if a.wanted]
        return []

    async def _hidden_namespace(self) -> str:
        """One that the token can't read, if any. Nomad omits those in silence, so only its rules tell."""
        try:
            listed, _ = await self._call("policies", "acl/policies", list[_Policy])
        except NomadError as error:
            if "ACL support disabled" in str(error):
                return ""
            if _is_refusal(error):
                return await self._hidden_by_trial()
            raise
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
                return name
        return ""

    async def _hidden_by_trial(self) -> str:
        """Before Nomad 1.11 a workload identity can't read its own rules, so its rights are tried instead.

        That finds every gap but a namespace that a rule denies outright, which is not even listed.
        """
        if not await self._may_read(_ANY_OTHER):
            return "*"
        namespaces, _ = await self._call("namespaces", "namespaces", list[_Named])
        for namespace in namespaces:
            if not await self._may_read(namespace.Name):
                return namespace.Name
        return ""

    async def _may_read(self, namespace: str) -> bool:
        """Asks for lists that are empty, since no ID starts that way."""
        params = {"namespace": namespace, "prefix": "00000000-0000-0000-0000-000000000000"}
        with _unless(403):
            for route in ("jobs", "allocations"):
                await self._call("rights_probe", route, list[Any], params)
            return True
        return False

    async def _agents_node(self) -> str | None:
        """Empty if the agent is no client, and None if it is one that won't say which."""
        try:
            agent, _ = await self._call("agent", "agent/self", _Agent)
            return (agent.stats.client or _ClientStats()).node_id
        except NomadError as error:
            if not _is_refusal(error):
                raise
        with _unless(403, 404, 500):  # it needs no token, but a proxy may not pass it on
            health, _ = await self._call("agent", "agent/health", _Health)
            if health.client is None:
                return ""
        return None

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


def _is_refusal(error: NomadError) -> bool:
    """On some routes, older servers take a workload identity for a malformed token, whatever its rights."""
    return error.status == 403 or "acl token lookup failed" in str(error)


def lacks_rights_in(namespace: str) -> str:
    return f"the token lacks list-jobs or read-job in the namespace {quoted(namespace)}"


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
