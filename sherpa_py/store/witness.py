"""What a server remembers of the store, so that one which comes back empty is noticed and put right.

Every server remembers the store's identity. Only the last leader has its contents, and it keeps them
until it sees another server lead the same store, since from then on they go out of date.
"""

from collections.abc import Mapping

from sherpa_py.store.schema import IDENTITY, ClusterIdentity, Name, key_of
from sherpa_py.store.view import StoreView, cluster_in
from sherpa_py.support.text import plural, quoted

NAMED_OVERRIDES = 20


class Witness:
    def __init__(self) -> None:
        self.last_led: StoreView | None = None
        self._cluster: ClusterIdentity | None = None

    def emptied(self, values: Mapping[str, bytes]) -> bool:
        """Whether these values lack an identity, although this server has seen the store with one."""
        return bool(self._cluster) and not any(key in values for key in IDENTITY)

    def first_saw(self, values: Mapping[str, bytes]) -> None:
        self._cluster = self._cluster or cluster_in(values)

    def follows(self, values: Mapping[str, bytes]) -> str | None:
        """Another server leads a store with this identity. Returns what was lost, if anything."""
        cluster = cluster_in(values)
        if not cluster:
            return None
        loss = self._replaced(cluster)
        self._cluster = cluster
        self.last_led = None
        return loss

    def leads(self, found: Mapping[str, bytes], state: StoreView) -> str | None:
        """This server found these values, and has opened `state` on them. Returns what was lost."""
        if not self.emptied(found):
            loss = self._replaced(cluster_in(found))
        elif self.last_led:
            loss = (
                "the store was found empty, and this server put back what it held when it last led: "
                f"{_contents(self.last_led)}; to start afresh, stop every server before emptying the store"
            )
        else:
            loss = (
                "the store was found empty, and no server that knew its contents came back to lead; "
                "pauses, pins and policies written through the API are lost, so set them again"
            )
        self._cluster = cluster_in(state.values)
        self.last_led = state
        return loss

    def _replaced(self, cluster: ClusterIdentity | None) -> str | None:
        """Returns what was lost, if the store has another identity than the one that we remember."""
        if not cluster or not self._cluster:
            return None
        if cluster.ID == self._cluster.ID:
            return None
        held = _contents(self.last_led) if self.last_led else "pauses, pins and policies"
        return f"the store was emptied and begun anew, so set again what it held: {held}"


def _contents(state: StoreView) -> str:
    """Lists what operators had set, for a message."""
    overrides = [f"a pause of {_scope(name)}" for name in state.pauses]
    overrides += [f"a pin of {_scope(name)}" for name in state.pins]
    unnamed = len(overrides) - NAMED_OVERRIDES
    if unnamed > 0:
        overrides[NAMED_OVERRIDES:] = [plural(unnamed, "more override")]
    return ", ".join([*overrides, f"the API's policies of {plural(len(state.policies), 'group')}"])


def _scope(name: Name) -> str:
    key = key_of(name)
    if not key.job:
        return key.scope_in_words
    return quoted("/".join(part for part in name if part))
