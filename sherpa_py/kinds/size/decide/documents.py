"""Sizes as the API, `sherpa sizes` and the UI show them. CPU is in MHz and memory in MiB."""

from enum import StrEnum, auto

from msgspec import Struct


class Verdict(StrEnum):
    """What the advice for a task comes to. Lists are in this order."""

    AT_RISK = auto()  # it was killed for memory, or uses nearly all that it reserves, or more
    OVERSIZED = auto()
    PROVISIONAL = auto()  # it seems oversized, but has not been watched for long enough
    FITS = auto()
    NO_DATA = auto()


class Figures(Struct, frozen=True):
    CPU: int | None = None
    MemoryMB: int | None = None
    MemoryMaxMB: int | None = None


class UsePoint(Struct, frozen=True):
    Time: float
    CPU: float | None  # the 95th percentile of that hour or day
    MemoryMB: float | None  # its peak
    Seconds: float = 3600  # how long that stretch is, from `Time` on


class TaskSize(Struct, frozen=True, kw_only=True):
    Namespace: str | None = None  # these three are null for a task from a file
    Job: str | None = None
    Group: str | None = None
    Task: str
    # The size to have. It is the reserved one if no change is advised, and null with too little data.
    CPU: int | None
    MemoryMB: int | None
    MemoryMaxMB: int | None = None  # null too where none is set or advised
    Verdict: Verdict
    Allocations: int = 1  # that run
    Reserved: Figures = Figures()
    Used: Figures = Figures()  # CPU's 95th percentile, and memory's peak
    Provisional: Figures = Figures()  # lower figures that are not advised yet
    ReadyAt: float | None = None  # when they will be, if the task keeps running
    # Over all its allocations, by the advice or else the provisional figure. A raise is negative.
    SavedCPU: int = 0
    SavedMemoryMB: int = 0
    SavedMoney: float | None = None  # a month, if there are prices
    Why: list[str] = []  # sentences
    Use: list[UsePoint] = []  # oldest first; only when one job is asked for


class Swing(Struct, frozen=True):
    """A group with no policy, whose load swings."""

    Namespace: str
    Job: str
    Group: str
    Why: str
    Meta: dict[str, str]  # a policy to start from


class Totals(Struct, frozen=True, kw_only=True):
    """Over all running allocations. The savings are sums of those of the tasks."""

    Reserved: Figures = Figures()
    Used: Figures = Figures()
    SavedCPU: int = 0
    SavedMemoryMB: int = 0
    SavedMoney: float | None = None
    ProvisionalCPU: int = 0  # how much of the saving is provisional
    ProvisionalMemoryMB: int = 0


_Totals = Totals  # In the class below, a field with a default hides the type of the same name.


class SizeList(Struct, frozen=True, kw_only=True):
    Tasks: list[TaskSize]  # those at risk first, and then the largest waste
    Swings: list[Swing] = []
    Totals: _Totals = Totals()
    Notes: list[str] = []  # sentences, such as why some tasks are not sampled


class TaskChange(Struct, frozen=True):
    Group: str
    Task: str
    From: Figures
    To: Figures


class ResizePlan(Struct, frozen=True, kw_only=True):
    """What applying the advice would do. Send `JobModifyIndex` and `Changes` back to have it done."""

    JobModifyIndex: int
    Changes: list[TaskChange]  # none if no change is advised
    Plan: list[str] = []  # what Nomad's scheduler would do, in lines
    Warnings: list[str] = []


class Resized(Struct, frozen=True):
    ID: str  # of the event
    EvaluationID: str
