"""What nomad-autoscaler's config sets, as typed fields, once `config_files.py` has read it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sherpa_py.compat.nomad_autoscaler.keys import KEYS
from sherpa_py.model.namespaces import EVERY_NAMESPACE, Namespaces
from sherpa_py.policy.autoscaler.model import NOMAD_APM, Dialect
from sherpa_py.policy.autoscaler.strategies import BUILT_IN
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.support.endpoint import Named, Setting

# The plugins that need no block, by their kind.
BUILT_IN_PLUGINS = {
    "apm": ("nomad-apm",),
    "target": ("nomad-target",),
    "strategy": ("fixed-value", "pass-through", "target-value", "threshold"),
}

# The keys that a reload puts into effect, by how their names start.
_RELOADED_KEYS = ("policy.dir", "policy.default_", "policy.source_disable_file")

FlagText = str | tuple[str, ...]  # as it was typed; a tuple for a flag that repeats


@dataclass(frozen=True)
class Plugin:
    """An `apm`, `target` or `strategy` block."""

    label: str
    driver: str
    args: tuple[str, ...] = ()
    config: Mapping[str, str] = field(default_factory=dict, repr=False)
    place: str = field(default="", compare=False)  # for messages, as in `agent.hcl:3: apm "main"`
    namespaces: Namespaces = EVERY_NAMESPACE  # whose jobs may query a source

    def setting(self, name: str) -> Setting:
        return Setting(f"{self.place}: {name}", self.config.get(name, "").strip() or None)


@dataclass(frozen=True)
class LockOptions:
    """The Nomad variable that the `high_availability` block names as its lock, and the lock's terms."""

    namespace: str
    path: str
    ttl: float
    delay: float


@dataclass(frozen=True)
class AgentConfig:
    """The files' and flags' settings. One that is not given holds nomad-autoscaler's default."""

    # What it was read from, so that a reload can read the same again.
    paths: Sequence[str]
    overrides: Mapping[str, FlagText] = field(repr=False)  # from flags, by key
    as_agent: bool  # `sherpa server` takes only the plugins and the policies' defaults

    log_level: str  # one of Sherpa's own levels
    log_json: bool
    log_include_location: bool
    enable_debug: bool
    bind_address: Named[str]
    bind_port: Named[int]
    nomad: Mapping[str, Setting] = field(repr=False)  # those of the `nomad` block's settings that are given
    policy_dir: str | None
    reads_policy_files: bool
    reads_scaling_blocks: bool
    default_cooldown: float
    default_evaluation_interval: float
    statsd_address: Setting
    statsite_address: Setting
    lock: LockOptions | None  # None unless high availability is enabled
    plugin_dir: Path
    plugins: Mapping[str, Mapping[str, Plugin]]  # by kind and label

    # What the files hold, for the messages about them.
    given: Mapping[str, Any] = field(repr=False)  # the values by key, without the defaults
    warnings: Sequence[str]  # each names a key that is set to no effect
    only_for_an_agent: Sequence[str]  # the keys that are set, and that `sherpa server` passes over
    empty_files: Sequence[Path]

    @property
    def policy_folder(self) -> str | None:
        """The folder of policy files, unless that source is switched off."""
        return self.policy_dir if self.reads_policy_files else None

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
    def dialect(self) -> Dialect:
        """What the config means for the reading of policies."""
        return Dialect(
            cooldown=self.default_cooldown,
            interval=self.default_evaluation_interval,
            # A flag can set that one up too. If nothing does, its queries say so.
            sources={PROMETHEUS: "prometheus", **self._drivers("apm")},
            strategies=self._drivers("strategy"),
            targets=self._drivers("target"),
            plugins=tuple(self.strategy_plugins),
            external_nomad_apm=os.access(self.plugin_dir / NOMAD_APM, os.X_OK),
        )

    def _drivers(self, kind: str) -> dict[str, str]:
        return {label: plugin.driver for label, plugin in self.plugins[kind].items()}


def needing_a_restart(started: AgentConfig, now: AgentConfig) -> Iterator[str]:
    """Names what has changed since the start, and is not put into effect by a reload."""
    if now.as_agent:
        for key in sorted({*started.given, *now.given}):
            default = KEYS[key].default
            if _needs_a_restart(key, started.given.get(key, default), now.given.get(key, default)):
                yield key
    if started.targets != now.targets:
        yield "the target blocks"


def _needs_a_restart(key: str, before: object, after: object) -> bool:
    if before == after or KEYS[key].unused:
        return False
    if key == "nomad.token":
        return bool(before) != bool(after)  # A token can replace another, but not come or go.
    return not key.startswith(_RELOADED_KEYS)
