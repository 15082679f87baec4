"""Advice on tasks' sizes, and applying it."""

from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from sherpa_py.control import resize_requests
from sherpa_py.kinds.size.decide.documents import Resized, SizeList, TaskChange
from sherpa_py.kinds.size.decide.rows import Prices
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.rights import Capability, Right
from sherpa_py.support import values
from sherpa_py.support.text import did_you_mean, quoted
from sherpa_py.web import context, rights
from sherpa_py.web.access import actor
from sherpa_py.web.context import ENGINE, JOB, ReplyError, json_reply

routes = web.RouteTableDef()


async def listing(request: web.Request, job: JobKey | None = None) -> SizeList:
    """The sizes of one job, or of all that the caller may read. Raises RefusedError."""
    term = await context.leading(request)
    sizes = resize_requests.sizes_of(term)
    prices = _prices(request)
    if job:
        await rights.require(request, [rights.right_to(job.namespace)])
        return await sizes.listing.of_job(resize_requests.sized_job(term, job), prices)
    sight = await rights.listed(request, context.one_or_all(request, "*"))
    return await sizes.listing.of_namespaces(sight.covers, prices)


def _prices(request: web.Request) -> Prices:
    """Those of the request, or else the server's."""
    settings = request.app[ENGINE].settings

    def price(name: str, by_default: float | None) -> float | None:
        raw = request.query.get(name)
        return context.read(name, raw, values.price) if raw else by_default

    return Prices(price("cpu_price", settings.cpu_price), price("memory_price", settings.memory_price))


@routes.get("/v1/sizes")
async def of_every_job(request: web.Request) -> web.Response:
    return json_reply(await listing(request))


@routes.get(f"/v1/sizes{JOB}")
async def of_one_job(request: web.Request) -> web.Response:
    await context.leading(request)
    return json_reply(await listing(request, context.job_key(request)))


@routes.post(f"/v1/sizes{JOB}/plan")
async def plan(request: web.Request) -> web.Response:
    term = await context.leading(request)
    job = await _job_to_resize(request)
    fields = await _fields(request, "Provisional")
    return json_reply(await resize_requests.plan(term, job, _is_provisional(fields)))


@routes.post(f"/v1/sizes{JOB}/apply")
async def apply(request: web.Request) -> web.Response:
    term = await context.leading(request)
    job = await _job_to_resize(request)
    fields = await _fields(request, "JobModifyIndex", "Changes", "Provisional", "Reason")
    if "jobmodifyindex" not in fields:
        raise ReplyError(400, "JobModifyIndex is missing; send the one that the plan gave")
    index = context.read("JobModifyIndex", fields["jobmodifyindex"], partial(_as, int))
    changes = context.read("Changes", fields.get("changes"), partial(_as, list[TaskChange] | None))
    who = actor(request)
    if "reason" in fields:
        who = replace(who, reason=context.read("Reason", fields["reason"], values.text))
    event = await resize_requests.ApplyRequest(
        term, job, index, changes, _is_provisional(fields), who
    ).apply()
    return json_reply(Resized(event.ID, event.EvalID), 201)


async def _job_to_resize(request: web.Request) -> JobKey:
    job = context.job_key(request)
    # The second makes sure that a resize does not get round Nomad's freeze of registrations.
    needed = (Capability.SUBMIT_JOB, Capability.SCALE_NOW)
    await rights.require(request, [Right(capability, job.namespace) for capability in needed])
    return job


async def _fields(request: web.Request, *known: str) -> dict[str, Any]:
    """The body's fields that are not null, by their names in lower case."""
    fields = await context.json_fields(request)
    for unknown in fields.keys() - map(str.lower, known):
        raise ReplyError(400, f"the field {quoted(unknown)} is unknown{did_you_mean(unknown, known, 0)}")
    return {name: value for name, value in fields.items() if value is not None}


def _is_provisional(fields: dict[str, Any]) -> bool:
    return context.read("Provisional", fields.get("provisional", False), values.boolean)


def _as(shape: Any, raw: object) -> Any:
    """Raises ValueError."""
    return msgspec.convert(raw, shape)
