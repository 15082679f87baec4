"""A task that burns its share of a load. Run by path, with the standard library alone.

Arguments: the load's folder, and the task's reservation as a fraction of a core. The file `demand` there
holds the whole load, in reservations. The tasks that are alive split it evenly.
"""

import os
import signal
import sys
import time
from pathlib import Path

TICK = 0.2


def main(folder: Path, reservation: float) -> None:
    mine = folder / "alive" / str(os.getpid())
    mine.touch()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    spent, last = time.process_time(), time.monotonic()
    try:
        while True:
            time.sleep(TICK)
            share = float((folder / "demand").read_text()) / len(list(mine.parent.iterdir()))
            now = time.monotonic()
            # Counted in CPU time, so that the load stays right on a busy machine.
            spent = max(spent, time.process_time() - 0.01) + min(now - last, 1) * share * reservation
            last = now
            while time.process_time() < spent:
                sum(range(1000))
    finally:
        mine.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
