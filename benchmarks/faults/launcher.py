"""Runs `sherpa` so that its log and its time of day can be broken: launcher.py [SABOTAGE] server ...

The harness writes the wanted `Host` to a file in the server's folder. A thread makes it true, and then
deletes the file. Sherpa itself is unchanged: it only sees another file behind its standard error, and
another result from `time.time`. The record of each action is also saved, as replays.py describes.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import msgspec

ORDERS = "host.json"
STDERR = 2


class Host(msgspec.Struct, frozen=True):
    log: str | None = None  # "full", "closed" or "unread"
    clock: int = 0  # seconds by which the time of day is ahead


@contextlib.contextmanager
def _broken_log(how: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, real := os.dup(STDERR))
        if how == "full":
            writing = os.open("/dev/full", os.O_WRONLY)
        else:
            reading, writing = os.pipe()
            os.set_blocking(writing, False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.write(writing, b"\n" * 4096)
            os.set_blocking(writing, True)
            if how == "closed":
                os.close(reading)
            else:
                stack.callback(os.close, reading)
        stack.callback(os.close, writing)
        stack.callback(os.dup2, real, STDERR)
        os.dup2(writing, STDERR)
        yield


def _obey(ahead: list[int]) -> None:
    orders = Path(ORDERS)
    log = contextlib.ExitStack()
    while True:
        time.sleep(0.1)
        if orders.exists():
            host = msgspec.json.decode(orders.read_bytes(), type=Host)
            ahead[0] = host.clock
            log.close()
            if host.log:
                log.enter_context(_broken_log(host.log))
            orders.unlink()


def launch() -> None:
    ahead = [0]
    real = time.time_ns
    patch.object(time, "time_ns", lambda: real() + ahead[0] * 10**9).start()
    patch.object(time, "time", lambda: real() / 1e9 + ahead[0]).start()
    threading.Thread(target=_obey, args=(ahead,), daemon=True).start()

    # Only now, so that no module holds on to the real clock.
    from benchmarks.faults.replays import save_the_records_of_actions
    from benchmarks.faults.sabotage import SABOTAGES
    from sherpa_py.cli.main import main

    save_the_records_of_actions()
    if sys.argv[1] in SABOTAGES:
        SABOTAGES[sys.argv.pop(1)]()
    main()


if __name__ == "__main__":
    launch()
