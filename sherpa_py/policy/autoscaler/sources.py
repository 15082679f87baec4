"""The two places that nomad-autoscaler's policies come from, as policy sources."""

from collections.abc import Iterable, Mapping

from sherpa_py.policy.autoscaler.documents import Placed, by_target, from_file
from sherpa_py.policy.autoscaler.model import LABELLED, Dialect
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.model import GroupKey, Origin, Parsed
from sherpa_py.support.hcl import read_blocks
from sherpa_py.support.text import plural

BLOCKS_FLAG = "--policy-engine-nomad-scaling-enabled"


class Blocks:
    origin = Origin(
        "scaling",
        "comes from the job's scaling block",
        "the job's scaling block",
        "run the job again",
        "remove it",
    )

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def named(self) -> Iterable[GroupKey]:
        return ()

    def find(self, key: GroupKey, job: Job | None) -> Parsed | None:
        return job.block_policies(self.dialect).get(key) if job and not job.stopped else None


def passed_over(groups: list[GroupKey]) -> str:
    """What to say of groups whose only policy is in a block, while blocks are not read."""
    return (
        f"Sherpa leaves {plural(len(groups), 'group')} with a policy in a scaling block alone, such as "
        f"{min(groups).label}; stop any nomad-autoscaler, and then run the server with {BLOCKS_FLAG}"
    )


class Files:
    origin = Origin("file", "comes from a policy file", "a policy file", "save the file", "remove it there")

    def __init__(self, blocks: Blocks | None = None) -> None:
        self.problems: list[str] = []  # that no target's report can show
        self._blocks = blocks
        self._policies: dict[GroupKey, Parsed] = {}

    def named(self) -> Iterable[GroupKey]:
        return self._policies

    def find(self, key: GroupKey, job: Job | None) -> Parsed | None:
        parsed = self._policies.get(key)
        # A file's policy is off by default, and one that is off must not switch off the job's own.
        off = parsed and parsed.spec and not parsed.spec.enabled
        return None if off and self._blocks and self._blocks.find(key, job) else parsed

    def hold(self, files: Mapping[str, list[Placed]], problems: Iterable[str] = ()) -> set[GroupKey]:
        """Returns the targets whose policies have changed."""
        policies = [policy for name in sorted(files) for policy in files[name]]
        before, self._policies = self._policies, by_target(policies)
        self.problems = [*problems, *(policy.parsed.problem for policy in policies if not policy.key)]
        return {key for key in {*before, *self._policies} if before.get(key) != self._policies.get(key)}


def read_policies(data: bytes, name: str, dialect: Dialect) -> list[Placed]:
    """Raises ValueError with the place and the fix."""
    if not data.strip():  # as a failed copy leaves it
        raise ValueError(f"{name}: it is empty; fill it or delete it")
    return list(from_file(read_blocks(data, name, LABELLED), dialect))
