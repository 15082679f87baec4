"""Which jobs are targets of the kind "size", and with what policy.

Besides the jobs that ask to be resized, they are those with a resize to watch, and those with a task that has
just been killed for memory, unless its group's own report says so.
"""

from msgspec.structs import replace

from sherpa_py.kinds.services import Services
from sherpa_py.kinds.size.decide.decision import is_fresh
from sherpa_py.kinds.size.decide.spec import SizeSpec, sizes_key
from sherpa_py.kinds.size.decide.stored import SizeCheckpoint
from sherpa_py.kinds.size.decide.trials import TRIAL_LASTS
from sherpa_py.kinds.size.live.recommender import is_sized
from sherpa_py.model.policy import FROM_META, Origin, Parsed, Resolved
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.resolver import Resolver
from sherpa_py.store.checkpoints import holds_anything, read_checkpoint
from sherpa_py.store.schema import NO_CHECKPOINT

SIZES_OFF = "the server runs with --sizes-enabled=false"
_ONLY_WATCHED = Origin(
    "none",
    "for resizing is not set, so Sherpa only reports kills, and takes back a resize that fails",
    FROM_META.place,
    FROM_META.to_change,
    FROM_META.to_remove,
)


def policy_of(job: Job | None, resolver: Resolver, services: Services) -> Resolved:
    if not job or job.stopped:
        return Resolved()
    policy = _as_written(job, resolver, services)
    key = sizes_key(job.key)
    if key not in services.store.checkpoints:
        return policy
    marks = read_checkpoint(services.store, key, SizeCheckpoint).blocks
    checked = resolver.defaults.unless_cut_off(policy, job, marks)
    if checked is policy:
        return policy
    # No group is resized, but a resize that fails is still taken back.
    parsed = checked.parsed
    spec = SizeSpec(problem=parsed.problem, dry_run=services.settings.dry_run)
    return Resolved(replace(parsed, spec=spec), checked.origin)


def _as_written(job: Job, resolver: Resolver, services: Services) -> Resolved:
    settings = services.settings
    found = {name: resolver.resizing(job.key.group(name), job) for name in job.groups}
    groups = {name: each.policy for name, each in found.items() if each.policy}
    faults = tuple(fault for each in found.values() for fault in each.faults)
    origin = next((each.origin for each in found.values() if each.policy or each.faults), None)
    if not origin and _has_something_to_watch(job, resolver, services):
        origin = _ONLY_WATCHED
    if not origin:
        return Resolved()

    all_are_dry_runs = bool(groups) and all(policy.dry_run for policy in groups.values())
    dry_run = settings.dry_run or all_are_dry_runs
    problem = "; ".join(fault.message for fault in faults)
    blocks = tuple(dict.fromkeys(mark for each in found.values() for mark in each.blocks))
    parsed = Parsed(SizeSpec(groups=groups, problem=problem, dry_run=dry_run), faults, blocks=blocks)
    is_switched_off = bool(groups) and not settings.sizes
    return Resolved(parsed, origin, unscalable=SIZES_OFF if is_switched_off else None)


def _has_something_to_watch(job: Job, resolver: Resolver, services: Services) -> bool:
    key = sizes_key(job.key)
    store = services.store
    checkpoint = store.checkpoints.get(key, NO_CHECKPOINT)
    if checkpoint != NO_CHECKPOINT and holds_anything(checkpoint):
        return True
    latest = store.latest.get(key)
    if latest and services.now() - latest.seconds < TRIAL_LASTS:
        return True
    if any(name[:3] == key for name in store.intents):
        return True
    return services.settings.sizes and is_sized(job) and _has_an_unreported_kill(job, resolver, services)


def _has_an_unreported_kill(job: Job, resolver: Resolver, services: Services) -> bool:
    for name, group in job.groups.items():
        key = job.key.group(name)
        for kill in services.cache.kills.of(key):
            size = group.sizes.get(kill.task)
            is_news = size and is_fresh(kill, size, services.now())
            if is_news and not resolver.resolve(key, job).running:
                return True
    return False
