"""What the server holds from its config files, and their reloading.

A reload first reads and checks everything, and only then changes anything, so one that fails changes nothing.
"""

import asyncio
import contextlib
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

import structlog

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig, needing_a_restart
from sherpa_py.compat.nomad_autoscaler.config_files import load_config
from sherpa_py.control.leadership import Engine
from sherpa_py.reporting.telemetry import Telemetry
from sherpa_py.server.settings import ServerSettings
from sherpa_py.settings.agent import nomad_options
from sherpa_py.signals.plugins import plugin_sources, source_blocks
from sherpa_py.signals.sources import (
    MetricServices,
    MetricSource,
    Unusable,
    open_source,
    services,
    unread_keys,
)
from sherpa_py.support import renewal
from sherpa_py.support.endpoint import SettingError, secret
from sherpa_py.support.tasks import in_thread

log = structlog.get_logger()


class _Reading(NamedTuple):
    """What a reload has read and checked, and not yet put into effect."""

    config: AgentConfig
    services: MetricServices
    nomad_token: str | None


class Configured:
    """The config in force, and the metric sources that it defines."""

    def __init__(self, settings: ServerSettings, stack: AsyncExitStack) -> None:
        self.telemetry = Telemetry()
        self.sources: dict[str, MetricSource] = {}  # changed in place by a reload
        self._settings = settings
        self._config = settings.given.config
        self._reloading = asyncio.Lock()
        self._open_missing_sources(self._config, settings.services)
        stack.push_async_callback(self._close)
        _log_warnings(self._config)

    async def on_hangup(self, engine: Engine) -> None:
        if self._config.paths or self._config.as_agent:
            with contextlib.suppress(SettingError):  # it has been logged
                await self.reload(engine)

    async def reload(self, engine: Engine) -> None:
        """Reads the config files again, and puts them into effect. Raises SettingError."""
        async with self._reloading:
            try:
                reading = await in_thread(self._read)
            except SettingError as error:
                log.error("can't reload; the old configuration is kept", error=str(error))
                raise
            config = reading.config
            retired = self._take_out_changed_sources(config)
            self._config = config
            self._open_missing_sources(config, reading.services)
            await asyncio.gather(*(source.close() for source in retired))
            if reading.nomad_token:
                self._change_nomad_token(reading.nomad_token)
            folder = config.policy_folder if config.as_agent else self._settings.engine.policy_dir
            await engine.policies.redefine(config.dialect, folder)
            _log_warnings(config)
            stale = list(needing_a_restart(self._settings.given.config, config))
            if stale:
                log.warning(f"a change to {', '.join(stale)} takes effect only after a restart")
            log.info("reloaded the configuration")

    def _read(self) -> _Reading:
        given = self._settings.given
        config = load_config(self._config.paths, self._config.overrides, self._config.as_agent)
        _check_is_whole(config, self._config)
        token = secret(nomad_options(config, given.environ).token) if config.as_agent else None
        metric_services = services(config, given.prometheus, given.environ)
        return _Reading(config, metric_services, token.value if token else None)

    def _take_out_changed_sources(self, config: AgentConfig) -> list[MetricSource]:
        """Removes the sources whose blocks have changed or gone, and returns them to be closed."""
        before = source_blocks(self._config)
        after = source_blocks(config)
        changed = [label for label in self.sources if before.get(label) != after.get(label)]
        return [self.sources.pop(label) for label in changed]

    def _open_missing_sources(self, config: AgentConfig, metric_services: MetricServices) -> None:
        interval = self._settings.engine.interval
        for label, service in metric_services.items():
            if label not in self.sources:
                count = partial(self.telemetry.query, label, type(service).__name__.lower())
                self.sources[label] = open_source(service, interval, count)
                if isinstance(service, Unusable):
                    log.warning(f"the queries of {service.name} will be unknown: {service.cause}")
        for label, source in plugin_sources(config, self._settings.nomad.endpoint, interval).items():
            self.sources.setdefault(label, source)

    def _change_nomad_token(self, token: str) -> None:
        """The store has a copy of the token too. Each copy bears the name that it had at the start."""
        name = self._settings.given.nomad.token.name
        for held in renewal.in_use:
            if isinstance(held, renewal.Secret) and held.name == name:
                held.change_to(token)

    async def _close(self) -> None:
        await asyncio.gather(*(source.close() for source in self.sources.values()))


def _check_is_whole(config: AgentConfig, before: AgentConfig) -> None:
    """A template that fails leaves its file empty or cut short, and that reads as valid."""
    emptied = [file for file in config.empty_files if file not in before.empty_files]
    if emptied:
        raise SettingError(f"{emptied[0]} is empty; fill it or delete it")
    if before.policy_dir and not config.policy_dir:
        raise SettingError(
            "policy.dir has gone from the configuration, as if that were cut short; to stop reading policy "
            'files, keep it and add source "file" { enabled = false }'
        )


def _log_warnings(config: AgentConfig) -> None:
    for warning in (*config.warnings, *unread_keys(config)):
        log.warning(warning)
