"""Every policy key, described once. The parsers, the JSON form and the docs' table follow from it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from functools import cached_property, partial
from types import UnionType
from typing import Any, NamedTuple, TypeVar, get_args

from sherpa_py.model.limits import Schedule
from sherpa_py.policy.checks import ExternalCheck, one_of, read_checks, source_label
from sherpa_py.policy.hosts import read_agents, read_hosts, read_paths
from sherpa_py.policy.regions import read_regions
from sherpa_py.policy.resizing import read_cpu, read_memory, read_mode, read_window_text
from sherpa_py.support import values

T = TypeVar("T")

DEFAULT_COOLDOWN = 180
CHECK_SCALE_IN_DELAY = 60
TARGET_SCALE_IN_DELAY = 120
LONGEST_PATH = 2000  # it is stored with each group's drains


def _is_off(raw: object) -> bool:
    return str(raw).strip().lower() in ("", "off")


def _or_off(reader: Callable[[object], T]) -> Callable[[object], T | None]:
    """Makes a reader for a key where 0, `off` and nothing all switch the feature off."""

    def read(raw: object) -> T | None:
        if _is_off(raw):
            return None
        return reader(raw) or None

    return read


def _step_limit(raw: object) -> int | None:
    if _is_off(raw):
        return None
    limit = values.count(raw)
    if limit == 0:
        raise ValueError("a step can't be 0; write at least 1, or off for no limit")
    return limit


def _whole_seconds(raw: object) -> int:
    return math.ceil(values.seconds(raw))


def _path(raw: object) -> str:
    path = values.text(raw)
    if not re.fullmatch(r"/(?!/)[!-~]*", path) or "#" in path:
        raise ValueError("write a URL path that starts with one slash, such as /drain")
    if len(path) > LONGEST_PATH:
        raise ValueError(f"the path is over the limit of {LONGEST_PATH:,} characters; shorten it")
    return path


def _name(raw: object) -> str | None:
    return values.text(raw) or None


def _source(raw: object) -> str | None:
    return source_label(raw) or None


_amount = values.only(values.number, lambda number: number >= 0, "write a number above 0")
_percentage = _or_off(values.percentage)
_positive = partial(values.count, least=1)
_seconds = values.seconds
_lasting = values.only(values.seconds, lambda seconds: seconds >= 1, "write at least 1s")
_any_or_all = partial(one_of, ("any", "all"))


class Scope(Enum):
    """Which targets can use a key, and where it takes effect."""

    ANY_TARGET = auto()  # in the decision of a task group or of a node pool
    GROUP = auto()  # in a task group's decision
    GROUP_READINGS = auto()  # in what is read of a task group, so no replay can try another value
    TASK_SIZES = auto()  # in the resizing of a group's tasks, which needs no policy for its count


def _key(
    scope: Scope, default: T, read: Callable[[object], Any], meaning: str, shown: str | None = None
) -> T:
    """Declares a key. `meaning` is for the docs, and so is `shown`, which puts the default in words."""
    return field(default=default, metadata={"scope": scope, "read": read, "meaning": meaning, "shown": shown})


_any_key = partial(_key, Scope.ANY_TARGET)
_group_key = partial(_key, Scope.GROUP)
_readings_key = partial(_key, Scope.GROUP_READINGS)
_sizes_key = partial(_key, Scope.TASK_SIZES)


@dataclass(frozen=True)
class Policy:
    enabled: bool = _any_key(
        False, values.boolean, "A group has a meta policy only when this key is present."
    )
    min_count: int = _any_key(2, values.count, "The lowest count.")
    max_count: int = _any_key(10, _positive, "The highest count.")
    max_count_query: str | None = _readings_key(
        None, _name, "A query whose answer is a further [ceiling](targets.md#a-ceiling-from-a-query)."
    )
    max_count_query_source: str | None = _readings_key(
        None, _source, "The label of the source that answers it.", "`prometheus`"
    )
    cooldown: int = _any_key(
        DEFAULT_COOLDOWN,
        _whole_seconds,
        "The wait after any scaling of the group.",
        "3m; none with targets alone",
    )
    scale_out_count: int = _any_key(1, _positive, "The step out of a threshold or external check.")
    scale_in_count: int = _any_key(1, _positive, "The step in of a threshold or external check.")
    scale_out_cpu_percentage_threshold: float | None = _group_key(
        None, _percentage, "Step out above this CPU use."
    )
    scale_out_memory_percentage_threshold: float | None = _group_key(
        None, _percentage, "Step out above this memory use."
    )
    scale_in_cpu_percentage_threshold: float | None = _group_key(
        None, _percentage, "Step in below this CPU use."
    )
    scale_in_memory_percentage_threshold: float | None = _group_key(
        None, _percentage, "Step in below this memory use."
    )
    external_checks: tuple[ExternalCheck, ...] = _any_key((), read_checks, "Prometheus checks, as JSON.")

    warmup: float = _readings_key(
        30, _seconds, "Readings count once an allocation's tasks have run this long."
    )
    task: str | None = _readings_key(None, _name, "Read this task alone, leaving sidecars out.", "all tasks")
    scale_in_delay: float = _any_key(
        CHECK_SCALE_IN_DELAY,
        _seconds,
        "How long load must have been known and low before a scale-in.",
        f"1m; {TARGET_SCALE_IN_DELAY // 60}m with targets",
    )
    scale_in_when: str = _any_key(
        "any", _any_or_all, "Whether `any` low check scales in, or `all` must agree."
    )
    scale_out_cooldown: float | None = _any_key(
        None, _seconds, "The cooldown before a scale-out.", "`cooldown`"
    )
    scale_in_cooldown: float | None = _any_key(
        None, _seconds, "The cooldown before a scale-in.", "`cooldown`"
    )
    dry_run: bool = _any_key(False, values.boolean, "Decide and report, but change nothing.")

    target_cpu_percentage: float | None = _group_key(None, _percentage, "Keep CPU use near this.")
    target_memory_percentage: float | None = _group_key(None, _percentage, "Keep memory use near this.")
    target_query: str | None = _any_key(
        None, _name, "A query for a total, such as requests a second or a queue's length."
    )
    target_query_source: str | None = _any_key(
        None, _source, "The label of the source that answers it.", "`prometheus`"
    )
    target_query_value: float | None = _any_key(
        None, _or_off(_amount), "How much of that total one allocation should carry."
    )
    wake_above: float = _any_key(
        0, _amount, "A target query at or below this is no demand, for reaching and leaving 0.", "0"
    )
    forecast: bool = _group_key(False, values.boolean, "Raise the floor ahead of daily and weekly peaks.")
    supersede: bool = _readings_key(
        False, values.boolean, "End the deployment of Sherpa's own last step to scale out."
    )
    max_scale_out_step: int | None = _any_key(None, _step_limit, "The largest step out.", "no limit")
    max_scale_in_step: int | None = _any_key(None, _step_limit, "The largest step in.", "no limit")

    fallback_count: int | None = _group_key(
        None, _or_off(values.count), "The floor while every signal is unknown."
    )
    fallback_after: float = _group_key(300, _seconds, "How long they must have been unknown.")
    restore_count: bool = _group_key(True, values.boolean, "Put back a count that a redeploy lowered.")
    overflow_group: str | None = _readings_key(
        None, _name, "The group that makes up for unplaced allocations."
    )
    overflow_job: str | None = _readings_key(None, _name, "That group's job.", "the same job")
    overflow_after: float = _readings_key(60, _seconds, "How long allocations must have been unplaced.")

    regions: str | None = _readings_key(
        None, read_regions, "The regions that run this group, with their weights."
    )
    region_lost_after: float = _group_key(
        30, _seconds, "How long a region must have been out of reach or short."
    )
    region_hold: float = _group_key(600, _seconds, "How long the share of a lost region is held.")
    region_share_query: bool = _group_key(
        False, values.boolean, "The target query is the total of all regions."
    )

    busy_cpu_percentage: float | None = _group_key(
        None, _percentage, "An allocation above this CPU use, or with no reading, is not stopped yet."
    )
    drain_port: str | None = _readings_key(None, _name, "The label of the port at which to ask for a drain.")
    drain_path: str = _readings_key("/drain", _path, "The path at which to ask.")
    drain_timeout: float = _group_key(600, _seconds, "The longest wait for a drain or for busy CPU.")

    http_host: str | None = _readings_key(
        None,
        read_hosts,
        "The host, or several with commas, whose requests [a gateway](gateway.md) passes on.",
    )
    http_port: str | None = _readings_key(None, _name, "The label of the port that they go to.")
    http_ready_path: str | None = _readings_key(
        None, _path, "A path that must answer with a 2xx or 3xx before an allocation gets requests."
    )
    http_wait: float = _readings_key(60, _lasting, "The longest that a request is held.")
    http_quiet_paths: str | None = _readings_key(
        None,
        read_paths,
        "Requests for these paths, or under them, neither wake the group nor keep it awake.",
    )
    http_quiet_agents: str | None = _readings_key(
        None, read_agents, "Nor do those whose User-Agent has one of these in it."
    )
    idle_after: float = _group_key(
        900, _lasting, "How long no request must have come before the group sleeps."
    )
    target_concurrency: float | None = _group_key(
        None, _or_off(_amount), "How many requests one allocation should have in flight."
    )

    resize: str | None = _sizes_key(
        None, read_mode, "Apply the advised sizes: `up` only raises them, and `both` lowers them too."
    )
    resize_min_cpu: int | None = _sizes_key(
        None, read_cpu, "The least MHz that a resize gives each task.", "no limit"
    )
    resize_max_cpu: int | None = _sizes_key(
        None, read_cpu, "The most MHz that a resize gives each task.", "4 times the job's own"
    )
    resize_min_memory: int | None = _sizes_key(
        None, read_memory, "The least MiB that a resize gives each task.", "no limit"
    )
    resize_max_memory: int | None = _sizes_key(
        None, read_memory, "The most MiB that a resize gives each task.", "4 times the job's own"
    )
    resize_window: str | None = _sizes_key(
        None, read_window_text, "When a resize may begin, as a schedule's `cron`, `for` and `tz`.", "any time"
    )

    # Read from `sherpa_schedule_<name>` keys, or the JSON field `Schedules`.
    schedules: tuple[Schedule, ...] = ()

    @cached_property
    def enabled_checks(self) -> tuple[ExternalCheck, ...]:
        return tuple(check for check in self.external_checks if check.enabled)

    @cached_property
    def has_targets(self) -> bool:
        on_its_use = self.target_cpu_percentage or self.target_memory_percentage
        return bool(on_its_use or self.target_query or self.target_concurrency)


class Key(NamedTuple):
    name: str
    kind: str  # bool, int, float, str or tuple
    default: Any
    scope: Scope
    read: Callable[[object], Any]
    meaning: str
    shown: str | None

    @property
    def for_pools(self) -> bool:
        return self.scope is Scope.ANY_TARGET

    @property
    def in_meta(self) -> str:
        return f"sherpa_{self.name}"

    @property
    def in_json(self) -> str:
        return "".join("CPU" if word == "cpu" else word.title() for word in self.name.split("_"))


def _kind(annotation: Any) -> str:
    """Names a field's type, leaving out any `| None`."""
    if isinstance(annotation, UnionType):
        annotation = get_args(annotation)[0]
    return str(annotation.__name__)


KEYS = tuple(Key(f.name, _kind(f.type), f.default, **f.metadata) for f in fields(Policy) if f.metadata)
BY_NAME = {key.name: key for key in KEYS}
