"""Taking a share of what other regions have lost.

Every region works this out alone, from the same facts, so all arrive at the same shares. When anything first
looks amiss, each region's count is noted as its base. What is missing is measured against those bases and
never against present counts, which hold the shares themselves. So a share that a second loss takes with it is
not counted twice, and two regions that both lack room can't bid each other up.

At a further loss the bases are noted again, less what each region may have taken on, so that growth on its
own readings is kept. They outlast a return until the hold ends: a region that comes and goes would otherwise
add its share each time, on top of one that has not been given back yet.
"""

from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from math import ceil

from msgspec.structs import replace

from sherpa_py.decide.limits import Limit, Rank
from sherpa_py.decide.readings import Answer, AtLeast, Unknown
from sherpa_py.decide.regions import (
    Blind,
    Counts,
    Federation,
    Gone,
    Ledger,
    Member,
    Refused,
    Regions,
    Sighting,
    Silence,
)
from sherpa_py.decide.spec import Signal
from sherpa_py.support.text import quoted


def take_note(regions: Regions, seen: Federation, own: Counts, ledger: Ledger | None, now: float) -> Ledger:
    """The ledger after these sightings. It changes only when a count or a state does."""
    if seen.home not in regions.weights:
        return Ledger()
    ledger, sightings = ledger or Ledger(), {**seen.peers, seen.home: own}
    before = {name: member for name, member in ledger.members.items() if name in regions.weights}
    members = {
        name: member
        for name in regions.weights
        if (member := _followed(before.get(name), sightings.get(name), regions.lost_after, now))
    }
    known = before.keys() & members.keys()
    begun = {name for name in known if _began(before[name], members[name])}
    lost_at = ledger.lost_at
    if any(_worsened(before[name], members[name]) for name in known):
        lost_at = now
    elif lost_at is not None:
        lost_at = min(lost_at, now)  # another leader's clock may have been ahead
    held = lost_at is not None and now < lost_at + regions.hold
    if not held and not any(member.waiting for member in members.values()):
        return Ledger({name: replace(member, base=None, carried=0) for name, member in members.items()})

    for name, member in members.items():
        if begun or member.base is None:
            # A peer may have seen the loss first, and its latest count would then hold its share.
            latest = name == seen.home or name in begun
            members[name] = replace(member, base=_base(before.get(name, member), member, latest))
    amiss = [name for name, member in members.items() if member.amiss]
    expected = _missing(members, amiss, {name: _present(sightings.get(name)) for name in amiss})
    takers = members.keys() - amiss
    for name in takers:
        member = members[name]
        if amiss:
            carried = max(member.carried, share(expected, name, takers, regions.weights))
        else:
            carried = min(member.carried, max(member.count - (member.base or 0), 0))
        members[name] = replace(member, carried=carried)
    return Ledger(members, lost_at)


def _followed(member: Member | None, sighting: Sighting, lost_after: float, now: float) -> Member | None:
    if isinstance(sighting, Counts):
        return _answered(member, sighting, lost_after, now)
    if member is None or isinstance(sighting, Refused):
        return None
    if isinstance(sighting, Gone):
        since = now if member.away_since is None else member.away_since
        return replace(member, away_since=since, short_since=None, left=0)
    if isinstance(sighting, Silence):
        if member.away_since is not None and member.left == 0:
            return member
        since = sighting.since
        if sighting.unbroken and member.away_since is not None:
            since = min(since, member.away_since)
        left = 0 if sighting.until - since >= lost_after else member.left
        count = sighting.last.count if sighting.last else member.count
        return replace(member, count=count, away_since=since, short_since=None, left=left)
    if isinstance(sighting, Blind) and member.waiting:
        return replace(member, away_since=None, short_since=None)
    return member


