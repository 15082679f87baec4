"""A worker for any kind of queue, and the folder through which a test watches and holds its work."""

import sys
import time
from importlib import import_module
from pathlib import Path


class Work:
    """A message is taken at once, and is handled only after `release`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for part in ("taken", "handled"):
            (folder / part).mkdir(parents=True, exist_ok=True)

    def handle(self, message: str) -> None:
        (self.folder / "taken" / message).touch()
        while not (self.folder / "released").exists():
            time.sleep(0.1)
        (self.folder / "handled" / message).touch()

    def release(self) -> None:
        (self.folder / "released").touch()

    def taken(self) -> set[str]:
        return {path.name for path in (self.folder / "taken").iterdir()}

    def handled(self) -> set[str]:
        return {path.name for path in (self.folder / "handled").iterdir()}


if __name__ == "__main__":
    kind, address, name, folder = sys.argv[1:]
    import_module(f"tests.queues.kinds.{kind}").QUEUE.consume(address, name, Work(Path(folder)).handle)
