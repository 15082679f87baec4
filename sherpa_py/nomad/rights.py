"""What another's token may do, as Nomad itself judges it.

Nomad has no route that lists a token's rights, and working them out from its policies would mean copying
its rules for globs, roles and workload identities. So each right is tried, with a request that Nomad rejects
for another cause just after the ACL check, and that changes nothing. Only the reply that is expected there
counts as a yes, since a proxy has 400s and 404s of its own.
"""

import base64
from dataclasses import replace
from datetime import datetime
from enum import StrEnum
from math import inf
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from sherpa_py.nomad import dispatching, resizing
from sherpa_py.nomad.client import AsyncClient
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.support.text import quoted

T = TypeVar("T")
TOKEN_HEADER = "X-Nomad-Token"
CONNECTIONS = 4  # of its own, so that callers can't hold up scaling
TIMEOUT = 5
_NO_ID = "00000000-0000-0000-0000-000000000000"
_NO_JOB, _NO_NODE = "job/sherpa-acl-check", f"node/{_NO_ID}"


class Capability(StrEnum):
    READ_JOB = "read-job"
    SCALE_JOB = "scale-job"
    SCALE_NOW = "the right to scale despite reject_job_registration"
    SUBMIT_JOB = "submit-job"
    DISPATCH_JOB = "dispatch-job"
    FAIL_DEPLOYMENT = "fail-deployment"
    READ_NODES = 'node { policy = "read" }'
    WRITE_NODES = 'node { policy = "write" }'


class Right(NamedTuple):
    capability: Capability
    namespace: str = ""
    region: str = ""

    def __str__(self) -> str:
        places = (("namespace", self.namespace), ("region", self.region))
        return self.capability + "".join(f" in the {kind} {quoted(name)}" for kind, name in places if name)


class Identity(Struct, frozen=True):
    name: str
    management: bool = False
    expires: float = inf


class _Probe(NamedTuple):
    path: str
    body: object  # None for a GET
    passed: str  # Nomad's words once the ACL check has passed
    passed_with_403: str | None = None  # its words if it then refuses for a cause other than the token


_PROBES = {
    Capability.READ_JOB: _Probe(_NO_JOB, None, "job not found"),
    Capability.SCALE_JOB: _Probe(
        f"{_NO_JOB}/scale", {}, "missing task group name", "disabled by the scheduler configuration"
    ),
    Capability.SCALE_NOW: _Probe(f"{_NO_JOB}/scale", {}, "missing task group name"),
    Capability.SUBMIT_JOB: _Probe(resizing.PROBE_PATH, resizing.PROBE_BODY, resizing.PROBE_PASSED),
    Capability.DISPATCH_JOB: _Probe(dispatching.PROBE_PATH, {}, dispatching.PROBE_PASSED),
    Capability.READ_NODES: _Probe(_NO_NODE, None, "node not found"),
    Capability.WRITE_NODES: _Probe(f"{_NO_NODE}/eligibility", {}, "invalid scheduling eligibility"),
}


class _Token(Struct):
    AccessorID: str
    Name: str
    Type: str
    ExpirationTime: datetime | None = None


class _Claims(Struct):
    nomad_namespace: str
    nomad_job_id: str
    exp: float = inf


class _Deployment(Struct):
    ID: str
    Status: str


class NomadRights:
    """Its methods raise NomadError when Nomad gives no verdict."""

    def __init__(self, settings: NomadSettings) -> None:
        headers = {name: value for name, value in settings.endpoint.headers.items() if name != TOKEN_HEADER}
        self._endpoint = replace(settings.endpoint, headers=headers)
        self._client = AsyncClient(replace(settings, endpoint=self._endpoint), CONNECTIONS)

    async def close(self) -> None:
        await self._client.close()

    async def identify(self, token: str) -> Identity | None:
        """None for a token that is malformed, unknown or has expired."""
        status, text = await self._ask(token, "acl/token/self", {})
        if status == 500 and await self._judges_tokens():
            # Nomad answers a malformed token with a 500. It may also have recovered just now, so ask again.
            status, text = await self._ask(token, "acl/token/self", {})
            if status == 500:
                return None
        if status in (401, 403) or "token expired" in text[:100]:
            return None
        if status == 404 and "ACL token not found" in text:
            return _workload(token)
        found = self._read(token, status, text, _Token)
        if found.AccessorID == "acls-disabled":
            raise NomadError("its ACLs are off, so any token would pass; turn them on, or drop --api-auth")
        if found.AccessorID == "anonymous":
            return None  # the token was lost on the way
        expires = found.ExpirationTime.timestamp() if found.ExpirationTime else inf
        return Identity(
            f"{found.Name[:100]} ({found.AccessorID})".strip(), found.Type == "management", expires
        )

    async def _judges_tokens(self) -> bool:
        """Whether Nomad works well enough to refuse a token that is well formed and nobody's."""
        status, _ = await self._ask(_NO_ID, "acl/token/self", {})
        return status == 403

    async def allows(self, token: str, right: Right) -> bool:
        """An empty token is Nomad's anonymous one."""
        query = {"namespace": right.namespace, "region": right.region}
        if not (probe := _PROBES.get(right.capability) or await self._failing(token, query)):
            return False
        status, text = await self._ask(token, probe.path, query, probe.body)
        if status in (401, 403):
            return bool(probe.passed_with_403 and probe.passed_with_403 in text)
        if probe.passed not in text:
            self._read(token, status, text, dict)
        return True

    async def _failing(self, token: str, query: dict[str, str]) -> _Probe | None:
        """Nomad looks for the deployment before it checks this right. One that has ended can't be harmed."""
        ended = ("successful", "failed", "cancelled")
        wanted = {**query, "per_page": "1", "filter": " or ".join(f'Status == "{word}"' for word in ended)}
        status, text = await self._ask(token, "deployments", wanted)
        if status in (401, 403):
            return None
        for deployment in self._read(token, status, text, list[_Deployment]):
            if deployment.Status in ended:
                return _Probe(f"deployment/fail/{deployment.ID}", {}, "terminal deployment")
        raise NomadError("it can vouch for fail-deployment only once a deployment in the namespace has ended")

    async def _ask(self, token: str, path: str, query: dict[str, str], body: Any = None) -> tuple[int, str]:
        query = {name: value for name, value in query.items() if value}
        method = "GET" if body is None else "POST"
        try:
            reply = await self._client.call(
                method, path, TIMEOUT, query, json=body, headers={TOKEN_HEADER: token}
            )
        except NomadError as error:
            raise NomadError(_without(token, str(error))) from None
        return reply.status, reply.text

    def _read(self, token: str, status: int, text: str, shape: type[T]) -> T:
        if status != 200:
            raise NomadError(f"it answered {status}: {self._endpoint.scrub(_without(token, text))}")
        try:
            return msgspec.json.decode(text, type=shape)
        except msgspec.DecodeError:
            raise NomadError("the reply is not Nomad's") from None


def _without(token: str, text: str) -> str:
    return text.replace(token, "<hidden>") if token else text


def _workload(token: str) -> Identity | None:
    """Nomad has accepted its signature, and has no record of it."""
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(f"{token.split('.')[1]}=="), type=_Claims)
    except (IndexError, ValueError, msgspec.DecodeError):
        return None
    return Identity(f"the job {quoted(claims.nomad_job_id)} in {claims.nomad_namespace}", expires=claims.exp)
