"""What each request needs of its caller's rights in Nomad.

That goes for every request under `--api-auth=nomad`, and otherwise for the reads of a stranger.
A route about one job or one namespace needs a right in that namespace. Any other needs it everywhere, unless
it is listed here, so a new route is closed until someone has thought about it.
"""

import uuid
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from aiohttp import web

from sherpa_py.kinds.dispatch.decide.spec import DISPATCH
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Parsed
from sherpa_py.model.pool_keys import POOLS
from sherpa_py.nomad.rights import Capability, Right
from sherpa_py.policy.confinement import namespaces_read
from sherpa_py.web import context
from sherpa_py.web.context import CALLER, ENGINE, SETTINGS, ReplyError

# Reads that hold nothing about jobs, or whose handlers show only what is in the caller's `sight`.
_FOR_ANY_TOKEN = {
    *("/v1/openapi.json", "/v1/system/info", "/v1/system/metrics"),
    *("/v1/sizes", "/v1/report", "/v1/events"),
    *("/v1/status", "/v1/policies", "/v1/scale/status", "/v1/scale/status/{id}", "/v1/audit", "/v1/metrics"),
    *("/", "/ui", "/ui/", "/ui/static/{name}", "/ui/events", "/ui/events/", "/ui/group"),
    *("/ui/sizes", "/ui/sizes/", "/ui/sizes/job"),
}
_FOR_MANAGEMENT = ("/debug/", "/v1/agent/")
_SCALE = "/v1/scale/"
ANY_OTHER = uuid.uuid4().hex  # a namespace that only a rule for "*" covers


class Sight(NamedTuple):
    """The namespaces that a caller may read."""

    namespaces: frozenset[str] = frozenset()
    everything: bool = False

    def covers(self, namespace: str) -> bool:
        return self.everything or namespace in self.namespaces


async def authorise(request: web.Request) -> None:
    resource = request.match_info.route.resource
    writing = not context.is_read(request)
    if not resource:
        return
    if not writing and resource.canonical in _FOR_ANY_TOKEN:
        return
    if resource.canonical.startswith(_FOR_MANAGEMENT):
        await _require_management(request)
        return
    await context.leading(request)  # only the leader knows the pools
    if "job" in request.match_info:
        namespace = context.job_key(request).namespace
        await require(request, [right_to(namespace, writing)])
        # Pauses and pins register no job, but a scale request must not get round Nomad's freeze.
        if resource.canonical.startswith(_SCALE) and namespace != POOLS:
            await require(request, [Right(Capability.SCALE_NOW, namespace)])
    elif "namespace" in request.match_info:
        await require(request, [right_to(context.namespace(request), writing)])
    elif await request[CALLER].lacks({right_to(name, writing) for name in _namespaces(request)}):
        needed = f"{right_to('', writing)} in every watched namespace"
        raise ReplyError(403, f"permission denied: this needs {needed}, and node rights if there are pools")


async def _require_management(request: web.Request) -> None:
    """Without `--api-auth=nomad` nobody can show such a token, so the right to read everything must do."""
    if not request.app[SETTINGS].nomad_acls:
        if not (await sight(request)).everything:
            raise ReplyError(403, "permission denied: this needs the right to read every watched namespace")
    elif not request[CALLER].identity.management:
        raise ReplyError(403, "permission denied: this needs a management token")


def right_to(namespace: str, writing: bool = False) -> Right:
    if namespace == POOLS:
        return Right(Capability.WRITE_NODES if writing else Capability.READ_NODES)
    return Right(Capability.SCALE_JOB if writing else Capability.READ_JOB, namespace)


async def require(request: web.Request, rights: Iterable[Right], why: str = "") -> None:
    """A stranger's write needs none of them: it is admitted only where the operator allows it."""
    has_token = request.app[SETTINGS].nomad_acls
    if CALLER not in request or not (has_token or context.is_read(request)):
        return
    if lacking := await request[CALLER].lacks(set(rights)):
        who = "the Nomad token" if has_token else "in Nomad, a caller without a token"
        raise ReplyError(403, f"permission denied: {who} lacks {_worded(request, lacking[0])}{why}")


def _worded(request: web.Request, right: Right) -> str:
    """A refusal names no namespace that the caller has not named."""
    if context.namespace_named(request) or right.namespace != context.namespace_meant(request):
        return str(right)
    return f"{right._replace(namespace='')} in the server's default namespace"


async def sight(request: web.Request) -> Sight:
    if CALLER not in request:
        return Sight(everything=True)
    rights = {name: right_to(name) for name in _namespaces(request)}
    lacking = set(await request[CALLER].lacks(set(rights.values())))
    return Sight(frozenset(name for name in rights if rights[name] not in lacking), not lacking)


async def listed(request: web.Request, namespace: str | None) -> Sight:
    """What a list covers: one namespace, which the caller must be able to read, or all that it can."""
    if namespace is None:
        return await sight(request)
    await require(request, [right_to(namespace)])
    return Sight(frozenset([namespace]))


def _namespaces(request: web.Request) -> set[str]:
    """Every one that this server could say something about, or act in."""
    engine = request.app[ENGINE]
    watched = engine.cache.nomad.settings.listed
    found = {
        *(ANY_OTHER if name == "*" else name for name in watched),
        *(k.namespace for k in engine.cache.jobs),
    }
    if term := engine.term:
        store = term.store
        for names in (term.reports, store.policies, store.latest, store.pauses, store.pins, store.audit):
            found.update(name[0] for name in names)
        found.update(name[0] for name in store.history)
        found |= term.events.noted.namespaces
    return found - {""}


def to_act_on(key: TargetKey) -> Iterator[Right]:
    """The rights that acting on this kind of target takes, beyond scaling."""
    if key.group == DISPATCH:
        yield Right(Capability.DISPATCH_JOB, key.namespace)


def borrowed(key: TargetKey, parsed: Parsed) -> Iterator[Right]:
    """The rights of Sherpa's token that a policy would use, beyond scaling in its own namespace.

    That covers an overflow job, which is always in the same one.
    """
    if parsed.resize:
        yield Right(Capability.SUBMIT_JOB, key.namespace)
    yield from to_act_on(key)
    spec = parsed.spec_as(GroupSpec)
    if not spec:
        return
    if spec.http:  # It opens a port of the job to whoever can reach a gateway.
        yield Right(Capability.SUBMIT_JOB, key.namespace)
    if spec.supersedes:
        yield Right(Capability.FAIL_DEPLOYMENT, key.namespace)
    for region in spec.regions.weights if spec.regions else ():
        yield Right(Capability.READ_JOB, key.namespace, region)
    yield from map(right_to, namespaces_read(spec).values())
