"""Puts the routes together behind access control and one way of reporting errors."""

import asyncio
from collections.abc import AsyncIterator

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from sherpa_py.control.commands import RefusedError
from sherpa_py.control.leadership import Engine
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.rights import NomadRights
from sherpa_py.nomad.strangers import strangers_rights
from sherpa_py.store.backend import StoreError
from sherpa_py.web import (
    events,
    gateways,
    history,
    openapi,
    operating,
    policies,
    records,
    refusals,
    scaling,
    sizes,
    system,
    whereabouts,
)
from sherpa_py.web.access import CALLERS, STRANGER, admit
from sherpa_py.web.callers import Callers, stranger
from sherpa_py.web.context import CALLER, ENGINE, LARGEST_BODY, NOT_FOUND, SETTINGS, ReplyError, WebSettings
from sherpa_py.web.ui import event_pages, pages, size_pages

log = structlog.get_logger()


def build_app(engine: Engine, settings: WebSettings) -> web.Application:
    app = web.Application(middlewares=[_guard], client_max_size=LARGEST_BODY + 1)
    app[ENGINE] = engine
    app[SETTINGS] = settings
    app[whereabouts.ASKING] = asyncio.Lock()
    app.cleanup_ctx.append(_asking_about_tokens if settings.nomad_acls else _asking_about_strangers)
    for module in (system, policies, scaling, events, history, operating, records, sizes, gateways, openapi):
        app.add_routes(module.routes)
    if settings.ui:
        app.add_routes(pages.routes)
        app.add_routes(event_pages.routes)
        app.add_routes(size_pages.routes)
    if settings.debug:
        app.router.add_get("/debug/pprof{profile:(/.*)?}", system.stacks)
    return app


async def _asking_about_tokens(app: web.Application) -> AsyncIterator[None]:
    nomad = NomadRights(app[ENGINE].cache.nomad.settings)
    app[CALLERS] = Callers(nomad)
    yield
    await nomad.close()


async def _asking_about_strangers(app: web.Application) -> AsyncIterator[None]:
    nomad = strangers_rights(app[ENGINE].cache.nomad.settings, app[SETTINGS].strangers_tls)
    app[STRANGER] = stranger(nomad)
    yield
    await nomad.close()


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    response = await _answer(request, handler)
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


async def _answer(request: web.Request, handler: Handler) -> web.StreamResponse:
    admitted = False
    try:
        await admit(request)
        admitted = True
        return await handler(request)
    except RefusedError as error:
        # A hint names a namespace, so it is not for a caller who is still unknown.
        if admitted or CALLER in request:
            return (await refusals.for_the_caller(request, error)).response()
        return ReplyError(error.status, str(error), error.headers).response()
    except NomadError as error:
        return refusals.without_a_verdict(error).response()
    except StoreError as error:
        return ReplyError(503, f"the change can't be stored: {error}").response()
    except web.HTTPNotFound:
        lacks_the_ui = request.path.rstrip("/") == "/ui" and not request.app[SETTINGS].ui
        hint = "; this server was started without --ui" if lacks_the_ui else ""
        return ReplyError(404, NOT_FOUND + hint).response()
    except web.HTTPMethodNotAllowed as error:
        return ReplyError(405, "method not allowed", {"Allow": error.headers["Allow"]}).response()
    except Exception:
        log.exception("a request failed", method=request.method, path=request.path)
        return ReplyError(500, "internal error; the server's log has the details").response()
