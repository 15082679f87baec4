"""Keeps the policy files of one folder loaded.

The folder is polled, since files in it are often replaced by a rename or through a link, or lie on a mount
that sends no events. A file that can no longer be read keeps the policies that it last had. One
that never could be read may be for any group, so no policy that a file could replace scales in meanwhile.
"""

import asyncio
from pathlib import Path

import structlog

from sherpa_py.cluster.inbox import Inbox
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.autoscaler.documents import Placed
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.autoscaler.sources import Blocks, Files, read_policies
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.support import hcl
from sherpa_py.support.text import sentence

log = structlog.get_logger()

POLL_EVERY = 2
SETTLES_IN = 0.2  # a file that is being written is empty or cut short for a moment
MOST_FILES = 1000

Contents = dict[str, bytes | str]  # by path, what is in it, or why that can't be read


class PolicyDir:
    """The two sources of nomad-autoscaler's policies: the folder's files and, with `blocks`, jobs' blocks."""

    def __init__(self, path: str | None, dialect: Dialect, blocks: bool, inbox: Inbox) -> None:
        self._blocks = Blocks(dialect)
        self.files = Files(self._blocks if blocks else None)
        self.sources: list[PolicySource] = []  # in the order in which they win
        # The files count even with no folder: there may have been one, and a reload may bring one.
        if path or blocks:
            self.sources.append(self.files)
        if blocks:
            self.sources.append(self._blocks)
        self._path = path
        self._inbox = inbox
        self._contents: Contents | None = None  # as of the last load
        self._good: dict[str, bytes] = {}  # each file as it last could be read
        self._policies: dict[str, list[Placed]] = {}  # by file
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
            self._policies = {}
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
            log.info("read the policy files", dir=self._path, policies=len(list(self.files.named())))
        for job in (None, *(key.job_key for key in changed)):
            self._inbox.put(job)

    async def load(self) -> set[TargetKey] | None:
        """Returns the targets whose policies have changed, or None if no file has."""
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
            unread = contents.keys() - self._policies.keys()
            return self.files.hold(self._policies if self._path else None, problems, unread)

    async def _read(self) -> Contents:
        if not self._path:
            return {}
        return await asyncio.to_thread(_contents, self._path, list(self._good))

    def _compile(self, contents: Contents) -> list[str]:
        """Reads the policies in the files that have changed. Returns a problem for each file that fails."""
        problems = []
        self._good = {name: data for name, data in self._good.items() if name in contents}
        self._policies = {name: found for name, found in self._policies.items() if name in contents}
        dialect = self._blocks.dialect
        for name, data in contents.items():
            try:
                if isinstance(data, str):
                    raise ValueError(data)
                if data != self._good.get(name) or name not in self._policies:
                    self._policies[name] = read_policies(data, name, dialect)
                    self._good[name] = data
            except Exception as error:  # a fault of ours must stay with the file that found it
                problems.append(self._problem(name, error))
                if name in self._good and name not in self._policies:  # as after `redefine`
                    self._policies[name] = read_policies(self._good[name], name, dialect)
        return problems

    def _problem(self, name: str, error: Exception) -> str:
        if isinstance(error, ValueError):
            problem = str(error)
        else:
            problem = f"{name}: Sherpa failed to read it ({type(error).__name__}); report this"
        if name in self._good:
            problem += "; until then, its earlier policies hold"
        return problem


def _contents(folder: str, known: list[str]) -> Contents:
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
