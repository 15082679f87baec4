"""The kinds of target that a server runs."""

from typing import Any

from sherpa_py.kinds.dispatch.live.dispatches import Dispatches
from sherpa_py.kinds.group.live.groups import Groups
from sherpa_py.kinds.pool.live.pools import Pools
from sherpa_py.kinds.services import KindOfTarget
from sherpa_py.kinds.size.live.sizes import Sizes
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.logic import Logic

# A key belongs to the first kind that watches it.
KINDS: list[type[KindOfTarget]] = [Sizes, Dispatches, Groups, Pools]


def own_namespaces() -> list[str]:
    """The names that stand for a namespace in the keys of the kinds that are not Nomad's jobs."""
    return [kind.namespace for kind in KINDS if kind.namespace]


def logic_of(key: TargetKey) -> Logic[Any, Any, Any]:
    """The logic of the kind that a key belongs to, whether or not such a target exists."""
    for kind in KINDS:
        if kind.namespace == key.namespace or kind.group == key.group:
            return kind.logic
    return Groups.logic
