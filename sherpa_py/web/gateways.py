"""The route by which gateways report, and the list of them."""

import re

import msgspec
from aiohttp import web
from msgspec import Struct

from sherpa_py.core.term import Term
from sherpa_py.kinds.group.live.gateways import MOST_GATEWAYS, Gateways, TooManyGatewaysError
from sherpa_py.kinds.group.live.groups import Groups
from sherpa_py.model.gateways import GATEWAY_ID, GatewayReport
from sherpa_py.web import context, rights
from sherpa_py.web.context import ReplyError, json_reply

routes = web.RouteTableDef()


class ListedGateway(Struct):
    ID: str
    Name: str
    ReportedAt: float | None  # to this leader
    Silent: bool
    NomadProblem: str


class GatewayList(Struct):
    Gateways: list[ListedGateway]


def gateways_of(term: Term) -> Gateways:
    return next(kind.gateways for kind in term.kinds if isinstance(kind, Groups))


@routes.post("/v1/gateways/{id}")
async def report(request: web.Request) -> web.Response:
    term = await context.leading(request)
    # The reply has every namespace's routes, and a server may let a stranger write who may not read.
    if not (await rights.sight(request)).everything:
        raise ReplyError(403, "permission denied: a gateway needs the right to read every watched namespace")
    gateway_id = request.match_info["id"]
    if not re.fullmatch(GATEWAY_ID, gateway_id):
        raise ReplyError(400, "a gateway's ID has 8 to 32 hexadecimal digits")
    try:
        told = msgspec.convert(await context.json_body(request), GatewayReport)
    except msgspec.ValidationError as error:
        raise ReplyError(400, f"this is not a gateway's report: {error}") from None
    try:
        return json_reply(await gateways_of(term).answer(gateway_id, told))
    except TooManyGatewaysError:
        raise ReplyError(409, f"the limit is {MOST_GATEWAYS:,} gateways") from None


@routes.get("/v1/gateways")
async def list_gateways(request: web.Request) -> web.Response:
    gateways = gateways_of(await context.leading(request))
    listed = [
        ListedGateway(
            ID=gateway_id,
            Name=known.name,
            ReportedAt=known.heard_at if known.report else None,
            Silent=gateways.is_silent(known),
            NomadProblem=known.report.nomad_problem if known.report else "",
        )
        for gateway_id, known in sorted(gateways.present().items())
    ]
    return json_reply(GatewayList(listed))
