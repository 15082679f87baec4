"""What the core needs of a kind of target: its logic, and its targets."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from sherpa_py.core.target import Target
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.logic import Logic
from sherpa_py.store.tables import Edit


class Kind(ABC):
    """All the targets of one kind, for one term. Only `keys` and `target` have no default."""

    logic: ClassVar[Logic[Any, Any, Any]]
    # Stands in its keys for a namespace, and starts with @. None if they have Nomad's own namespaces.
    namespace: ClassVar[str | None] = None
    # Likewise for a group, in a kind whose targets are whole jobs.
    group: ClassVar[str | None] = None
    checkpoint_shape: ClassVar[type] = dict  # that its stored checkpoints must decode to

    @abstractmethod
    def keys(self, job: JobKey | None) -> Iterable[TargetKey]:
        """The targets of one job, or with None, all that may have a policy."""

    @abstractmethod
    def target(self, key: TargetKey) -> Target[Any, Any, Any]:
        """The target of a key that it watches. There need not be any such thing."""

    def watches(self, key: TargetKey) -> bool:
        return key.namespace == self.namespace

    def stands_for(self, key: TargetKey) -> TargetKey | None:
        """The target of its own that a user means by this key, which is no target itself."""
        return None

    @property
    def loaded(self) -> bool:
        """Whether all of its targets have been read once."""
        return True

    def notice_change(self, job: JobKey | None) -> None:
        """Is told that a job or its policies have changed. None stands for every job."""
        return

    def problems(self) -> list[str]:
        """Faults that no one target's report shows."""
        return []

    def notes(self) -> list[str]:
        """What an operator should know of it, though nothing is wrong."""
        return []

    def figures(self) -> Mapping[str, float]:
        """Its metrics that belong to no one target. It is called from any thread."""
        return {}

    def outdated(self, now: float) -> Iterable[Edit]:
        """Edits that drop what the kind has stored and no longer needs."""
        return ()

    async def run(self) -> None:
        """Does the kind's work in the background, until the term ends."""
        return

    async def finish(self) -> None:
        """Waits for the writes that outlast their `act`, ahead of a shutdown."""
        return
