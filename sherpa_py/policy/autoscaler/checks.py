"""From `check` and `schedule` blocks to rules."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.fit import NODES_NEEDED, Fit
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.pitfalls import NO_EFFECT, Pitfall
from sherpa_py.model.pool_keys import is_pool
from sherpa_py.policy.autoscaler.model import ADD_A_SOURCE, EXTERNAL, NOMAD_APM
from sherpa_py.policy.autoscaler.queries import expanded, group_signal, spelt_out
from sherpa_py.policy.autoscaler.settings import Reader, duration
from sherpa_py.policy.autoscaler.strategies import BUILT_IN, KEYS
from sherpa_py.policy.checks import source_label
from sherpa_py.policy.pools import pool_signal
from sherpa_py.scaling.hours import Hours
from sherpa_py.scaling.spec import ALLOCATIONS, NOTHING, POOL, OnError, Question, Role, Rule, Signal, Strategy
from sherpa_py.scaling.strategies.advised import Advised
from sherpa_py.scaling.strategies.fixed_value import FixedValue
from sherpa_py.scaling.strategies.within_bounds import WithinBounds
from sherpa_py.support import values
from sherpa_py.support.cronexpr import read_cronexpr
from sherpa_py.support.faults import messages_of
from sherpa_py.support.hcl import Block, as_text
from sherpa_py.support.text import did_you_mean, quoted

DEFAULT_WINDOW = 60
_USUAL_SOURCES = ("prometheus", "influxdb", "datadog")
SCHEDULE_SETTINGS = ("start", "end", "duration")
CHECK_SETTINGS = ("source", "query", "query_window", "query_window_offset", "group", "on_error")


def on_error(raw: object) -> OnError:
    if raw not in (OnError.IGNORE, OnError.FAIL):
        raise ValueError("write ignore or fail")
    return OnError(str(raw))


def texts(block: Block) -> dict[str, str]:
    return {key: as_text(value) for key, value in block.settings.items()}


def read_hours(reader: Reader, owner: Block) -> Hours | None:
    """Reads the `schedule` block of a policy or a check, if it has one."""
    block = reader.one(owner, "schedule")
    if not block:
        return None
    reader.expect(block, SCHEDULE_SETTINGS)
    faults_before = len(reader.faults)
    start = reader.take(block, "start", lambda raw: read_cronexpr(str(raw)), "")
    end = reader.take(block, "end", lambda raw: read_cronexpr(str(raw)), "")
    lasts = reader.take(block, "duration", duration, 0.0)
    complete = start and bool(end) != bool(lasts)
    if len(reader.faults) == faults_before and not complete:
        reader.fault(block, "schedule", "write start, and either end or a duration above 0")
    return Hours(start, end or None, lasts)


def read_check(
    reader: Reader, check: Block, key: TargetKey, node_class: str, otherwise: OnError, interval: float
) -> Rule | None:
    """Reads a `check` block. Returns None if it has a fault.

    `node_class` is the target's, and `otherwise` the policy's `on_check_error`.
    """
    faults_before = len(reader.faults)
    if len(check.labels) != 1:
        reader.fault(check, "check", 'give it one name, as in check "load" { … }')
    reader.expect(check, CHECK_SETTINGS, ("strategy", "schedule"))
    strategy = _strategy(reader, check)
    signal = _signal_for(reader, check, key, node_class, strategy, interval)
    if isinstance(strategy, Advised):
        signal = _with_question(reader, check, signal)
    group = reader.take(check, "group", values.text, "")
    when_failing = reader.take(check, "on_error", on_error, otherwise)
    hours = read_hours(reader, check)
    if not strategy or len(reader.faults) > faults_before:
        return None
    title = f"the check {quoted(check.label)}"
    return Rule(check.label, title, signal, strategy, title, group=group, on_error=when_failing, hours=hours)


def _signal_for(
    reader: Reader, check: Block, key: TargetKey, node_class: str, strategy: Strategy | None, interval: float
) -> Signal:
    """Returns what the check's strategy reads. Only some strategies read the check's query."""
    may_need_none = not strategy and not _has_query(check)  # A faulty strategy's query is checked too.
    if isinstance(strategy, FixedValue) or may_need_none:
        return NOTHING
    if isinstance(strategy, Fit):
        if not is_pool(key):
            reader.fault(check, "strategy", "fit is for node pools, whose policies go in the policy folder")
        return NODES_NEEDED
    if isinstance(strategy, Advised) and not _has_query(check):
        return replace(NOTHING, interval=interval)  # the plugin may go by the clock, or ask for itself
    signal = _query_signal(reader, check, key, node_class, strategy)
    if signal.source in (ALLOCATIONS, POOL):
        return signal
    return replace(signal, interval=interval)


def _with_question(reader: Reader, check: Block, signal: Signal) -> Signal:
    """Adds to the signal what the check's strategy plugin is to be asked."""
    block = reader.one(check, "strategy")
    if not block:
        return signal
    if signal.source == POOL:
        reader.fault(check, "strategy", "a plugin can't read a pool's own figures; use target-value or fit")
    return replace(signal, question=Question(block.label, check.label, tuple(texts(block).items())))


