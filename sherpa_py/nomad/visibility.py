"""Finds out how much of the cluster the token can see, and which node Sherpa reaches Nomad through."""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError
from sherpa_py.support.text import quoted

_ANY_OTHER = "sherpa-acl-check"  # a namespace that only a rule for "*" covers


class Visibility(Struct, frozen=True):
    namespaces: frozenset[str]  # those in which the token has any right
    hidden_namespace: str  # one that it can't read, if any
    agents_node: str | None  # empty if the agent is no client, and None if it is one that won't say which


class _OwnToken(Struct):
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


class _AgentStats(Struct):
    client: _ClientStats | None = None


class _AgentSelf(Struct):
    stats: _AgentStats


class VisibilityCalls(NomadCalls):
    async def visibility(self) -> Visibility:
        return Visibility(await self.namespaces(), await self._hidden_namespace(), await self._agents_node())

    async def namespaces(self) -> frozenset[str]:
        listed, _ = await self._call("namespaces", "namespaces", list[_Named])
        return frozenset(namespace.Name for namespace in listed)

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
        with ignoring(403, 404, 500):  # a workload identity is no token
            token, _ = await self._call("token", "acl/token/self", _OwnToken)
            if token.Type == "management":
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
        for namespace in sorted(await self.namespaces()):
            if not await self._may_read(namespace):
                return namespace
        return ""

    async def _may_read(self, namespace: str) -> bool:
        """Asks for lists that are empty, since no ID starts that way."""
        params = {"namespace": namespace, "prefix": "00000000-0000-0000-0000-000000000000"}
        with ignoring(403):
            for route in ("jobs", "allocations"):
                await self._call("rights_probe", route, list[Any], params)
            return True
        return False

    async def _agents_node(self) -> str | None:
        """Empty if the agent is no client, and None if it is one that won't say which."""
        try:
            agent, _ = await self._call("agent", "agent/self", _AgentSelf)
            return (agent.stats.client or _ClientStats()).node_id
        except NomadError as error:
            if not _is_refusal(error):
                raise
        with ignoring(403, 404, 500):  # it needs no token, but a proxy may not pass it on
            health, _ = await self._call("agent", "agent/health", _Health)
            if health.client is None:
                return ""
        return None


def _is_refusal(error: NomadError) -> bool:
    """On some routes, older servers take a workload identity for a malformed token, whatever its rights."""
    return error.status == 403 or "acl token lookup failed" in str(error)


def lacks_rights_in(namespace: str) -> str:
    return f"the token lacks list-jobs or read-job in the namespace {quoted(namespace)}"


@contextlib.contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Carries on if Nomad answers with one of these."""
    try:
        yield
    except NomadError as error:
        if error.status not in statuses:
            raise
