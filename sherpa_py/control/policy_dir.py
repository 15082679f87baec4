"""Keeps the policy files of one folder loaded.

The folder is polled, since files in it are often replaced by a rename or through a link, or lie on a mount
that sends no events. A file that can no longer be read keeps the policies that it last had. One
that never could be read may be for any group, so no policy that a file could replace scales in meanwhile.
"""

import asyncio
from collections.abc import Mapping
from pathlib import Path, PurePath

import structlog

from sherpa_py.cluster.cache import ClusterCache
from sherpa_py.cluster.inbox import Inbox
from sherpa_py.model.keys import JobKey
from sherpa_py.model.policy import Parsed
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.autoscaler.sources import Blocks, Files
from sherpa_py.policy.defaults.reading import MOST_BLOCKS, too_many
from sherpa_py.policy.defaults.source import Defaults
from sherpa_py.policy.files import (
    PolicyFile,
    check_is_whole,
    read_policy_file,
    seems_to_hold_defaults,
)
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.support import hcl
from sherpa_py.support.tasks import breathing
from sherpa_py.support.text import sentence

log = structlog.get_logger()

POLL_EVERY = 2
SETTLES_IN = 0.2  # a file that is being written is empty or cut short for a moment
MOST_FILES = 1000
MOST_WOKEN = 200  # jobs; after a wider change each keeps to its turn, which spreads their calls

Contents = dict[str, bytes | str]  # by path, what is in it, or why that can't be read


class PolicyDir:
    """Three sources of policies: the files' `scaling` blocks, with `blocks` those of jobs, and `defaults`."""

    def __init__(
        self,
        path: str | None,
        dialect: Dialect,
        blocks: bool,
        inbox: Inbox,
        reads_own_keys: bool = True,
        cache: ClusterCache | None = None,
    ) -> None:
        """`reads_own_keys` is whether a group's meta may change what a `defaults` block gives it."""
        self.defaults = Defaults(reads_own_keys, reads_blocks=blocks)
        self._blocks = Blocks(dialect)
        self.files = Files(self._blocks if blocks else None)
        self.sources: list[PolicySource] = []  # in the order in which they win
        # The files count even with no folder: there may have been one, and a reload may bring one.
        if path or blocks:
            self.sources.append(self.files)
        if blocks:
            self.sources.append(self._blocks)
        self.sources.append(self.defaults)
        self._path = path
        self._inbox = inbox
        self._cache = cache
        self._contents: Contents | None = None  # as of the last load
        self._good: dict[str, bytes] = {}  # each file as it last could be read
        self._held: dict[str, PolicyFile] = {}  # by path
        self._loading = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_EVERY if self._path else 5 * POLL_EVERY)
            if self._path:
                await self.reload()

    async def redefine(self, dialect: Dialect, path: str | None) -> None:
        """Reads every policy again, after a reload of the configuration."""
        async with self._loading:
            self._blocks.dialect = dialect
            self._path = path
            self._contents = None
            self._held = {}
        await self.reload()

    async def reload(self) -> None:
        """Loads the files. If any has changed, it logs the new problems, and wakes the targets concerned."""
        known = self.files.problems
        changed = await self.load()
        if changed is None:
            return
        for problem in self.files.problems:
            if problem not in known:
                log.error(sentence(problem))
        if self._path:
            counts = {"policies": len(list(self.files.named())), "defaults": len(self.defaults.selectors)}
            log.info("read the policy files", dir=self._path, **counts)
        for job in (None, *changed):
            self._inbox.put(job)

    async def load(self) -> set[JobKey] | None:
        """Returns the jobs to wake since their policies have changed, or None if no file has."""
        async with self._loading:
            contents = await self._read()
            if contents == self._contents:
                return None
            if self._contents is not None:
                await asyncio.sleep(SETTLES_IN)
                if contents != await self._read():
                    return None  # A file is still being written.
            problems = []
            if contents or self._good:
                problems = await asyncio.to_thread(self._compile, contents)
            self._contents = contents
            unread = contents.keys() - self._held.keys()
            policies = {path: file.policies for path, file in self._held.items()}
            changed = self.files.hold(policies if self._path else None, problems, unread)
            return {key.job_key for key in changed} | await self._hold_defaults(contents)

    async def _hold_defaults(self, contents: Contents) -> set[JobKey]:
        """Puts the selectors into effect, and matches the jobs a few at a time. Returns those to wake."""
        views = self._cache.jobs.values() if self._cache and self._inbox.open else ()  # A standby wakes none.
        jobs = [view.job for view in views]
        before = list(map(self.defaults.of_job, jobs))
        is_listed = self._path is not None and self._path not in contents
        files = {PurePath(path).name: self._held.get(path) for path in contents}
        unread = (
            path for path, data in contents.items() if path not in self._held and _may_hold_defaults(data)
        )
        has_changed = self.defaults.hold(files if is_listed else None, next(unread, None))
        if self._cache:
            self._cache.want_every_job(bool(self.defaults.selectors or self.defaults.unread_file))
        if not has_changed:
            return set()
        changed = set()
        async for job, earlier in breathing(zip(jobs, before, strict=True), 20):
            if _in_effect(self.defaults.of_job(job)) != _in_effect(earlier):
                changed.add(job.key)
        return changed if len(changed) <= MOST_WOKEN else set()

    async def _read(self) -> Contents:
        if not self._path:
            return {}
        return await asyncio.to_thread(contents_of, self._path, list(self._good))

    def _compile(self, contents: Contents) -> list[str]:
        """Reads the policies in the files that have changed. Returns a problem for each file that fails."""
        self._good = {name: data for name, data in self._good.items() if name in contents}
        dialect = self._blocks.dialect
        held = {name: self._held.get(name) for name in self._good}
        # After `redefine`, what the files last held is read anew.
        earlier = {
            name: file or read_policy_file(self._good[name], name, dialect) for name, file in held.items()
        }
        errors: dict[str, Exception] = {}
        fresh: dict[str, tuple[bytes, PolicyFile]] = {}
        for name, data in contents.items():
            try:
                if isinstance(data, str):
                    raise ValueError(data)
                if data != self._good.get(name):
                    fresh[name] = data, read_policy_file(data, name, dialect)
            except Exception as error:  # a fault of ours must stay with the file that found it
                errors[name] = error
        folder = earlier | {name: file for name, (_, file) in fresh.items()}
        accepted = dict(earlier)
        for name, (data, file) in fresh.items():
            try:
                check_is_whole(name, file, earlier.get(name), folder.values())
                _check_fits(name, accepted | {name: file})
                accepted[name] = file
                self._good[name] = data
            except ValueError as error:
                errors[name] = error
        self._held = dict(sorted(accepted.items()))
        return [self._problem(name, errors[name]) for name in sorted(errors)]

    def _problem(self, name: str, error: Exception) -> str:
        if isinstance(error, ValueError):
            problem = str(error)
        else:
            problem = f"{name}: Sherpa failed to read it ({type(error).__name__}); report this"
        if name in self._good:
            problem += "; until then, its earlier policies hold"
        return problem


