"""Reads nomad-autoscaler's config files. Later files win, and flags win over files.

Any value may be a secret, so no message repeats one.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sherpa_py.agent.keys import KEYS, LEVELS, flag_of
from sherpa_py.policy.autoscaler.model import NOMAD_APM, Dialect
from sherpa_py.policy.autoscaler.strategies import BUILT_IN
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.support import values
from sherpa_py.support.endpoint import NotYetError, Setting, SettingError
from sherpa_py.support.files import read_bytes
from sherpa_py.support.hcl import Block, as_text, is_hcl_name, read_blocks
from sherpa_py.support.text import did_you_mean, quoted

_BUILT_IN = {
    "apm": ("nomad-apm",),
    "target": ("nomad-target",),
    "strategy": ("fixed-value", "pass-through", "target-value", "threshold"),
}
_SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
_SOURCE_SWITCH = "policy.source_disable_"  # in a file, these are `source` blocks
LABELLED = {**dict.fromkeys(_SECTIONS, 0), **dict.fromkeys((*_BUILT_IN, "source"), 1)}
TOP_LEVEL = frozenset((*_SECTIONS, *_BUILT_IN, *(key for key in KEYS if "." not in key)))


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


def _built_in() -> dict[str, dict[str, Plugin]]:
    return {kind: {name: Plugin(name, name) for name in names} for kind, names in _BUILT_IN.items()}


@dataclass(frozen=True)
class AgentConfig:
    paths: Sequence[str] = ()
    flags: Mapping[str, Any] = field(default_factory=dict, repr=False)  # by key
    as_agent: bool = False  # `sherpa server` takes only the plugins and the policies' defaults
    given: dict[str, Any] = field(default_factory=dict, repr=False)
    places: dict[str, str] = field(default_factory=dict)  # by key, how a message names it
    plugins: dict[str, dict[str, Plugin]] = field(default_factory=_built_in)
    empty_files: list[Path] = field(default_factory=list)

    def __getitem__(self, key: str) -> Any:
        return self.given.get(key, KEYS[key].default)

    def setting(self, key: str) -> Setting:
        """A key's value as text, named for the place where it was given."""
        value = self[key]
        text = "" if value is None else as_text(value)
        return Setting(self.places.get(key, key), text.strip() or None)

    @property
    def apms(self) -> Mapping[str, Plugin]:
        return self.plugins["apm"]

    @property
    def targets(self) -> Mapping[str, Plugin]:
        return self.plugins["target"]

    @property
    def strategy_plugins(self) -> Mapping[str, Plugin]:
        return {label: one for label, one in self.plugins["strategy"].items() if one.driver not in BUILT_IN}

    @property
    def plugin_dir(self) -> Path:
        return Path(self["plugin_dir"]).absolute()

    @property
    def dialect(self) -> Dialect:
        drivers = {kind: {p.label: p.driver for p in of.values()} for kind, of in self.plugins.items()}
        return Dialect(
            cooldown=self["policy.default_cooldown"],
            interval=self["policy.default_evaluation_interval"],
            # A flag can set that one up too. If nothing does, its queries say so.
            sources={PROMETHEUS: "prometheus", **drivers["apm"]},
            strategies=drivers["strategy"],
            targets=drivers["target"],
            plugins=tuple(self.strategy_plugins),
            external_nomad_apm=os.access(self.plugin_dir / NOMAD_APM, os.X_OK),
        )

    @property
    def only_for_an_agent(self) -> list[str]:
        """The keys that are set, and that `sherpa server` passes over."""
        return [key for key in self.given if key != "plugin_dir" and not key.startswith("policy.default_")]

    def warnings(self) -> Iterator[str]:
        if self.as_agent:
            for key in self.given:
                if why := KEYS[key].unused:
                    yield f"{self.places[key]} has no meaning here: {why}"
            if self["log_level"].lower() not in LEVELS:
                yield f"{self.places['log_level']} counts as info; write one of {', '.join(LEVELS)}"
        elif keys := self.only_for_an_agent:
            yield f"only `sherpa agent` reads {', '.join(keys)}; this server goes by its flags and variables"


def load_config(
    paths: Sequence[str], flags: Mapping[str, Any] | None = None, as_agent: bool = False
) -> AgentConfig:
    """Raises SettingError."""
    config = AgentConfig(paths, flags or {}, as_agent)
    try:
        for file in (file for path in paths for file in _files(Path(path))):
            with values.faults_at(str(file)):
                data = read_bytes(str(file))
            if not data.strip():
                config.empty_files.append(file)
            take_file(config, read_blocks(data, str(file), LABELLED))
        for key, raw in config.flags.items():
            _set(config, key, raw, flag_of(key))
    except OSError as error:
        raise NotYetError(f"can't read the config {quoted(error.filename, 300)}: {error.strerror}") from None
    except ValueError as error:
        raise SettingError(str(error)) from None
    return config


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if is_hcl_name(file.name) and not file.is_dir())


