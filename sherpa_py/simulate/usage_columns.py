"""Which columns of a table of tasks' use hold what, by their headings."""

from collections.abc import Sequence
from typing import NamedTuple

from sherpa_py.simulate.columns import names_time, words_of
from sherpa_py.simulate.sheet import Sheet
from sherpa_py.simulate.times import is_clock, is_date
from sherpa_py.support.text import quoted

SHAPE = "it needs the headings timestamp,task,cpu,memory, over rows such as 2024-01-31 08:00:00,web,120,300"
_FILLER_WORDS = frozenset(("use", "used", "usage", "in", "name"))


class Measure(NamedTuple):
    name: str
    headings: tuple[str, ...]
    unit: str
    units: tuple[str, ...]  # as they may be written, in lower case
    largest: float  # that a task could use
    small_unit: str  # which a figure above that is likely to be in


CPU = Measure("CPU", ("cpu",), "MHz", ("mhz",), 2e6, "Hz")
# Nomad itself says MB for MiB.
MEMORY = Measure("memory", ("memory", "mem"), "MiB", ("mib", "mb"), 2**22, "bytes or KiB")


class UsageColumns(NamedTuple):
    time: list[int]  # one, or those of a date and a clock time
    task: int
    cpu: int
    memory: int
    owners: list[int | None]  # the namespace, the job and the group, which tell tasks of one name apart


def usage_columns(sheet: Sheet) -> UsageColumns:
    """Raises ValueError if one is missing, or could be either of two."""
    if not any(sheet.header):
        raise ValueError(f"line {sheet.rows[0].line}: no headings stand above it; {SHAPE}")
    return UsageColumns(
        time=_time_columns(sheet),
        task=_only(sheet, _headed(sheet, "task"), "the task"),
        cpu=_measure_column(sheet, CPU),
        memory=_measure_column(sheet, MEMORY),
        owners=[min(_headed(sheet, owner), default=None) for owner in ("namespace", "job", "group")],
    )


def _telling_words(heading: str) -> list[str]:
    plain = heading.replace("MHz", " mhz").replace("MiB", " mib").replace("%", " percent")
    return [word for word in words_of(plain) if word not in _FILLER_WORDS]


def _headed(sheet: Sheet, name: str) -> list[int]:
    """Nomad's metrics say `task_group` for the group."""
    spellings = ([name], ["task", name])
    return [column for column, heading in enumerate(sheet.header) if _telling_words(heading) in spellings]


def _time_columns(sheet: Sheet) -> list[int]:
    columns = [column for column, heading in enumerate(sheet.header) if names_time(heading)]
    sample = dict(enumerate(sheet.sample))
    dates = [column for column in columns if is_date(sample.get(column, ""))]
    clocks = [column for column in columns if is_clock(sample.get(column, ""))]
    moments = [column for column in dates if ":" in sample[column]]
    if not moments and len(dates) == len(clocks) == 1:
        return dates + clocks
    return [_only(sheet, moments or columns, "the time")]


def _measure_column(sheet: Sheet, measure: Measure) -> int:
    fitting = []
    others = []  # such as `memory_bytes` or `cpu_limit`
    for column, heading in enumerate(sheet.header):
        words = _telling_words(heading)
        if not set(words) & set(measure.headings):
            continue
        if set(words) <= {*measure.headings, *measure.units}:
            fitting.append(column)
        else:
            others.append(column)
    if others and not fitting:
        heading = quoted(sheet.header[others[0]])
        fix = f"convert it if need be, and call it {measure.headings[0]}"
        raise ValueError(
            f"the column {heading} may not hold the {measure.name} used in {measure.unit}; {fix}"
        )
    return _only(sheet, fitting, measure.name)


def _only(sheet: Sheet, columns: Sequence[int], what: str) -> int:
    if not columns:
        every = sheet.listed(range(len(sheet.header)))
        raise ValueError(f"it has no column for {what}: the line above its rows has {every}; {SHAPE}")
    if len(columns) > 1:
        raise ValueError(f"several columns could hold {what}: {sheet.listed(columns)}; keep one")
    return columns[0]
