"""What is stored of a job's resizes. The whole state is, so a new leader goes on where the last one was."""

from collections.abc import Mapping

from msgspec import DecodeError, Struct, json

from sherpa_py.model.sizes import Resize, Resource, Size

ORDER = "sherpa_resize"  # the entry in the meta of an intent and its event


class ResizeOrder(Struct, frozen=True):
    """One registration of a job. Its intent and its event hold it, so it is known however a leader ends."""

    resizes: tuple[Resize, ...]
    version: int  # that it gives the job
    job_created: int  # tells the job from a purged one of the same name
    takes_back: bool = False

    @property
    def as_meta(self) -> dict[str, str]:
        return {ORDER: json.encode(self).decode()}


def order_in(meta: Mapping[str, str] | None) -> ResizeOrder | None:
    try:
        return json.decode((meta or {}).get(ORDER, ""), type=ResizeOrder)
    except DecodeError:
        return None


class Trial(Struct, frozen=True, rename="pascal"):
    """A resize that is still being watched."""

    before: Size
    time: float
    version: int  # of the job, which it made
    rolled_out: bool = False
    failure: str = ""  # why it must be taken back, as a clause
    back_to: Size | None = None  # set with `failure`


class Setback(Struct, frozen=True, rename="pascal"):
    """A change that failed, and is not made again."""

    resource: Resource
    was_lowered: bool
    why: str
    time: float


class ResizedTask(Struct, frozen=True, rename="pascal", omit_defaults=True):
    group: str
    task: str
    original: Size  # as the job's owner last set it
    expected: Size  # as Sherpa last set it; any other size is the owner's
    trial: Trial | None = None
    setbacks: tuple[Setback, ...] = ()


class SizeState(Struct, frozen=True, rename="pascal", omit_defaults=True):
    tasks: tuple[ResizedTask, ...] = ()
    noted_event: str = ""  # the ID of the last one that `tasks` takes into account

    @property
    def is_rolling_out(self) -> bool:
        return any(each.trial and not each.trial.rolled_out for each in self.tasks)

    def of_task(self, group: str, task: str) -> ResizedTask | None:
        return next((each for each in self.tasks if (each.group, each.task) == (group, task)), None)

    def setbacks(self, group: str, task: str) -> tuple[Setback, ...]:
        resized = self.of_task(group, task)
        return resized.setbacks if resized else ()
