"""nomad-apm's queries on task groups."""

import re
from typing import NamedTuple

from sherpa_py.kinds.group.decide.figures import METRICS, OPERATORS
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.pool_keys import is_pool
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.scaling.spec import ALLOCATIONS, CPU, Signal
from sherpa_py.support.text import did_you_mean

_FIGURES = [f"{operator}_{metric}" for operator in OPERATORS for metric in METRICS]
_LONG = re.compile(r"taskgroup_([^/]*)/([^/]+)/(.+)@([^@]+)")


class GroupQuery(NamedTuple):
    op: str
    metric: str
    key: TargetKey


def group_query(query: str, own: TargetKey | None = None) -> GroupQuery:
    """Reads a query, whose short form stands for the group `own`. Raises ValueError."""
    if long := _LONG.fullmatch(query):
        query, group, job, namespace = long.groups()
        own = TargetKey(namespace, job, group)
    if "/" in query or not own:
        raise ValueError("write OP_METRIC, or taskgroup_OP_METRIC/GROUP/JOB@NAMESPACE for another group")
    if query not in _FIGURES:
        known = f"write {', '.join(OPERATORS)}, then _ and one of {', '.join(METRICS)}"
        raise ValueError(f"nomad-apm has no such figure; {known}{did_you_mean(query, _FIGURES, 0.8)}")
    op, _, metric = query.partition("_")
    return GroupQuery(op, metric, own)


def spelt_out(query: str, own: TargetKey | None) -> Signal:
    op, metric, key = group_query(query, own)
    return Signal(NOMAD_APM, f"taskgroup_{op}_{metric}/{key.group}/{key.job}@{key.namespace}")


def group_signal(query: str, own: TargetKey | None) -> Signal:
    """A group's figures on itself come from its census, which knows who is warming up or silent."""
    op, metric, key = group_query(query, own)
    if key != own:
        return Signal(NOMAD_APM, query)
    figure = f"{op}_{metric}"
    if figure == "avg_cpu-allocated":
        return CPU
    return Signal(ALLOCATIONS, metric.removesuffix("-allocated"), figure=figure)


def expanded(query: str, key: TargetKey, node_class: str) -> str:
    """Adds its target to a short query, as nomad-autoscaler does before it asks a nomad-apm plugin."""
    if "/" in query or "_" not in query:
        return query
    if is_pool(key):
        return f"node_{query}/{node_class}/class"
    return f"taskgroup_{query}/{key.group}/{key.job}@{key.namespace}"