def _strategy(reader: Reader, check: Block) -> Strategy | None:
    block = reader.one(check, "strategy")
    if not block or len(block.labels) != 1:
        reader.fault(check, "strategy", 'add a named strategy, as in strategy "target-value" { target = 70 }')
        return None
    driver = reader.dialect.strategies.get(block.label, block.label)
    if block.label in reader.dialect.plugins:
        return Advised()
    factory = BUILT_IN.get(driver)
    if not factory:
        known = [*BUILT_IN, *reader.dialect.plugins]
        hint = did_you_mean(driver, known, 0.8) or f"; use one of {', '.join(known)}, or configure its plugin"
        reader.fault(check, "strategy", f"Sherpa has no strategy {quoted(driver)}{hint}")
        return None
    if driver != "fit":  # which is ours, and so refuses an unknown key itself
        reader.expect(block, KEYS[driver], lenient=True)
    try:
        return factory(texts(block))
    except ValueError as error:
        for message in messages_of(error):
            reader.fault(check, "strategy", f"strategy {quoted(block.label)}: {message}")
        return None


def _has_query(check: Block) -> bool:
    return bool(str(check.settings.get("query", "")).strip())


def _source_driver(reader: Reader, check: Block, source: str) -> str | None:
    """Returns the driver that is configured for a source. Reports a label that is unknown."""
    sources = {NOMAD_APM: NOMAD_APM, **(reader.dialect.sources or {})}
    if reader.dialect.sources is not None and source not in sources:
        hint = did_you_mean(source, sources, 0.8) or f"; {ADD_A_SOURCE}"
        reader.fault(check, "source", f"there is no source {quoted(source)}{hint}")
    elif source not in (*sources, *_USUAL_SOURCES):
        reader.warn(check, "source", f"the source {quoted(source)} needs an apm block with that label")
    return sources.get(source)


def _query_signal(
    reader: Reader, check: Block, key: TargetKey, node_class: str, strategy: Strategy | None
) -> Signal:
    source = reader.take(check, "source", source_label, NOMAD_APM)
    instant = check.settings.get("query_window") == "instant"
    window: float = 0
    if not instant:
        window = reader.take(check, "query_window", duration, 0.0) or DEFAULT_WINDOW
    offset = reader.take(check, "query_window_offset", duration, 0.0)
    driver = _source_driver(reader, check, source)
    if not _has_query(check):
        reader.fault(check, "query", "query is missing; add it")
        return NOTHING
    trigger = strategy.trigger if isinstance(strategy, WithinBounds) else 1
    if driver != NOMAD_APM:
        if instant and trigger != 1:
            reader.fault(
                check, "query_window", "an instant query has one point; set within_bounds_trigger = 1"
            )
        return Signal(source, reader.take(check, "query", values.text, ""), window=window, offset=offset)
    if not check.settings.get("source") and "(" in str(check.settings["query"]):
        reader.fault(
            check, "source", 'its query is not one of nomad-apm\'s; add source = "prometheus" or another'
        )
        return NOTHING
    if trigger > 1:
        never = f"nomad-apm gives one point, so it never has the {trigger} that it waits for"
        reader.pitfall(check, "strategy", Pitfall(NO_EFFECT, never, "set within_bounds_trigger = 1"))

    def read(raw: object) -> Signal:
        query = values.text(raw)
        try:
            return _nomad_figure(query, key, strategy)
        except ValueError:
            if not reader.dialect.external_nomad_apm:
                raise
            return Signal(EXTERNAL + source, expanded(query, key, node_class), window=window, offset=offset)

    return reader.take(check, "query", read, NOTHING)


def _nomad_figure(query: str, key: TargetKey, strategy: Strategy | None) -> Signal:
    """Reads a nomad-apm query. Raises ValueError if Sherpa's own nomad-apm doesn't have the figure."""
    if is_pool(key) and not query.startswith("taskgroup_"):
        return pool_signal(query)
    if isinstance(strategy, Advised):
        # A plugin is asked before the group's census is taken, so it reads its own group as it would another.
        return spelt_out(query, key)
    return group_signal(query, key)


def mistakes(rules: Sequence[Rule]) -> Iterator[Pitfall]:
    """Finds the checks that are valid, and can't do what they were written for."""
    bounded = [(rule, rule.strategy) for rule in rules if isinstance(rule.strategy, WithinBounds)]
    for rule, strategy in bounded:
        if strategy.lower >= strategy.upper:
            yield Pitfall(NO_EFFECT, f"{rule.title} can never act", "put lower_bound below upper_bound")
    if not any(strategy.role is Role.IN for _, strategy in bounded):
        return
    lowering = {rule.group for rule in rules if rule.group and rule.strategy.role is not Role.OUT}
    for rule, strategy in bounded:
        blocks_scale_in = strategy.role is Role.OUT and rule.group not in lowering and not rule.hours
        if blocks_scale_in:
            yield Pitfall(
                NO_EFFECT,
                f"the policy never scales in, since {rule.title} votes for no change while load is low, and "
                "that outweighs a vote to go down",
                f'give {rule.title} and the low check one group, as in group = "load"',
            )
            return
