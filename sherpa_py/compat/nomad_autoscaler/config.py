"""What nomad-autoscaler's config sets, once `config_files.py` has read it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sherpa_py.compat.nomad_autoscaler.keys import KEYS, LEVELS
from sherpa_py.policy.autoscaler.model import NOMAD_APM, Dialect
from sherpa_py.policy.autoscaler.strategies import BUILT_IN
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.support.endpoint import Setting
from sherpa_py.support.hcl import as_text

# The plugins that need no block, by their kind.
BUILT_IN_PLUGINS = {
    "apm": ("nomad-apm",),
    "target": ("nomad-target",),
    "strategy": ("fixed-value", "pass-through", "target-value", "threshold"),
}

FlagText = str | tuple[str, ...]  # as it was typed; a tuple for a flag that repeats


@dataclass(frozen=True)
class Plugin:
    """An `apm`, `target` or `strategy` block."""

    label: str
    driver: str
    args: tuple[str, ...] = ()
    config: Mapping[str, str] = field(default_factory=dict, repr=False)
    place: str = field(default="", compare=False)  # for messages, as in `agent.hcl:3: apm "main"`

    def setting(self, name: str) -> Setting:
        return Setting(f"{self.place}: {name}", self.config.get(name, "").strip() or None)


def _built_in_plugins() -> dict[str, dict[str, Plugin]]:
    return {kind: {name: Plugin(name, name) for name in names} for kind, names in BUILT_IN_PLUGINS.items()}


@dataclass(frozen=True)
class AgentConfig:
    """`config[key]` is the value of one of `KEYS`, or its default."""

    paths: Sequence[str] = ()
    overrides: Mapping[str, FlagText] = field(default_factory=dict, repr=False)  # from flags, by key
    as_agent: bool = False  # `sherpa server` takes only the plugins and the policies' defaults
    given: dict[str, Any] = field(default_factory=dict, repr=False)
    places: dict[str, str] = field(default_factory=dict)  # by key, how a message names it
    plugins: dict[str, dict[str, Plugin]] = field(default_factory=_built_in_plugins)  # by kind and label
    empty_files: list[Path] = field(default_factory=list)

    def __getitem__(self, key: str) -> Any:
        return self.given.get(key, KEYS[key].default)

    def name_of(self, key: str) -> str:
        """How a message names a key: by its file and line, or its flag, if it was given."""
        return self.places.get(key, key)

    def setting(self, key: str) -> Setting:
        """A key's value as text, named for the place where it was given."""
        value = self[key]
        text = "" if value is None else as_text(value)
        return Setting(self.name_of(key), text.strip() or None)

    @property
    def apms(self) -> Mapping[str, Plugin]:
        return self.plugins["apm"]

    @property
    def targets(self) -> Mapping[str, Plugin]:
        return self.plugins["target"]

    @property
    def strategy_plugins(self) -> Mapping[str, Plugin]:
        """The strategies that are programs of their own."""
        strategies = self.plugins["strategy"]
        return {label: plugin for label, plugin in strategies.items() if plugin.driver not in BUILT_IN}

    @property
    def plugin_dir(self) -> Path:
        return Path(self["plugin_dir"]).absolute()

    @property
    def dialect(self) -> Dialect:
        """What the config means for the reading of policies."""
        return Dialect(
            cooldown=self["policy.default_cooldown"],
            interval=self["policy.default_evaluation_interval"],
            # A flag can set that one up too. If nothing does, its queries say so.
            sources={PROMETHEUS: "prometheus", **self._drivers("apm")},
            strategies=self._drivers("strategy"),
            targets=self._drivers("target"),
            plugins=tuple(self.strategy_plugins),
            external_nomad_apm=os.access(self.plugin_dir / NOMAD_APM, os.X_OK),
        )

    def _drivers(self, kind: str) -> dict[str, str]:
        return {label: plugin.driver for label, plugin in self.plugins[kind].items()}

    @property
    def only_for_an_agent(self) -> list[str]:
        """The keys that are set, and that `sherpa server` passes over."""
        return [key for key in self.given if key != "plugin_dir" and not key.startswith("policy.default_")]

    def warnings(self) -> Iterator[str]:
        """Says which keys are set to no effect."""
        if self.as_agent:
            yield from self._warnings_for_an_agent()
        elif keys := self.only_for_an_agent:
            yield f"only `sherpa agent` reads {', '.join(keys)}; this server goes by its flags and variables"

    def _warnings_for_an_agent(self) -> Iterator[str]:
        for key in self.given:
            if why := KEYS[key].unused:
                yield f"{self.name_of(key)} has no meaning here: {why}"
        if self["log_level"].lower() not in LEVELS:
            yield f"{self.name_of('log_level')} counts as info; write one of {', '.join(LEVELS)}"
