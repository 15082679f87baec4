"""A group's requests, as the gateways report them, and what they ask of its count.

Requests keep a group awake with a floor of 1, so waking is a step up to a floor, which no cooldown holds. The
floor goes once no request has come for `idle_after`. It stays while any gateway's requests are unknown.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import inf

from msgspec import Struct

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.decision import Finding
from sherpa_py.model.gateways import BURST_SPAN, GONE_AFTER, MEAN_SPAN
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.model.readings import AtLeast, Unknown
from sherpa_py.support.text import duration, figure, plural, quoted

NO_GATEWAY = Unknown("no gateway reports")
_INCOMPLETE = "not every gateway has reported"


class Traffic(Struct, frozen=True, kw_only=True):
    """The sum of the gateways' reports on one group. Times are in seconds."""

    reporting: int = 0  # gateways
    unheard: int = 0  # those whose requests are unknown
    silent: tuple[str, ...] = ()  # the names of those among them that are overdue
    held: int = 0
    burst: float = 0
    mean: float = 0
    last_request_ago: float = inf
    watched_for: float = 0  # within which any request would have been reported
    unready: Mapping[str, str] = {}  # by running allocation, why a gateway has long found it not ready
    drained: frozenset[str] = frozenset()  # allocations to which no gateway sends, or has a request in flight

    @property
    def is_complete(self) -> bool:
        return self.reporting > 0 and not self.unheard

    @property
    def in_flight(self) -> float | AtLeast | Unknown:
        """It rises with a burst at once, and falls with the mean. Those held for a start are no load."""
        if not self.reporting:
            return Unknown(_INCOMPLETE) if self.unheard else NO_GATEWAY
        figure = round(max(self.burst, self.mean), 3)
        return figure if self.is_complete else AtLeast(figure, _INCOMPLETE)


def quiet_for(traffic: Traffic, started_ago: float) -> float:
    """How long the group is known to have been idle. `started_ago` is the age of its newest allocation."""
    return min(traffic.last_request_ago, traffic.watched_for, started_ago)


def floor_of(spec: GroupSpec, traffic: Traffic, count: int, started_ago: float) -> Iterator[Limit]:
    if traffic.held:
        yield Limit(Rank.NEED, "a request that waits at a gateway", 1)
    elif traffic.last_request_ago < spec.idle_after:
        yield Limit(Rank.NEED, f"a request within {spec.key_for('idle_after')}", 1)
    elif count and not traffic.is_complete:
        yield Limit(Rank.NEED, "the need to stay awake until every gateway has reported", 1)
    elif count and quiet_for(traffic, started_ago) < spec.idle_after:
        yield Limit(Rank.NEED, spec.key_for("idle_after"), 1)


def findings(traffic: Traffic) -> Iterator[Finding]:
    if not traffic.reporting and not traffic.unheard:
        yield Finding("no_gateway", "No gateway reports, so the group is neither woken nor put to sleep.")
    for allocation, problem in islice(traffic.unready.items(), 1):
        why = quoted(problem, 200)
        yield Finding(
            "not_ready", f"Allocation {allocation[:8]} runs, but a gateway finds it not ready: {why}."
        )
    if traffic.silent:
        yield Finding(
            "gateway_silent",
            f"The gateway {quoted(traffic.silent[0])} has stopped reporting. No scale-in goes ahead until it "
            f"is back, or has been gone for {duration(GONE_AFTER)}.",
        )


def details(spec: GroupSpec, traffic: Traffic) -> Iterator[str]:
    """The section of `explain` on the requests."""
    assert spec.http
    hosts = ", ".join(map(quoted, spec.http.hosts))
    yield f"Requests for {hosts} go to the port {quoted(spec.http.port)}."
    if not traffic.reporting:
        return
    yield (
        f"In flight at {plural(traffic.reporting, 'gateway')}: {figure(traffic.burst)} over the last "
        f"{duration(BURST_SPAN)}, and {figure(traffic.mean)} over {duration(MEAN_SPAN)}. "
        f"Waiting for an allocation: {traffic.held}."
    )
    if traffic.last_request_ago < inf:
        yield f"The last request was {duration(traffic.last_request_ago)} ago."
    else:
        yield f"No request has come in the {duration(traffic.watched_for)} for which they have been watched."
