"""What any kind of target with a count chooses that count on, and the choice."""

from math import inf

from msgspec import Struct

from sherpa_py.model.limits import Bounds, Limit, Override
from sherpa_py.model.reasons import ACTIONS, Reason
from sherpa_py.model.rollouts import Rollout
from sherpa_py.scaling.spec import CountSpec, Situation, Vote
from sherpa_py.scaling.window import Window


class Observation(Struct, frozen=True):
    """One target at one moment. Each kind of target adds what its own decision needs."""

    count: int
    limits: tuple[Limit, ...] = ()  # that the platform sets
    scaled_at: float = -inf  # by anyone, on the platform's clock
    scaled_out: bool = False  # at that time
    deploying: bool = False
    rollout: Rollout | None = None

    @property
    def estimated(self) -> bool:
        """Whether only a part of it was read. Nothing may be done on such a reading."""
        return False

    @property
    def rise(self) -> float:
        """How many times higher its use is, if the rest has risen like the part that was read."""
        return 1

    def usage(self) -> dict[str, float]:
        """By resource, the percentages that are known."""
        return {}


class Constraints(Struct, frozen=True):
    """What bounds or holds a choice from outside its policy, whatever the load."""

    pause: Override | None = None
    pin: Override | None = None
    last_scaled: float = -inf  # never in the future
    last_was_out: bool = False
    time_of_day: float = 0  # unlike a decision's `now`, it follows the clock's jumps

    def limits(self, spec: CountSpec, seen: Observation) -> list[Limit]:
        """The floors and ceilings of the policy, its schedules, the platform and a pin."""
        limits = [*spec.limits_at(self.time_of_day), *seen.limits]
        if self.pin:
            limits.append(self.pin.limit)
        return limits

    def cooldown_ends(self, spec: CountSpec, scale_out: bool, now: float) -> float | None:
        """When a scaling in that direction is allowed again, or None if it is now."""
        for_direction = spec.cooldown_out if scale_out else spec.cooldown_in
        after_last = spec.cooldown_after_out if self.last_was_out else spec.cooldown_after_in
        cooldown = max(for_direction, after_last)
        ends = self.last_scaled + cooldown
        return ends if cooldown and now < ends else None


class Proposal(Struct, frozen=True):
    """A count to head for, with the reason to go there now or to wait."""

    reason: Reason
    wanted: int
    until: float | None = None


class Choice(Struct, frozen=True):
    """The count to have now, and why. It is the `why` of such a target's decision."""

    count: int
    reason: Reason
    previous: int
    wanted: int  # the count that it is heading for, were nothing in the way
    bounds: Bounds | None = None
    votes: tuple[Vote, ...] = ()
    until: float | None = None
    detail: str = ""

    @property
    def acts(self) -> bool:
        return self.reason in ACTIONS

    @property
    def causes(self) -> list[Vote]:
        """The votes that ask for the direction in which it is heading."""
        asking = [vote for vote in self.votes if vote.wants is not None]
        if self.wanted > self.previous:
            return [vote for vote in asking if (vote.wants or 0) > self.previous]
        return [vote for vote in asking if (vote.wants or 0) < self.previous]

    @property
    def overload(self) -> float:
        """How many times more it needs than it has, if it is heading out. Otherwise 0."""
        if self.wanted <= self.previous:
            return 0
        count = max(self.previous, 1)
        floor = self.bounds.floor if self.bounds else 0
        return max(1, floor / count, *(vote.load(count) for vote in self.causes))


def downward(spec: CountSpec, at: Situation, bounds: Bounds, window: Window) -> Proposal | None:
    """Returns the scale-in that recent readings allow, or what delays it; None if the latest allow none."""
    count = at.count
    # The dead band holds for the highest recent need too, or a falling load would be followed in ones.
    stays_from = count + 1 - at.smallest_step_in if count <= bounds.ceiling else count
    if window.latest >= stays_from:
        return None
    if count <= bounds.floor:
        return Proposal(Reason.AT_MIN, count)
    least = max(bounds.floor, count - (spec.max_step_in or count))
    if at.coming:
        return Proposal(Reason.STARTING, max(int(window.latest), least))
    if window.highest >= stays_from:
        until = window.last_at(stays_from) + spec.scale_in_delay
        return Proposal(Reason.SCALE_IN_DELAY, max(int(window.latest), least), until)
    wanted = max(int(window.highest), least)
    return Proposal(Reason.ABOVE_CEILING if count > bounds.ceiling else Reason.SCALE_IN, wanted)
