"""Reads nomad-autoscaler's config files. Later files win, and flags win over files.

Any value may be a secret, so no message repeats one.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from sherpa_py.compat.nomad_autoscaler.config import BUILT_IN_PLUGINS, AgentConfig, FlagText, Plugin
from sherpa_py.compat.nomad_autoscaler.draft import ConfigDraft
from sherpa_py.compat.nomad_autoscaler.keys import KEYS, flag_of
from sherpa_py.model.namespaces import EVERY_NAMESPACE, Namespaces
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.support import values
from sherpa_py.support.endpoint import NotYetError, SettingError
from sherpa_py.support.faults import Faults, messages_of
from sherpa_py.support.files import read_bytes
from sherpa_py.support.hcl import Block, UnreadSettingsError, as_text, is_hcl_name, read_blocks
from sherpa_py.support.text import did_you_mean, quoted

_PLUGIN_KINDS = set(BUILT_IN_PLUGINS)
_SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}  # the blocks that hold keys
_SOURCE_SWITCH = "policy.source_disable_"  # in a file, these keys are `source` blocks

# How many labels each kind of block takes.
LABELLED = dict.fromkeys(_SECTIONS, 0) | dict.fromkeys((*_PLUGIN_KINDS, "source"), 1)
# The names of the blocks and keys that may stand at the top of a file.
TOP_LEVEL = frozenset((*_SECTIONS, *_PLUGIN_KINDS, *(key for key in KEYS if "." not in key)))


def load_config(
    paths: Sequence[str], overrides: Mapping[str, FlagText] | None = None, as_agent: bool = False
) -> AgentConfig:
    """Reads these files and folders, and then what flags give for keys. Raises SettingError."""
    draft = ConfigDraft(paths, overrides or {}, as_agent)
    try:
        for path in paths:
            for file in _files_at(Path(path)):
                _load_file(draft, file)
        for key, typed in draft.overrides.items():
            _set(draft, key, typed, flag_of(key))
        draft.faults.raise_any()
    except OSError as error:
        raise NotYetError(f"can't read the config {quoted(error.filename, 300)}: {error.strerror}") from None
    except ValueError as error:
        raise SettingError(str(error)) from None
    return draft.finished()


def config_in(data: bytes, file: str, faults: Faults | None = None) -> AgentConfig:
    """Reads one file's contents, as the agent would if it had no other.

    It raises ValueError, unless it is given `faults` to add to. Then it returns what could be read.
    """
    draft = ConfigDraft(as_agent=True, faults=faults or Faults())
    _take_data(draft, data, file)
    if not faults:
        draft.faults.raise_any()
    return draft.finished()


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if is_hcl_name(file.name) and not file.is_dir())


def _load_file(draft: ConfigDraft, file: Path) -> None:
    with values.faults_at(str(file)):
        data = read_bytes(str(file))
    if not data.strip():
        draft.empty_files.append(file)
    _take_data(draft, data, str(file))


def _take_data(draft: ConfigDraft, data: bytes, file: str) -> None:
    """Adds what one file sets to the draft, and its faults to the draft's."""
    faults_before = len(draft.faults.messages)
    try:
        _take_file(draft, read_blocks(data, file, LABELLED))
    except UnreadSettingsError as error:
        _take_file(draft, error.rest)
        of_the_rest = draft.faults.messages[faults_before:]
        draft.faults.messages[faults_before:] = messages_of(error.with_those_of_the_rest(of_the_rest))
    except ValueError as error:
        draft.faults.add(str(error))


def _take_file(draft: ConfigDraft, file: Block) -> None:
    _take_keys(draft, file, "")
    sections_seen: set[str] = set()
    for block in file.blocks:
        with draft.faults.noted():
            _take_block(draft, block, sections_seen)


def _take_block(draft: ConfigDraft, block: Block, sections_seen: set[str]) -> None:
    _check_block(block, _SECTIONS | _PLUGIN_KINDS)
    if block.kind in _PLUGIN_KINDS:
        plugins = draft.plugins[block.kind]
        plugins[block.label] = _plugin(block, plugins.get(block.label))
        return
    if block.title in sections_seen:
        draft.faults.add(f"{block.place}: there is a second {block.title} block in this file; join the two")
    sections_seen.add(block.title)
    _take_section(draft, block)


def _take_section(draft: ConfigDraft, section: Block) -> None:
    _take_keys(draft, section, f"{section.kind}.")
    allowed_inside = {"source"} if section.kind == "policy" else set()
    for inner in section.blocks:
        with draft.faults.noted():
            _check_block(inner, allowed_inside)
            _take_source(draft, inner)


def _check_block(block: Block, allowed: set[str]) -> None:
    if block.kind not in allowed:
        hint = _hint_for_a_stray_block(block.kind, allowed)
        raise ValueError(f"{block.place}: no {quoted(block.kind)} block belongs here{hint}")
    if len(block.labels) != LABELLED[block.kind]:
        form = f'{block.kind} "NAME"' if LABELLED[block.kind] else block.kind
        raise ValueError(f"{block.place}: write this block as {form} {{ … }}")


