"""What is asked of Nomad only for the sake of nodes: the rest of the cluster's lists, and writes to nodes.

These calls have connections of their own, so that no task group waits behind them.
"""

import dataclasses
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from sherpa_py.model.keys import JobKey
from sherpa_py.nomad import wire
from sherpa_py.nomad.calls import Pause
from sherpa_py.nomad.model import NomadError, Placement, WorkSeen
from sherpa_py.nomad.node_wire import DRAIN_MARK
from sherpa_py.nomad.settings import ALL_NAMESPACES, NomadSettings
from sherpa_py.nomad.visibility import VisibilityCalls

Guard = Callable[[], None]

CONNECTIONS = 2
RIGHTS = "a pool needs the rights in config/nomad-acl-pools.hcl"
_NOT_ENDED = [f'ClientStatus != "{status}"' for status in wire.ENDED]


class NodeCalls(VisibilityCalls):
    """The watched namespaces are listed by name, since a list of all leaves out in silence what the token
    may not read. So the lists here are of the other namespaces."""

    def __init__(self, settings: NomadSettings) -> None:
        super().__init__(dataclasses.replace(settings, namespaces=(ALL_NAMESPACES,)), CONNECTIONS)
        self._watches_all = ALL_NAMESPACES in settings.namespaces
        self._unwatched = [f'Namespace != "{namespace}"' for namespace in settings.namespaces]

    async def other_work(self) -> list[WorkSeen]:
        """Of the jobs whose work `jobs_and_work` leaves out."""
        if self.settings.by_policies:
            params = {}
        elif self._watches_all:
            return []
        else:
            params = {"filter": " and ".join(self._unwatched)}
        return await self._pages("jobs", list[wire.JobStub], wire.JobStub.work_seen, params)

    async def other_allocations(self, pause: Pause = None) -> list[Placement]:
        """Those of the namespaces that are not watched, which have not ended."""
        if self._watches_all:
            return []
        params = {"task_states": "false", "filter": " and ".join([*self._unwatched, *_NOT_ENDED])}
        return await self._allocations(params, pause, on_nodes=True)

    def forget_allocations(self) -> None:
        """Frees what is kept from one listing to the next."""
        self._placements = {}

    async def blocked_jobs(self) -> list[JobKey]:
        """The jobs for which Nomad waits for room."""
        params = {"status": "blocked"}
        return await self._pages(
            "evaluations", list[wire.EvaluationBody], lambda blocked: blocked.job, params
        )

    async def close_node(self, node: str, guard: Guard) -> None:
        await self._write(node, "eligibility", {"Eligibility": "ineligible"}, guard)

    async def drain(self, node: str, mark: str, deadline: float, system_jobs: bool, guard: Guard) -> None:
        spec = {"Deadline": int(deadline * 1e9), "IgnoreSystemJobs": not system_jobs}
        meta = {"drained_by": "sherpa", DRAIN_MARK: mark}
        await self._write(node, "drain", {"DrainSpec": spec, "Meta": meta}, guard)

    async def end_drain(self, node: str, reopen: bool, guard: Guard) -> None:
        """Reopens a node that is not draining too."""
        await self._write(node, "drain", {"DrainSpec": None, "MarkEligible": reopen}, guard)

    async def purge(self, node: str, guard: Guard) -> None:
        await self._write(node, "purge", {}, guard)

    async def may_write_nodes(self) -> bool:
        """Asks for an eligibility that doesn't exist. Nomad checks the token first, then rejects that."""
        try:
            await self._write("00000000-0000-0000-0000-000000000000", "eligibility", {"Eligibility": "?"})
        except NomadError as error:
            if error.status is None:
                raise
            return error.status != 403
        return True

    async def _write(self, node: str, route: str, body: dict[str, Any], guard: Guard = lambda: None) -> None:
        try:
            await self._call(route, f"node/{quote(node, safe='')}/{route}", dict[str, Any], None, body, guard)
        except NomadError as error:
            raise explained(error) from None


def explained(error: NomadError) -> NomadError:
    """The same error, or for a refusal one that names the rights that pools need."""
    return NomadError(f"Nomad answered 403; {RIGHTS}", 403) if error.status == 403 else error
