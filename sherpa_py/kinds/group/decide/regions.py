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

from sherpa_py.kinds.group.decide.federation import (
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
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.model.readings import Answer, AtLeast, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.support.text import quoted


def take_note(regions: Regions, seen: Federation, own: Counts, ledger: Ledger | None, now: float) -> Ledger:
    """Returns the ledger after these sightings. It changes only when a count or a state does."""
    if seen.home not in regions.weights:
        return Ledger()
    ledger = ledger or Ledger()
    sightings = {**seen.peers, seen.home: own}
    before = {name: member for name, member in ledger.members.items() if name in regions.weights}
    members = {}
    for name in regions.weights:
        member = _followed(before.get(name), sightings.get(name), regions.lost_after, now)
        if member:
            members[name] = member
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

    _note_bases(members, before, begun, seen.home)
    _note_carried(members, sightings, regions.weights)
    return Ledger(members, lost_at)


def _note_bases(members: dict[str, Member], before: Mapping[str, Member], begun: set[str], home: str) -> None:
    """Gives a base to each member that has none, and to all anew if trouble has just `begun` in any."""
    for name, member in members.items():
        if begun or member.base is None:
            # A peer may have seen the loss first, and its latest count would then hold its share.
            latest = name == home or name in begun
            members[name] = replace(member, base=_base(before.get(name, member), member, latest))


def _note_carried(
    members: dict[str, Member], sightings: Mapping[str, Sighting], weights: Mapping[str, float]
) -> None:
    """Updates the most that each sound member may have taken on for the others."""
    amiss = [name for name, member in members.items() if member.amiss]
    expected = _missing(members, amiss, {name: _present(sightings.get(name)) for name in amiss})
    takers = members.keys() - amiss
    for name in takers:
        member = members[name]
        if amiss:
            carried = max(member.carried, share(expected, name, takers, weights))
        else:
            carried = min(member.carried, max(member.count - (member.base or 0), 0))
        members[name] = replace(member, carried=carried)


def _followed(member: Member | None, sighting: Sighting, lost_after: float, now: float) -> Member | None:
    """Returns what to store of a region after a sighting, or None if it is left out."""
    if isinstance(sighting, Counts):
        return _answered(member, sighting, lost_after, now)
    if member is None or isinstance(sighting, Refused):
        return None
    if isinstance(sighting, Gone):
        since = now if member.away_since is None else member.away_since
        return replace(member, away_since=since, short_since=None, left=0)
    if isinstance(sighting, Silence):
        return _silent(member, sighting, lost_after)
    if isinstance(sighting, Blind) and member.waiting:
        return replace(member, away_since=None, short_since=None)
    return member


def _silent(member: Member, silence: Silence, lost_after: float) -> Member:
    already_lost = member.away_since is not None and member.left == 0
    if already_lost:
        return member
    since = silence.since
    if silence.unbroken and member.away_since is not None:
        since = min(since, member.away_since)
    left = 0 if silence.until - since >= lost_after else member.left
    count = silence.last.count if silence.last else member.count
    return replace(member, count=count, away_since=since, short_since=None, left=left)


def _answered(member: Member | None, counts: Counts, lost_after: float, now: float) -> Member:
    if member is None:
        return Member(counts.count)
    short_since = None
    left = None
    if member.left is not None:
        left = counts.running if counts.running < counts.count else None
    elif counts.placed < counts.count:
        short_since = now if member.short_since is None else min(member.short_since, now)
    if short_since is not None and now - short_since >= lost_after:
        short_since = None
        left = counts.running
    return replace(member, count=counts.count, away_since=None, short_since=short_since, left=left)


def _began(before: Member, after: Member) -> bool:
    """Whether the region has just begun to look amiss, or has just gone away."""
    if after.amiss and not before.amiss:
        return True
    return after.away_since is not None and before.away_since is None


def _worsened(before: Member, after: Member) -> bool:
    """Whether the region has just come to count as lost, or a partial loss has become a whole one."""
    if before.left is None:
        return after.left is not None
    wholly_lost = after.left == 0 and after.away_since is not None
    return before.left > 0 and wholly_lost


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
    """Returns how many allocations these regions lack together.

    `otherwise` is what is placed in those that don't count as lost yet. A region that placed only part of
    its share offsets that much of the others' loss.
    """
    missing = 0
    for name in names:
        member = members[name]
        left = otherwise[name] if member.left is None else member.left
        missing += min(member.base or 0, member.count) - left
    return max(missing, 0)


def share(total: int, region: str, among: Collection[str], weights: Mapping[str, float]) -> int:
    """Returns the region's part of `total`, by weight and rounded up."""
    return ceil(total * _fraction(region, among, weights))


def _fraction(region: str, among: Collection[str], weights: Mapping[str, float]) -> Fraction:
    # In floats, a share that is whole could be rounded up past itself.
    return Fraction(str(weights[region])) / sum(Fraction(str(weights[name])) for name in among)


def region_floor(regions: Regions, home: str, ledger: Ledger) -> Iterator[Limit]:
    """Yields the floor that holds this region's share of what is lost, while a hold lasts."""
    own = ledger.members.get(home)
    if ledger.lost_at is None:
        return
    if own is None or own.base is None:
        return
    lost = [name for name, member in ledger.members.items() if member.left is not None and name != home]
    missing = _missing(ledger.members, lost, {})
    if not missing:
        return
    floor = own.base + share(missing, home, ledger.members.keys() - lost, regions.weights)
    # With no room, asking for more would only show the others a larger shortage.
    if own.amiss:
        floor = min(floor, own.count)
    yield Limit(Rank.NEED, f"a share of the capacity lost in {' and '.join(map(quoted, lost))}", floor)


def serving(seen: Federation, ledger: Ledger) -> list[str]:
    """Returns the regions that divide a shared query. One that has not been probed yet is taken to be up."""
    names = [seen.home]
    for name, sighting in seen.peers.items():
        if name in ledger.members:
            serves = ledger.members[name].left != 0
        else:
            serves = sighting is None or isinstance(sighting, Blind)
        if serves:
            names.append(name)
    return names


def own_parts(
    readings: Mapping[Signal, Answer], regions: Regions, seen: Federation, ledger: Ledger
) -> dict[Signal, Answer]:
    """Returns the readings, with this region's part in place of each total of all regions."""
    return {
        signal: _own_part(answer, regions, seen, ledger) if signal.of_all_regions else answer
        for signal, answer in readings.items()
    }


def _own_part(total: Answer, regions: Regions, seen: Federation, ledger: Ledger) -> Answer:
    whole = total.value if isinstance(total, AtLeast) else total
    why_partial = total.cause if isinstance(total, AtLeast) else ""
    if not isinstance(whole, int | float):  # a shared query has no window
        return total
    if seen.home not in regions.weights:
        return Unknown(f"this region, {quoted(seen.home)}, has no weight")
    among = serving(seen, ledger)
    unseen = [name for name in among if name not in ledger.members]
    if unseen and not why_partial:
        why_partial = f"the region {quoted(unseen[0])} has not been read yet"
    part = _fraction(seen.home, among, regions.weights)
    value = whole * part.numerator / part.denominator
    return AtLeast(value, why_partial) if why_partial else value
