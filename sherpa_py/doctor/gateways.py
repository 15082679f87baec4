"""Checks of the groups that take their requests from gateways. They make no call."""

from collections.abc import Iterator, Mapping

from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.policy.hosts import granted, holders_of, unless_taken, wish_of
from sherpa_py.policy.jobs import Job
from sherpa_py.store.schema import key_of
from sherpa_py.store.tables import Tables
from sherpa_py.support.text import plural, quoted

_SUBJECT = "Gateways"
_NAMED = 5


def check_gateways(
    policies: Mapping[TargetKey, Resolved], jobs: Mapping[JobKey, Job], stored: Tables
) -> Iterator[Result]:
    """Reports each host that two groups claim, and whether the store knows of a gateway."""
    wishes = {}
    for key, policy in policies.items():
        job = jobs.get(key.job_key)
        wish = wish_of(policy, job.create_index, job.stopped) if job else None
        if wish:
            wishes[key] = wish
    routes = granted({key_of(name): route.settings for name, route in stored.routes.items()}, wishes)
    if not routes:
        return
    holders = holders_of(routes)
    for key, policy in policies.items():
        if not policy.parsed.faults:
            for fault in unless_taken(policy, key, holders).parsed.faults:
                yield Result(FAULT, key.label, fault.message, "Give each host to one group.")

    groups = f"{plural(len(routes), 'group')} with a host"
    names = sorted({gateway.name for gateway in stored.gateways.values()})
    if names:
        known = ", ".join(map(quoted, names[:_NAMED]))
        yield Result(
            OK, _SUBJECT, f"{groups}; the leader last knew of {plural(len(names), 'gateway')}: {known}"
        )
    else:
        fix = "Run `sherpa gateway`. If one runs, give this command the servers' own storage settings."
        yield Result(WARNING, _SUBJECT, f"{groups}, and the store knows of no gateway", fix)
