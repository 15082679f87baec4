"""Which changes in other regions' states are news."""

from collections.abc import Iterator

from sherpa_py.decide.regions import Peer, PeerState

_LOSSES = (PeerState.LOST, PeerState.SHORT)


def news(peers: tuple[Peer, ...], before: tuple[Peer, ...]) -> Iterator[Peer]:
    """Losses and returns. A region that is out of reach may only have missed one probe."""
    was = {peer.region: peer.state for peer in before}
    for peer in peers:
        old = was.get(peer.region)
        if (peer.state in _LOSSES and peer.state is not old) or (
            peer.state is PeerState.UP and old in _LOSSES
        ):
            yield peer
