"""What must hold of a job's history in Nomad, whatever happened to the servers. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

SECOND = 10**9
MICROSECOND = 1000  # Sherpa's times pass through a float, which is coarser than a nanosecond


@dataclass(frozen=True)
class Rules:
    floor: int
    ceiling: int
    cooldown: int


@dataclass(frozen=True)
class Version:
    time: int  # Unix nanoseconds, on Nomad's clock
    release: int
    counts: Mapping[str, int]


@dataclass(frozen=True)
class Scaling:
    """One of Nomad's scaling events."""

    group: str
    event_id: str
    reason: str = ""


class Span(NamedTuple):
    """A time in which the metric source said nothing that could be relied on."""

    began: int
    ended: int
    how: str


@dataclass(frozen=True)
class Completed:
    """One of Sherpa's completed events."""

    id: str
    group: str
    time: int
    change: int


@dataclass
class History:
    job: str
    rules: Rules
    versions: dict[int, Version] = field(default_factory=dict)
    scalings: dict[int, Scaling] = field(default_factory=dict)  # by time, which is that of their version
    releases: list[int] = field(default_factory=list)  # those that Nomad accepted
    failed: frozenset[int] = frozenset()  # the versions whose deployment failed
    blind: list[Span] = field(default_factory=list)


class Violation(NamedTuple):
    kind: str
    text: str


class Change(NamedTuple):
    version: int
    time: int
    group: str  # empty for a version that changed no count
    before: int
    after: int
    event_id: str | None


def changes(history: History) -> list[Change]:
    """Every version that is not a new release is a scale call's doing."""
    found = []
    for (_, old), (number, new) in pairwise(sorted(history.versions.items())):
        if new.release <= old.release:
            scaling = history.scalings.get(new.time)
            moved = (name for name, count in new.counts.items() if count != old.counts[name])
            group = scaling.group if scaling else next(moved, "")
            before = old.counts.get(group, 0)
            after = new.counts.get(group, 0)
            found.append(
                Change(number, new.time, group, before, after, scaling.event_id if scaling else None)
            )
    return found


def violations(history: History, events: Sequence[Completed]) -> list[Violation]:
    steps = changes(history)
    found = (*_releases(history), *_steps(history, steps), *_records(steps, events))
    return [Violation(kind, f"{history.job}: {text}") for kind, text in found]


def _releases(history: History) -> Iterator[Violation]:
    versions = history.versions
    if missed := sorted(set(range(max(versions, default=0) + 1)) - versions.keys()):
        yield Violation("unseen", f"the versions {missed} were gone before they could be checked")
    for (_, old), (number, new) in pairwise(sorted(versions.items())):
        if new.release < old.release:
            yield Violation("reverted", f"version {number} put release {new.release} back over {old.release}")
    for release in sorted(set(history.releases) - {version.release for version in versions.values()}):
        yield Violation("reverted", f"release {release} was accepted, and no version holds it")


def _is_retry(history: History, step: Change) -> bool:
    """The same count may be sent again only to have Nomad replace what a failed deployment left."""
    scaling = history.scalings.get(step.time)
    return bool(scaling and scaling.reason == "retry_placement" and step.version - 1 in history.failed)


def _steps(history: History, steps: Sequence[Change]) -> Iterator[Violation]:
    rules = history.rules
    last: dict[str, int] = {}
    for step in steps:
        what = f"version {step.version} took {step.group} from {step.before} to {step.after}"
        if step.before == step.after and not _is_retry(history, step):
            yield Violation("stale", f"version {step.version} was made by a call that changed nothing")
        elif not rules.floor <= step.after <= rules.ceiling:
            yield Violation("bounds", f"{what}, outside {rules.floor} to {rules.ceiling}")
        if step.group in last and (gap := (step.time - last[step.group]) / SECOND) < rules.cooldown:
            yield Violation("cooldown", f"{what} {gap:.2f} s into a cooldown of {rules.cooldown} s")
        last[step.group] = step.time
        for span in history.blind:
            if step.after < step.before and span.began <= step.time <= span.ended:
                yield Violation("blind", f"{what} while the metric source was broken ({span.how})")


def _records(steps: Sequence[Change], events: Sequence[Completed]) -> Iterator[Violation]:
    claims: Counter[str] = Counter()
    for step in steps:
        what = f"version {step.version} took {step.group} from {step.before} to {step.after}"
        own = [event for event in events if _tells_of(event, step)]
        claims.update(event.id for event in own)
        if len(own) != 1:
            yield Violation("events", f"{what}, and has {len(own)} completed events")
        elif own[0].change != step.after - step.before:
            yield Violation(
                "stale", f"{what}, by a step of {own[0].change:+} that was meant for another count"
            )
    for event in events:
        if claims[event.id] != 1:
            yield Violation("events", f"the completed event {event.id} stands for {claims[event.id]} changes")


def _tells_of(event: Completed, step: Change) -> bool:
    """Nomad can be killed between a job's write and its scaling event's. Then only the time is left."""
    same = event.id == step.event_id if step.event_id else abs(event.time - step.time) < MICROSECOND
    return same and event.group == step.group
