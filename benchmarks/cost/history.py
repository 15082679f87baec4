"""What history and events cost: CPU, memory and writes on the stand-in.

Every group starts with two weeks of history and two hours of journal in the store. So from the first minute,
the daemon folds and thins full histories at the pace that it keeps for ever.
"""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from benchmarks.cost import measure, upkeep
from benchmarks.cost.measure import Subject
from sherpa_py.model.history import DAY, KEPT_FOR, Slot
from sherpa_py.model.keys import TargetKey
from sherpa_py.reporting.history import FOLD_ALL_WITHIN, TARGETS_ON_A_PAGE
from sherpa_py.reporting.history_size import BYTES_OF_PRESENT, LARGEST_VALUE, fitted
from sherpa_py.store import history as stored_as
from sherpa_py.store.backend import parts
from sherpa_py.store.schema import Layout

SETTLING = 150  # seconds, after which folding has begun
WINDOW = 300


def _slots(start: float, end: float, width: int) -> list[Slot]:
    """A group of five whose use swings once a day, with noise."""
    chance = random.Random(0)
    slots = []
    for moment in range(int(start), int(end), width):
        cpu = 50 + 20 * math.sin(2 * math.pi * moment / DAY) + chance.uniform(-5, 5)
        memory = chance.uniform(30, 40)
        slot = Slot(moment, moment + width, "steady", width, 5, 5, cpu=cpu, memory=memory, cpu_load=5 * cpu)
        slots.append(slot)
    return slots


def _values(keys: Sequence[TargetKey], now: float) -> Iterator[tuple[str, msgspec.Struct]]:
    layout = Layout("default")
    folded = now - FOLD_ALL_WITHIN
    share = min(BYTES_OF_PRESENT // len(keys), LARGEST_VALUE)
    _, rows = fitted(_slots(now - KEPT_FOR, folded, 300), folded, share)
    for key in keys:
        yield layout.key("history", key), stored_as.StoredHistory(folded, folded, 0, rows)
    number = 0
    for slot in _slots(folded, now, 60):
        for some in parts(keys, TARGETS_ON_A_PAGE):
            number += 1
            page = stored_as.write_page(dict.fromkeys(some, stored_as.write_rows([slot])))
            yield layout.key("journal", stored_as.page_name(number)), page


def store_history(jobs: Sequence[str], settings: Mapping[str, str], folder: Path) -> None:
    """Fills an empty store."""
    keys = [TargetKey("default", job, "web") for job in jobs]
    values = {key: msgspec.json.encode(value).decode() for key, value in _values(keys, time.time())}
    upkeep.fill_store(values, settings, folder)


def run(subject: Subject, has_history: bool) -> None:
    daemon = subject.daemon
    calls = upkeep.start_and_measure(subject, SETTLING, WINDOW)
    subject.figures["Nomad calls a second"] = f"{calls.total() / WINDOW:.0f}"
    if has_history:
        began = time.monotonic()
        rows = daemon.get("/v1/report?since=14d")["Groups"]
        subject.figures["the report of two weeks, s"] = f"{time.monotonic() - began:.1f}"
        subject.figures["groups in it"] = str(len(rows))
        subject.figures["peak memory after it, MiB"] = measure.peak_memory(daemon.pid)
