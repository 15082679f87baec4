"""Keeps a provider's zones even. One that finds them uneven ends an instance of its own choice, undrained."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable

from sherpa_py.model.nodes import Machines


def keeping_zones_even(instances: Iterable[str], machines: Machines, gone: Collection[str]) -> list[str]:
    """Returns those of the instances that can be ended, in an order that takes each from a fullest zone.

    Among equally full zones, the given order holds. The instances in `gone` no longer count in their zones.
    """
    instances = list(instances)
    if not machines.zones:
        return instances
    sizes = Counter(zone for instance, zone in machines.zones.items() if instance not in gone)
    positions_by_zone: defaultdict[str, deque[int]] = defaultdict(deque)
    for position, instance in enumerate(instances):
        if instance in machines.zones:
            positions_by_zone[machines.zones[instance]].append(position)

    chosen: list[str] = []
    while True:
        fullest = max(sizes.values(), default=0)
        zones = [
            zone for zone, positions in positions_by_zone.items() if positions and sizes[zone] == fullest
        ]
        if not zones:
            return chosen
        zone = min(zones, key=lambda zone: positions_by_zone[zone][0])
        chosen.append(instances[positions_by_zone[zone].popleft()])
        sizes[zone] -= 1