def _check_fits(name: str, files: Mapping[str, PolicyFile]) -> None:
    number = sum(len(file.selectors) for file in files.values())
    if number > MOST_BLOCKS:
        raise ValueError(f"{name}: {too_many(number)}")


def _may_hold_defaults(data: bytes | str) -> bool:
    return isinstance(data, bytes) and seems_to_hold_defaults(data)


def _in_effect(by_group: Mapping[str, Parsed]) -> dict[str, object]:
    return {name: (parsed.spec, parsed.faults, parsed.resize) for name, parsed in by_group.items()}


def contents_of(folder: str, known: list[str]) -> Contents:
    """Reads the folder's policy files. If it can't be listed, that is the fault of each `known` file."""
    try:
        names = sorted(path.name for path in Path(folder).iterdir() if hcl.is_hcl_name(path.name))
        if len(names) > MOST_FILES:
            raise OSError(0, f"it has over {MOST_FILES} files")
    except OSError as error:
        problem = f"the policy folder {folder} can't be read ({error.strerror}); mend it"
        return dict.fromkeys(known or [folder], problem)
    contents: Contents = {}
    for path in (Path(folder, name) for name in names):
        try:
            path.stat()  # a broken link is a fault, and no sign that the file was removed
            if path.is_file():
                with path.open("rb") as file:
                    contents[str(path)] = file.read(hcl.LARGEST + 1)
        except OSError as error:
            contents[str(path)] = f"{path} can't be read ({error.strerror}); mend it"
    return contents
