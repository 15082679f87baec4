"""Gives a node that has just joined the time to find its devices.

A client registers without its devices if their plugin is slow, as while a GPU's driver loads, and the plugin
may call them unhealthy at first. Such a node says nothing about the next one, and is no reason to order more.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sherpa_py.kinds.pool.decide.devices import installed_on
from sherpa_py.kinds.pool.decide.inventory import Inventory
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.template import NodeTemplate
from sherpa_py.model.nodes import Cluster, Node

DEVICE_WAIT = 300  # seconds from a node's registration


def awaiting_devices(inventory: Inventory, template: NodeTemplate, cluster: Cluster, now: float) -> Inventory:
    """Returns the inventory to pack the queue onto, in which a node whose devices are late still boots."""
    if not template.device_count:
        return inventory
    late = {node.id for node in inventory.nodes if _has_late_devices(node, now)}
    if not late:
        return inventory
    queue = [work for work in cluster.work.values() if work.queued and work.shape.devices]
    if all(template.why_misfit(work) for work in queue):
        return inventory  # Nothing waits for those devices.
    nodes = [replace(node, eligible=False) if node.id in late else node for node in inventory.nodes]
    return replace(
        inventory, nodes=nodes, booting=inventory.booting + len(late), coming=inventory.coming + len(late)
    )


def without_absent_devices(examples: Sequence[Node], stored: StoredPool, now: float) -> StoredPool:
    """Forgets the devices that were learnt, once all of these nodes have had their time and show none."""
    if not stored.node_devices:
        return stored
    if any(installed_on(node) or _has_just_joined(node, now) for node in examples):
        return stored
    return replace(stored, node_devices=())


def _has_late_devices(node: Node, now: float) -> bool:
    if not node.open or not _has_just_joined(node, now):
        return False
    return bool(node.unhealthy_devices) or not node.devices


def _has_just_joined(node: Node, now: float) -> bool:
    """Nomad's clock may be ahead of ours. A time that is far ahead, or not known, is not waited for."""
    return abs(now - node.registered) < DEVICE_WAIT