def _hint_for_a_stray_block(kind: str, allowed: set[str]) -> str:
    if kind in ("config", "workers"):
        return f"; write {kind} = {{ … }}, with the equals sign"
    if kind == "scaling":
        return "; it is a policy, so move it to the folder that -policy-dir names"
    return did_you_mean(kind, allowed) or "; remove it"


def _check_names(block: Block, known: Sequence[str], faults: Faults) -> None:
    owner = block.title if block.kind else "the agent"
    for name in block.settings:
        if name not in known:
            hint = did_you_mean(name, known) or "; remove it"
            faults.add(f"{block.place_of(name)}: {quoted(name)} is not a setting of {owner}{hint}")


def _take_keys(draft: ConfigDraft, block: Block, prefix: str) -> None:
    """Sets the keys that stand directly in a block. `prefix` is the block's part of their names."""
    keys = [key for key in KEYS if key.startswith(prefix) and not key.startswith(_SOURCE_SWITCH)]
    names = [key.removeprefix(prefix) for key in keys]
    known = [name for name in names if "." not in name]
    _check_names(block, known, draft.faults)
    for name, raw in block.settings.items():
        if name in known:
            with draft.faults.noted():
                _set(draft, prefix + name, raw, f"{block.place_of(name)}: {prefix}{name}")


def _set(draft: ConfigDraft, key: str, raw: object, place: str) -> None:
    with values.faults_at(place):
        value = KEYS[key].read(raw)
    # Templates render a setting that they have no value for as "" or 0.
    if value or value is False:
        draft.given[key] = value
        draft.places[key] = place


def _take_source(draft: ConfigDraft, block: Block) -> None:
    key = _SOURCE_SWITCH + block.label
    if key not in KEYS:
        raise ValueError(f'{block.place}: {block.title}: write "file" or "nomad"')
    _check_names(block, ["enabled"], draft.faults)
    _set(draft, key, block.settings.get("enabled", True), f"{block.place}: {block.title}")
    draft.given[key] = not draft.given[key]  # the block says "enabled", and the key "disable"


def _plugin(block: Block, earlier: Plugin | None) -> Plugin:
    """Reads a plugin's block. It keeps the args and config of an earlier one, unless it has its own."""
    place = f"{block.place}: {block.title}"
    only_of_a_source = ["namespaces"] if block.kind == "apm" else []
    faults = Faults()
    _check_names(block, ["driver", "args", "config", *only_of_a_source], faults)
    for inner in block.blocks:
        with faults.noted():
            _check_block(inner, set())
    typed = block.settings.get("driver")
    driver = typed.strip() if isinstance(typed, str) else ""
    if not driver:
        faults.add(f"{place} needs a driver; add one, such as driver = {quoted(block.label)}")
    kept = earlier or Plugin(block.label, driver)
    args = faults.value(partial(_plugin_args, block.settings.get("args"), place), kept.args)
    config = faults.value(partial(_plugin_config, block.settings.get("config"), place), kept.config)
    namespaces = kept.namespaces
    if "namespaces" in block.settings:
        namespaces = faults.value(partial(_namespaces, block.settings["namespaces"], place), namespaces)
    if namespaces != EVERY_NAMESPACE and driver == NOMAD_APM:
        faults.add(f"{place}: a job reads only its own namespace from nomad-apm; remove namespaces")
    faults.raise_any()
    return Plugin(block.label, driver, args or kept.args, config or kept.config, place, namespaces)


def _namespaces(raw: object, place: str) -> Namespaces:
    """Reads a list of names, or one text with commas between them."""
    items = raw if isinstance(raw, list) else as_text(raw or "").split(",")
    names = tuple(as_text(item).strip() for item in items)
    if not names or not all(re.fullmatch(r"[\w*-]+", name) for name in names):
        raise ValueError(f'{place}: write namespaces as a list of names, such as ["shop", "team-*"]')
    return Namespaces(names)


def _plugin_args(raw: object, place: str) -> tuple[str, ...]:
    if raw is None:
        return ()
    if not isinstance(raw, list) or _any_nested(raw):
        raise ValueError(f'{place}: write args as a list of text, such as ["-v"]')
    return tuple(map(as_text, raw))


def _plugin_config(raw: object, place: str) -> dict[str, str]:
    if raw is None:
        return {}
    if not isinstance(raw, dict) or _any_nested(raw.values()):
        raise ValueError(f'{place}: write config as {{ name = "value" }}, with no list or object inside')
    config = {name: as_text(value) for name, value in raw.items() if value is not None}
    if any(len(value) > values.LONGEST_TEXT for value in config.values()):
        raise ValueError(f"{place}: a value is over the limit of {values.LONGEST_TEXT:,} characters")
    return config


def _any_nested(items: Iterable[object]) -> bool:
    return any(isinstance(item, dict | list) for item in items)
