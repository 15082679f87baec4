"""Builds the daemon from its settings, runs it, and takes it down in one place."""

import asyncio
import gc
import signal
import sys
import time
import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

import structlog
import uvloop

from sherpa_py import __version__
from sherpa_py.compat.nomad_autoscaler.lock import lock_of
from sherpa_py.control.assembly import assemble
from sherpa_py.control.leadership import Engine
from sherpa_py.kinds.pool.live.providers.listed import open_providers
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.reporting.notifier import Notifier
from sherpa_py.reporting.statsd import StatsdSink
from sherpa_py.server.configured import Configured
from sherpa_py.server.listener import Listener, most_connections
from sherpa_py.server.reload import hangups, keep_fresh
from sherpa_py.server.settings import ServerSettings
from sherpa_py.server.stderr import QueuedStderr
from sherpa_py.server.systemd import Systemd
from sherpa_py.signals.sources import Sources
from sherpa_py.store.backend import ClusterMember, Lease, Private, Store
from sherpa_py.store.places import DryRunStore
from sherpa_py.support.clock import SteadyClock
from sherpa_py.support.endpoint import NotYetError, SettingError
from sherpa_py.support.sessions import async_session
from sherpa_py.support.tasks import first_of
from sherpa_py.web import agent
from sherpa_py.web.access import warnings
from sherpa_py.web.app import build_app

log = structlog.get_logger()

DRAIN_CONNECTIONS = 256
NEW_OBJECTS = 50_000  # that set off a collection


def _collect_seldom(phase: str, _: object) -> None:
    """Keeps collections of new objects short, and puts off those of older ones until the heap has doubled.

    A large fleet's collections stop the loop, and find little.
    """
    if phase == "stop":
        gc.set_threshold(NEW_OBJECTS, max(sys.getallocatedblocks() // NEW_OBJECTS, 10))


def run(settings: ServerSettings, stderr: QueuedStderr) -> None:
    """Runs the daemon, and returns after SIGTERM or SIGINT. Raises SettingError."""
    # What the imports made lives for good, so the collector need not look at it again and again.
    gc.freeze()
    gc.callbacks.append(_collect_seldom)
    # While a thread renders metrics or reads a list, the loop waits this long for each socket that it serves.
    sys.setswitchinterval(0.0002)
    uvloop.run(_serve(settings, Systemd(settings.given.environ), stderr))


async def _serve(settings: ServerSettings, systemd: Systemd, stderr: QueuedStderr) -> None:
    hangup = hangups()
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async with AsyncExitStack() as stack:
        configured = Configured(settings, stack)
        engine = build(settings, stack, configured=configured)
        listener = await _listen(engine, settings, configured, stack)
        _log_the_start(settings)
        systemd.notify("READY=1")

        async def stop() -> None:
            await stopping.wait()
            log.info("stopping")
            systemd.notify("STOPPING=1")
            await engine.finish()

        engine.registry.register(stderr)
        send_every = min(settings.engine.interval, 10)
        sinks = {
            name: StatsdSink(engine.registry, address, stream=name == "statsite").run(send_every)
            for name, address in (("statsd", settings.statsd), ("statsite", settings.statsite))
            if address
        }
        ended = await first_of(
            stop=stop(),
            engine=engine.run(),
            api=listener.run(),
            watchdog=systemd.feed_watchdog(lambda: engine.stuck),
            reload=keep_fresh(hangup, partial(configured.on_hangup, engine)),
            **sinks,
        )
        if ended != "stop":
            raise RuntimeError(f"the task {ended} ended, and it never should")


def build(
    settings: ServerSettings,
    stack: AsyncExitStack,
    more_sources: Sources | None = None,
    more_policies: Sequence[PolicySource] = (),
    configured: Configured | None = None,
) -> Engine:
    """Makes the engine and its clients, which `stack` closes.

    `more_sources` and `more_policies` are metric and policy sources beside those that Sherpa lists.
    """
    lease, store = _open_store(settings, stack)
    configured = configured or Configured(settings, stack)
    telemetry = configured.telemetry

    # Each event stream has a connection, an eighth of them serve other calls, and the rest fetch stats.
    connections = settings.given.scaling.nomad_connections
    for_calls = max(connections // 8, 1)
    for_stats = connections - for_calls - len(settings.nomad.listed)
    calls = NomadCalls(settings.nomad, for_calls, telemetry.nomad_call)
    stack.callback(calls.close)
    nodes = NodeCalls(settings.nomad)
    stack.callback(nodes.close)
    feeds = NomadFeeds(settings.nomad, for_stats, telemetry.nomad_call)
    stack.push_async_callback(feeds.close)

    sources = configured.sources
    if more_sources:
        sources = {**sources, **more_sources}
        for source in more_sources.values():
            stack.push_async_callback(source.close)
    # This session carries no credentials.
    outside = async_session(None, DRAIN_CONNECTIONS)
    stack.push_async_callback(outside.close)

    return assemble(
        settings.engine,
        calls,
        feeds,
        lease,
        store,
        sources,
        outside,
        Notifier(outside, settings.webhook, time.time),
        telemetry,
        SteadyClock(time.time),
        more_policies,
        nodes=nodes,
        providers=open_providers(settings.given.config, settings.nomad.endpoint, stack),
    )


def _open_store(settings: ServerSettings, stack: AsyncExitStack) -> tuple[Lease, Store]:
    """A dry run takes no lease or lock, and works on a copy of the store in memory."""
    member = ClusterMember(str(uuid.uuid4()), settings.bind_address, settings.web.advertise)
    place = settings.storage
    for warning in place.warnings:
        log.warning(warning)
    if settings.engine.dry_run:
        return Private(member), DryRunStore(place)
    lease, store = place.open(member, stack)
    if lock := lock_of(settings.given.config, settings.nomad):
        return lock.around(lease, member, stack), store
    return lease, store


async def _listen(
    engine: Engine, settings: ServerSettings, configured: Configured, stack: AsyncExitStack
) -> Listener:
    app = build_app(engine, settings.web)
    if settings.given.config.as_agent:
        app.add_routes(agent.routes(partial(configured.reload, engine)))
    connections = most_connections(reserved=settings.given.scaling.nomad_connections)
    listener = Listener(app, settings.tls, connections)
    stack.push_async_callback(listener.close)
    host = settings.given.api.bind_address
    port = settings.given.api.bind_port
    failure = f"can't listen on {settings.bind_address} ({host.name}, {port.name})"
    try:
        await listener.open(host.value, port.value)
    except OSError as error:
        raise NotYetError(f"{failure}: {error}") from None
    except UnicodeError as error:
        raise SettingError(f"{failure}: {error}") from None
    return listener


def _log_the_start(settings: ServerSettings) -> None:
    log.info(
        "started",
        version=__version__,
        address=settings.bind_address,
        nomad=settings.nomad.endpoint.shown,
        namespace=settings.nomad.namespace,
        dry_run=settings.engine.dry_run,
    )
    for warning in warnings(settings.web, settings.given.api.bind_address.value):
        log.warning(warning)
