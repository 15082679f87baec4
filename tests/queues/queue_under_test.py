"""What the shared tests need of a queue. Each module in `kinds` has a subclass, which it names `QUEUE`."""

import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from devcluster.process import Process
from tests.support.sources import apm


class QueueUnderTest(ABC):
    """One server, which holds a queue for each test. A message is a short word."""

    driver: ClassVar[str]
    # A part of the cause that Sherpa gives for "stopped", "wrong_password" and "missing".
    # A kind that can't have one of these faults leaves it out.
    causes: ClassVar[Mapping[str, str]]

    server: Process

    @abstractmethod
    def __init__(self, folder: Path) -> None:
        """Makes `server`, and does not start it."""

    def start(self) -> None:
        """Starts the server, at first and after `stop`. Its queues need not survive that."""
        self.server.start()

    def stop(self) -> None:
        self.server.stop()

    def close(self) -> None:
        self.server.close()

    def hang(self) -> None:
        self.server.send(signal.SIGSTOP)

    def resume(self) -> None:
        self.server.send(signal.SIGCONT)

    @abstractmethod
    def change_password(self) -> None:
        """Makes the server refuse Sherpa's credentials, on the connections that it has open too."""

    @abstractmethod
    def restore_password(self) -> None: ...

    @abstractmethod
    def config(self) -> dict[str, str]:
        """The keys of its `apm` block's config."""

    def block(self) -> str:
        """Its `apm` block, whose label is the driver's name."""
        return apm(self.driver, **self.config())

    def environment(self) -> dict[str, str]:
        """The variables that Sherpa and the workers need."""
        return {}

    @abstractmethod
    def secret(self) -> str:
        """The password, which nothing may show."""

    @abstractmethod
    def create(self, name: str) -> None:
        """Makes an empty queue. The name has only lower-case letters and digits."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Removes a queue with its messages, if it is there."""

    @abstractmethod
    def query(self, name: str) -> str:
        """The query for its waiting messages and those in flight."""

    @abstractmethod
    def put(self, name: str, messages: Sequence[str]) -> None:
        """Adds the messages, all at once if the server can."""

    @abstractmethod
    def worker_address(self) -> str:
        """What `consume` needs to reach the server."""

    @staticmethod
    @abstractmethod
    def consume(address: str, name: str, handle: Callable[[str], None]) -> None:
        """Runs in a worker, for ever: takes one message, handles it, and only then acknowledges it.

        `handle` blocks for as long as the test holds the work, which may be a minute.
        """

    def worker_command(self, name: str, folder: Path) -> list[str]:
        kind = Path(sys.modules[type(self).__module__].__file__ or "").stem
        return [sys.executable, "-m", "tests.queues.worker", kind, self.worker_address(), name, str(folder)]
