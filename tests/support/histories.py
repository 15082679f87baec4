"""Stored history that was made up, as a server would have written it."""

import json
import math
import random

import msgspec

from devcluster.sherpa import run_cli
from sherpa_py.model.history import DAY, KEPT_FOR, Slot
from sherpa_py.reporting.history_size import LARGEST_VALUE, fitted
from sherpa_py.store.history import StoredHistory
from sherpa_py.store.schema import Layout


def daily_slots(until, days, width=600, seed=0):
    """A load that swings once a day between 2 and 8 allocations at 70% CPU, with noise."""
    dice = random.Random(seed)
    slots = []
    before = None
    for start in range(int(until - days * DAY), int(until), width):
        load = 70 * (4.6 + 3 * math.sin(2 * math.pi * start / DAY)) * dice.uniform(0.97, 1.03)
        count = math.ceil(load / 70)
        change = count - (before or count)
        before = count
        at_max = width if count == 8 else 0
        figures = {"cpu": load / count, "memory": dice.uniform(30, 40), "cpu_load": load}
        scalings = {"scale_outs": int(change > 0), "scale_ins": int(change < 0)}
        slots.append(Slot(start, start + width, "steady", width, count, count, at_max, **scalings, **figures))
    return slots


def stored_history(key, slots, share=LARGEST_VALUE):
    """Returns the key and the value under which a store would hold the slots."""
    until = slots[-1].end
    assert until - slots[0].start <= KEPT_FOR
    _, rows = fitted(slots, until, share)
    return Layout("default").key("history", key), msgspec.json.encode(StoredHistory(until, until, 0, rows))


def import_history(storage, slots, folder):
    """Fills the empty store that these variables name with a history of shop:web."""
    key, value = stored_history((storage["NOMAD_NAMESPACE"], "shop", "web"), slots)
    values = {"ext/format": "1", "cluster/info": '{"ID": "test", "Name": "test"}', key: value.decode()}
    file = folder / "export.json"
    file.write_text(json.dumps({"SherpaExport": 1, "Values": values}))
    run_cli("store", "import", file, env=storage).check_returncode()
