"""What a metric source is, and how those of a config are opened and read.

nomad-apm is with the fleet that it reads.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Protocol

from msgspec import structs

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig, Plugin
from sherpa_py.model.readings import NEVER_SEEN, Answer, Qualified, Unknown
from sherpa_py.policy.autoscaler.model import ADD_A_SOURCE, NOMAD_APM
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.scaling.spec import Signal
from sherpa_py.settings.model import PrometheusOptions
from sherpa_py.signals import prometheus
from sherpa_py.signals.drivers import DRIVERS, Driver, driver_of
from sherpa_py.signals.query_cache import QueryCache
from sherpa_py.signals.remote import TimeSeriesService
from sherpa_py.signals.service import Count, NoHostError, Service, Source
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.text import did_you_mean, quoted

NOT_CONFIGURED = Unknown(
    "no Prometheus is configured; set --metric-provider-prometheus-addr, or add an apm block to --config, "
    "and restart the server. To ask another source, name its label in the policy, "
    "as with sherpa_target_query_source"
)
CHECK_THE_SERVICE = "Check its address, credentials and CA."


class MetricSource(Protocol):
    async def read(self, signal: Signal) -> Answer | Qualified:
        """Answers within a time limit of its own. Whatever goes wrong is an `Unknown` with the cause."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Unusable:
    """A source that can't be asked, as for lack of a host or a library. Its queries are unknown."""

    name: str
    cause: str
    fix: str = CHECK_THE_SERVICE

    async def read(self, signal: Signal) -> Unknown:
        return Unknown(self.cause)

    async def close(self) -> None:
        """It holds no connection."""


Sources = Mapping[str, MetricSource]  # by label
MetricServices = Mapping[str, Service | Unusable]  # by label, as the settings describe them


def service(block: Plugin, driver: Driver, environ: Mapping[str, str]) -> Service | Unusable:
    """The service that a block describes. Raises SettingError."""
    if "namespaces" in block.config:
        raise SettingError(f"{block.place}: namespaces would limit nothing there; move it out of config")
    name = driver.title
    if block.label != block.driver:
        name += f" {quoted(block.label)}"
    try:
        described: Service = driver.module.from_block(block, name, environ)
    except NoHostError as error:
        if "address" not in block.config:
            raise SettingError(f"{block.place}: address is missing; add it to config") from None
        return Unusable(name, str(error))
    if driver.lacks_its_library:
        extra = f"sherpa-py[{driver.extra}]"
        fix = f"Run `pip install '.[{driver.extra}]'` in a checkout of Sherpa, and start it again."
        return Unusable(name, f"the driver {block.driver} needs an extra; install {extra}", fix)
    return _limited_by(block, described)


def _limited_by(block: Plugin | None, described: Service) -> Service:
    if not block:
        return described
    return replace(described, terms=described.terms._replace(namespaces=block.namespaces))


def services(config: AgentConfig, flagged: PrometheusOptions, environ: Mapping[str, str]) -> MetricServices:
    """The config's services and the Prometheus that flags set up, by label. Raises SettingError."""
    found = {}
    for label, block in config.apms.items():
        driver = driver_of(config, block)
        if driver:
            found[label] = service(block, driver, environ)
    try:
        from_flags = prometheus.from_options(flagged)
        if from_flags:
            found[PROMETHEUS] = _limited_by(config.apms.get(PROMETHEUS), from_flags)
    except NoHostError as error:
        found[PROMETHEUS] = Unusable(DRIVERS[PROMETHEUS].title, str(error))
    return found


def open_source(
    described: Service | Unusable, interval: float, count: Count = lambda worked: None
) -> MetricSource:
    """Makes the source that reads a service. `count` is told of each query whether it worked."""
    if isinstance(described, Unusable):
        return described
    return described.open(interval, count)


def unread_keys(config: AgentConfig) -> Iterator[str]:
    """A warning for each key that a source's driver passes over."""
    for block in config.apms.values():
        driver = driver_of(config, block)
        if block.driver == NOMAD_APM:
            yield from _unread_in(block, ["node_filter_*"], "; it reads the Nomad that Sherpa scales")
        elif driver:
            yield from _unread_in(block, list(driver.module.KEYS))


def _unread_in(block: Plugin, patterns: list[str], hint: str = "") -> Iterator[str]:
    for key in block.config:
        if not any(fnmatchcase(key, pattern) for pattern in (*patterns, "nomad_config_inherit")):
            yield f"{block.place}: {quoted(key)} has no meaning here{hint or did_you_mean(key, patterns)}"


def has_targets(source: MetricSource | None) -> bool:
    """Whether a careful reading from this source looks for targets that are down."""
    return isinstance(source, Source) and source.service.scrapes


def open_to(namespace: str, sources: Sources) -> Sources:
    """The sources as a target in this namespace has them. One that is for others answers with a refusal."""
    allowed = dict(sources)
    for label, source in sources.items():
        if isinstance(source, QueryCache) and not source.terms.namespaces.admit(namespace):
            allowed[label] = Unusable(source.terms.name, not_open_to(namespace, label))
    return allowed


def not_open_to(namespace: str, label: str) -> str:
    return (
        f"the source {quoted(label)} is not open to the namespace {quoted(namespace)}; "
        "the operator can add that to `namespaces` in its apm block"
    )


async def read_qualified(sources: Sources, signal: Signal) -> Qualified:
    """Asks the source that the signal names. If there is no such source, the answer is unknown."""
    if signal.source in sources:
        reply = await sources[signal.source].read(signal)
        return reply if isinstance(reply, Qualified) else Qualified(reply)
    if signal.source != PROMETHEUS:
        return Qualified(Unknown(no_such_source(signal.source, sources)))
    label = only_queue({label: one.service for label, one in sources.items() if isinstance(one, Source)})
    if not label:
        return Qualified(NOT_CONFIGURED)
    reply = await read_qualified(sources, structs.replace(signal, source=label))
    # It may be PromQL, for a Prometheus that has dropped out of the settings.
    if reply.caution and reply.caution.kind == NEVER_SEEN:
        fix = f"to have that count as 0, name {quoted(label)} as the query's source"
        return Qualified(Unknown(f"{quoted(label)} has not been seen to hold this queue; {fix}"))
    return reply


def only_queue(described: MetricServices) -> str | None:
    """The label of the source that answers in place of Prometheus, if that is not set up.

    It is the one source of present figures, such as queues, unless there are several.
    """
    labels = [
        label
        for label, service in described.items()
        if isinstance(service, Service) and not isinstance(service, TimeSeriesService)
    ]
    return labels[0] if len(labels) == 1 and PROMETHEUS not in described else None


def no_such_source(label: str, known: Iterable[str]) -> str:
    fix = did_you_mean(label, known, 0.7) or f"; {ADD_A_SOURCE}"
    return f"there is no source {quoted(label)}{fix}"


async def read_all(sources: Sources, signals: Sequence[Signal]) -> dict[Signal, Answer]:
    replies = await asyncio.gather(*(read_qualified(sources, signal) for signal in signals))
    return {signal: reply.answer for signal, reply in zip(signals, replies, strict=True)}
