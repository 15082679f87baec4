"""Which changes in other regions' states are news."""

from collections.abc import Iterator

from sherpa_py.decide.regions import Peer, PeerState

_LOSSES = (PeerState.LOST, PeerState.SHORT)


def news(peers: tuple[Peer, ...], before: tuple[Peer, ...]) -> Iterator[Peer]:
    """Yields the regions that were just lost or are back. One out of reach may only have missed a probe."""
    was = {peer.region: peer.state for peer in before}
    for peer in peers:
        old = was.get(peer.region)
        newly_lost = peer.state in _LOSSES and peer.state is not old
        is_back = peer.state is PeerState.UP and old in _LOSSES
        if newly_lost or is_back:
            yield peer
