"""Which policy holds for a target. The server, `doctor` and `validate` all ask here."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from msgspec.structs import replace

from sherpa_py.kinds.dispatch.decide.spec import DISPATCH, dispatch_key
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.commands import sherpa_command
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.pitfalls import Pitfall
from sherpa_py.model.policy import FROM_META, BlockMark, Fault, Origin, Parsed, Resolved
from sherpa_py.policy.autoscaler.sources import UNREAD_BLOCK, Blocks, FileClaim, Files, passed_over
from sherpa_py.policy.confinement import confined
from sherpa_py.policy.defaults.source import Defaults, has_opted_out
from sherpa_py.policy.dispatch import policy_of_job
from sherpa_py.policy.jobs import Job, fitted, slow_to_wake
from sherpa_py.policy.obstacles import obstacle_to_scaling
from sherpa_py.policy.resizing import Resizing
from sherpa_py.policy.strays import without_the_opt_out


class PolicySource(Protocol):
    origin: Origin

    def named(self) -> Iterable[TargetKey]:
        """The targets that it has policies for, apart from what jobs themselves hold."""

    def find(self, key: TargetKey, job: Job | None) -> Parsed | None:
        """Called at every evaluation, so it must not parse again."""


class ApiPolicies:
    origin = Origin(
        "api",
        "was written through the API",
        "the API",
        "write the policy again",
        "delete it",
        is_stored=True,
    )

    def __init__(self, stored: Mapping[tuple[str, ...], Parsed]) -> None:
        self._stored = stored

    def named(self) -> Iterable[TargetKey]:
        return [TargetKey(*name) for name in self._stored]

    def find(self, key: TargetKey, job: Job | None) -> Parsed | None:
        return self._stored.get(key)


class MetaPolicies:
    origin = FROM_META

    def named(self) -> Iterable[TargetKey]:
        return ()

    def find(self, key: TargetKey, job: Job | None) -> Parsed | None:
        return job.meta_policies.get(key.group) if job and not job.stopped else None


class Resolver:
    def __init__(
        self, sources: Sequence[PolicySource], dry_run: bool = False, cross_namespace: bool = False
    ) -> None:
        """Of several policies for one target, that of the first source wins.

        With `cross_namespace`, a policy in a job may read the use of other namespaces.
        """
        self._cross_namespace = cross_namespace
        self._sources = sources
        self._dry_run = dry_run
        self._reads_blocks = any(isinstance(source, Blocks) for source in sources)
        self.defaults = next((source for source in sources if isinstance(source, Defaults)), Defaults())

    def keys(self, jobs: Iterable[Job]) -> set[TargetKey]:
        """Every target that may have a policy."""
        keys = {key for source in self._sources for key in source.named()}
        for job in jobs:
            keys.difference_update(map(job.key.group, job.groups))
            keys.update(targets_of(job))
        return keys

    def find_in_each(self, key: TargetKey, job: Job | None) -> list[Parsed | None]:
        """What each source has for the target. With the job, it is all that `resolve` rests on."""
        return [source.find(key, job) for source in self._sources]

    def resolve(self, key: TargetKey, job: Job | None) -> Resolved:
        """The policy in a group of a job that is dispatched holds for the job, and not for that group."""
        if job and job.can_be_dispatched:
            if key.group == DISPATCH:
                by_group = {name: self._as_written(job.key.group(name), job) for name in job.groups}
                return policy_of_job(job, by_group)
            if key.group in job.groups:
                obstacle = obstacle_to_scaling(job, key)
                return Resolved(unscalable=obstacle.cause if obstacle else None)
        if key.group == DISPATCH:
            return Resolved(unscalable="Nomad has no parameterized batch job of that name")
        return self._as_written(key, job)

    def _candidates(self, key: TargetKey, job: Job | None) -> list[tuple[Origin, Parsed]]:
        """What the sources have for the target, in the order in which they win."""
        found = self.find_in_each(key, job)
        origins = [source.origin for source in self._sources]
        if Defaults.origin in origins and FROM_META in origins:
            _lay_over_meta(found, selected_at=origins.index(Defaults.origin), own_at=origins.index(FROM_META))
        each = zip(origins, found, strict=True)
        return [(parsed.origin or origin, parsed) for origin, parsed in each if parsed]

    def _as_written(self, key: TargetKey, job: Job | None) -> Resolved:
        origins: list[Origin] = []
        parsed = None
        strays: tuple[str, ...] = ()
        stray_pitfalls: tuple[Pitfall, ...] = ()
        for candidate, found in self._candidates(key, job):
            strays += found.strays
            stray_pitfalls += found.stray_pitfalls
            is_first_policy = found.present and not origins
            if is_first_policy or not parsed:
                parsed = found
            if found.present:
                origins.append(candidate)
        parsed = parsed or Parsed()
        if job and key.group in job.groups:
            parsed = fitted(parsed, job.groups[key.group])
        if self._dry_run and parsed.spec:
            parsed = replace(parsed, spec=replace(parsed.spec, dry_run=True))
        origin = origins[0] if origins else None
        if not origin and job and key.group in job.groups:
            parsed = replace(
                parsed, notes=(*parsed.notes, *self.defaults.notes_without_a_policy(job, key.group))
            )
        if not origin and job and job.opts_out and not parsed.resize_is_set:
            # It is left alone as it asks, so its own keys need no `sherpa_enabled` beside them.
            parsed = Parsed(notes=parsed.notes)
            strays = without_the_opt_out(strays)
        has_keys_of_the_job = origin in (MetaPolicies.origin, Blocks.origin) or bool(parsed.blocks)
        if has_keys_of_the_job and not self._cross_namespace:
            parsed = confined(parsed, key.namespace)
        obstacle = obstacle_to_scaling(job, key, in_block=origin in (Blocks.origin, Files.origin))
        warnings = (*parsed.warnings, *dict.fromkeys(strays), *slow_to_wake(parsed, job))
        resolved = Resolved(parsed, origin, tuple(origins[1:]), warnings)
        if not origin and job and self._passes_over_a_block(job, key.group):
            resolved = replace(resolved, unread_block=UNREAD_BLOCK)
        if obstacle:
            resolved = replace(resolved, unscalable=obstacle.cause, to_be_scalable=obstacle.fix)
        if origin is ApiPolicies.origin and not job:
            return _awaiting_its_job(resolved, key)
        if parsed.faults or parsed.is_switched_off:
            return resolved
        # Under a policy from outside the job, no key in the job would count, wherever it stood.
        if origin in (ApiPolicies.origin, Files.origin):
            return replace(resolved, pitfalls=parsed.pitfalls)
        return replace(resolved, pitfalls=parsed.pitfalls + stray_pitfalls)

    def resizing(self, key: TargetKey, job: Job | None) -> Resizing:
        """How far a group may be resized: by the winning policy's keys, or else by a meta with no policy.

        A winning policy that is off, invalid or a dry run makes the resizing so too, wherever its keys are.
        """
        if not job or job.stopped or key.group not in job.groups:
            return Resizing()
        resolved = self.resolve(key, job)
        winner = resolved.parsed
        keys, origin = self._resize_keys(key, job, resolved)
        asks_for_it = keys.resize or keys.resize_faults or (keys.resize_is_set and keys.faults)
        if winner.is_switched_off or not asks_for_it:
            return Resizing()
        faults = (*keys.resize_faults, *winner.faults, *_faults_of_the_type(job))
        blocks = keys.blocks or winner.blocks
        if faults or not keys.resize:
            return Resizing(None, faults, origin, blocks)
        is_dry_run = self._dry_run or bool(winner.spec and winner.spec.dry_run)
        policy = replace(keys.resize, dry_run=True) if is_dry_run else keys.resize
        return Resizing(policy, (), origin, blocks)

    def _resize_keys(self, key: TargetKey, job: Job, resolved: Resolved) -> tuple[Parsed, Origin | None]:
        if resolved.origin and resolved.parsed.resize_is_set:
            return resolved.parsed, resolved.origin
        for origin, found in self._candidates(key, job):
            if not found.present:
                return found, origin
        return Parsed(), None

    def file_of(self, key: TargetKey, job: Job, before: str | None) -> FileClaim:
        """What the policy files say of a group. `before` is the file that the last answer named."""
        for source in self._sources:
            if isinstance(source, Files):
                return source.claim_on(key, before)
            found = source.find(key, job)
            if not found or not found.present:
                continue
            # It wins over any file, though a meta's policy takes keys from the files' `defaults` blocks.
            if source.origin is FROM_META and self.defaults.unread_file:
                return FileClaim(None, f"{self.defaults.unread_file} can't be read, and may give it keys")
            break
        return FileClaim()

    def unless_cut_off(
        self, policy: Resolved, key: TargetKey, job: Job, marks: Sequence[BlockMark]
    ) -> Resolved:
        """`marks` are the `defaults` blocks that last gave the group keys. See `Defaults.unless_cut_off`."""
        takes_no_keys = policy.origin in (ApiPolicies.origin, Files.origin, Blocks.origin)
        if takes_no_keys or policy.unscalable or has_opted_out(job, job.groups[key.group]):
            return policy
        return self.defaults.unless_cut_off(policy, job, marks)

    def problems(self) -> list[str]:
        """Faults in policy files that belong to no target."""
        return [problem for s in self._sources if isinstance(s, Files) for problem in s.problems]

    def hints(self, jobs: Iterable[Job]) -> list[str]:
        """Names the flag for policies in `scaling` blocks, if there are some and it is off."""
        if self._reads_blocks:
            return []
        idle = []
        for job in jobs:
            for name in job.groups:
                key = job.key.group(name)
                if self._passes_over_a_block(job, name) and not self._as_written(key, job).origin:
                    idle.append(key)
        return [passed_over(idle)] if idle else []

    def _passes_over_a_block(self, job: Job, name: str) -> bool:
        """Whether the group has a `scaling` block that would apply, if blocks were read."""
        group = job.groups.get(name)
        if self._reads_blocks or job.stopped or not group or not group.block:
            return False
        return group.block.enabled


def _lay_over_meta(found: list[Parsed | None], selected_at: int, own_at: int) -> None:
    """What `defaults` blocks give a group has its own keys in it, and so stands for its meta.

    It wins as the meta would if that has a policy, and otherwise only where no other source has one.
    """
    selected = found[selected_at]
    own = found[own_at]
    if not selected or not own:
        return
    is_shadowed = selected.present and any(
        other.present for other in found if other and other is not selected
    )
    if own.present:
        found[own_at] = selected
        found[selected_at] = None
    elif not is_shadowed:
        found[own_at] = None


def _awaiting_its_job(policy: Resolved, key: TargetKey) -> Resolved:
    """A policy may be written before its job is run, and outlasts a purge of it."""
    delete = sherpa_command("policy delete", key)
    note = f"it is kept, and applies whenever the job is run; to drop it, run {delete}"
    return replace(policy, parsed=replace(policy.parsed, notes=(note,)), awaits_job=True)


def _faults_of_the_type(job: Job) -> tuple[Fault, ...]:
    if job.type in ("service", "system"):
        return ()
    why = f"it is a {job.type} job, and only service and system jobs are resized; remove the key resize"
    return (Fault("resize", why),)


class LatestPolicy:
    """One target's policy, which is resolved again only when its job or what a source has for it changes."""

    __slots__ = ("_found", "_job", "_key", "_resolved", "_resolver")

    def __init__(self, resolver: Resolver, key: TargetKey) -> None:
        self._resolver = resolver
        self._key = key
        self._job: Job | None = None
        self._found: list[Parsed | None] = []
        self._resolved: Resolved | None = None

    def of(self, job: Job | None) -> Resolved:
        """`job` is the target's, as it is now."""
        found = self._resolver.find_in_each(self._key, job)
        is_unchanged = job is self._job and all(map(operator.is_, found, self._found))
        if not self._resolved or not is_unchanged:
            self._resolved = self._resolver.resolve(self._key, job)
            self._job = job
            self._found = found
        return self._resolved


def targets_of(job: Job) -> list[TargetKey]:
    """What the policies in a job's groups are for."""
    if job.can_be_dispatched:
        return [dispatch_key(job.key)]
    return list(map(job.key.group, job.groups))


def policy_sources(stored: Mapping[tuple[str, ...], Parsed], api: bool, meta: bool) -> list[PolicySource]:
    """Those that are switched on, in the order in which they win."""
    listed: list[tuple[PolicySource, bool]] = [(ApiPolicies(stored), api), (MetaPolicies(), meta)]
    return [source for source, on in listed if on]


def overflow_target(key: TargetKey, spec: GroupSpec | None) -> TargetKey | None:
    if not spec or not spec.overflow_to:
        return None
    job, group = spec.overflow_to
    return TargetKey(key.namespace, job or key.job, group)
