"""Reads a written policy anew with some keys set to other values, for `sherpa replay --set`.

The keys are put into the policy's own text, which then goes through the usual parser. So an edit is
validated, and gets its defaults, exactly as if the user had made it. Everything here raises ValueError.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from sherpa_py.model.policy import Parsed, Written
from sherpa_py.model.pool_keys import is_pool
from sherpa_py.policy import parse
from sherpa_py.policy.autoscaler.checks import CHECK_SETTINGS
from sherpa_py.policy.autoscaler.compile import compile_block
from sherpa_py.policy.autoscaler.model import POLICY_SETTINGS
from sherpa_py.policy.autoscaler.settings import Reader
from sherpa_py.policy.autoscaler.written import WrittenBlock
from sherpa_py.policy.defaults.merging import WrittenLayers, read_layers
from sherpa_py.policy.keys import BY_NAME, KEYS, Scope
from sherpa_py.policy.written import WrittenKeys, bare_name, is_our_key
from sherpa_py.support import values
from sherpa_py.support.hcl import Block
from sherpa_py.support.text import did_you_mean, quoted

_FROM_JSON = {key.in_json.lower(): key.name for key in KEYS}
_BOUNDS = {"min": "min_count", "max": "max_count"}
_SHAPES_READINGS = "shapes what is read, and the record has only what was read with the recorded value"


def edited(written: Written, settings: Mapping[str, str]) -> Parsed:
    """The policy with these settings, by key as the user typed it. The result is valid."""
    for typed, value in settings.items():
        if isinstance(written, WrittenBlock):
            written = _block_with(written, typed, value)
        elif isinstance(written, WrittenLayers):
            written = _layers_with(written, typed, value)
        elif isinstance(written, WrittenKeys):
            written = _keys_with(written, typed, value)
    parsed = _read(written)
    if parsed.faults:
        raise ValueError(parsed.problem)
    return parsed


def _read(written: Written) -> Parsed:
    if isinstance(written, WrittenBlock):
        around = written.around
        if around.min_count > around.max_count:
            fix = "lower it or raise the max"
            raise ValueError(f"min = {around.min_count} is above max = {around.max_count}; {fix}")
        return compile_block(Reader(written.dialect, strict=False), around, written.policy, written.key)
    if isinstance(written, WrittenLayers):
        return read_layers(written)
    assert isinstance(written, WrittenKeys)
    if written.syntax == "json":
        return parse.from_json(dict(written.settings))
    return parse.from_meta(written.settings)


def _name_of(typed: str) -> str:
    """The bare name of one of Sherpa's own keys, from its spelling in any syntax."""
    name = bare_name(typed)
    return _FROM_JSON.get(name, name)


def _check_replayable(name: str) -> None:
    if name in BY_NAME and BY_NAME[name].scope is Scope.GROUP_READINGS:
        raise ValueError(f"{name} {_SHAPES_READINGS}")
    if name in BY_NAME and BY_NAME[name].scope is Scope.TASK_SIZES:
        raise ValueError(f"{name} is about the sizes of tasks, and has no part in a decision on a count")


def _with_our_key(settings: Mapping[str, Any], name: str, spelt: str, value: str) -> dict[str, Any]:
    """An empty value takes the key out, which gives it its default."""
    _check_replayable(name)
    others = {typed: raw for typed, raw in settings.items() if _name_of(typed) != name}
    return {**others, spelt: value} if value else others


def _our_name(typed: str) -> str:
    name = _name_of(typed)
    if not is_our_key(name):
        hint = did_you_mean(name, [*BY_NAME, "schedule_<name>"], 0)
        raise ValueError(f"{quoted(typed)} is not a policy key{hint}")
    return name


def _layers_with(written: WrittenLayers, typed: str, value: str) -> WrittenLayers:
    """A key is changed where it was written. A new one goes into the group's meta."""
    name = _our_name(typed)
    _check_replayable(name)
    is_only_in_a_block = name in written.given and name not in map(bare_name, written.own)
    if is_only_in_a_block and value:
        try:
            parse.value_of(name, value)
        except ValueError as error:
            raise ValueError(f"{name} = {quoted(value)}: {error}") from None
        return replace(written, given={**written.given, name: replace(written.given[name], text=value)})
    if is_only_in_a_block:
        return replace(written, given={other: one for other, one in written.given.items() if other != name})
    return replace(written, own=_with_our_key(written.own, name, f"sherpa_{name}", value))


