"""Values that come from files, such as tokens and certificates, and that follow those files.

Each one enrols itself here when it is made, so whoever builds an Endpoint need do nothing more. The server
looks at them all in server/reload.py; a command ends too soon to need that.
"""

import ssl
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")

in_use: "WeakSet[Renewed[Any]]" = WeakSet()


class Renewed(Generic[T]):
    """A value that is loaded from files or folders, and can be loaded again. `load` raises SettingError."""

    def __init__(self, name: str, paths: Sequence[str], load: Callable[[], T], caution: str = "") -> None:
        self.name = name
        self.paths = paths
        self.caution = caution
        self._load = load
        # Stamped first, so that a change during the load is seen at the next look.
        self.seen = self.stamp()
        self.value = load()
        self.failing = False
        in_use.add(self)

    def stamp(self) -> list[object]:
        """Returns a value that differs once a file is written, replaced, removed or given other rights."""
        stamps: list[object] = []
        try:
            for path in map(Path, self.paths):
                files = sorted(path.rglob("*")) if path.is_dir() else [path]
                for file in files:
                    status = file.stat()
                    stamps.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            return []
        return stamps

    def renew(self) -> None:
        """Loads the value again. If that raises, the value stays as it is."""
        self.value = self._load()


class Secret(Renewed[str]):
    """A reply to a call that was under way may still quote an earlier token, so those are kept."""

    def __init__(self, name: str, paths: Sequence[str], load: Callable[[], str], caution: str = "") -> None:
        super().__init__(name, paths, load, caution)
        self.past: deque[str] = deque(maxlen=16)

    def renew(self) -> None:
        self.change_to(self._load())

    def change_to(self, value: str) -> None:
        if value != self.value:
            self.past.append(self.value)
            self.value = value


class RenewedTls(ssl.SSLContext):
    """Hands each new connection to the latest context, since a context can't forget a CA.

    Every library that we use starts TLS through one of these two methods.
    """

    latest: Renewed[ssl.SSLContext]

    @classmethod
    def of(cls, latest: Renewed[ssl.SSLContext]) -> "RenewedTls":
        context = cls(latest.value.protocol)
        context.latest = latest
        context.check_hostname = latest.value.check_hostname
        context.verify_mode = latest.value.verify_mode
        return context

    def wrap_socket(self, *args: Any, **kwargs: Any) -> ssl.SSLSocket:
        return self.latest.value.wrap_socket(*args, **kwargs)

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self.latest.value.wrap_bio(*args, **kwargs)


def cautions() -> list[str]:
    return sorted({value.caution for value in in_use if value.caution})
