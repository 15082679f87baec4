"""Reading policies, and writing them with the API engine."""

from typing import Any

from aiohttp import web
from msgspec import Struct

from sherpa_py.compat.sherpa_0_4 import zeros
from sherpa_py.control import commands
from sherpa_py.core.term import Term
from sherpa_py.policy import parse
from sherpa_py.policy.dispatch import without_a_min
from sherpa_py.support import values
from sherpa_py.support.text import quoted
from sherpa_py.web import context, policy_warnings, rights
from sherpa_py.web.access import actor
from sherpa_py.web.context import NOT_FOUND, ReplyError, json_reply

routes = web.RouteTableDef()
JOB = "/v1/policy/{job:[^/]+}"
GROUP = "/v1/policy/{job:[^/]+}/{group:[^/]+}"


class WrittenPolicies(Struct):
    Warnings: list[str]


def _valid(term: Term, namespace: str, job: str | None = None) -> dict[str, dict[str, Any]]:
    """Returns the valid policies of a namespace, or of one job in it, by job and group."""
    found: dict[str, dict[str, Any]] = {}
    for key in sorted(key for key in term.reports if key.namespace == namespace and job in (None, key.job)):
        policy = term.reports[key].policy
        if policy.parsed.document:
            found.setdefault(key.job, {})[policy.written_for or key.group] = policy.parsed.document
    return found


@routes.get("/v1/policies")
async def list_policies(request: web.Request) -> web.Response:
    term = await context.leading(request)
    namespace = context.one_or_all(request)
    sight = await rights.listed(request, namespace)
    if namespace:
        return json_reply(_valid(term, namespace))
    names = sorted({key.namespace for key in term.reports if sight.covers(key.namespace)})
    by_namespace = {name: _valid(term, name) for name in names}
    return json_reply({name: policies for name, policies in by_namespace.items() if policies})


@routes.get(JOB)
@routes.get(GROUP)
async def read_policy(request: web.Request) -> web.Response:
    term = await context.leading(request)
    job = context.job_key(request)
    group = context.group_name(request)
    policies = _valid(term, job.namespace, job.job).get(job.job, {})
    found = policies.get(group) if group else policies
    if not found:
        raise ReplyError(404, NOT_FOUND)
    return json_reply(found)


async def _writable(request: web.Request) -> Term:
    term = await context.leading(request)
    if not request.app[context.ENGINE].settings.api_policies:
        text = "the API policy engine is off; edit the job's meta, or set --policy-engine-api-enabled"
        raise ReplyError(405, text, {"Allow": "GET"})
    return term


@routes.post(JOB)
@routes.post(GROUP)
async def write_policy(request: web.Request) -> web.Response:
    term = await _writable(request)
    job = context.job_key(request)
    group = context.group_name(request)
    wants_warnings = context.read("warnings", request.query.get("warnings", False), values.boolean)
    document = await context.json_body(request, unreadable=422)
    by_group = document if isinstance(document, dict) and not group else {group: document}
    for name, one in by_group.items():
        context.check_size(one, f"the policy of {quoted(name)}")
    document = zeros.from_client(document, group, request.headers.get("User-Agent", ""))
    known = request.app[context.ENGINE].cache.job(job)
    if known and known.can_be_dispatched:
        document = _for_dispatching(document, group)
    try:
        policies = parse.from_request(document, group)
    except ValueError as error:
        raise ReplyError(422, str(error)) from None
    for name, parsed in policies.items():
        context.checked_name(name, "group name")
        borrowed = rights.borrowed(term.meant_by(job.group(name)), parsed)
        await rights.require(request, borrowed, ", which this policy uses")
    await commands.write_policies(term, job, policies, actor(request))
    if not wants_warnings:
        return web.Response(status=201)  # Sherpa 0.4.2's reply has no body.
    return json_reply(WrittenPolicies(await policy_warnings.of_written(request, term, job, policies)), 201)


def _for_dispatching(document: Any, group: str | None) -> Any:
    if group or not isinstance(document, dict):
        return without_a_min(document)
    return {name: without_a_min(policy) for name, policy in document.items()}


@routes.delete(JOB)
@routes.delete(GROUP)
async def delete_policy(request: web.Request) -> web.Response:
    term = await _writable(request)
    job = context.job_key(request)
    group = context.group_name(request)
    await commands.delete_policies(term, job, group, actor(request))
    return web.Response(status=204)
