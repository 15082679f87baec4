"""What the benchmarks of stored sizes and history share: a store that starts full, and a long window."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from benchmarks.cost import measure
from benchmarks.cost.measure import Subject
from devcluster.sherpa import run_cli

_WRITE = "PUT /v1/txn"
_OF_EVERY_STORE = {"ext/format": "1", "cluster/info": '{"ID": "benchmark", "Name": "benchmark"}'}


def fill_store(values: dict[str, str], settings: Mapping[str, str], folder: Path) -> None:
    """Imports the values into an empty store."""
    file = folder / "history.json"
    file.write_text(json.dumps({"SherpaExport": 1, "Values": values | _OF_EVERY_STORE}))
    run_cli("store", "import", file, env=settings).check_returncode()


def start_and_measure(subject: Subject, settling: float, window: float) -> Counter[str]:
    """Notes the daemon's CPU, memory and writes in the window. Returns its calls to Nomad, by kind."""
    daemon = subject.daemon
    daemon.start()
    time.sleep(settling)
    subject.nomad.take()
    subject.consul.take()
    cpu_before = measure.cpu_seconds(daemon.pid)
    time.sleep(window)
    calls = Counter(subject.nomad.take().calls)
    subject.figures |= {
        "CPU, % of a core": f"{100 * (measure.cpu_seconds(daemon.pid) - cpu_before) / window:.2f}",
        "peak memory, MiB": measure.peak_memory(daemon.pid),
        "writes to the store a second": f"{subject.consul.take().calls.get(_WRITE, 0) / window:.2f}",
    }
    measure.note_the_lease(subject)
    return calls
