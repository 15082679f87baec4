"""What a metric source is, and the list of those that exist. nomad-apm is with the fleet that it reads."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from types import ModuleType
from typing import Protocol

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig, Plugin
from sherpa_py.model.readings import Answer, Qualified, Unknown
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.scaling.spec import Signal
from sherpa_py.settings.model import PrometheusOptions
from sherpa_py.signals import prometheus
from sherpa_py.signals.remote import NoHostError, Remote, Service
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.text import did_you_mean, quoted

NOT_CONFIGURED = Unknown(
    "no Prometheus is configured; set --metric-provider-prometheus-addr, or add an apm block to --config"
)


class MetricSource(Protocol):
    async def read(self, signal: Signal) -> Answer | Qualified:
        """Answers within a time limit of its own. Whatever goes wrong is an `Unknown` with the cause."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Unlocated:
    """A source whose address has no host. Its queries are unknown, and the rest of the server goes on."""

    name: str
    cause: str

    async def read(self, signal: Signal) -> Unknown:
        return Unknown(self.cause)

    async def close(self) -> None:
        """It holds no connection."""


Sources = Mapping[str, MetricSource]  # by label
MetricServices = Mapping[
    str, Service | Unlocated
]  # by label, what the settings describe, before it is opened

# Each is a module here, with `KEYS` and `from_block`, and is imported only if a block names it.
DRIVERS = {"prometheus": "Prometheus", "influxdb": "InfluxDB", "datadog": "Datadog"}


def service(block: Plugin, environ: Mapping[str, str]) -> Service | Unlocated:
    """The service that a block with one of `DRIVERS` describes. Raises SettingError."""
    name = DRIVERS[block.driver]
    if block.label != block.driver:
        name += f" {quoted(block.label)}"
    try:
        described: Service = _module(block.driver).from_block(block, name, environ)
    except NoHostError as error:
        if "address" not in block.config:
            raise SettingError(f"{block.place}: address is missing; add it to config") from None
        return Unlocated(name, str(error))
    return described


def _module(driver: str) -> ModuleType:
    return import_module(f"sherpa_py.signals.{driver}")


def services(config: AgentConfig, flagged: PrometheusOptions, environ: Mapping[str, str]) -> MetricServices:
    """The config's services and the Prometheus that flags set up, by label. Raises SettingError."""
    found = {
        label: service(block, environ) for label, block in config.apms.items() if block.driver in DRIVERS
    }
    try:
        from_flags = prometheus.from_options(flagged)
        if from_flags:
            found[PROMETHEUS] = from_flags
    except NoHostError as error:
        found[PROMETHEUS] = Unlocated(DRIVERS[PROMETHEUS], str(error))
    return found


def open_source(
    described: Service | Unlocated, interval: float, count: Callable[[bool], None] = lambda worked: None
) -> MetricSource:
    """Makes the source that reads a service. `count` is told of each query whether it worked."""
    if isinstance(described, Unlocated):
        return described
    return Remote(described, interval, count)


def unread_keys(config: AgentConfig) -> Iterator[str]:
    """A warning for each key that a source's driver passes over."""
    for block in config.apms.values():
        if block.driver == NOMAD_APM:
            yield from _unread_in(block, ["node_filter_*"], "; it reads the Nomad that Sherpa scales")
        elif block.driver in DRIVERS:
            yield from _unread_in(block, list(_module(block.driver).KEYS))


def _unread_in(block: Plugin, patterns: list[str], hint: str = "") -> Iterator[str]:
    for key in block.config:
        if not any(fnmatchcase(key, pattern) for pattern in (*patterns, "nomad_config_inherit")):
            yield f"{block.place}: {quoted(key)} has no meaning here{hint or did_you_mean(key, patterns)}"


def has_targets(source: MetricSource | None) -> bool:
    """Whether a careful reading from this source looks for targets that are down."""
    return isinstance(source, Remote) and source.service.scrapes


async def read_qualified(sources: Sources, signal: Signal) -> Qualified:
    """Asks the source that the signal names. If there is no such source, the answer is unknown."""
    if signal.source in sources:
        reply = await sources[signal.source].read(signal)
        return reply if isinstance(reply, Qualified) else Qualified(reply)
    if signal.source == PROMETHEUS:
        return Qualified(NOT_CONFIGURED)
    fix = did_you_mean(signal.source, sources, 0.7) or "; add an apm block with that label to the config"
    return Qualified(Unknown(f"there is no source {quoted(signal.source)}{fix}"))


async def read_all(sources: Sources, signals: Sequence[Signal]) -> dict[Signal, Answer]:
    replies = await asyncio.gather(*(read_qualified(sources, signal) for signal in signals))
    return {signal: reply.answer for signal, reply in zip(signals, replies, strict=True)}
