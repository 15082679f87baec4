"""Every action must have a record that replays to itself.

Each server also writes an action's record to its folder, before it makes the call, so a server that is killed
leaves it behind. The harness reads them back in its own process, where nothing else of that server is left.
"""

import uuid
from collections.abc import Iterable, Mapping
from math import inf
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.faults.checks import Violation
from sherpa_py.record.file import Occasion
from sherpa_py.replay.again import replay
from sherpa_py.replay.reading import read_record
from sherpa_py.reporting import recorder
from sherpa_py.reporting.drafts import Draft, write_record
from sherpa_py.store.schema import FROM_AUTOSCALER, NEVER_LANDED

FOLDER = "records"


def save_the_records_of_actions() -> None:
    """Runs in a server, whose working directory is its folder."""
    folder = Path(FOLDER)
    folder.mkdir(exist_ok=True)

    def write_and_save(draft: Draft, most_items: float = inf) -> bytes:
        text = write_record(draft, most_items)
        if draft.occasion is Occasion.ACTION:
            unfinished = folder / str(uuid.uuid4())
            unfinished.write_bytes(text)
            unfinished.rename(unfinished.with_suffix(".json"))  # A kill must not leave half a record.
        return text

    patch.object(recorder, "write_record", write_and_save).start()


def check_replays(
    servers: Iterable[Path], events: Iterable[Mapping[str, Any]]
) -> tuple[int, list[Violation]]:
    """Takes the servers' folders and the stored events. Returns how many replayed, and what is wrong."""
    replayed = 0
    violations = []
    counts: dict[str | None, int | None] = {}  # by event, the count that its replay sets
    for path in sorted(path for server in servers for path in (server / FOLDER).glob("*.json")):
        try:
            record = read_record(path.read_bytes())
            again = replay(record)
        except Exception as error:
            violations.append(Violation("replay", f"{path} can't be replayed: {error!r}"))
            continue
        counts[record.file.EventID] = again.report.description.count
        if again.differences:
            violations.append(Violation("replay", f"{path} differs in its {', '.join(again.differences)}"))
        else:
            replayed += 1
    for event in events:
        if event["Source"] != FROM_AUTOSCALER:
            continue
        was_never_sent = (event.get("Meta") or {}).get("error") == NEVER_LANDED
        if was_never_sent and event["ID"] not in counts:
            continue  # The store took the intent, but its server never heard so, and made no call.
        if event["ID"] not in counts:
            violations.append(Violation("unrecorded", f"the event {event['ID']} has no record"))
        elif event.get("To", counts[event["ID"]]) != counts[event["ID"]]:
            violations.append(Violation("replay", f"the event {event['ID']} replays to another count"))
    return replayed, violations