def take_file(config: AgentConfig, file: Block) -> None:
    """Raises ValueError."""
    _take_settings(config, file, "")
    seen = set()
    for block in file.blocks:
        _check_block(block, {*_SECTIONS, *_BUILT_IN})
        if (name := block.title) in seen and block.kind in _SECTIONS:
            raise ValueError(f"{block.place}: there is a second {name} block in this file; join the two")
        seen.add(name)
        if block.kind in _BUILT_IN:
            known = config.plugins[block.kind]
            known[block.label] = _plugin(block, known.get(block.label))
            continue
        _take_settings(config, block, f"{block.kind}.")
        for inner in block.blocks:
            _check_block(inner, {"source"} if block.kind == "policy" else set())
            _take_source(config, inner)


def _check_block(block: Block, allowed: set[str]) -> None:
    if block.kind not in allowed:
        hint = did_you_mean(block.kind, allowed) or "; remove it"
        if block.kind in ("config", "workers"):
            hint = f"; write {block.kind} = {{ … }}, with the equals sign"
        elif block.kind == "scaling":
            hint = "; it is a policy, so move it to the folder that -policy-dir names"
        raise ValueError(f"{block.place}: no {quoted(block.kind)} block belongs here{hint}")
    if len(block.labels) != LABELLED[block.kind]:
        form = f'{block.kind} "NAME"' if LABELLED[block.kind] else block.kind
        raise ValueError(f"{block.place}: write this block as {form} {{ … }}")


def _check_names(block: Block, known: Sequence[str]) -> None:
    for name in block.settings:
        if name not in known:
            hint = did_you_mean(name, known) or "; remove it"
            where = f"of {block.title}" if block.kind else "of the agent"
            raise ValueError(f"{block.place_of(name)}: {quoted(name)} is not a setting {where}{hint}")


def _take_settings(config: AgentConfig, block: Block, prefix: str) -> None:
    inside = (key.removeprefix(prefix) for key in KEYS if key.startswith(prefix))
    _check_names(block, [name for name in inside if "." not in name and _SOURCE_SWITCH not in prefix + name])
    for name, raw in block.settings.items():
        _set(config, prefix + name, raw, f"{block.place_of(name)}: {prefix}{name}")


def _set(config: AgentConfig, key: str, raw: object, place: str) -> None:
    with values.faults_at(place):
        value = KEYS[key].read(raw)
    # Templates render a setting that they have no value for as "" or 0.
    if value or value is False:
        config.given[key], config.places[key] = value, place


def _take_source(config: AgentConfig, block: Block) -> None:
    if (key := _SOURCE_SWITCH + block.label) not in KEYS:
        raise ValueError(f'{block.place}: {block.title}: write "file" or "nomad"')
    _check_names(block, ["enabled"])
    _set(config, key, block.settings.get("enabled", True), f"{block.place}: {block.title}")
    config.given[key] = not config.given[key]


def _plugin(block: Block, earlier: Plugin | None) -> Plugin:
    place = f"{block.place}: {block.title}"
    _check_names(block, ["driver", "args", "config"])
    for inner in block.blocks:
        _check_block(inner, set())
    driver, args, settings = (block.settings.get(name) for name in ("driver", "args", "config"))
    if not isinstance(driver, str) or not driver.strip():
        raise ValueError(f"{place} needs a driver; add one, such as driver = {quoted(block.label)}")
    if not isinstance(args, list | None) or _nested(args or []):
        raise ValueError(f'{place}: write args as a list of text, such as ["-v"]')
    if not isinstance(settings, dict | None) or _nested([*(settings or {}).values()]):
        raise ValueError(f'{place}: write config as {{ name = "value" }}, with no list or object inside')
    config = {name: as_text(value) for name, value in (settings or {}).items() if value is not None}
    if any(len(value) > values.LONGEST_TEXT for value in config.values()):
        raise ValueError(f"{place}: a value is over the limit of {values.LONGEST_TEXT:,} characters")
    kept = earlier or Plugin(block.label, driver)
    return Plugin(
        block.label, driver.strip(), tuple(map(as_text, args or kept.args)), config or kept.config, place
    )


def _nested(items: list[Any]) -> bool:
    return any(isinstance(item, dict | list) for item in items)
