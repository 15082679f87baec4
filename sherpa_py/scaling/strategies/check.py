"""What nomad-autoscaler's four strategies share.

Their formulas start from the allocations that carry the load, as documented. The result is then held
against the count that is ordered, so allocations on the way are capacity already, and a vote to go up never
lowers the count. Failing allocations carry nothing, and Nomad may keep them and stop others, so they come on
top.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.model.readings import Unknown, Usage
from sherpa_py.scaling.spec import Rule, Situation, Vote
from sherpa_py.support.text import plural
from sherpa_py.support.values import MAX_COUNT

# nomad-autoscaler changes nothing when a strategy comes to this count, so queries use it to say "leave it".
NO_COUNT = -1
UNCOUNTED = Unknown(f"it comes to {NO_COUNT}, which stands for no count")


def exact(number: float) -> float:
    """Drops the error in a result's last digits, which rounding would turn into a whole allocation.

    Fractions would not do: a reading such as 20 / 3 arrives with that error in it.
    """
    return float(f"{min(max(number, -MAX_COUNT), MAX_COUNT):.12g}")


class Load(NamedTuple):
    """A reading, and the allocations that it is spread over."""

    value: float
    running: int
    spare: int = 0  # allocations in the count that carry none of it
    silent: int = 0


def load_of(reading: float | Usage, at: Situation) -> Load:
    if isinstance(reading, Usage):
        running = reading.answering + reading.silent
        return Load(reading.percent, running, at.failing + reading.absent, reading.silent)
    running = max(at.count - at.coming + at.warming - at.failing - at.unplaced, 0)
    return Load(reading, running, at.failing)


class Steps(Struct, frozen=True):
    """The largest steps that a check may ask for: its `max_scale_up` and `max_scale_down`."""

    up: int = MAX_COUNT
    down: int = MAX_COUNT

    def within(self, wanted: int, start: int) -> int:
        return min(max(wanted, start - self.down), start + self.up)


def vote_for(rule: Rule, load: Load, at: Situation, wanted: int, start: int) -> Vote:
    """Makes a vote for `wanted`. `start`, the count that it was worked out from, gives the direction."""
    if wanted > start:
        return Vote(rule, load.value, True, min(max(wanted, at.count), MAX_COUNT))
    # A silent allocation may be the busy one, so it holds back the other checks' scale-ins too.
    need = at.count if load.silent else 0
    if wanted == start or max(wanted, 0) >= at.count:
        return Vote(rule, load.value, least=need)
    if load.silent:
        cause = f"it is low, but there are no stats for {plural(load.silent, 'allocation')}"
        return Vote(rule, Unknown(cause), least=need)
    return Vote(rule, load.value, True, max(wanted, 0))


def insisting(vote: Vote, count: int) -> Vote:
    """Makes a vote that has a direction ask for a count, even if that count changes nothing.

    A group of checks drops a vote for no change. It keeps this one, which so outweighs any vote for fewer.
    """
    if vote.wants is not None or isinstance(vote.value, Unknown):
        return vote
    return replace(vote, wants=count)


def asking(vote: Vote) -> str:
    return "" if vote.wants is None else f", which asks for a count of {vote.wants}"
