"""The two places that nomad-autoscaler's policies come from, as policy sources."""

from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import NamedTuple

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Origin, Parsed
from sherpa_py.policy.autoscaler.documents import Placed, by_target
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.jobs import Job
from sherpa_py.support.text import plural, quoted

BLOCKS_FLAG = "--policy-engine-nomad-scaling-enabled"
_TO_READ_BLOCKS = f"stop any nomad-autoscaler, and then run the server with {BLOCKS_FLAG}"
UNREAD_BLOCK = f"The group has a scaling block, but this server reads none. To use it, {_TO_READ_BLOCKS}."


class Blocks:
    origin = Origin(
        "scaling",
        "comes from the job's scaling block",
        "the job's scaling block",
        "run the job again, which restarts nothing",
        "remove it and run the job again, which restarts nothing",
    )

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def named(self) -> Iterable[TargetKey]:
        return ()

    def find(self, key: TargetKey, job: Job | None) -> Parsed | None:
        return job.block_policies(self.dialect).get(key) if job and not job.stopped else None


def passed_over(groups: list[TargetKey]) -> str:
    """What to say of groups whose only policy is in a block, while blocks are not read."""
    named = min(groups).label
    if len(groups) > 1:
        named += f" and {plural(len(groups) - 1, 'other group')}"
    return f"Sherpa does not scale {named}, since it is not set to read scaling blocks; {_TO_READ_BLOCKS}"


class FileClaim(NamedTuple):
    """What the policy files say of one group."""

    file: str | None = None  # the name of the file that has its policy, or had it
    doubt: str | None = None  # why a file may be meant to have its policy, though none has


class Files:
    origin = Origin("file", "comes from a policy file", "a policy file", "save the file", "remove it there")

    def __init__(self, blocks: Blocks | None = None) -> None:
        self.problems: list[str] = []  # that no target's report can show
        self._blocks = blocks
        self._policies: dict[TargetKey, Parsed] = {}
        self._file_of: dict[TargetKey, str] = {}  # also of a policy that has gone from a file that is there
        self._names: set[str] | None = None  # of the files; None while no folder is read
        self._unread: list[str] = []  # the files, or the folder, of which nobody knows whom they are for

    def named(self) -> Iterable[TargetKey]:
        return self._policies

    def find(self, key: TargetKey, job: Job | None) -> Parsed | None:
        parsed = self._policies.get(key)
        # A file's policy is off by default, and one that is off must not switch off the job's own.
        off = parsed and parsed.spec and not parsed.spec.enabled
        return None if off and self._blocks and self._blocks.find(key, job) else parsed

    def claim_on(self, key: TargetKey, before: str | None) -> FileClaim:
        """A file that is cut short between two policies is valid, so losing a policy is no proof of intent.

        A group goes over to its job's policy only when its file is deleted, or switches the policy off.
        """
        if key in self._policies:
            return FileClaim(self._file_of.get(key))
        before = self._file_of.get(key, before)
        if self._unread:
            return FileClaim(before, f"{self._unread[0]} can't be read, and may hold a policy for it")
        if before and self._names is None:
            return FileClaim(before, f"its policy was in {quoted(before)}, and no policy folder is set now")
        if before and before in (self._names or ()):
            return FileClaim(before, f"its policy has gone from {quoted(before)}, which may be cut short")
        return FileClaim()

    def hold(
        self,
        files: Mapping[str, list[Placed]] | None,
        problems: Iterable[str] = (),
        unread: Iterable[str] = (),
    ) -> set[TargetKey]:
        """`files` is by path, and None if no folder is set. Returns the targets whose policies changed."""
        self._names = None if files is None else {PurePath(path).name for path in files}
        files = files or {}
        aimless = [path for path in files if any(not policy.key for policy in files[path])]
        self._unread = sorted([*unread, *aimless])
        policies = [policy for name in sorted(files) for policy in files[name]]
        before = self._policies
        self._policies = by_target(policies)
        self._note_files(files)
        self.problems = [*problems, *(policy.parsed.problem for policy in policies if not policy.key)]
        return {key for key in {*before, *self._policies} if before.get(key) != self._policies.get(key)}

    def _note_files(self, files: Mapping[str, list[Placed]]) -> None:
        self._file_of = {key: name for key, name in self._file_of.items() if name in (self._names or ())}
        for path, policies in files.items():
            self._file_of |= {policy.key: PurePath(path).name for policy in policies if policy.key}
        for key, parsed in self._policies.items():
            if parsed.spec and not parsed.spec.enabled:
                self._file_of.pop(key, None)
