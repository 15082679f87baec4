"""Keeps a provider's zones even. One that finds them uneven ends an instance of its own choice, undrained."""

from collections import Counter
from collections.abc import Iterable

from sherpa_py.model.nodes import Machines


def evenly(instances: Iterable[str], machines: Machines, gone: Iterable[str] = ()) -> list[str]:
    """Those that can be ended, in an order in which each is taken from a fullest zone."""
    if not machines.zones:
        return list(instances)
    without = set(gone)
    sizes = Counter(zone for instance, zone in machines.zones.items() if instance not in without)
    left = [instance for instance in instances if instance in machines.zones]
    chosen = []
    while left:
        fullest = max(sizes.values(), default=0)
        instance = next((name for name in left if sizes[machines.zones[name]] == fullest), None)
        if instance is None:
            break
        left.remove(instance)
        chosen.append(instance)
        sizes[machines.zones[instance]] -= 1
    return chosen
