"""What operators may ask of the leader: policies, pauses and pins."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.control import audit
from sherpa_py.control.audit import Actor
from sherpa_py.core.term import Term
from sherpa_py.model.commands import job_meant
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.model.policy import Parsed
from sherpa_py.model.pool_keys import is_pool, pool_key
from sherpa_py.model.readings import Unknown
from sherpa_py.store.schema import AuditEntry, key_of
from sherpa_py.store.tables import Edit, Table
from sherpa_py.support.text import did_you_mean, moment, quoted


class RefusedError(Exception):
    """A request is refused, with this HTTP status and these headers."""

    def __init__(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers


OverrideKind = Literal["pause", "pin"]
BOTH: tuple[OverrideKind, ...] = ("pause", "pin")
NOBODY = Actor()


class Held(Struct, frozen=True):
    """A pause or a pin, with what it covers. An empty name stands for all."""

    Kind: OverrideKind
    Namespace: str
    Job: str
    Group: str
    Override: Override

    @property
    def key(self) -> TargetKey:
        return TargetKey(self.Namespace, self.Job, self.Group)


def check_is_a_job(term: Term, job: JobKey) -> None:
    """Only a task group takes policies and scale requests through the API."""
    key = job.group("")
    if not key.is_in_nomad:
        what = term.kind(key).logic.title
        raise RefusedError(
            409, f"a {what} takes its policy from a file, and no scale requests; pin it instead"
        )


def has_a_count(term: Term, key: TargetKey) -> bool:
    return bool(term.kind(key).logic.unit)


def check_has_a_count(term: Term, key: TargetKey) -> None:
    if not has_a_count(term, key):
        what = term.kind(key).logic.title
        raise RefusedError(409, f"{quoted(key.group)} stands for {what}, and has no count; name a task group")


def check_is_a_group(term: Term, key: TargetKey) -> None:
    """Refuses a name such as @sizes, which a kind has in place of a task group's."""
    kind = term.kind(key)
    if kind.group:
        raise RefusedError(409, f"{quoted(key.group)} stands for {kind.logic.title}; name a task group")


async def write_policies(term: Term, job: JobKey, policies: dict[str, Parsed], actor: Actor = NOBODY) -> None:
    """Stores policies for a job's groups, by the groups' names."""
    check_is_a_job(term, job)
    edits = []
    entries = []
    for name, parsed in policies.items():
        key = job.group(name)
        check_is_a_group(term, key)
        change = audit.policy_change(
            term.target(term.meant_by(key)).policy().parsed.document, parsed.document
        )
        edits.append(term.store.policies.put(key, parsed))
        entries.append(actor.entry(term.now(), "write-policy", key, change))
    await _change(term, job, edits, entries)


async def delete_policies(term: Term, job: JobKey, group: str | None, actor: Actor = NOBODY) -> None:
    """Deletes the stored policy of one group or, if none is named, those of all the job's groups."""
    table = term.store.policies
    keys = [key for key in map(key_of, table) if key.job_key == job and group in (None, key.group)]
    entries = [actor.entry(term.now(), "delete-policy", key, "") for key in keys]
    await _change(term, job, list(map(table.drop, keys)), entries)


async def set_override(term: Term, scope: TargetKey, override: Override, actor: Actor = NOBODY) -> None:
    """Stores a pause of any scope or, if the override has a min or a max, a pin of one group."""
    kind: OverrideKind = "pause" if override.min is None and override.max is None else "pin"
    _check_exists(term, scope)
    if term.forgets:
        for_now = "for now, edit the policy: enabled = false stops it"
        raise RefusedError(409, f"a {kind} would be lost {term.forgets}; {for_now}")
    if kind == "pin":
        check_has_a_count(term, scope)
        _check_has_a_policy(term, scope)
    if is_pool(scope) and scope.job:
        override = _tied_to_its_pool(term, scope, override)
    entry = actor.entry(term.now(), kind, scope, _terms(override), override.reason)
    await _change(term, scope.job_key, [_table(term, kind).put(scope, override)], [entry])


def _check_exists(term: Term, scope: TargetKey) -> None:
    """A pause of a mistyped name would seem to hold, while what was meant goes on scaling."""
    if scope.job:
        known_groups(term, scope.job_key, scope.group or None)
    elif scope.namespace and term.loaded:
        _check_has_targets(term, scope.namespace)


