"""Which of a node's devices serve a request, as in Nomad's scheduler.

A node has devices by model, such as nvidia/gpu/T4. A request names a `type`, a `vendor/type` or a
`vendor/type/model`, and all of its devices must be of one model.

Thousands of nodes have the same few devices free, so the answers are cached.
"""

from collections.abc import Iterable
from functools import lru_cache

from sherpa_py.model.nodes import Devices, Node, total_devices

_CACHED = 16_384


@lru_cache(_CACHED)
def suits(device: str, request: str) -> bool:
    """Whatever either name leaves out is taken to match. Only a policy leaves out part of a device's."""
    pairs = zip(_parts(device), _parts(request), strict=True)
    return all(has == wanted for has, wanted in pairs if has and wanted)


def count_suiting(devices: Devices, request: str) -> int:
    return sum(count for device, count in devices if suits(device, request))


@lru_cache(_CACHED)
def assign(free: Devices, requests: Devices) -> Devices | None:
    """Returns the devices that one allocation would take, or None if there are too few."""
    left = dict(free)
    taken = []
    for request, count in sorted(requests, key=_hardest_first):
        able = [device for device in left if left[device] >= count and suits(device, request)]
        if not able:
            return None
        device = min(able, key=left.__getitem__)
        left[device] -= count
        taken.append((device, count))
    return total_devices(taken)


@lru_cache(_CACHED)
def allocations_served(free: Devices, requests: Devices) -> int:
    """Returns how many allocations the devices are enough for. There must be a request."""
    served = 0
    while taken := assign(free, requests):
        free = without(free, taken)
        served += 1
    return served


def without(devices: Devices, taken: Iterable[tuple[str, int]]) -> Devices:
    """Returns what is left. An allocation may hold a device that is no longer among the healthy ones."""
    left = dict(devices)
    for device, count in taken:
        left[device] = left.get(device, 0) - count
    return tuple((device, count) for device, count in left.items() if count > 0)


def installed_on(node: Node) -> Devices:
    """Returns the node's devices, healthy or not, which is what another machine like it would have."""
    if not node.unhealthy_devices:
        return node.devices
    return total_devices(node.devices + node.unhealthy_devices)


def _parts(name: str) -> tuple[str, str, str]:
    """Returns the vendor, the type and the model, with "" for any that the name leaves out."""
    if "/" not in name:
        return "", name, ""
    vendor, _, rest = name.partition("/")
    kind, _, model = rest.partition("/")
    return vendor, kind, model


def _hardest_first(request: tuple[str, int]) -> tuple[int, int]:
    name, count = request
    return _parts(name).count(""), -count
