"""What the `defaults` blocks in some files would do to the cluster's groups, for `sherpa policy validate`.

It asks the server's own resolver, with the jobs that Nomad has now and the other files of the folder. Only a
running server knows of policies that were written through the API, of pauses and of pins.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from sherpa_py.control.policy_dir import contents_of
from sherpa_py.doctor.files import CheckedFile
from sherpa_py.kinds.group.decide import unwritten_bounds
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.stored import StoredGroup
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Bounds, Limit, Override, Rank, bounds_of
from sherpa_py.model.policy import Resolved
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.autoscaler.sources import Blocks, Files
from sherpa_py.policy.defaults.merging import SOURCE
from sherpa_py.policy.defaults.source import Defaults
from sherpa_py.policy.files import PolicyFile, read_policy_file
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.resolver import ApiPolicies, Resolver, policy_sources
from sherpa_py.support.text import plural, quoted

CONNECTIONS = 8
NAMED_GROUPS = 3
_OF_A_FOLDER = re.compile(rb"\b(defaults|scaling)\b")


class Server(NamedTuple):
    """What a running server says of itself. The defaults are those of `sherpa server`."""

    reads_meta: bool = True
    reads_own_keys: bool = True
    reads_blocks: bool = False
    dry_run: bool = False
    rows: Mapping[TargetKey, Mapping[str, Any]] | None = None  # of its status; None if none was asked
    pins: Mapping[TargetKey, Override] = {}
    is_paused: Callable[[TargetKey], bool] | None = None  # for a group that its status lacks


class Matched(Struct, frozen=True):
    """One group that a file's blocks match, and what would become of it."""

    Namespace: str
    Job: str
    Group: str
    Blocks: list[str]
    Count: int
    Outcome: str
    Min: int | None = None  # None unless the blocks have it scaled
    Max: int | None = None
    NewlyScaled: bool = False
    GoesTo: int | None = None  # the count that it is taken to, to meet its bounds


async def read_jobs(settings: NomadSettings) -> list[Job]:
    """Those of the watched namespaces. Raises NomadError."""
    with closing(NomadCalls(settings, CONNECTIONS)) as nomad:
        keys = sorted(seen.key for seen in await nomad.every_job())
        return list(filter(None, await asyncio.gather(*map(nomad.job, keys))))


def files_in(folder: Path, dialect: Dialect) -> dict[str, PolicyFile]:
    """By name, the folder's files that a server could read."""
    files = {}
    for path, data in contents_of(str(folder), []).items():
        if isinstance(data, bytes) and _OF_A_FOLDER.search(data.replace(b"\0", b"")):
            with contextlib.suppress(ValueError):
                files[Path(path).name] = read_policy_file(data, path, dialect)
    return files


