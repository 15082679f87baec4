"""Nomad's plan for a job: its JSON, what it would change, and the words for it.

A plan's diff holds the job's values, secrets included. Only the names in it are read.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.model.sizes import Resize
from sherpa_py.nomad.whole_job import NotRegisteredError, changed_figures
from sherpa_py.nomad.wire import PlacementMetric
from sherpa_py.support.text import plural, printable, quoted

Path = tuple[str, ...]  # the names from a job down to one of its fields


class Planned(NamedTuple):
    lines: list[str]  # what Nomad would do to each group
    warnings: list[str]  # what would not fit, and what Nomad itself warns of


class _Diff(Struct):
    """Of a job, a group, a task, a block or a field."""

    Type: str
    Name: str = ""
    Fields: list["_Diff"] | None = None
    Objects: list["_Diff"] | None = None
    TaskGroups: list["_Diff"] | None = None
    Tasks: list["_Diff"] | None = None

    def changes(self) -> Iterator[Path]:
        """Yields the path of each changed field. A `scaling` block is marked as edited even with none."""
        for field in self.Fields or ():
            if field.Type != "None":
                yield (field.Name,)
        for parts in (self.Objects, self.TaskGroups, self.Tasks):
            for part in parts or ():
                yield from ((part.Name, *path) for path in part.changes())


class _Updates(Struct):
    Canary: int = 0
    DestructiveUpdate: int = 0
    InPlaceUpdate: int = 0
    Place: int = 0
    Migrate: int = 0
    Stop: int = 0
    Preemptions: int = 0
    Ignore: int = 0

    def words(self) -> str:
        deeds = {
            "started as a canary": self.Canary,
            "replaced": self.DestructiveUpdate,
            "updated in place": self.InPlaceUpdate,
            "created": self.Place,
            "migrated": self.Migrate,
            "stopped": self.Stop,
            "left alone for now": self.Ignore,
        }
        said = [f"{plural(number, 'allocation')} {deed}" for deed, number in deeds.items() if number]
        return ", ".join(said) or "no allocation is touched"


class _Annotations(Struct):
    DesiredTGUpdates: dict[str, _Updates] | None = None
    PreemptedAllocs: list[Struct] | None = None


class _Failure(PlacementMetric):
    CoalescedFailures: int = 0  # beside the first


class PlanReply(Struct):
    JobModifyIndex: int
    Diff: _Diff
    Annotations: _Annotations | None = None
    FailedTGAllocs: dict[str, _Failure] | None = None
    Warnings: str = ""

    def check_changes_only(self, resizes: Sequence[Resize]) -> None:
        """Raises NotRegisteredError unless Nomad would change these figures, and nothing else."""
        wanted = {
            (change.group, change.task, "Resources", figure)
            for change in resizes
            for figure in changed_figures(change)
        }
        changes = {path for path in self.Diff.changes() if path[-3:-1] != ("SidecarTask", "Resources")}
        if changes - wanted:
            where = quoted(" > ".join(min(changes - wanted)), 200)
            raise NotRegisteredError(
                f"Nomad would change more than the sizes, such as {where}, as it may after its own upgrade; "
                "run the job from its file once"
            )
        if wanted - changes:
            _, task, *_ = min(wanted - changes)
            raise NotRegisteredError(
                f"Nomad sets the size of the task {quoted(task)} itself; change it in the job's file"
            )

    def ours(self) -> Planned:
        annotations = self.Annotations or _Annotations()
        updates = sorted((annotations.DesiredTGUpdates or {}).items())
        lines = [f"Group {quoted(name)}: {update.words()}" for name, update in updates]
        warnings = []
        for name, failure in sorted((self.FailedTGAllocs or {}).items()):
            unplaced = plural(failure.CoalescedFailures + 1, "allocation")
            warnings.append(f"Group {quoted(name)}: {unplaced} would find no room: {failure.why()}")
        if not warnings:
            lines.append("Nomad finds room for what it would start first")
        if annotations.PreemptedAllocs:
            warnings.append(f"{plural(len(annotations.PreemptedAllocs), 'allocation')} would be preempted")
        return Planned(lines, warnings + self._own_warnings())

    def _own_warnings(self) -> list[str]:
        """Nomad writes their number, and then each after a star. It calls those within a group errors."""
        text = re.sub(r"\d+ errors? occurred:|\t\* ", "", self.Warnings)
        _, *warnings = text.split("\n* ")
        return [printable(" ".join(warning.split())) for warning in warnings]
