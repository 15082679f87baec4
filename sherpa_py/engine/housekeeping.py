"""Removes what the store no longer needs."""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from sherpa_py.engine.facts import Facts
from sherpa_py.store.records import GroupRecord, group_of
from sherpa_py.store.tables import Edit

SKEW = 60  # seconds by which servers' clocks may differ without that being mended


async def tidy(facts: Facts, watched: Container[object]) -> None:
    await facts.state.write(*_expired(facts), *_departed(facts, watched))


def _expired(facts: Facts) -> Iterator[Edit]:
    state, now = facts.state, facts.now()
    oldest = (now - facts.settings.retention) * 1e9
    yield from (state.events.drop(name) for name, event in state.events.items() if event.Time < oldest)
    for table in (state.pauses, state.pins):
        yield from (table.drop(name) for name, override in table.items() if not override.lasts(now))
        for name, override in table.items():
            # It was set by a clock that ran ahead. It lasts as long as was asked, from now.
            if override.until and override.since > now + SKEW:
                yield table.put(
                    name, replace(override, since=now, until=now + override.until - override.since)
                )


def _departed(facts: Facts, watched: Container[object]) -> Iterator[Edit]:
    """A group's latest event is kept for good, unless the group itself has been gone for the retention."""
    state, fleet, now = facts.state, facts.fleet, facts.now()
    for name, record in state.groups.items():
        if name in watched:
            continue
        key = group_of(name)
        if fleet.has_unread(key.job_key) or not fleet.nomad.settings.watches(key.namespace):
            continue
        view = fleet.jobs.get(key.job_key)
        gone_since = None if view and key.group in view.job.groups else min(record.gone_since or now, now)
        if name not in state.latest:
            yield state.groups.drop(name)
        elif gone_since and now - gone_since > facts.settings.retention:
            yield from (state.groups.drop(name), state.latest.drop(name))
        elif record != GroupRecord(gone_since=gone_since):
            yield state.groups.put(name, GroupRecord(gone_since=gone_since))
