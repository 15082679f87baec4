"""What is stored of a job's resizes. The whole state is, so a new leader goes on where the last one was."""

from collections.abc import Mapping

from msgspec import DecodeError, Struct, json

from sherpa_py.model.policy import BlockMark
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


class Failure(Struct, frozen=True, rename="pascal"):
    why: str  # a clause
    back_to: Size


class Trial(Struct, frozen=True, rename="pascal"):
    """A resize that is still being watched."""

    before: Size
    proven: Size  # likewise, but without the cuts of earlier resizes that were still on trial
    time: float
    version: int  # of the job, which it made
    rolled_out: bool = False
    failure: Failure | None = None  # It must be taken back.


class Setback(Struct, frozen=True, rename="pascal"):
    """A change that failed, and is not made again."""

    resource: Resource
    was_lowered: bool
    kept: int  # the amount that it went back to, which is as far as it may go from now on
    why: str
    time: float


class ResizedTask(Struct, frozen=True, rename="pascal", omit_defaults=True):
    group: str
    task: str
    original: Size  # as the job's owner last set it
    expected: Size  # as Sherpa last set it; any other size is the owner's
    trial: Trial | None = None
    setbacks: tuple[Setback, ...] = ()


class Landed(Struct, frozen=True, rename="pascal"):
    """The last registration that Nomad took. A later call that fails would hide its event."""

    event_id: str
    time: float
    version: int
    job_created: int


class SizeState(Struct, frozen=True, rename="pascal", omit_defaults=True):
    tasks: tuple[ResizedTask, ...] = ()
    landed: Landed | None = None

    def of_job(self, created: int) -> "SizeState":
        """Nothing carries over from a purged job of the same name."""
        return self if self.landed and self.landed.job_created == created else SizeState()

    @property
    def is_rolling_out(self) -> bool:
        return any(each.trial and not each.trial.rolled_out for each in self.tasks)

    def knows(self, event_id: str) -> bool:
        return self.landed is not None and self.landed.event_id == event_id

    def made(self, version: int) -> bool:
        """Whether that version of the job is Sherpa's own."""
        return self.landed is not None and self.landed.version == version

    def of_task(self, group: str, task: str) -> ResizedTask | None:
        return next((each for each in self.tasks if (each.group, each.task) == (group, task)), None)

    def original(self, group: str, task: str) -> Size | None:
        resized = self.of_task(group, task)
        return resized.original if resized else None

    def setbacks(self, group: str, task: str) -> tuple[Setback, ...]:
        resized = self.of_task(group, task)
        return resized.setbacks if resized else ()


class SizeCheckpoint(SizeState, frozen=True, rename="pascal", omit_defaults=True):
    blocks: tuple[BlockMark, ...] = ()  # the `defaults` blocks that give the job's groups keys for resizing
