"""Keeps a job's own policy from reading beyond the job's namespace.

Whoever may submit a job writes its policy, but the policy's queries are answered with Sherpa's Nomad token,
and the answers show in `explain` and in the job's count. A query is judged by its text, whichever source it
names, because an external plugin is handed that token too and may go by any label.

A policy's other keys can't leave the namespace: a `target` block is held to its own job, and overflow,
regions and supersede to the job's namespace. A query that a `defaults` block gives the group is the
operator's, and may read anything.
"""

import re

from sherpa_py.model.policy import Fault, Parsed
from sherpa_py.model.pool_keys import POOLS
from sherpa_py.scaling.spec import CountSpec
from sherpa_py.support.text import quoted

FLAG = "--policy-allow-cross-namespace"
_OF_A_GROUP = re.compile(r"taskgroup_[\w-]+/[^/]+/.+@(?P<namespace>[^@]+)", re.DOTALL)
_OF_NODES = re.compile(r"node_percentage-allocated_[\w-]+/")


def namespaces_read(spec: CountSpec) -> dict[str, str]:
    """Maps each query on Nomad's figures to the namespace that it reads. `POOLS` stands for the nodes."""
    found = {}
    for signal in spec.queries:
        query = signal.query.strip()
        if of_a_group := _OF_A_GROUP.fullmatch(query):
            found[query] = of_a_group["namespace"]
        elif _OF_NODES.match(query):
            found[query] = POOLS
    return found


def confined(parsed: Parsed, namespace: str) -> Parsed:
    """Returns the same result, made invalid if the policy reads anything outside `namespace`."""
    spec = parsed.to_check_as(CountSpec)
    if not spec:
        return parsed
    faults = [
        _fault(query, read, namespace)
        for query, read in namespaces_read(spec).items()
        if read != namespace and query not in parsed.trusted_queries
    ]
    if not faults:
        return parsed
    return parsed.made_invalid(faults)


def _fault(query: str, read: str, own: str) -> Fault:
    what = "the cluster's nodes" if read == POOLS else f"the namespace {quoted(read)}"
    return Fault(
        "query",
        f"the query {quoted(query, 200)} reads {what}, and a job's own policy may read only the job's "
        f"namespace, {quoted(own)}; move the policy to the policy folder, or run Sherpa with {FLAG}",
    )
