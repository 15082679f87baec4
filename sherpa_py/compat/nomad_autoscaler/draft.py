"""The config while its files are being read, and the one place where its keys become typed fields."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sherpa_py.compat.nomad_autoscaler.config import (
    BUILT_IN_PLUGINS,
    AgentConfig,
    FlagText,
    LockOptions,
    Plugin,
)
from sherpa_py.compat.nomad_autoscaler.keys import KEYS, LEVELS
from sherpa_py.support.endpoint import Named, Setting
from sherpa_py.support.faults import Faults
from sherpa_py.support.hcl import as_text


def _built_in_plugins() -> dict[str, dict[str, Plugin]]:
    return {kind: {name: Plugin(name, name) for name in names} for kind, names in BUILT_IN_PLUGINS.items()}


@dataclass
class ConfigDraft:
    """What the files and flags that have been read so far set. Each further one is laid over it."""

    paths: Sequence[str] = ()
    overrides: Mapping[str, FlagText] = field(default_factory=dict, repr=False)
    as_agent: bool = False
    given: dict[str, Any] = field(default_factory=dict, repr=False)  # by key
    places: dict[str, str] = field(default_factory=dict)  # by key, its file and line, or its flag
    plugins: dict[str, dict[str, Plugin]] = field(default_factory=_built_in_plugins)  # by kind and label
    empty_files: list[Path] = field(default_factory=list)
    faults: Faults = field(default_factory=Faults)  # What has one is left out.

    def finished(self) -> AgentConfig:
        return AgentConfig(
            paths=self.paths,
            overrides=self.overrides,
            as_agent=self.as_agent,
            log_level=LEVELS.get(self._value("log_level").lower(), "info"),
            log_json=self._value("log_json"),
            log_include_location=self._value("log_include_location"),
            enable_debug=self._value("enable_debug"),
            bind_address=self._named("http.bind_address"),
            bind_port=self._named("http.bind_port"),
            nomad=self._nomad_block(),
            policy_dir=self._value("policy.dir"),
            reads_policy_files=not self._value("policy.source_disable_file"),
            reads_scaling_blocks=not self._value("policy.source_disable_nomad"),
            default_cooldown=self._value("policy.default_cooldown"),
            default_evaluation_interval=self._value("policy.default_evaluation_interval"),
            statsd_address=self._setting("telemetry.statsd_address"),
            statsite_address=self._setting("telemetry.statsite_address"),
            lock=self._lock(),
            plugin_dir=Path(self._value("plugin_dir")).absolute(),
            plugins=self.plugins,
            given=self.given,
            warnings=list(self._warnings()),
            only_for_an_agent=self._only_for_an_agent(),
            empty_files=self.empty_files,
        )

    def _value(self, key: str) -> Any:
        return self.given.get(key, KEYS[key].default)

    def _name_of(self, key: str) -> str:
        """Returns how a message names a key: by its file and line, or its flag, if it was given."""
        return self.places.get(key, key)

    def _named(self, key: str) -> Named[Any]:
        return Named(self._name_of(key), self._value(key))

    def _setting(self, key: str) -> Setting:
        """Returns a key's value as text, named for the place where it was given."""
        value = self._value(key)
        text = "" if value is None else as_text(value)
        return Setting(self._name_of(key), text.strip() or None)

    def _nomad_block(self) -> dict[str, Setting]:
        keys = [key for key in self.given if KEYS[key].variable]
        return {key.removeprefix("nomad."): self._setting(key) for key in keys}

    def _lock(self) -> LockOptions | None:
        if not self._value("high_availability.enabled"):
            return None
        return LockOptions(
            namespace=self._value("high_availability.lock_namespace"),
            path=self._value("high_availability.lock_path"),
            ttl=self._value("high_availability.lock_ttl"),
            delay=self._value("high_availability.lock_delay"),
        )

    def _only_for_an_agent(self) -> list[str]:
        return [key for key in self.given if key != "plugin_dir" and not key.startswith("policy.default_")]

    def _warnings(self) -> Iterator[str]:
        if self.as_agent:
            yield from self._warnings_for_an_agent()
            return
        passed_over = ", ".join(self._only_for_an_agent())
        if passed_over:
            yield f"only `sherpa agent` reads {passed_over}; this server goes by its flags and variables"

    def _warnings_for_an_agent(self) -> Iterator[str]:
        for key in self.given:
            if KEYS[key].unused:
                yield f"{self._name_of(key)} has no meaning here: {KEYS[key].unused}"
        if self._value("log_level").lower() not in LEVELS:
            yield f"{self._name_of('log_level')} counts as info; write one of {', '.join(LEVELS)}"
