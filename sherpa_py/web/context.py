"""What handlers share: the engine, the request's parts, and replies."""

import asyncio
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from sherpa_py.control.commands import RefusedError
from sherpa_py.control.leadership import Engine
from sherpa_py.core.term import Term
from sherpa_py.kinds.listed import own_namespaces
from sherpa_py.model.keys import EVERYTHING, JobKey, TargetKey, whole_namespace
from sherpa_py.support import values
from sherpa_py.support.renewal import Secret
from sherpa_py.support.since import seconds_back
from sherpa_py.support.text import printable, quoted
from sherpa_py.web.callers import Caller

T = TypeVar("T")
JOB = "/{job:[^/]+}"
GROUP = "/{job:[^/]+}/{group:[^/]+}"
NAMESPACE = "/v1/namespace/{namespace:[^/]+}"
LARGEST_BODY = 2**20
LARGEST_VALUE = 2**16  # of anything that we store, well inside Consul's limit
LONGEST_NAME = 512
BODY_TIMEOUT = 10
NOT_FOUND = "404 page not found"


@dataclass(frozen=True)
class WebSettings:
    advertise: str
    token: Secret | None = field(default=None, repr=False)
    anonymous_writes: bool = False
    open_reads: bool = False
    ui: bool = False
    debug: bool = False
    nomad_acls: bool = False
    strangers_tls: ssl.SSLContext | None = None  # for Nomad, without Sherpa's client certificate


ENGINE = web.AppKey("engine", Engine)
SETTINGS = web.AppKey("settings", WebSettings)
# Only a request whose rights are Nomad's to judge has one. Any other that is admitted may read everything.
CALLER = web.RequestKey("caller", Caller)
_JOB = web.RequestKey("job", JobKey)


class ReplyError(RefusedError):
    """Ends a request with a line of plain text."""

    def response(self) -> web.Response:
        return web.Response(status=self.status, text=f"{printable(str(self))}\n", headers=self.headers)


class UnwatchedError(ReplyError):
    """The request names a namespace that this server doesn't watch."""


def is_read(request: web.Request) -> bool:
    return request.method in ("GET", "HEAD")


def json_reply(document: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=msgspec.json.encode(document), content_type="application/json")


async def leading(request: web.Request) -> Term:
    """Returns the leader's term. On a standby, the request is sent on to the leader instead."""
    engine = request.app[ENGINE]
    another_leads = engine.lease.leader and not engine.lease.leads()
    if not engine.term and not another_leads:
        await engine.await_term(1)  # an election may be about to end
    if engine.term:
        return engine.term
    if engine.unfit_store:
        raise ReplyError(503, f"no cluster leader found: {engine.unfit_store}")
    leader = engine.lease.leader
    if not leader or engine.lease.leads():
        raise ReplyError(503, "no cluster leader found")
    if not leader.AdvertiseAddr:
        raise ReplyError(503, "another autoscaler holds the lock, and this one stands by; ask that one")
    if leader.AdvertiseAddr == request.app[SETTINGS].advertise:
        raise ReplyError(503, "no cluster leader found: the lock's holder advertises this server's address")
    location = printable(leader.AdvertiseAddr.rstrip("/")) + request.rel_url.raw_path_qs
    raise ReplyError(307, "the leader is another server", {"Location": location})


def namespace_named(request: web.Request) -> str | None:
    """Returns the namespace in the route, or else in the query."""
    return request.match_info.get("namespace") or request.query.get("namespace")


def namespace_meant(request: web.Request) -> str:
    """Returns the request's namespace, or else the server's default. It may be neither valid nor watched."""
    return namespace_named(request) or request.app[ENGINE].cache.nomad.settings.home


