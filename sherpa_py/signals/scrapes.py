"""Finds out whether a query's answer lacks a target that Prometheus fails to scrape.

The series of such a target drop out of a sum with no warning. A target feeds a selector if the selector has
had series with its `job` and `instance`. One that has left service discovery has no `up` series, and so is
not down.

A target that is down is treated like a silent allocation. It makes the answer a lower bound, until it has
been down for ten minutes while most of the selector's other targets are up. From then on it is only reported.
"""

import re
from collections.abc import Awaitable, Callable, Collection
from math import ceil
from typing import NamedTuple

from sherpa_py.kinds.group.decide.census import SILENCE_LIMIT
from sherpa_py.signals.promql import Matcher, Reads, Selector, named, reads_of, written
from sherpa_py.support.text import duration, quoted

REMEMBERED_FOR = 24 * 3600  # seconds after its last series, for which a target still counts as feeding
LONGEST_REACH = 3600  # seconds of a query's ranges in which a gap counts
UP_FOR_AT_LEAST = 0.9  # of that time
_UP = named("up")
_UNPARSED = Reads((_UP,), reach=300)  # any target may feed a query that can't be parsed
_SAME_TARGET = "on (job, instance)"


class ScrapeTarget(NamedTuple):
    job: str
    instance: str


class Outage(NamedTuple):
    """What is known of the targets that are down. Either text is empty if there is nothing to say."""

    missing: str = ""  # why the answer is only a lower bound
    left_out: str = ""  # the targets that are no longer waited for


class QueryError(Exception):
    """A query about the targets got no whole answer."""


# Runs an instant query whose result is labelled by `job` and `instance`. Raises QueryError.
Ask = Callable[[str], Awaitable[dict[ScrapeTarget, float]]]


async def find_outage(ask: Ask, query: str, span: float) -> Outage:
    """Looks for targets that feed the query, and were down in its last `span` seconds. Raises QueryError."""
    reads = reads_of(query)
    if reads:
        # A target that is down still has its `up` series.
        selectors = tuple(selector for selector in reads.selectors if _UP[0] not in selector)
    else:
        reads = _UNPARSED
        selectors = reads.selectors
    if not selectors:
        return Outage()

    seconds = f"{ceil(span)}s"
    was_down = f"min_over_time(up[{seconds}]) == 0 or up offset {seconds} == 0"
    if reads.reach:
        # A rate stays too low until the gap has left its range. It bridges a missed scrape or two.
        reach = ceil(min(span + reads.reach, LONGEST_REACH))
        was_down += f" or avg_over_time(up[{reach}s]) < {UP_FOR_AT_LEAST}"
    down = await ask(f"max by (job, instance) (up == 0 or (({was_down}) and up))")
    if not down:
        return Outage()

    missing: set[ScrapeTarget] = set()
    left_out: set[ScrapeTarget] = set()
    for selector in selectors:
        lately_up = await _down_and_feeding(ask, selector, down.keys())
        long_down = {target for target, was_up in lately_up.items() if not was_up}
        if long_down and await _most_others_are_up(ask, selector, len(lately_up)):
            left_out |= long_down
            missing |= lately_up.keys() - long_down
        else:
            missing |= lately_up.keys()
    if missing:
        return Outage(missing=f"Prometheus fails to scrape {_listed(missing)}")
    if left_out:
        since = f"for over {duration(SILENCE_LIMIT)}, so a scale-in no longer waits for that"
        return Outage(left_out=f"Prometheus has failed to scrape {_listed(left_out)} {since}")
    return Outage()


async def _down_and_feeding(
    ask: Ask, selector: Selector, down: Collection[ScrapeTarget]
) -> dict[ScrapeTarget, bool]:
    """Those of `down` that feed the selector, each with whether it was up within the silence limit."""
    # Naming the instances keeps Prometheus from reading a day of every other target's series.
    instances = Matcher("instance", "=~", "|".join(sorted({re.escape(t.instance) for t in down})))
    lately = f"max by (job, instance) (max_over_time({written((*_UP, instances))}[{SILENCE_LIMIT}s]))"
    series = f"{written((*selector, instances))}[{REMEMBERED_FOR}s]"
    # A target that never answered has fed nothing, though it has an `up` series.
    fed = f"(max_over_time({series}) == 1)" if selector == _UP else f"last_over_time({series})"
    found = await ask(f"{lately} and {_SAME_TARGET} {fed}")
    return {target: value > 0 for target, value in found.items() if target in down}


async def _most_others_are_up(ask: Ask, selector: Selector, down: int) -> bool:
    counted = await ask(f"count(up == 1 and {_SAME_TARGET} {written(selector)})")
    up = sum(counted.values())
    return up > (up + down - 1) / 2


def _listed(targets: Collection[ScrapeTarget]) -> str:
    first = min(targets)
    others = f" and {len(targets) - 1} more" if len(targets) > 1 else ""
    return f"the target {quoted(first.instance)} of the job {quoted(first.job)}{others}"
