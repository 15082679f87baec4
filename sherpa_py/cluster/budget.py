"""The budget for stats calls, and how the groups share it.

Every call is paid from a balance that refills at the budget's rate. While the fleet fits, each evaluation
reads its whole group. Beyond that there are two kinds of reading. The rotation asks a few of each group's
allocations, never waits, and plans to spend `ROTATION` of the rate. A full reading waits in line until the
balance is not negative, and then goes in one piece, so that its samples are of one moment. While the balance
is negative the rotation falls back to `KEPT`. So full readings go first, and neither kind starves the other.

Calls that no scaling needs are made only while the balance is nearly full, so they take what would be lost.
"""

import asyncio
from collections.abc import Hashable
from math import exp, inf
from typing import NamedTuple

from sherpa_py.support.priority import PrioritySemaphore
from sherpa_py.support.tasks import monotonic_clock
from sherpa_py.support.text import sentence

ROTATION = 0.9  # of the rate
KEPT = 0.5  # of the rate
FIRST_CALLS = 0.95  # of the rotation, the most that goes on one call for each group
WATCHED = 8  # how many times more of the rest a watched group gets
LEAST_BALANCE = 25  # it holds a second's calls, but at least those of the small jobs that are due together
SPARE_ABOVE = 0.9  # of the highest balance
USE_SPAN = 30  # seconds
READINGS_IN_A_TURN = 3  # at most: the first, a second to confirm it, and one more if the action had to wait
_SLACK = 15  # seconds for those readings themselves
_SHORTEST_WAIT = 0.005
_ROUNDING = 1e-6


class Claim(NamedTuple):
    """What a group would take to be read in full."""

    allocations: int
    interval: float
    watched: bool = False  # it is near a decision, or restless
    groups: int = 1  # that are like this one


class StatsBudget:
    def __init__(self, rate: float = 0) -> None:
        """`rate` is in calls a second, or 0 for no limit."""
        self.rate = rate or inf
        self.clock = monotonic_clock()
        self.waiting = 0  # full readings
        self._claims: dict[Hashable, Claim] = {}
        self._allocations = 0
        # The calls a second that reading everything would take, in three parts.
        self._first_calls = 0.0  # for one allocation of each group
        self._rest_of_watched = 0.0
        self._rest_of_others = 0.0
        self._highest_balance = max(rate, LEAST_BALANCE)
        self._balance = self._highest_balance
        self._spent_of_late = 0.0  # calls, which fade over `USE_SPAN`
        self._settled_at = self.clock()
        self._line = PrioritySemaphore(1)

    def claim(self, key: Hashable, claim: Claim | None) -> None:
        """Replaces the claim of that name, or with None withdraws it."""
        before = self._claims.get(key)
        if claim == before:
            return
        if before:
            self._count(before, -before.groups)
        if claim:
            self._count(claim, claim.groups)
            self._claims[key] = claim
        else:
            del self._claims[key]

    def is_claimed_by(self, key: Hashable) -> bool:
        return key in self._claims

    def _count(self, claim: Claim, groups: int) -> None:
        """Adds so many groups with this claim to the totals. A negative number takes them off."""
        self._allocations += groups * claim.allocations
        self._first_calls += groups / claim.interval
        rest = groups * (claim.allocations - 1) / claim.interval
        if claim.watched:
            self._rest_of_watched += rest
        else:
            self._rest_of_others += rest

    @property
    def needed(self) -> float:
        """The rate at which every group would be read in full."""
        return self._first_calls + self._rest_of_others + self._rest_of_watched

    @property
    def exceeded(self) -> bool:
        return self.needed > self.rate + _ROUNDING

    def share(self, claim: Claim) -> float:
        """How many of the group's allocations the rotation asks in one interval."""
        self.spend(0)
        rate = self.rate * (KEPT if self._balance < 0 else ROTATION)
        of_the_first = min(FIRST_CALLS * rate / self._first_calls, 1)
        left = rate - of_the_first * self._first_calls
        weighted_rest = self._rest_of_others + WATCHED * self._rest_of_watched
        of_the_rest = min(WATCHED * left / max(weighted_rest, _ROUNDING), 1)
        if not claim.watched:
            left -= of_the_rest * self._rest_of_watched
            of_the_rest = min(left / max(self._rest_of_others, _ROUNDING), 1)
        return of_the_first + of_the_rest * (claim.allocations - 1)

    def longest_wait(self, interval: float) -> float:
        """The time that it takes to serve every group, were all to wait at once."""
        for_full_readings = self.rate * (1 - KEPT)
        return READINGS_IN_A_TURN * self._allocations / for_full_readings + 3 * interval + _SLACK

    async def turn(self, rank: float, patience: float) -> bool:
        """Whether a full reading may go. The caller must spend before it awaits anything else."""
        self.spend(0)
        if self._balance >= 0 and not self.waiting:
            return True
        self.waiting += 1
        try:
            async with asyncio.timeout(patience), self._line.turn(rank):
                self.spend(0)
                while self._balance < 0:
                    await asyncio.sleep(max(-self._balance / self.rate, _SHORTEST_WAIT))
                    self.spend(0)
        except TimeoutError:
            return False
        finally:
            self.waiting -= 1
        return True

    def spare_in(self) -> float:
        """The seconds until a call that no scaling needs may be made, if no other is made meanwhile."""
        self.spend(0)
        lacking = SPARE_ABOVE * self._highest_balance - self._balance
        if lacking <= 0:
            return 0
        return max(lacking / self.rate, _SHORTEST_WAIT)

    def spend(self, calls: int) -> None:
        """Refills the balance for the time that has passed, and pays for the calls."""
        now = self.clock()
        passed = now - self._settled_at
        self._settled_at = now
        self._spent_of_late = self._spent_of_late * exp(-passed / USE_SPAN) + calls
        if self.rate < inf:
            self._balance = min(self._balance + passed * self.rate, self._highest_balance) - calls

    def figures(self) -> dict[str, float]:
        """The budget's metrics, as of the latest evaluation. It is safe to call from any thread."""
        figures = {"stats_rate_needed": round(self.needed, 3), "full_readings_waiting": self.waiting}
        if self.rate < inf:
            use = self._spent_of_late / USE_SPAN / self.rate
            figures |= {"stats_rate_budget": self.rate, "stats_budget_use_ratio": round(use, 4)}
        return figures

    def notes(self) -> tuple[str, ...]:
        return (sentence(over_budget(self.needed, self.rate)),) if self.exceeded else ()


def over_budget(needed: float, rate: float) -> str:
    return (
        f"reading every allocation would take {needed:,.6g} stats calls a second, and --nomad-stats-rate is "
        f"{rate:,.6g}, so groups are read in rotation, and in full before an action"
    )
