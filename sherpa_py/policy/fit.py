"""Reads the settings of the strategy `fit`. Each reader raises ValueError with the fix."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.proposal import MOST_AT_ONCE
from sherpa_py.policy.devices import read_devices
from sherpa_py.policy.schedule import read_window
from sherpa_py.support import values
from sherpa_py.support.faults import MOST_FAULTS, Faults
from sherpa_py.support.text import did_you_mean, quoted

YOUNGEST_AGE = 3600  # seconds; under it, a pool would do little but replace its nodes

_span = values.only(values.seconds, bool, "write a duration above 0, such as 90s or 15m")
_share = partial(values.percentage, most=100, fix="write a percentage from 0 to 100")
_READERS: dict[str, Callable[[object], object]] = {
    "node_cpu": partial(values.count, least=1),
    "node_memory": partial(values.count, least=1),
    "node_devices": read_devices,
    "node_price": values.only(values.price, bool, "write a price above 0; to prefer a pool, set priority"),
    "priority": values.count,
    "spare_nodes": values.count,
    "spare_percentage": _share,
    "unneeded_under_percentage": _share,
    "unneeded_for": values.seconds,
    "join_timeout": _span,
    "allow_disruption": values.boolean,
    "max_drains": values.only(
        values.count, lambda most: most <= MOST_AT_ONCE, f"write a number from 0 to {MOST_AT_ONCE}"
    ),
    "drain_window": lambda raw: read_window(values.text(raw)),
    "replace_nodes": values.boolean,
    "min_saving_percentage": _share,
    "max_node_age": values.only(
        values.seconds, lambda age: age >= YOUNGEST_AGE, "write 1h or more, such as 720h"
    ),
    "replace_down_after": _span,
}
FIT_KEYS = tuple(_READERS)


def read_fit(config: Mapping[str, str]) -> Fit:
    settings: dict[str, Any] = {}
    faults = Faults()
    for key, raw in islice(config.items(), MOST_FAULTS):  # It has fewer keys, so no more can be valid.
        if key not in _READERS:
            faults.add(f"the strategy fit has no setting {quoted(key)}{did_you_mean(key, FIT_KEYS)}")
            continue
        with faults.noted(), values.faults_at(f"{key} = {quoted(raw)}"):
            settings[key] = _READERS[key](raw)
    if settings.get("replace_nodes") and "node_price" not in config:
        faults.add("replace_nodes looks for cheaper nodes, so it needs node_price; add it")
    if "min_saving_percentage" in config and "replace_nodes" not in config:
        faults.add("min_saving_percentage does nothing by itself; add replace_nodes = true")
    faults.raise_any()
    return Fit(**settings)
