"""A job's tasks at one moment: the inputs of a decision on their sizes."""

from collections.abc import Mapping

from msgspec import Struct

from sherpa_py.kinds.size.decide.advice import Demand
from sherpa_py.kinds.size.decide.stored import ResizeOrder
from sherpa_py.model.rollouts import Rollout
from sherpa_py.model.sizes import Kill, Resource, Size


class TaskFacts(Struct, frozen=True, kw_only=True):
    group: str
    task: str
    size: Size  # in the job
    demand: Demand
    held: Mapping[Resource, str] = {}  # the resources that a scaling policy measures against, with why
    oversubscribed: bool = False
    running: int = 0  # allocations
    # When its oldest allocation was placed. A release replaces them all, so it is no older than this.
    running_since: float | None = None
    hours_seen: int = 0  # of the last 24, those with samples
    is_partly_silent: bool = False  # some of its allocations give no samples
    kills: tuple[Kill, ...] = ()  # oldest first
    last_reading: float | None = None  # of memory, in MiB, before the latest kill


class LatestResize(Struct, frozen=True):
    """The job's latest event, if that is a resize that Nomad took."""

    event_id: str
    time: float
    order: ResizeOrder


class Refusal(Struct, frozen=True):
    """The job's latest event, if that is an automatic resize that failed."""

    time: float
    error: str


class SizeInputs(Struct, frozen=True, kw_only=True):
    version: int  # of the job
    job_created: int
    submitted_at: float
    tasks: tuple[TaskFacts, ...]
    time_of_day: float
    interval: float
    knows_use: bool = True  # false while a new leader reads the stored models
    deployments: Mapping[int, str] = {}  # by job version, the status of the latest and of those of trials
    deploying: bool = False
    unplaced: frozenset[str] = frozenset()  # the groups that wait for room; read only during a rollout
    latest: LatestResize | None = None
    refusal: Refusal | None = None
    failed_release: bool = False  # a rollout stopped half way
    rollout: Rollout | None = None
    is_complete: bool = True  # every group runs as many allocations as its count says
    promoted_by_hand: frozenset[str] = frozenset()  # the groups with canaries and no auto_promote
    paused: frozenset[str] = frozenset()  # groups
    another_job_resizes: bool = False

    def of_task(self, group: str, task: str) -> TaskFacts | None:
        return next((each for each in self.tasks if (each.group, each.task) == (group, task)), None)
