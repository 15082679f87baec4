"""A job as policies see it."""

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.pitfalls import NO_EFFECT, Pitfall
from sherpa_py.model.policy import Fault, Parsed, refused
from sherpa_py.model.sizes import Size
from sherpa_py.policy import sizes
from sherpa_py.policy.autoscaler.documents import from_job
from sherpa_py.policy.autoscaler.model import Dialect, ScalingBlock
from sherpa_py.policy.kept_meta import NO_META, KeptMeta
from sherpa_py.policy.parse import from_meta
from sherpa_py.policy.strays import NONE, Strays
from sherpa_py.support import values
from sherpa_py.support.text import did_you_mean, quoted


class Group(Struct, frozen=True):
    count: int
    meta: Mapping[str, str]  # its `sherpa_` keys
    tasks: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    native_bounds: tuple[int, int] | None = None
    strays: Strays = NONE
    block: ScalingBlock | None = None
    sizes: Mapping[str, Size] = {}  # by task; groups that are alike share it
    promoted_by_hand: bool = False  # its deployments have canaries, and no auto_promote
    dynamic_ports: tuple[str, ...] = ()  # those of its ports whose numbers Nomad picks
    whole_meta: KeptMeta = NO_META  # for selectors to match


class Parameters(Struct, frozen=True):
    """What a parameterized job demands of each dispatch."""

    needs_a_payload: bool
    needed_meta: tuple[str, ...]


class Job(Struct, frozen=True, dict=True):
    key: JobKey
    type: str
    stopped: bool
    version: int
    create_index: int
    modify_index: int
    submitted_at: float
    groups: Mapping[str, Group]
    uses_deployments: bool = True
    region: str = ""  # Nomad sets it to the one in which the job was registered
    periodic: bool = False
    parameters: Parameters | None = None
    whole_meta: KeptMeta = NO_META  # for selectors to match
    opts_out: bool = False  # its own meta has `sherpa_enabled = "false"`

    @property
    def can_be_dispatched(self) -> bool:
        """Whether a policy in one of its groups is for dispatching it, and not for that group's count."""
        return self.type == "batch" and self.parameters is not None and not self.periodic

    @cached_property
    def meta_policies(self) -> dict[str, Parsed]:
        too_large = sizes.excess([group.meta for group in self.groups.values() if group.meta], sizes.JOB)
        return {
            name: _meta_policy(_without_a_min(group) if self.can_be_dispatched else group, too_large)
            for name, group in self.groups.items()
            if group.meta or group.strays.warnings
        }

    def block_policies(self, dialect: Dialect) -> dict[TargetKey, Parsed]:
        if dialect not in self._compiled:
            blocks = {name: group.block for name, group in self.groups.items()}
            self._compiled[dialect] = from_job(self.key, blocks, dialect)
        return self._compiled[dialect]

    @cached_property
    def _compiled(self) -> dict[Dialect, dict[TargetKey, Parsed]]:
        return {}

    @cached_property
    def selected(self) -> dict[object, Any]:
        """What `defaults` blocks make of the job, which their source keeps here by its own version."""
        return {}


def _without_a_min(group: Group) -> Group:
    """Dispatching has no min, so the default of that key must not clash with a max of 1."""
    if not group.meta or "sherpa_min_count" in values.folded(group.meta):
        return group
    return replace(group, meta={**group.meta, "sherpa_min_count": "0"})


def _meta_policy(group: Group, too_large: str | None) -> Parsed:
    try:
        parsed = from_meta(group.meta, too_large) if too_large else _read_once(tuple(group.meta.items()))
        return replace(
            _held_against_its_block(parsed, group),
            strays=parsed.strays + group.strays.warnings,
            stray_pitfalls=parsed.stray_pitfalls + group.strays.pitfalls,
        )
    except Exception as error:  # a fault of ours must stay with the group whose text found it
        return refused(f"Sherpa failed to read it ({type(error).__name__}); report this")


@lru_cache(maxsize=128)
def _read_once(meta: tuple[tuple[str, str], ...]) -> Parsed:
    """Jobs from one template, and the versions of one job, share a policy and so its memory."""
    return from_meta(dict(meta))


def _held_against_its_block(parsed: Parsed, group: Group) -> Parsed:
    """Adds warnings of bounds in meta, or by default, that don't agree with the group's `scaling` block."""
    spec = parsed.spec_as(GroupSpec)
    if not spec or not spec.enabled or not group.native_bounds:
        return parsed
    _, high = group.native_bounds
    max_key = spec.key_for("max_count")
    if max_key not in values.folded(group.meta) and spec.max_count < high:
        undercuts = (
            f"{max_key} is {spec.max_count} by default, which undercuts the max of {high} in the job's "
            f"scaling block; set {max_key}"
        )
        parsed = replace(parsed, warnings=(*parsed.warnings, undercuts))
    return with_bounds_outside_its_block(parsed, group)


def with_bounds_outside_its_block(parsed: Parsed, group: Group) -> Parsed:
    """Adds a pitfall for each bound in the group's meta that its `scaling` block does not allow."""
    spec = parsed.spec_as(GroupSpec)
    if not spec or not spec.enabled or not group.native_bounds:
        return parsed
    low, high = group.native_bounds
    given = values.folded(group.meta)
    for key, count in (("sherpa_min_count", spec.min_count), ("sherpa_max_count", spec.max_count)):
        if key in given and not low <= count <= high:
            problem = f"{key} = {count} is outside the job's scaling block, which allows only {low} to {high}"
            fix = f"make {key} and the scaling block agree"
            parsed = parsed.with_pitfalls([Pitfall(NO_EFFECT, problem, fix)])
    return parsed


def fitted(parsed: Parsed, group: Group) -> Parsed:
    """Returns the same result, made invalid if the policy names a task or port that its group lacks."""
    spec = parsed.to_check_as(GroupSpec)
    if not spec:
        return parsed
    faults = []
    if spec.task and spec.task not in group.tasks:
        faults.append(_not_in_group(spec.key_for("task"), spec.task, "task", group.tasks))
    port = spec.drain_at[0] if spec.drain_at else None
    if port and port not in group.ports:
        faults.append(_not_in_group(spec.key_for("drain_at"), port, "port label", group.ports))
    if spec.http and spec.http.port not in group.ports:
        faults.append(_not_in_group(spec.key_for("http_port"), spec.http.port, "port label", group.ports))
    return parsed.made_invalid(faults) if faults else parsed


def slow_to_wake(parsed: Parsed, job: Job | None) -> Iterator[str]:
    """Warns of a group that sleeps in a job whose other groups can keep it from being woken."""
    spec = parsed.spec_as(GroupSpec)
    shares_deployments = job is not None and job.uses_deployments and len(job.groups) > 1
    if spec and spec.sleeps and shares_deployments:
        yield "Nomad lets no group wake during a deployment of its job; give this one a job of its own"


def _not_in_group(key: str, name: str, kind: str, known: tuple[str, ...]) -> Fault:
    return Fault(key, f"{key} = {quoted(name)}: the group has no such {kind}{did_you_mean(name, known, 0)}")