def _check_has_targets(term: Term, namespace: str) -> None:
    """The refusal suggests no other namespace, since the caller may have no right to know of it."""
    if not any(key.namespace == namespace for key in term.keys(None)):
        raise RefusedError(404, f"the namespace {quoted(namespace)} has nothing to scale; check its name")


def _check_has_a_policy(term: Term, key: TargetKey) -> None:
    spec = term.target(key).policy().parsed.spec
    if not spec or not spec.enabled:
        raise RefusedError(409, "a pin needs a valid, enabled policy, and this group has none")


def _tied_to_its_pool(term: Term, scope: TargetKey, override: Override) -> Override:
    """Notes in an override which instances the pool's name stands for at this moment."""
    name = term.target(pool_key(scope.job)).policy().parsed.pool_name
    return replace(override, instances=name.instances) if name else override


def in_force(
    term: Term, scope: TargetKey, kinds: Sequence[OverrideKind] = BOTH, only: bool = False
) -> list[Held]:
    """Returns the pauses and pins within the scope or, with `only`, those that were set for just that."""
    within = scope if only else tuple(filter(None, scope))
    return [
        Held(kind, *key_of(name), override)
        for kind in kinds
        for name, override in sorted(_table(term, kind).items())
        if name[: len(within)] == within and override.lasts(term.now())
    ]


async def resume(
    term: Term,
    scope: TargetKey,
    kinds: Sequence[OverrideKind] = BOTH,
    actor: Actor = NOBODY,
    only: bool = False,
) -> int:
    """Ends the pauses and pins that `in_force` gives, and returns how many there were."""
    ended = in_force(term, scope, kinds, only)
    if not ended:
        _check_exists(term, scope)
    edits = []
    entries = []
    for held in ended:
        edits.append(_table(term, held.Kind).drop(held.key))
        entries.append(actor.entry(term.now(), f"un{held.Kind}", held.key, f"it was {_terms(held.Override)}"))
    await _change(term, scope.job_key, edits, entries)
    return len(ended)


def _table(term: Term, kind: OverrideKind) -> Table[Override]:
    return term.store.pauses if kind == "pause" else term.store.pins


def _terms(override: Override) -> str:
    """Words an override's bounds and its end, for the audit trail."""
    terms = []
    if override.min is not None:
        terms.append(f"min {override.min}")
    if override.max is not None:
        terms.append(f"max {override.max}")
    terms.append(f"until {moment(override.until)}" if override.until else "with no end")
    return ", ".join(terms)


async def _change(term: Term, job: JobKey, edits: list[Edit], entries: list[AuditEntry]) -> None:
    """Stores the edits with their audit entries, and has the targets that they concern evaluated again."""
    try:
        await term.store.write(*edits, *audit.edits(term.store, entries))
        audit.write_to_log(entries)
    finally:
        term.override_set.set()
        if job.job:
            keys = [key_of(edit.name) for edit in edits]
            term.reconsider(job, [key for key in keys if key.group])
        else:
            term.reconsider(None, [])


def known_groups(term: Term, job: JobKey, group: str | None, takes_a_group: bool = True) -> list[str]:
    """Returns the job's groups, or the one named. An unknown name is refused with the nearest known one."""
    names = {key.group for key in term.keys(job)}
    if not names:
        raise _no_such_job(term, job, takes_a_group)
    if group is None:
        return sorted(names)
    group = term.meant_by(job.group(group)).group
    if group not in names:
        hint = did_you_mean(group, names, 0)
        raise RefusedError(404, f"the job has no group {quoted(group)}{hint}")
    return [group]


def _no_such_job(term: Term, job: JobKey, takes_a_group: bool) -> RefusedError:
    revision = term.target(job.group("")).revision()
    if isinstance(revision, Unknown):
        cause = revision.cause or "try again in a moment"
        return RefusedError(503, f"Nomad's jobs have not been read yet: {cause}")
    neighbours = [key for key in term.keys(None) if key.namespace == job.namespace]
    if takes_a_group:
        hint = job_meant(job.job, neighbours)
    else:
        hint = did_you_mean(job.job, (key.job for key in neighbours))
    return RefusedError(404, f"there is no job {quoted(job.job)}{hint}")
