"""Takes a safeguard out of a server, to show that the harness notices."""

import asyncio
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from sherpa_py.cluster.budget import StatsBudget
from sherpa_py.core.gate import Gate
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.observation import GroupInputs
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.scaling import estimates
from sherpa_py.store.consul_api import ConsulApi
from sherpa_py.store.tables import Edit
from sherpa_py.store.variables_api import VariablesApi
from sherpa_py.store.view import StoreView


def without_fencing() -> None:
    """No lease check or modify index for Nomad, and no conditions on a write to the store."""
    scale = NomadCalls.scale
    transact = ConsulApi.transact
    call = VariablesApi._call

    async def any_index(self: NomadCalls, key: Any, count: int, index: int, *rest: Any) -> str:
        return await scale(self, key, count, 0, *rest)

    async def without_index(
        self: VariablesApi, method: str, route: str, right: str, params: Any, *rest: Any, **more: Any
    ) -> Any:
        kept = {name: value for name, value in params.items() if name != "cas" or route.endswith("/lease")}
        return await call(self, method, route, right, kept, *rest, **more)

    async def unconditional(self: ConsulApi, operations: list[dict[str, Any]]) -> Any:
        if operations[0]["KV"]["Verb"] == "check-session":  # not an election
            operations = [op for op in operations if not op["KV"]["Verb"].startswith("check-")]
        return await transact(self, operations)

    patch.object(Gate, "check_lease", lambda self: None).start()
    patch.object(NomadCalls, "scale", any_index).start()
    patch.object(ConsulApi, "transact", unconditional).start()
    patch.object(VariablesApi, "_call", without_index).start()


def without_intent() -> None:
    write = StoreView.write

    async def all_but_intents(self: StoreView, *edits: Edit) -> None:
        await write(self, *(edit for edit in edits if edit.table is not self.intents))

    patch.object(StoreView, "write", all_but_intents).start()


def without_turns() -> None:
    """The budget for stats calls allows no full reading, and nothing says so."""

    async def never(self: StatsBudget, rank: float, patience: float) -> bool:
        await asyncio.sleep(patience)
        return False

    patch.object(StatsBudget, "turn", never).start()
    patch.object(estimates, "overdue", lambda *_: None).start()


def without_whole_records() -> None:
    """A record leaves out the answers to the queries, which its decision rested on."""
    masks = {GroupInputs: lambda inputs: replace(inputs, answers={})}
    patch.object(GroupLogic, "masks", lambda *_: masks).start()


SABOTAGES = {
    "fencing": without_fencing,
    "intent": without_intent,
    "turns": without_turns,
    "records": without_whole_records,
}
