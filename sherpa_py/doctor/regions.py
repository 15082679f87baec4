"""Checks of the regions that policies name, made with the server's own probe."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.kinds.group.decide.federation import Counts, Gone, Refused
from sherpa_py.kinds.group.decide.peers import unlisted
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.live.peers import Probe, unknown_region
from sherpa_py.model.commands import nomad_command, shell_word
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.nomad.regions import RegionCalls
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.jobs import Job
from sherpa_py.support.text import plural, quoted


async def check_regions(
    settings: NomadSettings, running: Mapping[TargetKey, GroupSpec], jobs: Mapping[JobKey, Job]
) -> list[Result]:
    """Checks that each region which a policy names is up, and runs the job.

    Raises NomadError if our own Nomad fails.
    """
    results: list[Result] = []
    groups: dict[str, list[TargetKey]] = {}  # by the other region that they name
    for key, spec in running.items():
        if not spec.regions:
            continue
        home = jobs[key.job_key].region
        if home not in spec.regions.weights:
            results.append(
                Result(FAULT, key.label, unlisted(spec, spec.regions, home), "Add it to the list.")
            )
            continue
        for name in spec.regions.weights.keys() - {home}:
            groups.setdefault(name, []).append(key)
    if not groups:
        return results
    with closing(RegionCalls(settings)) as calls:
        live = await calls.regions()
        probes = [Probe(name, calls, time.time) for name in sorted(groups)]
        reachable = [probe for probe in probes if probe.name in live]
        await asyncio.gather(
            *(probe.read({key.job_key for key in groups[probe.name]}) for probe in reachable)
        )
    for probe in probes:
        if probe.name not in live:
            probe.fail(unknown_region(probe.name, live))
        results += dict.fromkeys(_of_region(probe, groups[probe.name]))
    return results


def _of_region(probe: Probe, groups: list[TargetKey]) -> Iterator[Result]:
    subject = f"Region {probe.name}"
    if probe.failure:
        more = f" and {len(groups) - 1} more" if len(groups) > 1 else ""
        fix = f"Check its name in the policy of {groups[0].label}{more}, and `nomad server members`."
        yield Result(FAULT, subject, f"it is out of reach: {probe.failure}", fix)
        return
    groups_up = 0
    for key in groups:
        seen = probe.latest(key)
        if isinstance(seen, Refused):
            fix = "Make the token with `nomad acl token create -global -policy POLICY`."
            yield Result(FAULT, subject, seen.cause, fix)
        elif isinstance(seen, Gone):
            fix = "Run the job there, or take the region off the list."
            yield Result(FAULT, subject, f"it does not run {quoted(key.label)}: {seen.cause}", fix)
        elif isinstance(seen, Counts) and seen.placed >= seen.count:
            groups_up += 1
        else:
            has = f"has placed only {seen.placed} of {seen.count}" if seen else "gave no counts"
            status = nomad_command(f"job status -region {shell_word(probe.name)}", key.namespace, key.job)
            yield Result(WARNING, subject, f"it {has} for {quoted(key.label)}", f"See why with {status}.")
    if groups_up:
        verb = "names" if groups_up == 1 else "name"
        yield Result(OK, subject, f"it is up, and runs {plural(groups_up, 'group')} that {verb} it")
