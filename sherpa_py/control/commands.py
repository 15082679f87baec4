"""What operators may ask of the leader: policies, pauses and pins."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.control import audit
from sherpa_py.control.audit import Actor
from sherpa_py.core.term import Term
from sherpa_py.model.keys import EVERYTHING, JobKey, TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.model.policy import Parsed
from sherpa_py.model.pool_keys import is_pool, pool_key
from sherpa_py.model.readings import Unknown
from sherpa_py.store.schema import AuditEntry, key_of
from sherpa_py.store.tables import Edit, Table
from sherpa_py.support.text import did_you_mean, moment, quoted


class RefusedError(Exception):
    """Its status and headers are HTTP's."""

    def __init__(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.status, self.headers = status, headers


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


async def write_policies(term: Term, job: JobKey, policies: dict[str, Parsed], actor: Actor = NOBODY) -> None:
    check_is_a_job(term, job)
    table, edits, entries = term.state.policies, [], []
    for name, parsed in policies.items():
        key = job.group(name)
        change = audit.policy_change(term.target(key).policy().parsed.document, parsed.document)
        edits.append(table.put(key, parsed))
        entries.append(actor.entry(term.now(), "write-policy", key, change))
    await _change(term, job, edits, entries)


async def delete_policies(term: Term, job: JobKey, group: str | None, actor: Actor = NOBODY) -> None:
    table = term.state.policies
    keys = [key_of(name) for name in table if name[:2] == job and group in (None, name[2])]
    entries = [actor.entry(term.now(), "delete-policy", key, "") for key in keys]
    await _change(term, job, list(map(table.drop, keys)), entries)


async def set_override(term: Term, scope: TargetKey, override: Override, actor: Actor = NOBODY) -> None:
    """A pause of any scope, or with a min or max, a pin of one group."""
    kind: OverrideKind = "pause" if override.min is None and override.max is None else "pin"
    if scope != EVERYTHING:
        known_groups(term, scope.job_key, scope.group or None)
    if term.forgets:
        for_now = "for now, edit the policy: enabled = false stops it"
        raise RefusedError(409, f"a {kind} would be lost {term.forgets}; {for_now}")
    if kind == "pin" and not ((spec := term.target(scope).policy().parsed.spec) and spec.enabled):
        raise RefusedError(409, "a pin needs a valid, enabled policy, and this group has none")
    if is_pool(scope) and (name := term.target(pool_key(scope.job)).policy().parsed.pool_name):
        override = replace(override, instances=name.instances)
    entry = actor.entry(term.now(), kind, scope, _terms(override), override.reason)
    await _change(term, scope.job_key, [_table(term, kind).put(scope, override)], [entry])


def in_force(term: Term, scope: TargetKey, kinds: Sequence[OverrideKind] = BOTH) -> list[Held]:
    """The pauses and pins within the scope."""
    within = tuple(filter(None, scope))
    return [
        Held(kind, *key_of(name), override)
        for kind in kinds
        for name, override in sorted(_table(term, kind).items())
        if name[: len(within)] == within and override.lasts(term.now())
    ]


async def resume(
    term: Term, scope: TargetKey, kinds: Sequence[OverrideKind] = BOTH, actor: Actor = NOBODY
) -> int:
    """Ends those in force, and returns how many there were."""
    ended = in_force(term, scope, kinds)
    if not ended and scope != EVERYTHING:
        known_groups(term, scope.job_key, scope.group or None)
    entries = [actor.entry(term.now(), f"un{h.Kind}", h.key, f"it was {_terms(h.Override)}") for h in ended]
    await _change(term, scope.job_key, [_table(term, h.Kind).drop(h.key) for h in ended], entries)
    return len(ended)


def _table(term: Term, kind: OverrideKind) -> Table[Override]:
    return term.state.pauses if kind == "pause" else term.state.pins


def _terms(override: Override) -> str:
    bounds = [f"{name} {at}" for name, at in (("min", override.min), ("max", override.max)) if at is not None]
    return ", ".join([*bounds, f"until {moment(override.until)}" if override.until else "with no end"])


async def _change(term: Term, job: JobKey, edits: list[Edit], entries: list[AuditEntry]) -> None:
    try:
        await term.state.write(*edits, *audit.edits(term.state, entries))
        audit.write_to_log(entries)
    finally:
        term.reconsider(job if job.job else None, [key_of(e.name) for e in edits if e.name[2] and job.job])


def known_groups(term: Term, job: JobKey, group: str | None) -> list[str]:
    """The job's groups, or the one named. An unknown name is refused with the nearest known one."""
    names = {key.group for key in term.keys(job)}
    if not names and isinstance(unread := term.target(job.group("")).revision(), Unknown):
        cause = unread.cause or "try again in a moment"
        raise RefusedError(503, f"Nomad's jobs have not been read yet: {cause}")
    if not names:
        hint = did_you_mean(job.job, (key.job for key in term.keys(None) if key.namespace == job.namespace))
        raise RefusedError(404, f"there is no job {quoted(job.job)}{hint}")
    if group is not None and group not in names:
        hint = did_you_mean(group, names, 0)
        raise RefusedError(404, f"the job has no group {quoted(group)}{hint}")
    return [group] if group is not None else sorted(names)
