"""nomad-autoscaler's own routes, which only `sherpa agent` serves."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from sherpa_py.support.endpoint import SettingError
from sherpa_py.web import system
from sherpa_py.web.context import ENGINE, ReplyError


def routes(reload: Callable[[], Awaitable[None]]) -> list[web.RouteDef]:
    async def on_reload(request: web.Request) -> web.Response:
        try:
            await reload()
        except SettingError as error:
            raise ReplyError(400, f"the old configuration is kept: {error}") from None
        return web.Response()

    return [
        web.get("/v1/health", _health),
        web.get("/v1/metrics", system.metrics),
        web.post("/v1/agent/reload", on_reload),
        web.put("/v1/agent/reload", on_reload),
    ]


async def _health(request: web.Request) -> web.Response:
    """Checks written for nomad-autoscaler may restart the task, so an outage elsewhere is no failure."""
    cause = request.app[ENGINE].stuck
    if cause:
        raise ReplyError(503, f"unhealthy: {cause}")
    return web.Response()