def _answered(member: Member | None, counts: Counts, lost_after: float, now: float) -> Member:
    if member is None:
        return Member(counts.count)
    short_since = left = None
    if member.left is not None:
        left = counts.running if counts.running < counts.count else None
    elif counts.placed < counts.count:
        short_since = now if member.short_since is None else min(member.short_since, now)
        if now - short_since >= lost_after:
            short_since, left = None, counts.running
    return replace(member, count=counts.count, away_since=None, short_since=short_since, left=left)


def _began(before: Member, after: Member) -> bool:
    return (after.amiss and not before.amiss) or (after.away_since is not None and before.away_since is None)


def _worsened(before: Member, after: Member) -> bool:
    if before.left is None:
        return after.left is not None
    return before.left > 0 and after.left == 0 and after.away_since is not None


def _base(before: Member, member: Member, latest: bool) -> int:
    count = member.count if latest else before.count
    if member.base is None:
        # What an earlier hold has already covered is not missed again.
        return count if before.left is None else before.left
    if before.amiss:
        return member.base
    return min(max(member.base, count - member.carried), count)


def _present(sighting: Sighting) -> int:
    return sighting.placed if isinstance(sighting, Counts) else 0


def _missing(members: Mapping[str, Member], names: Collection[str], otherwise: Mapping[str, int]) -> int:
    """Of these regions together. One that placed only part of its share offsets that much of the others'."""
    missing = 0
    for name in names:
        member = members[name]
        left = otherwise[name] if member.left is None else member.left
        missing += min(member.base or 0, member.count) - left
    return max(missing, 0)


def share(total: int, region: str, among: Collection[str], weights: Mapping[str, float]) -> int:
    return ceil(total * _fraction(region, among, weights))


def _fraction(region: str, among: Collection[str], weights: Mapping[str, float]) -> Fraction:
    # In floats, a share that is whole could be rounded up past itself.
    return Fraction(str(weights[region])) / sum(Fraction(str(weights[name])) for name in among)


def region_floor(regions: Regions, home: str, ledger: Ledger) -> Iterator[Limit]:
    own = ledger.members.get(home)
    if ledger.lost_at is None or own is None or own.base is None:
        return
    lost = [name for name, member in ledger.members.items() if member.left is not None and name != home]
    if not (missing := _missing(ledger.members, lost, {})):
        return
    floor = own.base + share(missing, home, ledger.members.keys() - lost, regions.weights)
    # With no room, asking for more would only show the others a larger shortage.
    floor = min(floor, own.count) if own.amiss else floor
    yield Limit(Rank.NEED, f"a share of the capacity lost in {' and '.join(map(quoted, lost))}", floor)


def serving(seen: Federation, ledger: Ledger) -> list[str]:
    """The regions that divide a shared query. One that has not been probed yet is taken to be up."""
    members = ledger.members
    return [seen.home] + [
        name
        for name, sighting in seen.peers.items()
        if (members[name].left != 0 if name in members else sighting is None or isinstance(sighting, Blind))
    ]


def own_parts(
    readings: Mapping[Signal, Answer], regions: Regions, seen: Federation, ledger: Ledger
) -> dict[Signal, Answer]:
    return {
        signal: _own_part(answer, regions, seen, ledger) if signal.of_all_regions else answer
        for signal, answer in readings.items()
    }


def _own_part(total: Answer, regions: Regions, seen: Federation, ledger: Ledger) -> Answer:
    whole, partial = (total.value, total.cause) if isinstance(total, AtLeast) else (total, "")
    if not isinstance(whole, int | float):  # a shared query has no window
        return total
    if seen.home not in regions.weights:
        return Unknown(f"this region, {quoted(seen.home)}, has no weight")
    among = serving(seen, ledger)
    if unseen := [name for name in among if name not in ledger.members]:
        partial = partial or f"the region {quoted(unseen[0])} has not been read yet"
    part = _fraction(seen.home, among, regions.weights)
    value = whole * part.numerator / part.denominator
    return AtLeast(value, partial) if partial else value
