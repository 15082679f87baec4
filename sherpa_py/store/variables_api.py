"""The few calls that we make to Nomad's variables."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from sherpa_py.nomad.client import AsyncClient
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.store.backend import StoreError

T = TypeVar("T")
CALL_TIMEOUT = 3
PAGE = 2000


class Variable(msgspec.Struct, frozen=True):
    Items: dict[str, str] = {}
    ModifyIndex: int = 0  # 0: it does not exist


class _Stub(msgspec.Struct):
    Path: str
    ModifyIndex: int


class VariableChangedError(StoreError):
    """The variable is not at the index that was named, and nothing was written."""


class VariablesApi:
    """Reads and writes the variables under `root`, in one namespace. Paths are relative to that root."""

    def __init__(self, nomad: NomadSettings, namespace: str, root: str, connections: int) -> None:
        self.connections = connections
        self._endpoint = nomad.endpoint
        self._namespace = namespace
        self._root = root
        self._client = AsyncClient(nomad, connections)

    async def close(self) -> None:
        await self._client.close()

    def lacks(self, right: str) -> StoreError:
        return StoreError(
            f'Nomad\'s token lacks the right "{right}" on the variables {self._root}*; in the namespace '
            f'"{self._namespace}" it needs variables {{ path "{self._root}*" {{ capabilities = '
            '["write", "read", "list", "destroy"] } }'
        )

    async def get(self, path: str, after: int = 0, wait: float = 0) -> Variable:
        """Reads a variable. With `after`, it first waits up to `wait` seconds for it to pass that index."""
        params = {"index": after, "wait": f"{wait:.3f}s"} if after else {}
        status, body, _ = await self._call("GET", f"var/{self._root}{path}", "read", params, wait=wait)
        return Variable() if status == 404 else self._as(Variable, body)

    async def indexes(self, prefix: str) -> dict[str, int]:
        """Returns each variable's index, by path. Nomad silently leaves out what the token may not list."""
        found = {}
        token = ""
        while True:
            params = {"prefix": self._root + prefix, "per_page": PAGE, "next_token": token}
            _, body, token = await self._call("GET", "vars", "list", params, wait=CALL_TIMEOUT)
            for stub in self._as(list[_Stub], body):
                found[stub.Path.removeprefix(self._root)] = stub.ModifyIndex
            if not token:
                return found

    async def put(self, path: str, items: Mapping[str, str], index: int) -> Variable:
        """Writes a variable, if it is still at `index`. With no items it is deleted."""
        route = f"var/{self._root}{path}"
        cas = {"cas": index}
        if not items:
            await self._call("DELETE", route, "destroy", cas)
            return Variable()
        _, body, _ = await self._call("PUT", route, "write", cas, msgspec.json.encode({"Items": items}))
        return self._as(Variable, body)

    def _as(self, shape: type[T], body: bytes) -> T:
        try:
            return msgspec.json.decode(body, type=shape)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise StoreError(f"the reply from {self._endpoint.shown} is not Nomad's") from None

    async def _call(
        self,
        method: str,
        route: str,
        right: str,
        params: Mapping[str, Any],
        data: bytes | None = None,
        wait: float = 0,
    ) -> tuple[int, bytes, str]:
        """Returns the reply's status, its body and its next page's token. `right` is what the call needs."""
        query = {"namespace": self._namespace, **params}
        try:
            reply = await self._client.call(method, route, CALL_TIMEOUT + wait, query, data=data)
        except NomadError as error:
            raise StoreError(f"Nomad: {error}") from None
        status = reply.status
        # Any other 404, such as a proxy's, says nothing about the variable.
        does_not_exist = status == 404 and reply.body.strip() == b"variable not found"
        if status in (200, 204) or does_not_exist:
            return status, reply.body, reply.next_page
        if status == 409:
            raise VariableChangedError(
                f"the variable {route.removeprefix('var/')} was changed by someone else"
            )
        if status == 403:
            raise self.lacks(right)
        raise StoreError(str(self._client.refusal(reply)))
