"""A task's use over the last days, small enough to store."""

from msgspec import Struct

from sherpa_py.model.sizes import Kill


class UsageModel(Struct):
    """It changes in place. msgspec writes it as JSON and reads it back, and `UsageModel()` is an empty one."""

    def add(self, time: float, cpu: float | None, memory: float | None, cpu_is_partial: bool = False) -> None:
        """Takes in one allocation's sample, in MHz and MiB. None is unknown. Partial CPU is a lower bound."""
        raise NotImplementedError

    def note_kill(self, kill: Kill) -> None:
        """Telling it of the same kill again changes nothing."""
        raise NotImplementedError

    def extend_back(self, older: "UsageModel") -> None:
        """Takes over what another model knows of the time before this one's first sample."""
        raise NotImplementedError

    @property
    def last_seen(self) -> float | None:
        """The time of the latest sample."""
        raise NotImplementedError
