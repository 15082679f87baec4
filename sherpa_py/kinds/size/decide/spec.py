"""A job's policy for resizing, and the key of its target."""

from collections.abc import Mapping

from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Spec
from sherpa_py.model.sizes import ResizePolicy

# Stands in the key for a group. A resize registers the whole job, so it shares the job's lock and pause.
SIZES = "@sizes"


def sizes_key(job: JobKey) -> TargetKey:
    return job.group(SIZES)


class SizeSpec(Spec, frozen=True, kw_only=True):
    """With no group in it, Sherpa only reports kills, and takes back a resize that fails."""

    groups: Mapping[str, ResizePolicy] = {}
    problem: str = ""  # the faults of the groups that are left out; the valid ones go on
