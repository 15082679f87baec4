"""What `sherpa simulate` and `sherpa tune` share: a policy, a load history, and a progress bar."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
from rich.console import Console
from rich.progress import Progress

from sherpa_py.cli.base import DURATION, SINCE, Failure, GroupOption, Typed
from sherpa_py.cli.files import read_file
from sherpa_py.cli.job_history import GroupHistory, fetch_history, fetch_policy, fitted_to
from sherpa_py.cli.output import say
from sherpa_py.doctor.files import block_to_simulate
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.policy import Parsed
from sherpa_py.settings.model import PrometheusOptions
from sherpa_py.signals import prometheus
from sherpa_py.signals.ranges import read_range
from sherpa_py.simulate import run
from sherpa_py.simulate.plant import Trace
from sherpa_py.simulate.policies import read_policy
from sherpa_py.simulate.recorded import Past, recorded
from sherpa_py.simulate.times import TIME_UNITS
from sherpa_py.simulate.traces import LONGEST, Hints, from_series, read_trace
from sherpa_py.support import values
from sherpa_py.support.endpoint import Setting, flag_named, variable, variable_of
from sherpa_py.support.foreground import run_in_foreground

_LARGEST_TRACE_MIB = 256
_MOST_POINTS = 1_000_000
_DECIMAL_MARKS = {"point": ".", "comma": ","}


def _load(raw: object) -> float:
    fix = "write the load that one allocation serves at full CPU, such as 100"
    return values.between(1e-9, 1e18, raw, fix)


def _time_unit(raw: object) -> float:
    unit = TIME_UNITS.get(str(raw).strip().lower())
    if not unit:
        raise ValueError("write ns, us, ms, seconds, minutes, hours or days")
    return unit


REPLAY_PARAMS = (
    click.Argument(["policy_file"], metavar="POLICY", required=False),
    click.Argument(["trace_file"], metavar="TRACE", required=False),
    click.Option(["--job"], help="Replay the history that the server has of this job, in place of TRACE."),
    click.Option(["--namespace"], help="That job's namespace; by default, the server's own."),
    click.Option(
        ["--per-allocation"],
        type=Typed("number", _load),
        help="The load that one allocation serves at 100% CPU, in the trace's unit. --job needs none.",
    ),
    click.Option(
        ["--startup"],
        type=DURATION,
        default="30s",
        show_default=True,
        help="How long an allocation takes to serve.",
    ),
    click.Option(["--column"], metavar="NAME", help="The column or series with the load, by name or number."),
    click.Option(
        ["--time-column", "time_columns"],
        metavar="NAME",
        multiple=True,
        help="The column with the time, by name or number. Give it twice for a date and a clock time.",
    ),
    click.Option(
        ["--time-unit"],
        type=Typed("unit", _time_unit),
        help="What the time column's numbers count: ns, us, ms, seconds, minutes, hours or days.",
    ),
    click.Option(
        ["--decimal"],
        type=click.Choice(list(_DECIMAL_MARKS), case_sensitive=False),
        help="The loads' decimal mark, if the trace does not show it. The other then marks thousands.",
    ),
    click.Option(
        ["--dates"],
        type=click.Choice(["day-first", "month-first"], case_sensitive=False),
        help="How to read a date such as 01/02/2024, if the trace does not show it.",
    ),
    GroupOption(["--group"], metavar="NAME", help="The group to simulate, if POLICY or the job has several."),
    click.Option(
        ["--prometheus", "address"], metavar="URL", help="Ask this Prometheus; TRACE is then a query."
    ),
    click.Option(
        ["--last", "--since"],
        type=SINCE,
        default="7d",
        show_default=True,
        help="How far back to ask it, or the server.",
    ),
    click.Option(
        ["--step"], type=DURATION, default="1m", show_default=True, help="The time between its samples."
    ),
)


class Inputs(NamedTuple):
    """A policy and a load history, ready to be simulated."""

    spec: GroupSpec  # as far as it is modelled
    document: dict[str, Any]
    from_job: bool  # the policy came from a job file
    trace: Trace
    per_allocation: float
    notes: list[str]  # on what the simulation leaves out
    title: str
    files: list[str]  # that were read
    past: Past | None = None  # what really happened, in a job's own history


class _TraceOptions(NamedTuple):
    """How to read TRACE."""

    column: str | None
    time_columns: tuple[str, ...]
    time_unit: float | None
    decimal: str | None
    dates: str | None
    address: str | None
    step: float


def read_inputs(
    policy_file: str | None,
    trace_file: str | None,
    job: str | None,
    namespace: str | None,
    group: str | None,
    per_allocation: float | None,
    last: float,
    **of_trace: Any,
) -> Inputs:
    options = _TraceOptions(**of_trace)
    if job is not None:
        if trace_file or any(options._replace(step=0)):
            raise click.UsageError(
                "--job takes the place of TRACE, and of the options that say how to read it"
            )
        inputs = _of_job(fetch_history(job, group, namespace, last), policy_file)
        return inputs._replace(per_allocation=per_allocation or inputs.per_allocation)
    if policy_file is None or trace_file is None:
        raise click.UsageError("give POLICY and TRACE, or --job to replay a job's own history")
    if namespace:
        raise click.UsageError("--namespace goes with --job")
    if per_allocation is None:
        raise click.UsageError(
            "TRACE needs --per-allocation, the load that one allocation serves at full CPU"
        )
    if policy_file == trace_file == "-":
        raise click.UsageError("only one of POLICY and TRACE can be standard input")
    parsed, from_job = _policy_in(policy_file, group)
    with reading(trace_file):
        trace = _trace_of(trace_file, options, last)
    with reading(policy_file):
        spec, notes = run.modelled(parsed.spec, trace)
    is_query = options.address is not None
    title = f"{Path(policy_file).name} on {trace_file if is_query else Path(trace_file).name}"
    files = [policy_file] if is_query else [policy_file, trace_file]
    return Inputs(spec, parsed.document or {}, from_job, trace, per_allocation, notes, title, files)


def _of_job(history: GroupHistory, policy_file: str | None) -> Inputs:
    """Without a file, the policy is the group's present one."""
    key = history.key
    if policy_file:
        parsed, from_job = _policy_in(policy_file, key.group)
        name = Path(policy_file).name
    else:
        parsed, from_job = fetch_policy(key)
        name = "The present policy"
    parsed, of_bounds = fitted_to(history, parsed)
    with reading(key.label):
        past = recorded(history.slots, run.of_a_group(parsed.spec))
        spec, notes = run.modelled(parsed.spec, past.trace)
    return Inputs(
        spec=spec,
        document=parsed.document or {},
        from_job=from_job,
        trace=past.trace,
        per_allocation=past.per_allocation,
        notes=[*past.notes, *of_bounds, *notes],
        title=f"{name} on the history of {key.label}",
        files=[policy_file] if policy_file else [],
        past=past.past,
    )


