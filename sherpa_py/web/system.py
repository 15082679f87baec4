"""Health, information, leadership, metrics and stacks."""

import asyncio
import io
import sys
import threading
import traceback
from typing import Any

from aiohttp import web
from msgspec import Struct
from prometheus_client.registry import Collector

from sherpa_py import __version__
from sherpa_py.nomad.settings import ALL_NAMESPACES
from sherpa_py.reporting.metrics import Within, exposition
from sherpa_py.reporting.statsd import dotted
from sherpa_py.support.tasks import in_thread
from sherpa_py.support.text import moment
from sherpa_py.web import rights
from sherpa_py.web.access import may_read_everything
from sherpa_py.web.context import ENGINE, ReplyError, json_reply

routes = web.RouteTableDef()


class Info(Struct):
    NomadAddress: str
    PolicyEngine: str
    StorageBackend: str
    InternalAutoScalingEngine: bool
    StrictPolicyChecking: bool
    PolicyEngines: list[str]
    Namespace: str
    DryRun: bool
    Version: str
    MetaOverridesDefaults: bool


class Leader(Struct):
    IsSelf: bool
    HAEnabled: bool
    LeaderAddress: str
    LeaderClusterAddress: str


@routes.get("/v1/system/health")
async def health(request: web.Request) -> web.Response:
    cause = request.app[ENGINE].unhealthy()
    if not cause:
        return json_reply({"status": "ok"})
    summary, _, details = cause.partition(": ")
    # The details are another service's error, which may name its address or a namespace.
    if details and not may_read_everything(request):
        raise ReplyError(503, f"unhealthy: {summary}; the server's log has the cause")
    raise ReplyError(503, f"unhealthy: {cause}")


@routes.get("/v1/system/info")
async def info(request: web.Request) -> web.Response:
    engine = request.app[ENGINE]
    settings = engine.settings
    nomad = engine.cache.nomad.settings
    engines = {
        "Sherpa API": settings.api_policies,
        "Nomad Job Group Meta": settings.meta_policies,
        "Policy Files": bool(settings.policy_dir),
        "Nomad Scaling Blocks": settings.block_policies,
    }
    enabled = [name for name, on in engines.items() if on]
    backend = engine.store.name
    sight = await rights.sight(request)
    watched = ",".join(name for name in nomad.namespaces if name == ALL_NAMESPACES or sight.covers(name))
    reply = Info(
        NomadAddress=nomad.endpoint.shown,
        PolicyEngine=enabled[0] if enabled else "Disabled",
        StorageBackend=backend,
        InternalAutoScalingEngine=settings.autoscale,
        StrictPolicyChecking=settings.strict,
        PolicyEngines=enabled,
        Namespace=watched,
        DryRun=settings.dry_run,
        Version=__version__,
        MetaOverridesDefaults=engine.policies.defaults.reads_own_keys,
    )
    return json_reply(reply)


@routes.get("/v1/system/leader")
async def leader(request: web.Request) -> web.Response:
    lease = request.app[ENGINE].lease
    addresses = (lease.leader.Addr, lease.leader.AdvertiseAddr) if lease.leader else ("", "")
    return json_reply(Leader(lease.leads(), lease.shared, *addresses))


@routes.get("/v1/system/metrics")
async def metrics(request: web.Request) -> web.Response:
    engine = request.app[ENGINE]
    sight = await rights.sight(request)
    registry = engine.registry if sight.everything else Within(engine.registry, sight.namespaces)
    if request.query.get("format") == "prometheus":
        body = await exposition(registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
    timestamp = moment(engine.now())
    # In a thread: at thousands of groups this takes long enough to delay a health check.
    summary = await in_thread(lambda: _summary(registry))
    return json_reply({"Timestamp": timestamp, **summary})


def _summary(registry: Collector) -> dict[str, list[dict[str, Any]]]:
    """Returns the metrics in their JSON form. A histogram becomes its count, sum and mean."""
    gauges = []
    counters = []
    samples = []
    for family in registry.collect():
        count = 0.0
        for name, labels, value, *_ in family.samples:
            if family.type == "gauge":
                gauges.append({"Name": dotted(name, {}), "Value": value, "Labels": labels})
            elif family.type != "histogram":
                counters.append(
                    {"Name": dotted(name, {}), "Count": int(value), "Sum": value, "Labels": labels}
                )
            elif name.endswith("_count"):
                count = value
            elif name.endswith("_sum"):
                figures = {"Count": int(count), "Sum": value, "Mean": value / count if count else 0}
                samples.append({"Name": dotted(family.name, {}), **figures, "Labels": labels})
    return {"Gauges": gauges, "Points": [], "Counters": counters, "Samples": samples}


async def stacks(request: web.Request) -> web.Response:
    """Replies with where each task and each thread is at this moment."""
    text = io.StringIO()
    for task in sorted(asyncio.all_tasks(), key=asyncio.Task.get_name):
        print(f"Task {task.get_name()}", file=text)
        step: Any = task.get_coro()
        while frame := getattr(step, "cr_frame", None):
            print(f"  {frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}", file=text)
            step = step.cr_await
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        print(f"Thread {names.get(ident)}", file=text)
        traceback.print_stack(frame, file=text)
    return web.Response(text=text.getvalue())