class Preview:
    """Holds the folder as it would be against the folder as it was."""

    def __init__(
        self,
        before: Mapping[str, PolicyFile],
        after: Mapping[str, PolicyFile],
        server: Server,
        dialect: Dialect,
        cross_namespace: bool,
        time_of_day: float,
    ) -> None:
        self._server = server
        self._dialect = dialect
        self._cross_namespace = cross_namespace
        self._time_of_day = time_of_day
        self._before = self._resolver(before)
        self._after = self._resolver(after)
        self._without_files = self._resolver({})

    def _resolver(self, folder: Mapping[str, PolicyFile]) -> Resolver:
        server = self._server
        blocks = [Blocks(self._dialect)] if server.reads_blocks else []
        files = Files(*blocks)
        files.hold({name: file.policies for name, file in folder.items()})
        defaults = Defaults(server.reads_own_keys, server.reads_blocks)
        defaults.hold(dict(sorted(folder.items())))
        sources = [*policy_sources({}, api=False, meta=server.reads_meta), files, *blocks, defaults]
        return Resolver(sources, server.dry_run, self._cross_namespace)

    def examine(self, checked: CheckedFile, jobs: Sequence[Job]) -> list[Matched]:
        """Returns the groups that the file matches or ceases to, and adds what is amiss to its faults."""
        matched = []
        for job in jobs:
            for name in job.groups:
                blocks = [one.mark.name for one in checked.selectors if one.covers(job, name)]
                if blocks or self._had_keys_from(checked, job, name):
                    matched.append(self._of_group(job, name, blocks))
        in_use = {block for one in matched for block in one.Blocks}
        for selector in checked.selectors:
            if selector.keys and selector.mark.name not in in_use:
                checked.notes.append(f"defaults {quoted(selector.mark.name)} matches no group yet")
        self._note_trouble(checked, jobs, matched)
        return matched

    def _had_keys_from(self, checked: CheckedFile, job: Job, name: str) -> bool:
        marks = self._before.resolve(job.key.group(name), job).parsed.blocks
        return any(mark.file == Path(checked.file).name for mark in marks)

    def _row(self, key: TargetKey) -> Mapping[str, Any]:
        return (self._server.rows or {}).get(key, {})

    def _has_an_api_policy(self, key: TargetKey) -> bool:
        return self._row(key).get("PolicySource") == ApiPolicies.origin.name

    def _of_group(self, job: Job, name: str, blocks: list[str]) -> Matched:
        key = job.key.group(name)
        count = job.groups[name].count
        policy = self._after.resolve(key, job)
        spec = policy.running_as(GroupSpec)
        is_ours = bool(policy.parsed.blocks) or not blocks
        resizing = self._after.resizing(key, job)
        is_resized = resizing.policy and resizing.origin and resizing.origin.name == SOURCE
        resized = ["its tasks may be resized, which restarts them"] if is_resized else []
        if not spec or not is_ours or self._has_an_api_policy(key):
            outcome = self._why_not(job, name, policy) if blocks else "no longer scaled"
            return Matched(*key, blocks, count, "; ".join([outcome, *resized]))

        bounds = self._bounds(spec, job, name)
        is_new = not self._was_scaled(key, job)
        outcomes = ["newly scaled" if is_new else "already scaled"]
        goes_to = None
        if spec.dry_run:
            outcomes.append("a dry run, so nothing changes")
        elif not bounds.floor <= count <= bounds.ceiling and self._is_paused(key):
            outcomes.append("paused, so nothing changes yet")
        elif count < bounds.floor:
            goes_to = bounds.floor
            outcomes.append(f"raised to {goes_to} at once")
        elif count > bounds.ceiling:
            goes_to = bounds.ceiling
            outcomes.append(
                f"lowered to {goes_to} {'at once' if bounds.forced else 'as far as its load allows'}"
            )
        outcome = "; ".join([*outcomes, *resized])
        return Matched(*key, blocks, count, outcome, bounds.floor, bounds.ceiling, is_new, goes_to)

    def _why_not(self, job: Job, name: str, policy: Resolved) -> str:
        if self._has_an_api_policy(job.key.group(name)):
            return f"keeps the policy in {ApiPolicies.origin.place}"
        keeps_another = policy.origin and policy.origin.name != SOURCE and not policy.parsed.is_switched_off
        if policy.origin and keeps_another:
            return f"keeps the policy in {policy.origin.place}"
        if policy.parsed.faults:
            return "not scaled: its policy is invalid"
        return f"left alone: {self._after.defaults.why_left_alone(job, name)}"

    def _bounds(self, spec: GroupSpec, job: Job, name: str) -> Bounds:
        group = job.groups[name]
        limits = unwritten_bounds.fitted(spec.limits_at(self._time_of_day), spec, group.count, StoredGroup())
        if group.native_bounds:
            limits.append(Limit(Rank.PLATFORM, Blocks.origin.place, *group.native_bounds))
        if pin := self._server.pins.get(job.key.group(name)):
            limits.append(pin.limit)
        return bounds_of(*limits)

    def _was_scaled(self, key: TargetKey, job: Job) -> bool:
        if self._server.rows is None:
            return self._before.resolve(key, job).running is not None
        row = self._row(key)
        return bool(row.get("PolicySource")) and not row["Faults"] and row["Reason"] != "disabled"

    def _is_paused(self, key: TargetKey) -> bool:
        if row := self._row(key):
            return bool(row["Pause"])
        return self._server.is_paused is not None and self._server.is_paused(key)

    def _note_trouble(self, checked: CheckedFile, jobs: Sequence[Job], matched: Sequence[Matched]) -> None:
        """Says each fault and warning once, with the groups that would have it."""
        by_key = {job.key: job for job in jobs}
        faults: dict[str, list[TargetKey]] = {}
        warnings: dict[str, list[TargetKey]] = {}
        hosts: dict[str, list[TargetKey]] = {}
        for one in matched:
            key = TargetKey(one.Namespace, one.Job, one.Group)
            job = by_key[key.job_key]
            if self._has_an_api_policy(key):
                continue
            # What the job has by itself is no fault of the file.
            known = set(_faults(self._without_files, key, job))
            for message in _faults(self._after, key, job):
                if message not in known:
                    faults.setdefault(message, []).append(key)
            policy = self._after.resolve(key, job)
            for warning in policy.parsed.warnings if policy.parsed.blocks else ():
                warnings.setdefault(warning, []).append(key)
            spec = policy.running_as(GroupSpec)
            for host in spec.http.hosts if spec and spec.http else ():
                hosts.setdefault(host, []).append(key)
        for host, keys in hosts.items():
            if len(keys) > 1:
                faults[f"only one group can have the host {quoted(host)}; give each its own in its meta"] = (
                    keys
                )
        for message, keys in faults.items():
            if message not in checked.faults:
                checked.refuse(f"for {_some_of(keys)}: {message}")
        for message, keys in warnings.items():
            if message not in checked.warnings:
                checked.warn(f"for {_some_of(keys)}: {message}")


def _faults(resolver: Resolver, key: TargetKey, job: Job) -> Iterator[str]:
    faults = (*resolver.resolve(key, job).parsed.faults, *resolver.resizing(key, job).faults)
    yield from dict.fromkeys(fault.message for fault in faults)


def _some_of(keys: Sequence[TargetKey]) -> str:
    named = ", ".join(key.label for key in keys[:NAMED_GROUPS])
    more = len(keys) - NAMED_GROUPS
    return f"{named} and {plural(more, 'more group')}" if more > 0 else named
