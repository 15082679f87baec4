"""What a pool needs of whatever makes and ends its machines."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from sherpa_py.model.nodes import Machines

Config = Mapping[str, str]  # the settings in a policy's `target` block


class ProviderError(Exception):
    """The text says what failed, and holds no secret. `refused` means that certainly nothing was changed."""

    def __init__(self, text: str, refused: bool = False) -> None:
        super().__init__(text)
        self.refused = refused


class Provider(Protocol):
    """Makes and ends the machines of every pool that names it.

    Its calls raise ProviderError, keep a time limit of their own, never block the event loop, and may be
    cancelled.
    """

    # The node attribute or meta key that holds an instance's ID. None stands for the node's name.
    id_key: str | None = None
    # It picks and drains nodes by itself. A scale-in is then a `resize`, which may last for a whole
    # drain, and `remove` is never called.
    drains: bool = False

    async def status(self, config: Config) -> Machines:
        """Tell the count that the pool is set to, and its instances.

        A provider that is `sold_out` says why in `launch_error`. Its own attempts to launch must not keep it
        `unready`, or the order could never be taken back.
        """

    async def resize(self, config: Config, count: int, previous: int) -> None:
        """Set `desired`. It need not wait for the instances.

        Unless the provider `drains`, a lower count only takes back instances that were never launched, and
        is refused if they have been by now.
        """

    async def remove(self, config: Config, instances: Sequence[str]) -> None:
        """End these, and lower `desired` by as many. It is only asked for those that `status` just listed."""

    async def close(self) -> None:
        """Release its clients or its process, if it has any."""
        return


Providers = Mapping[str, Provider]  # by the label that a policy's `target` block gives
