"""Each region's state in words."""

from collections.abc import Iterator

from sherpa_py.kinds.group.decide.federation import (
    Blind,
    Counts,
    Federation,
    Gone,
    Ledger,
    Member,
    Peer,
    PeerState,
    Refused,
    Regions,
    Sighting,
    Silence,
)
from sherpa_py.kinds.group.decide.regions import serving
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.kinds.group.decide.state import GroupState
from sherpa_py.model.decision import Finding
from sherpa_py.model.logic import Notice
from sherpa_py.support.text import did_you_mean, figure, moment, plural, quoted, sentence

_LOSSES = (PeerState.LOST, PeerState.SHORT)
_FINDINGS = {"region_lost": _LOSSES, "region_unusable": (PeerState.UNUSABLE,)}


def unlisted(spec: GroupSpec, regions: Regions, home: str) -> str:
    hint = did_you_mean(home, regions.weights).replace("did you mean", "is it misspelt as")
    return f"{spec.key_for('regions')} does not name this region, {quoted(home)}, so it takes no share{hint}"


def described(spec: GroupSpec, regions: Regions, seen: Federation, ledger: Ledger) -> tuple[Peer, ...]:
    if seen.home not in regions.weights:
        return (Peer(seen.home, PeerState.UNUSABLE, sentence(unlisted(spec, regions, seen.home))),)
    peers = []
    for name, sighting in seen.peers.items():
        state, clause = _state(ledger.members.get(name), sighting, regions)
        peers.append(Peer(name, state, sentence(f"the region {quoted(name)} {clause}")))
    return tuple(peers)


def _state(member: Member | None, sighting: Sighting, regions: Regions) -> tuple[PeerState, str]:
    """Returns a region's state, and the end of a sentence that starts with the region's name."""
    cause = "" if sighting is None or isinstance(sighting, Counts) else f": {sighting.cause}"
    if isinstance(sighting, Refused):
        return PeerState.UNUSABLE, f"can't be read, so it is left out{cause}"
    if member is None and isinstance(sighting, Gone | Silence):
        return PeerState.UNUSABLE, f"has not been seen to run this group, so it is left out{cause}"
    if member and member.away_since is not None:
        if member.left == 0:
            had = plural(member.count, "allocation")
            return PeerState.LOST, f"is lost, with {had}, since {moment(member.away_since)}{cause}"
        due = moment(member.away_since + regions.lost_after)
        return PeerState.OUT_OF_REACH, f"is out of reach, and counts as lost from {due}{cause}"
    if member and member.left is not None:
        return PeerState.SHORT, f"runs only {member.left} of {plural(member.count, 'allocation')}"
    if isinstance(sighting, Counts):
        return PeerState.UP, f"is up, and runs {sighting.running} of {plural(sighting.count, 'allocation')}"
    if isinstance(sighting, Blind):
        return PeerState.UNKNOWN, f"can't be judged while this region's Nomad fails{cause}"
    return PeerState.UNKNOWN, "has not been read yet"


def peer_findings(peers: tuple[Peer, ...]) -> Iterator[Finding]:
    for kind, states in _FINDINGS.items():
        said = [peer.sentence for peer in peers if peer.state in states]
        if said:
            yield Finding(kind, " ".join(said))


def peer_news(peers: tuple[Peer, ...], before: tuple[Peer, ...]) -> Iterator[Notice]:
    """Yields the regions that were just lost or are back. One out of reach may only have missed a probe."""
    was = {peer.region: peer.state for peer in before}
    for peer in peers:
        old = was.get(peer.region)
        newly_lost = peer.state in _LOSSES and peer.state is not old
        is_back = peer.state is PeerState.UP and old in _LOSSES
        if newly_lost or is_back:
            yield Notice("region", peer.sentence, peer.state.value)


def peer_details(spec: GroupSpec, seen: Federation, state: GroupState) -> Iterator[str]:
    """Yields a sentence on each other region, and then what they mean for this one's count."""
    yield from (peer.sentence for peer in state.peers)
    regions = spec.regions
    ledger = state.stored.regions
    if not regions or not ledger:
        return
    own = ledger.members.get(seen.home)
    if not own:
        return
    weights = regions.weights
    total = sum(weights[name] for name in serving(seen, ledger))
    here = f"This region, {quoted(seen.home)}, has a weight of {figure(weights[seen.home], digits=6)}"
    yield f"{here}, and those that are up have {figure(total, digits=6)} together."
    any_lost = any(member.left is not None for name, member in ledger.members.items() if name != seen.home)
    if not any_lost:
        return
    if ledger.lost_at is None:
        yield "The hold has ended, so the group's own readings decide."
    else:
        until = moment(ledger.lost_at + regions.hold)
        yield f"Until {until}, its share of what is missing is added to a count of {own.base}."