def namespace(request: web.Request) -> str:
    """Returns the one namespace that a request is about. Raises ReplyError unless it is watched."""
    settings = request.app[ENGINE].cache.nomad.settings
    name = checked_name(namespace_meant(request), "namespace")
    if name == "*":
        raise ReplyError(400, "this route takes one namespace, not *")
    is_watched = settings.watches(name) and not name.startswith("@")
    if is_watched or name in own_namespaces():
        return name
    if CALLER in request:
        raise UnwatchedError(400, f"this server does not watch the namespace {quoted(name)}")
    noun = "namespaces" if len(settings.namespaces) > 1 else "namespace"
    watched = ", ".join(map(quoted, settings.namespaces))
    raise UnwatchedError(400, f"this server watches the {noun} {watched}, not {quoted(name)}")


def one_or_all(request: web.Request, by_default: str = "") -> str | None:
    """Returns the namespace of a list, or None for `*`."""
    asked = request.query.get("namespace") or by_default
    return None if asked == "*" else namespace(request)


def checked_name(name: str, what: str) -> str:
    unusable = any(c == "\0" or "\ud800" <= c <= "\udfff" for c in name[:LONGEST_NAME])
    if not 0 < len(name) <= LONGEST_NAME or unusable:
        raise ReplyError(400, f"the {what} must be 1 to {LONGEST_NAME} characters of UTF-8, without NUL")
    return name


def job_key(request: web.Request, name: str | None = None) -> JobKey:
    """Returns the job that the route or `name` stands for. That is settled once for a request."""
    if _JOB not in request:
        request[_JOB] = _find_job(request, name or request.match_info.get("job", ""))
    return request[_JOB]


def _find_job(request: web.Request, name: str) -> JobKey:
    """With no namespace given, a name that no job has may be another kind's, such as a pool's."""
    key = JobKey(namespace(request), checked_name(name, "job ID"))
    term = request.app[ENGINE].term
    if not term or request.query.get("namespace"):
        return key
    candidates = [key, *(JobKey(own, key.job) for own in own_namespaces())]
    return next(filter(term.keys, candidates), key)


def group_name(request: web.Request) -> str | None:
    name = request.match_info.get("group")
    return checked_name(name, "group name") if name else None


def group_key(request: web.Request) -> TargetKey:
    """Returns the route's target. What the route leaves out stands for every group, or every job."""
    if "namespace" in request.match_info:
        return whole_namespace(namespace(request))
    if "job" not in request.match_info:
        return EVERYTHING  # whatever `?namespace=` says
    key = job_key(request).group(group_name(request) or "")
    term = request.app[ENGINE].term
    return term.meant_by(key) if term else key


def read(name: str, raw: object, reader: Callable[[Any], T]) -> T:
    """Reads a parameter or a field, and refuses the request if it is not valid."""
    try:
        return reader(raw)
    except ValueError as error:
        raise ReplyError(400, f"{name} is {quoted(raw)}; {error}") from None


def since(request: web.Request, now: float) -> float | None:
    """Returns the time from which the request asks for events or history, if it names one."""
    raw = request.query.get("since")
    return now - read("since", raw, lambda typed: seconds_back(typed, now)) if raw else None


async def json_body(request: web.Request, unreadable: int = 400) -> Any:
    """Reads the body as JSON, whatever the content type says. Returns None for an empty one."""
    too_large = ReplyError(413, "the request body is over 1 MiB")
    if (request.content_length or 0) > LARGEST_BODY:
        raise too_large
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            raw = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise ReplyError(408, "the request body did not arrive in time") from None
    except (web.RequestPayloadError, ConnectionError):
        raise ReplyError(400, "the request body can't be decoded") from None
    try:
        return values.json_document(raw) if raw.strip() else None
    except ValueError as error:
        raise ReplyError(unreadable, str(error)) from None


async def json_fields(request: web.Request) -> dict[str, Any]:
    """Reads the body as an optional JSON object, and returns it with its field names in lower case."""
    document = await json_body(request)
    if not isinstance(document, dict | None):
        raise ReplyError(400, "the request body must be a JSON object")
    return values.folded(document or {})


def check_size(document: object, what: str) -> None:
    if len(msgspec.json.encode(document)) > LARGEST_VALUE:
        raise ReplyError(413, f"{what} is over 64 KiB, which is more than can be stored")
