"""What the server holds from its config files, and their reloading.

A reload first reads and checks everything, and only then changes anything, so one that fails changes nothing.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from functools import partial

import structlog

from sherpa_py.agent.config import AgentConfig, load_config
from sherpa_py.agent.keys import KEYS
from sherpa_py.agent.server import in_its_words, policy_dir, variables
from sherpa_py.control.leadership import Engine
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.server.settings import ServerSettings
from sherpa_py.signals.plugins import plugin_sources, source_blocks
from sherpa_py.signals.remote import Remote, Service
from sherpa_py.signals.sources import MetricSource, unread_keys
from sherpa_py.support import renewal
from sherpa_py.support.endpoint import SettingError, secret, variable
from sherpa_py.support.tasks import in_thread

log = structlog.get_logger()

_RELOADED = ("policy.dir", "policy.default_", "policy.source_disable_file", "nomad.token")
_TOKEN = "NOMAD_TOKEN"


class Configured:
    def __init__(self, settings: ServerSettings, stack: AsyncExitStack) -> None:
        self.telemetry = Telemetry()
        self._settings, self._config = settings, settings.config
        self.sources: dict[str, MetricSource] = {}  # follows reloads
        self._open_new(settings.config, settings.services)
        self._turn = asyncio.Lock()
        stack.push_async_callback(self._close)
        _warn(settings.config)

    async def on_hangup(self, engine: Engine) -> None:
        if self._config.paths or self._config.as_agent:
            with contextlib.suppress(SettingError):
                await self.reload(engine)

    async def reload(self, engine: Engine) -> None:
        """Raises SettingError."""
        async with self._turn:
            try:
                config, services, token = await in_thread(self._read)
            except SettingError as error:
                log.error("can't reload; the old configuration is kept", error=str(error))
                raise
            before, after, self._config = source_blocks(self._config), source_blocks(config), config
            changed = {k for k in {*before, *after} if before.get(k) != after.get(k)}
            retired = [self.sources.pop(label) for label in changed & self.sources.keys()]
            self._open_new(config, services)
            await asyncio.gather(*(source.close() for source in retired))
            for held in renewal.in_use:
                if token and isinstance(held, renewal.Secret) and held.name == _TOKEN:
                    held.change_to(token)
            folder = policy_dir(config) if config.as_agent else self._settings.engine.policy_dir
            await engine.policies.redefine(config.dialect, folder)
            _warn(config)
            if stale := list(_needing_a_restart(self._settings.config, config)):
                log.warning(f"a change to {', '.join(stale)} takes effect only after a restart")
            log.info("reloaded the configuration")

    def _read(self) -> tuple[AgentConfig, Mapping[str, Service], str | None]:
        config = load_config(self._config.paths, self._config.flags, self._config.as_agent)
        _check_is_whole(config, self._config)
        with in_its_words(config):
            token = secret(variable(variables(config, os.environ), _TOKEN)) if config.as_agent else None
            return config, self._settings.services_of(config), token.value if token else None

    def _open_new(self, config: AgentConfig, services: Mapping[str, Service]) -> None:
        interval = self._settings.engine.interval
        for label, service in services.items():
            if label not in self.sources:
                count = partial(self.telemetry.count, type(service).__name__.lower())
                self.sources[label] = Remote(service, interval, count)
        for label, source in plugin_sources(config, self._settings.nomad.endpoint, interval).items():
            self.sources.setdefault(label, source)

    async def _close(self) -> None:
        await asyncio.gather(*(source.close() for source in self.sources.values()))


def _check_is_whole(config: AgentConfig, before: AgentConfig) -> None:
    """A template that fails leaves its file empty or cut short, and that reads as valid."""
    if config.empty_files:
        raise SettingError(f"{config.empty_files[0]} is empty; fill it or delete it")
    if before["policy.dir"] and not config["policy.dir"]:
        raise SettingError(
            "policy.dir has gone from the configuration, as if that were cut short; to stop reading policy "
            'files, keep it and add source "file" { enabled = false }'
        )


def _warn(config: AgentConfig) -> None:
    for warning in (*config.warnings(), *unread_keys(config)):
        log.warning(warning)


def _needing_a_restart(started: AgentConfig, now: AgentConfig) -> Iterator[str]:
    for key in sorted({*started.given, *now.given}) if now.as_agent else ():
        # A token can replace another, but not come or go.
        came_or_went = key == "nomad.token" and bool(started[key]) != bool(now[key])
        if started[key] != now[key] and (came_or_went or not (KEYS[key].unused or key.startswith(_RELOADED))):
            yield key
    if started.targets != now.targets:
        yield "the target blocks"
