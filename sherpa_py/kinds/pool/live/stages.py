"""Carries out in Nomad the stages of a pool's removals, once they have been stored.

No evaluation waits for a stage to end. Whatever is left to undo or purge is tried again at every evaluation,
even once the policy has gone.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from math import inf

from sherpa_py.core.gate import Gate
from sherpa_py.core.target import Guard
from sherpa_py.kinds.pool.decide.removal import has_something_to_undo
from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.kinds.pool.decide.stored import NodeRemoval, Stage
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.nodes import Node
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.store.backend import NotLeaderError
from sherpa_py.support.tasks import monotonic
from sherpa_py.support.text import quoted

NodeWrite = Callable[[Guard], Awaitable[None]]


class Stages:
    """One pool's writes to its nodes."""

    def __init__(self, key: TargetKey, nomad: NodeCalls, gate: Gate) -> None:
        self.undo_failure: str | None = None  # of the last tidying up
        self.wrote_at = -inf  # a reading of the cluster from before this may not show our writes
        self._key = key
        self._nomad = nomad
        self._gate = gate

    async def begin(self, node_id: str, removal: NodeRemoval, pool: PoolSettings) -> str:
        """Closes or drains the node. Returns Nomad's error, if there is one."""
        if removal.stage is Stage.CLOSE:
            return await self._write(partial(self._nomad.close_node, node_id))
        drain = partial(self._nomad.drain, node_id, removal.mark, pool.drain_deadline, pool.drain_system_jobs)
        return await self._write(drain)

    async def tidy_up(self, leaving: Mapping[str, NodeRemoval], nodes: Mapping[str, Node]) -> None:
        """Puts back the nodes whose removal was called off, and purges those that have gone."""
        self.undo_failure = None
        for node_id, removal in leaving.items():
            node = nodes.get(node_id)
            if not node:
                continue
            is_to_be_purged = removal.stage is Stage.GONE and removal.purge
            if removal.stage is Stage.UNDO and has_something_to_undo(removal, node):
                await self._mend(removal, "put back", partial(self._nomad.end_drain, node_id, removal.reopen))
            elif is_to_be_purged and node.status == "down":
                await self._mend(removal, "purge", partial(self._nomad.purge, node_id))

    async def _mend(self, removal: NodeRemoval, verb: str, call: NodeWrite) -> None:
        if error := await self._write(call, despite_pause=True):
            self.undo_failure = f"can't {verb} the node {quoted(removal.name)}: {error}"

    async def _write(self, call: NodeWrite, despite_pause: bool = False) -> str:
        """Returns Nomad's error. What the gate forbids is left for the next decision to find undone."""

        def guard() -> None:
            if not self._gate.allows_without_intent(self._key, despite_pause):
                raise NotLeaderError

        try:
            await call(guard)
        except NotLeaderError:
            return ""
        except NomadError as error:
            return str(error)
        finally:
            self.wrote_at = monotonic()
        return ""
