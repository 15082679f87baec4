"""The parts of a policy file that only a node pool has. Each reader raises ValueError with the fix."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from sherpa_py.kinds.pool.decide.fit import RESERVED
from sherpa_py.kinds.pool.decide.settings import DRAIN_DEADLINE, NodeSelectorStrategy, PoolSettings
from sherpa_py.policy.fit import FIT_KEYS
from sherpa_py.scaling.spec import Signal
from sherpa_py.support import values
from sherpa_py.support.faults import MOST_FAULTS, Faults
from sherpa_py.support.text import did_you_mean, quoted

T = TypeVar("T")

CLASSLESS = "autoscaler-default-pool"
POOL_LABEL = "sherpa_pool"  # in a `command` target's config, the label of its policy; no user can write it
ARGS_EXAMPLE = 'args = ["--zone", "a"]'
FIT_KEY_FIX = 'move it into the strategy "fit" block of a node pool\'s check'
_SELECTORS = {"node_pool": "node.pool", "node_class": "node.class", "datacenter": "node.datacenter"}
_QUERY = re.compile(
    r"(?:node_)?percentage-allocated_(cpu|memory)(/.+/(?:class|node_class|datacenter|node_pool))?"
)
_span = values.only(values.seconds, bool, "write a duration above 0, such as 90s or 15m")
_TARGET_KEYS = (
    *_SELECTORS,
    *("node_id_key", "node_selector_strategy", "node_purge", "node_drain_deadline"),
    *("node_drain_ignore_system_jobs", "node_filter_ignore_init", "node_filter_ignore_drain"),
    *("node_filter_ignore_ineligible", "dry-run"),
)
_AWS_SWITCHES = ("scale_in_protection", "ignore_asg_events")
# They count only in the agent's config, as with nomad-autoscaler, but policies that repeat them are common.
_AWS_CONFIG_KEYS = (
    *("aws_region", "aws_access_key_id", "aws_secret_access_key", "aws_session_token"),
    *("aws_credential_provider", "retry_attempts"),
)


def pool_target(
    label: str, config: Mapping[str, str], driver: str = "", policy_label: str = ""
) -> PoolSettings:
    """The driver is the label's own unless it is given. A plugin's keys are not known, so any passes."""
    faults = Faults()

    def read(key: str, reader: Callable[[object], T]) -> T | None:
        return faults.value(partial(_read, config, key, reader), None)

    if (driver or label) == "command":
        _check_command(config, faults)
        config = {**config, POOL_LABEL: policy_label}
    elif (driver or label) == "aws-asg":
        _check_aws(config, faults)
    selector = {fact: config[key].strip() for key, fact in _SELECTORS.items() if config.get(key, "").strip()}
    if not selector:
        faults.add("the target must name its nodes; add node_pool, node_class or datacenter")
    if selector.get("node.pool") == "all":
        faults.add('node_pool = "all" is not a pool that nodes are in; name one that they are')
    if selector.get("node.class") == CLASSLESS:
        selector["node.class"] = ""
    deadline = read("node_drain_deadline", _deadline)
    settings = PoolSettings(
        provider=label,
        config=dict(config),
        selector=selector,
        id_key=re.sub(r"^(attr|meta)\.", "", config.get("node_id_key", "").strip()) or None,
        pick=read("node_selector_strategy", _pick) or NodeSelectorStrategy.LEAST_BUSY,
        call_timeout=faults.value(partial(call_timeout, config if "command" in config else {}), 0.0),
        drain_deadline=DRAIN_DEADLINE if deadline is None else deadline,
        drain_system_jobs=not read("node_drain_ignore_system_jobs", values.boolean),
        purge=bool(read("node_purge", values.boolean)),
        waits_for_init=not read("node_filter_ignore_init", values.boolean),
        waits_for_drains=not read("node_filter_ignore_drain", values.boolean),
        takes_ineligible=read("node_filter_ignore_ineligible", values.boolean),
    )
    faults.raise_any()
    return settings


def _check_command(config: Mapping[str, str], faults: Faults) -> None:
    _only(config, (*_TARGET_KEYS, "command", "args", "timeout"), "the target command", faults)
    command = config.get("command", "")
    if not command.strip():
        faults.add('the target needs its program, such as command = "/usr/local/bin/pool"')
    if command.startswith("["):
        faults.add(f"command is a list; write only the program's path there, and add {ARGS_EXAMPLE}")
    with faults.noted():
        command_arguments(config)


def command_arguments(config: Mapping[str, str]) -> list[str]:
    """Reads `args`, which a block's settings hold as JSON. No error repeats it, since it may hold secrets."""
    try:
        arguments = values.json_document(config.get("args", "[]"))
    except ValueError:
        arguments = None
    if not isinstance(arguments, list):
        raise ValueError(f"args is not a list; write each argument by itself, as in {ARGS_EXAMPLE}")
    for number, argument in enumerate(arguments, start=1):
        if not isinstance(argument, str):
            raise ValueError(f"item {number} of args is not text; write it in double quotes")
        if "\0" in argument:
            raise ValueError(
                f"item {number} of args has a NUL character, which no program can take; remove it"
            )
    return arguments


def _check_aws(config: Mapping[str, str], faults: Faults) -> None:
    known = (*_TARGET_KEYS, "aws_asg_name", *_AWS_SWITCHES, *_AWS_CONFIG_KEYS)
    _only(config, known, "the target aws-asg", faults)
    if not config.get("aws_asg_name", "").strip():
        faults.add('the target needs its Auto Scaling group, such as aws_asg_name = "workers"')
    for key in filter(config.get, _AWS_SWITCHES):
        with faults.noted():
            _read(config, key, values.boolean)


def _deadline(raw: object) -> float:
    """Nomad takes 0 for no deadline, and any time under 0 for one that has passed."""
    typed = str(raw).strip()
    if typed.startswith("-"):
        return -values.seconds(typed[1:])
    return values.seconds(typed)


def call_timeout(config: Mapping[str, str]) -> float:
    return _read(config, "timeout", _span) or 60


def pool_signal(query: str) -> Signal:
    """nomad-apm's long form names a pool too, but the target's is the one that is read."""
    if not (found := _QUERY.fullmatch(query.strip())):
        fix = "write percentage-allocated_cpu or percentage-allocated_memory"
        raise ValueError(f"the query {quoted(query)} is not one for a pool; {fix}")
    return RESERVED[found[1]]


def _read(config: Mapping[str, str], key: str, reader: Callable[[object], T]) -> T | None:
    with values.faults_at(f"{key} = {quoted(config.get(key))}"):
        return reader(config[key]) if key in config else None


def _only(config: Mapping[str, str], known: tuple[str, ...], owner: str, faults: Faults) -> None:
    unknown = [key for key in config if key not in known]
    for key in unknown[:MOST_FAULTS]:
        hint = f"; {FIT_KEY_FIX}" if key in FIT_KEYS else did_you_mean(key, known)
        faults.add(f"{owner} has no setting {quoted(key)}{hint}")


def _pick(raw: object) -> NodeSelectorStrategy:
    try:
        return NodeSelectorStrategy(str(raw).strip().lower())
    except ValueError:
        raise ValueError(f"write one of {', '.join(NodeSelectorStrategy)}") from None