def _policy_in(file: str, group: str | None) -> tuple[Parsed, bool]:
    """The valid policy to simulate, and whether it stands in a job or a scaling block."""
    with reading(file):
        data = read_file(file)
        block = block_to_simulate(data, file, group)
        parsed, from_job = (block, True) if block else read_policy(data, file, group)
        if not parsed.spec:
            raise ValueError(parsed.problem)
    for warning in parsed.warnings:
        say(f"Warning: {warning}", err=True)
    return parsed, from_job


def _trace_of(trace_file: str, options: _TraceOptions, last: float) -> Trace:
    if options.address is not None:
        return _queried(options.address, trace_file, last, options.step, options.column)
    day_first = options.dates == "day-first" if options.dates else None
    decimal = _DECIMAL_MARKS.get(options.decimal or "")
    hints = Hints(options.time_columns, options.time_unit, day_first, decimal)
    return _trace_in(trace_file, options.column, hints)


def _trace_in(file: str, column: str | None, hints: Hints) -> Trace:
    if "(" in file and not os.access(file, os.F_OK):
        raise ValueError("there is no such file; if this is a query, give --prometheus URL")
    return read_trace(read_file(file, _LARGEST_TRACE_MIB), column, hints)


def _queried(address: str, query: str, last: float, step: float, column: str | None) -> Trace:
    """Asks Prometheus for the history of a query, up to now."""
    if not (1 <= step <= last <= LONGEST and last / step <= _MOST_POINTS):
        raise click.UsageError(
            f"--step must be 1s or more, and --last from 1 to {_MOST_POINTS:,} steps and three years at most"
        )
    service = prometheus.from_options(_prometheus_options(address))
    if not service:
        raise click.UsageError("--prometheus is empty; give an address such as http://127.0.0.1:9090")
    now = int(time.time())
    start = now - (last // step) * step
    series = run_in_foreground(read_range(service, query, start, now, step))
    return from_series(series, column)


def _prometheus_options(address: str) -> PrometheusOptions:
    """The server's own variables give the token, the CA and the headers."""

    def from_variable(flag: str) -> Setting:
        return flag_named(flag, os.environ.get(variable_of(flag)))

    return PrometheusOptions(
        address=flag_named("metric-provider-prometheus-addr", address),
        token=variable(os.environ, "SHERPA_METRIC_PROVIDER_PROMETHEUS_TOKEN"),
        token_file=from_variable("metric-provider-prometheus-token-file"),
        ca=from_variable("metric-provider-prometheus-ca-path"),
        headers=tuple(os.environ.get("SHERPA_METRIC_PROVIDER_PROMETHEUS_HEADER", "").splitlines()),
    )


def reading(path: str) -> AbstractContextManager[None]:
    """Turns a ValueError into a failure that names the file."""
    return values.faults_at("standard input" if path == "-" else path, Failure)


@contextmanager
def progress_bar(title: str, total: float, wanted: bool = True) -> Iterator[Callable[[float], None]]:
    """Shows a bar if standard error is a terminal. Yields the function that moves it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not (wanted and console.is_terminal)) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)
