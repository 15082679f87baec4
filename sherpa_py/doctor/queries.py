"""Checks a policy's queries against the config's sources, for `validate`. It asks no source anything."""

from collections.abc import Iterator

from msgspec.structs import replace

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.model.policy import Fault, Parsed
from sherpa_py.policy.autoscaler.model import EXTERNAL, NOMAD_APM
from sherpa_py.policy.compile import PROMETHEUS
from sherpa_py.scaling.spec import CountSpec, Signal
from sherpa_py.signals.drivers import driver_of
from sherpa_py.signals.sources import no_such_source, not_open_to
from sherpa_py.support.text import quoted


def with_queries_checked(parsed: Parsed, config: AgentConfig, namespace: str | None) -> Parsed:
    """Adds what is wrong with the policy's queries. `namespace` is its job's, if that is known."""
    spec = parsed.to_check_as(CountSpec)
    if not spec:
        return parsed
    signals = [signal for signal in spec.queries if not signal.source.startswith(EXTERNAL)]
    faults = [Fault("query", fault) for signal in signals for fault in _faults(signal, config, namespace)]
    warnings = [warning for signal in signals for warning in _doubts(signal, config)]
    return replace(parsed, faults=(*parsed.faults, *faults), warnings=(*parsed.warnings, *warnings))


def _faults(signal: Signal, config: AgentConfig, namespace: str | None) -> Iterator[str]:
    block = config.apms.get(signal.source)
    if not block:
        if signal.source != PROMETHEUS:  # A flag can set that one up.
            yield no_such_source(signal.source, config.apms)
        return
    if namespace and not block.namespaces.admit(namespace):
        yield not_open_to(namespace, signal.source)
    driver = driver_of(config, block)
    objection = driver.service.objection(signal.query) if driver else None
    if objection:
        yield f"{quoted(signal.query, 200)}: {objection}"


def _doubts(signal: Signal, config: AgentConfig) -> Iterator[str]:
    """Warns of a query that probably lacks its source."""
    others = [label for label, block in config.apms.items() if block.driver != NOMAD_APM]
    if signal.source == PROMETHEUS and others and PROMETHEUS not in others:
        yield (
            f"{quoted(signal.query, 200)} names no source, so it goes to any Prometheus that a flag sets up; "
            f"if it is meant for {quoted(others[0])}, name that as its source"
        )
