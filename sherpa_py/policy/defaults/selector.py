"""One `defaults` block, as it was read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import Struct

from sherpa_py.model.policy import BlockMark
from sherpa_py.policy.defaults.matching import Match
from sherpa_py.policy.jobs import Job
from sherpa_py.support import values
from sherpa_py.support.text import printable, quoted


class Given(Struct, frozen=True):
    """A key's value in a `defaults` block."""

    text: str  # as a group's meta would have it
    block: str  # the block's title
    place: str  # the block's name, with its file's path and its line


@dataclass(frozen=True, eq=False)
class Selector:
    """It is equal only to itself, so what is worked out from it lasts until its file is read again."""

    mark: BlockMark
    matches: tuple[Match, ...]  # a group must meet one of these
    exceptions: tuple[Match, ...]  # and none of these
    keys: Mapping[str, Given]  # by the key's name, without the prefix
    warnings: tuple[str, ...] = ()

    @cached_property
    def title(self) -> str:
        return title_of(self.mark)

    @property
    def is_off(self) -> bool:
        return "enabled" in self.keys and not values.boolean(self.keys["enabled"].text)

    def with_only(self, names: Collection[str]) -> "Selector":
        return replace(self, keys={name: value for name, value in self.keys.items() if name in names})

    def covers(self, job: Job, group: str) -> bool:
        """It is also true where the meta is too large to tell."""
        for match in self.matches:
            if match.holds_for(job, group) is not False:
                return not any(exception.holds_for(job, group) for exception in self.exceptions)
        return False

    def surely_covers(self, job: Job, group: str) -> bool:
        is_matched = any(match.holds_for(job, group) for match in self.matches)
        return is_matched and all(exception.holds_for(job, group) is False for exception in self.exceptions)


def title_of(mark: BlockMark) -> str:
    """It has no line number, since a policy's rules hold it, and they start anew whenever they change."""
    return f"defaults {quoted(mark.name)} of {printable(mark.file)}"
