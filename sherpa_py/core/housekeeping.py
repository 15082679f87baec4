"""Removes what the store no longer needs. The event log drops old events itself."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import json
from msgspec.structs import replace

from sherpa_py.model.keys import TargetKey
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.schema import Departure
from sherpa_py.store.tables import Edit
from sherpa_py.store.view import StoreView

SKEW = 60  # seconds by which servers' clocks may differ without that being mended


async def tidy(
    store: StoreView, exists: Mapping[TargetKey, bool], retention: float, now: float, more: Iterable[Edit]
) -> None:
    """Drops what is out of date, with the kinds' own edits in `more`.

    `exists` says, of each target with a checkpoint and no loop, if it is there.
    """
    await store.write(
        *_ended_overrides(store, now),
        *_departed(store, exists, retention, now),
        *more,
    )


def _ended_overrides(store: StoreView, now: float) -> Iterator[Edit]:
    """Drops the pauses and pins that have ended, and mends those that would end too late."""
    for table in (store.pauses, store.pins):
        for name, override in table.items():
            if not override.lasts(now):
                yield table.drop(name)
            elif override.until and override.since > now + SKEW:
                # It was set by a clock that ran ahead. It lasts as long as was asked, from now.
                until = now + override.until - override.since
                yield table.put(name, replace(override, since=now, until=until))


def _departed(
    store: StoreView, exists: Mapping[TargetKey, bool], retention: float, now: float
) -> Iterator[Edit]:
    """A target's latest event is kept for good, unless the target itself has been gone for the retention."""
    for key, there in exists.items():
        noted = read_checkpoint(store, key, Departure).gone_since
        gone_since = None if there else min(noted or now, now)
        departure = json.encode(Departure(gone_since))
        if key not in store.latest:
            yield store.checkpoints.drop(key)
        elif gone_since and now - gone_since > retention:
            yield store.checkpoints.drop(key)
            yield store.latest.drop(key)
        elif store.checkpoints[key] != departure:
            yield store.checkpoints.put(key, departure)
