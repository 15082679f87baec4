"""Matches a pool's nodes with its provider's instances, by the instance ID that each node gives."""

from collections import Counter

from msgspec import Struct

from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.stored import Stage, StoredPool
from sherpa_py.model.nodes import Node


class Matching(Struct, frozen=True):
    """Which node is which instance at one moment. Whatever we have removed already is left out."""

    members: list[Node]  # of the pool
    nodes: list[Node]  # those of them that are not down
    matched: list[Node]  # all of them, if the provider names no instances
    unmatched: list[Node]
    instance_of: dict[str, str]  # by node ID, where the match is beyond doubt
    listed: set[str]  # the provider's instances
    nodeless: set[str]  # those for which Nomad has no node that is up, in any pool
    astray: set[str]  # those whose node is outside the pool
    initializing: set[str]  # those whose node has registered, and takes no work yet
    launched: int  # how many instances exist
    joined: int  # how many of them have a node in the pool that has finished initializing


def match_nodes(seen: PoolObservation, stored: StoredPool) -> Matching:
    removed = stored.removals_at(Stage.GONE)
    members = [node for node in seen.members if node.id not in removed]
    nodes = [node for node in members if node.status != "down"]
    listed = set(seen.machines.instances or ()) - stored.instances_gone()

    live_nodes = [node for node in seen.cluster.nodes.values() if node.status != "down"]
    claimed_by = {node.id: seen.instance(node) for node in live_nodes if node.id not in removed}
    claims = Counter(claimed_by.values())
    instance_of = {}
    for node in nodes:
        instance = claimed_by[node.id]
        if instance in listed and claims[instance] == 1:
            instance_of[node.id] = instance

    matched = [node for node in nodes if node.id in instance_of]
    initializing = {instance_of[node.id] for node in matched if node.status == "initializing"}
    joined_nodes = [node for node in nodes if node.status != "initializing"]
    if seen.machines.instances is None:
        # A plugin names no instances, so each node is taken for one.
        matched = nodes
        unmatched = []
        launched = len(joined_nodes)
        joined = len(joined_nodes)
    else:
        unmatched = [node for node in nodes if node.id not in instance_of]
        launched = len(listed)
        joined = len(listed & {claimed_by[node.id] for node in joined_nodes})

    claimed_outside = claims.keys() - {claimed_by[node.id] for node in nodes}
    return Matching(
        members=members,
        nodes=nodes,
        matched=matched,
        unmatched=unmatched,
        instance_of=instance_of,
        listed=listed,
        nodeless=listed - claims.keys(),
        astray=listed & claimed_outside,
        initializing=initializing,
        launched=launched,
        joined=joined,
    )
