"""Which reservations a scaling policy measures against.

A rule such as "keep CPU at 70%" holds use at a share of the reservation. Lowering that reservation would add
allocations, whose use would then call for a lower one again. So such a resource is left as it is.
"""

from collections.abc import Iterator

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.policy import Resolved
from sherpa_py.model.sizes import RESOURCES, Resource
from sherpa_py.policy.autoscaler.model import NOMAD_APM
from sherpa_py.policy.autoscaler.queries import group_query
from sherpa_py.policy.resizing import measured_against

_INVALID = "the group's policy is invalid, and may be meant to measure against it"
_BY_ANOTHER = "another group's policy measures this group's use against it"


class Holds:
    def __init__(self) -> None:
        # By the group whose policy it is, the other groups' resources that it measures against.
        self._of_others: dict[TargetKey, set[tuple[TargetKey, Resource]]] = {}

    def forget(self, job: JobKey | None) -> None:
        """Forgets the policies of one job, or with None of all, before they are noted again."""
        self._of_others = {
            key: each for key, each in self._of_others.items() if job not in (None, key.job_key)
        }

    def note(self, key: TargetKey, policy: Resolved) -> None:
        spec = policy.running_as(GroupSpec)
        measured = set(_measured_elsewhere(spec)) if spec else set()
        if measured:
            self._of_others[key] = measured

    def of(self, key: TargetKey, task: str, policy: Resolved) -> dict[Resource, str]:
        """The task's resources that must stay, each with why, as a clause."""
        if policy.parsed.faults:
            return dict.fromkeys(RESOURCES, _INVALID)
        held: dict[Resource, str] = {}
        for measured in self._of_others.values():
            held |= {resource: _BY_ANOTHER for resource in RESOURCES if (key, resource) in measured}
        spec = policy.running_as(GroupSpec)
        if spec:
            for resource, setting in measured_against(spec, task).items():
                held[resource] = f"{setting} is measured against it"
        return held


def _measured_elsewhere(spec: GroupSpec) -> Iterator[tuple[TargetKey, Resource]]:
    for signal in spec.queries:
        if signal.source != NOMAD_APM:
            continue
        try:
            query = group_query(signal.query)
        except ValueError:
            continue
        for resource in RESOURCES:
            if query.metric == f"{resource}-allocated":
                yield query.key, resource