def _keys_with(written: WrittenKeys, typed: str, value: str) -> WrittenKeys:
    name = _our_name(typed)
    if written.syntax == "meta":
        return replace(written, settings=_with_our_key(written.settings, name, f"sherpa_{name}", value))
    settings = values.folded(written.settings)
    if name == "min_count":
        settings.pop("scaletozero", None)  # It only repeats whether the min is 0.
    if name in BY_NAME:
        return replace(written, settings=_with_our_key(settings, name, BY_NAME[name].in_json, value))
    label = name.removeprefix("schedule_")
    schedules = _with_our_key(settings.get("schedules") or {}, label, label, value)
    return replace(written, settings={**settings, "schedules": schedules})


def _block_with(written: WrittenBlock, typed: str, value: str) -> WrittenBlock:
    name = typed.strip()
    if name.lower() in (*_BOUNDS, "dry-run", "enabled", *POLICY_SETTINGS):
        return _with_own_setting(written, name.lower(), value)
    settings_of_checks = list(_settings_of_checks(written))
    meant = [(check, key) for check, key in settings_of_checks if name in (f"{check.label}.{key}", key)]
    if len(meant) > 1:
        example = f"{meant[0][0].label}.{meant[0][1]}"
        raise ValueError(f"several checks have the setting {quoted(name)}; name one, as in {quoted(example)}")
    if meant:
        check, key = meant[0]
        return replace(written, block=_with_check_setting(written, check, key, value))
    ours = _name_of(name.removeprefix("sherpa."))
    if is_our_key(ours):
        return replace(written, block=_with_sherpa_key(written.policy, ours, value))
    if any(name in target.settings for target in written.policy.all("target")):
        raise ValueError(f"{name} says what is scaled and how it is read, so a record can't tell its effect")
    known = [*_BOUNDS, *POLICY_SETTINGS, *(f"{check.label}.{key}" for check, key in settings_of_checks)]
    known += (key.name for key in KEYS if key.for_pools or not is_pool(written.key))
    raise ValueError(f"{quoted(typed)} is not a key of this policy{did_you_mean(name, known, 0)}")


def _with_own_setting(written: WrittenBlock, name: str, value: str) -> WrittenBlock:
    """Sets a key of the `scaling` block, of its `policy`, or `dry-run`."""
    if name == "evaluation_interval":
        raise ValueError(f"{name} {_SHAPES_READINGS}")
    if name in POLICY_SETTINGS:
        return replace(written, block=_with_setting(written.policy, name, value))
    if name == "dry-run":
        policy = _with_inner(written.policy, "target", lambda target: _with_setting(target, name, value))
        return replace(written, block=policy)
    with values.faults_at(f"{name} = {quoted(value)}"):
        change = (
            {"enabled": values.boolean(value)} if name == "enabled" else {_BOUNDS[name]: values.count(value)}
        )
    return replace(written, around=replace(written.around, **change))


def _settings_of_checks(written: WrittenBlock) -> Iterator[tuple[Block, str]]:
    """Each check with each key that it or its strategy can have."""
    for check in written.policy.all("check"):
        strategy = check.all("strategy")[0]
        for key in (*CHECK_SETTINGS, *(written.strategy_keys(strategy) or strategy.settings)):
            yield check, key


def _with_check_setting(written: WrittenBlock, check: Block, key: str, value: str) -> Block:
    if key in CHECK_SETTINGS:
        changed = _with_setting(check, key, value)
    else:
        changed = _with_inner(check, "strategy", lambda strategy: _with_setting(strategy, key, value))
    policy = written.policy
    return replace(policy, blocks=tuple(changed if block == check else block for block in policy.blocks))


def _with_sherpa_key(policy: Block, name: str, value: str) -> Block:
    def change(ours: Block) -> Block:
        return replace(ours, settings=_with_our_key(ours.settings, name, name, value))

    return _with_inner(policy, "sherpa", change)


def _with_setting(block: Block, key: str, value: str) -> Block:
    return replace(block, settings={**block.settings, key: value})


def _with_inner(block: Block, kind: str, change: Callable[[Block], Block]) -> Block:
    """Changes the block of that kind within this one, which is added if there is none."""
    inner = next(iter(block.all(kind)), Block(kind))
    others = [other for other in block.blocks if other is not inner]
    return replace(block, blocks=(*others, change(inner)))
