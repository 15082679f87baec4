"""The keys of node pools, which policies, stored data and routes share."""

from typing import NamedTuple

from sherpa_py.model.keys import TargetKey

POOLS = "@pools"  # stands in a node pool's key for the namespace, which can't have this name


def pool_key(name: str) -> TargetKey:
    return TargetKey(POOLS, name, "nodes")


class PoolName(NamedTuple):
    """The two names that a pool can have. autoscaler/pool_names.py picks between them."""

    label: str  # of its `scaling` block
    instances: str

    @property
    def short(self) -> TargetKey:
        return pool_key(self.label)

    @property
    def long(self) -> TargetKey:
        return pool_key(f"{self.label}.{self.instances}")


def is_pool(key: TargetKey) -> bool:
    return key.namespace == POOLS
