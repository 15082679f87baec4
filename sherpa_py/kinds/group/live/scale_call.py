"""Nomad's scale call for a task group, and how to find out what became of one.

The call names the job's modify index, so of calls that were decided on one version of the job, at most one
lands. It also leaves its event's ID in Nomad.
"""

from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.cluster.jobs import JobView
from sherpa_py.core.target import BlockedError, ConflictError, Guard, Outcome, Revision
from sherpa_py.kinds.services import asking_nomad
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.store.schema import NEVER_LANDED, Intent


def revision_of(view: JobView | None, key: TargetKey) -> Revision | None:
    if not view or key.group not in view.job.groups:
        return None
    return Revision(view.job.modify_index, view.job.version, view.job.groups[key.group].count)


async def scale(
    cache: ClusterCache, key: TargetKey, event_id: str, intent: Intent, message: str, guard: Guard
) -> str:
    """Returns the ID of Nomad's evaluation. Raises BlockedError."""
    try:
        return await cache.nomad.scale(key, intent.count, intent.index, event_id, message, intent.meta, guard)
    except NomadError as error:
        if error.job_max_count:
            cache.learn_limit(error.job_max_count)
        raise _blocked(error, is_outward=intent.count > intent.previous) from None
    finally:
        cache.want(key.job_key)


def _blocked(error: NomadError, is_outward: bool) -> BlockedError:
    # A count that was too high already can't be planned around, so that is a failure like any other.
    if error.conflict or (error.job_max_count and is_outward):
        return ConflictError(Reason.DEPLOYING, str(error))
    if error.deploying:
        return BlockedError(Reason.DEPLOYING, str(error))
    return BlockedError(Reason.NOMAD_FAILED if error.refused else Reason.UNSETTLED, str(error))


async def outcome(cache: ClusterCache, key: TargetKey, event_id: str, intent: Intent) -> Outcome | None:
    """What became of a call that got no clear answer, or None while it could still land."""
    never_landed = Outcome(intent.time, error=NEVER_LANDED)
    with asking_nomad():
        view = await cache.refresh(key.job_key)
        if not view:
            return never_landed
        scalings = view.scalings or {}
        for scaling in scalings.get(key.group, ()):
            if scaling.event_id == event_id:
                return Outcome(scaling.time, scaling.eval_id)
        if view.job.modify_index == intent.index:
            return None
        # Nomad writes the job and then the event, and can be stopped in between.
        revision = revision_of(view, key)
        is_as_sent = revision and (revision.count, revision.version) == (intent.count, intent.version + 1)
        if is_as_sent and not view.made_by_scaling(scalings):
            releases = await cache.nomad.releases(key.job_key)
            # A release can happen to carry the same count.
            if any(release.version == view.job.version and release.scaled for release in releases):
                return Outcome(view.job.submitted_at)
    return never_landed
