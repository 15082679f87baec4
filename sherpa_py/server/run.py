"""Builds the daemon from its settings, runs it, and takes it down in one place."""

import asyncio
import gc
import signal
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial

import structlog
import uvloop

from sherpa_py import __version__
from sherpa_py.control.assembly import assemble
from sherpa_py.control.leadership import Engine
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.statsd import StatsdSink
from sherpa_py.server.configured import Configured
from sherpa_py.server.listener import Listener, most_connections
from sherpa_py.server.reload import hangups, keep_fresh
from sherpa_py.server.settings import ServerSettings, host_and_port
from sherpa_py.server.stderr import QueuedStderr
from sherpa_py.server.systemd import Systemd
from sherpa_py.signals.sources import Sources
from sherpa_py.store.autoscaler_lock import lock_of
from sherpa_py.store.backend import Lease, Member, Private
from sherpa_py.store.local import MemoryStore
from sherpa_py.store.places import copy_of
from sherpa_py.support.clock import SteadyClock
from sherpa_py.support.endpoint import NotYetError, SettingError
from sherpa_py.support.sessions import async_session
from sherpa_py.support.tasks import first_of
from sherpa_py.targets.pool.providers.listed import open_providers
from sherpa_py.web import agent
from sherpa_py.web.access import warnings
from sherpa_py.web.app import build_app

log = structlog.get_logger()

DRAIN_CONNECTIONS = 256


def _collect_seldom(phase: str, _: object) -> None:
    """Once the heap has grown by an eighth. A large fleet's collections stop the loop, and find little."""
    if phase == "stop":
        gc.set_threshold(max(sys.getallocatedblocks() // 8, 50_000))


def run(settings: ServerSettings, environ: Mapping[str, str], stderr: QueuedStderr) -> None:
    """Returns after SIGTERM or SIGINT. Raises SettingError."""
    # What the imports made lives for good, so the collector need not look at it again and again.
    gc.freeze()
    gc.callbacks.append(_collect_seldom)
    # While a thread renders metrics or reads a list, the loop waits this long for each socket that it serves.
    sys.setswitchinterval(0.0002)
    uvloop.run(_serve(settings, Systemd(environ), stderr))


async def _serve(settings: ServerSettings, systemd: Systemd, stderr: QueuedStderr) -> None:
    stopping, hangup = asyncio.Event(), hangups()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async with AsyncExitStack() as stack:
        configured = Configured(settings, stack)
        engine = build(settings, stack, configured=configured)
        listener = await _listen(engine, settings, configured, stack)
        systemd.notify("READY=1")

        async def stop() -> None:
            await stopping.wait()
            log.info("stopping")
            systemd.notify("STOPPING=1")
            await engine.finish()

        registry, every = engine.registry, min(settings.engine.interval, 10)
        registry.register(stderr)
        sinks = {
            name: StatsdSink(registry, address, stream=name == "statsite").run(every)
            for name, address in (("statsd", settings.statsd), ("statsite", settings.statsite))
            if address
        }
        watchdog = systemd.feed_watchdog(lambda: engine.stuck)
        ended = await first_of(
            stop=stop(),
            engine=engine.run(),
            api=listener.run(),
            watchdog=watchdog,
            reload=keep_fresh(hangup, partial(configured.on_hangup, engine)),
            **sinks,
        )
        if ended != "stop":
            raise RuntimeError(f"the task {ended} ended, and it never should")


def build(
    settings: ServerSettings,
    stack: AsyncExitStack,
    more: Sources | None = None,
    policies: Sequence[PolicySource] = (),
    configured: Configured | None = None,
) -> Engine:
    """`more` and `policies` are sources beside the listed ones."""
    member = Member(str(uuid.uuid4()), host_and_port(*settings.bind), settings.web.advertise)
    place, dry_run = settings.storage, settings.engine.dry_run
    lease: Lease
    lease, store = (
        (Private(member), MemoryStore(partial(copy_of, place))) if dry_run else place.open(member, stack)
    )
    for warning in place.warnings:
        log.warning(warning)
    if not dry_run and (lock := lock_of(settings.config, settings.nomad)):
        lease = lock.around(lease, member, stack)
    configured = configured or Configured(settings, stack)
    telemetry = configured.telemetry
    # Each event stream has a connection, an eighth of them serve other calls, and the rest fetch stats.
    for_calls = max(settings.nomad_connections // 8, 1)
    for_stats = settings.nomad_connections - for_calls - len(settings.nomad.listed)
    calls = NomadCalls(settings.nomad, for_calls, telemetry.nomad_call)
    stack.callback(calls.close)
    nodes = NodeCalls(settings.nomad)
    stack.callback(nodes.close)
    feeds = NomadFeeds(settings.nomad, for_stats, telemetry.nomad_call)
    stack.push_async_callback(feeds.close)
    for source in (more or {}).values():
        stack.push_async_callback(source.close)
    sources = {**configured.sources, **more} if more else configured.sources
    # This session carries no credentials.
    outside = async_session(None, DRAIN_CONNECTIONS)
    stack.push_async_callback(outside.close)

    notifier, now = Notifier(outside, settings.webhook, time.time), SteadyClock(time.time)
    return assemble(
        settings.engine,
        calls,
        feeds,
        lease,
        store,
        sources,
        outside,
        notifier,
        telemetry,
        now,
        policies,
        nodes=nodes,
        providers=open_providers(settings.config, settings.nomad.endpoint, stack),
    )


async def _listen(
    engine: Engine, settings: ServerSettings, configured: Configured, stack: AsyncExitStack
) -> Listener:
    connections = most_connections(reserved=settings.nomad_connections)
    app = build_app(engine, settings.web)
    if settings.config.as_agent:
        app.add_routes(agent.routes(partial(configured.reload, engine)))
    listener = Listener(app, settings.tls, connections)
    stack.push_async_callback(listener.close)
    host, port = settings.bind
    address = host_and_port(host, port)
    try:
        await listener.open(host, port)
    except (OSError, UnicodeError) as error:
        fault = NotYetError if isinstance(error, OSError) else SettingError
        raise fault(f"can't listen on {address} (--bind-addr, --bind-port): {error}") from None
    nomad = settings.nomad
    log.info(
        "started",
        version=__version__,
        address=address,
        nomad=nomad.endpoint.shown,
        namespace=nomad.namespace,
        dry_run=settings.engine.dry_run,
    )
    for warning in warnings(settings.web, host):
        log.warning(warning)
    return listener
