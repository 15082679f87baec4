"""What a pool is called, when several policies have one label.

nomad-autoscaler tells policies apart by their files, so many are all called "cluster_policy". Sherpa keeps a
pool's records, pauses and pins under its name. So a pool has a short name, which is its label, and a long
one, which adds its instances, as in `cluster_policy.aws-asg.web`. The store says which instances each name
stands for, and a pool keeps the name that it has, whichever policies come and go beside it.
"""

from collections.abc import Callable, Mapping, Sequence

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Parsed
from sherpa_py.model.pool_keys import PoolName

# In the targets of AWS, Azure and Google, the key that names the cloud's group of instances.
_CLOUD_GROUPS = ("aws_asg_name", "vm_scale_set", "mig_name")
_SELECTORS = ("node_pool", "node_class", "datacenter")


def instances_named(provider: str, target: Mapping[str, str]) -> str:
    """Which instances a `target` block scales, as a short text. Its other settings may be secret."""
    given = {key: value.strip() for key, value in target.items() if value.strip()}
    group = [given[key] for key in _CLOUD_GROUPS if key in given]
    nodes = [given[key] for key in _SELECTORS if key in given]
    return ".".join((provider, *(group or nodes)))


def named(
    policies: Sequence[tuple[PoolName, Parsed]],
    stands_for: Callable[[TargetKey], str | None],
    reserved_for: Callable[[TargetKey], str | None],
) -> dict[TargetKey, Parsed]:
    """Names the pools whose policies share one label. At most one of them gets the short name.

    `stands_for` gives the instances that are stored under a name, and `reserved_for` those that a pause or a
    pin under it was set for. No other instances get that name.
    """
    keys = {name: name.long for name, _ in policies}
    # A pool that is stored under its long name keeps that one.
    free = [name for name, _ in policies if stands_for(name.long) != name.instances]
    holders = [
        name for name in free if (reserved_for(name.short) or stands_for(name.short)) == name.instances
    ]
    live = [name for name, parsed in policies if not parsed.spec or parsed.spec.enabled]
    claimants = live or [name for name, _ in policies[:1]]
    if holders:
        keys[holders[0]] = holders[0].short
    elif len(claimants) == 1 and claimants[0] in free and not reserved_for(claimants[0].short):
        keys[claimants[0]] = claimants[0].short
    return {keys[name]: parsed for name, parsed in policies}
