"""Consul's variables and the few calls that we make. The only module that imports py-consul."""

import base64
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import requests
from consul.std import HTTPClient

from sherpa_py.store.backend import StoreError
from sherpa_py.support.endpoint import Endpoint, address, basic_auth, flag, hashicorp_tls, secret, variable
from sherpa_py.support.sessions import Client, blocking_session
from sherpa_py.support.tasks import in_thread

T = TypeVar("T")
CALL_TIMEOUT = 3
LIST_TIMEOUT = 60
SESSION_TTL = 20
WATCH_FOR = 15  # so that a watch whose connection died in silence ends sooner than a dead leader's session
_TENANCY_FIELDS = {"ns": "Namespace", "partition": "Partition"}  # from a query's names to an operation's


def consul_endpoint(environ: Mapping[str, str]) -> Endpoint:
    get = partial(variable, environ)
    url, headers = address(get("CONSUL_HTTP_ADDR"), "127.0.0.1:8500")
    if flag(get("CONSUL_HTTP_SSL"), False):
        url = url.replace("http://", "https://", 1)
    headers |= basic_auth(get("CONSUL_HTTP_AUTH").value)
    if token := secret(get("CONSUL_HTTP_TOKEN"), get("CONSUL_HTTP_TOKEN_FILE")):
        headers["X-Consul-Token"] = token
    tls = hashicorp_tls(url, environ, "CONSUL", verify=flag(get("CONSUL_HTTP_SSL_VERIFY"), True))
    server_name = get("CONSUL_TLS_SERVER_NAME").value if tls else None
    return Endpoint(url, headers, tls, server_name)


class RolledBackError(StoreError):
    """Consul refused a transaction, and applied none of it."""


class Entry(NamedTuple):
    value: bytes
    session: str  # that has locked the key, or empty
    modified: int  # its modify index


class _Item(msgspec.Struct):
    Key: str
    ModifyIndex: int
    Value: bytes | None = None
    Session: str | None = None


class _Result(msgspec.Struct):
    KV: _Item


class _Results(msgspec.Struct):
    Results: list[_Result] | None


class _Session(msgspec.Struct):
    ID: str


def operation(verb: str, key: str, value: bytes | None = None, **fields: Any) -> dict[str, Any]:
    """Builds one step of a transaction."""
    encoded = {} if value is None else {"Value": base64.b64encode(value).decode()}
    return {"KV": {"Verb": verb, "Key": key, **encoded, **fields}}


class ConsulApi:
    """The calls to Consul, which are built on py-consul's HTTP client alone.

    Its `Consul` class misreads the TLS variables and sends no token with transactions, so the token
    travels in the session's headers instead. The lease's calls, which never stop, go through aiohttp, which
    needs no thread for them.
    """

    def __init__(self, endpoint: Endpoint, tenancy: Mapping[str, str]) -> None:
        self.endpoint = endpoint
        self._tenancy = tenancy
        self._lease_client = Client(endpoint, 8, lambda cause: StoreError(f"Consul: {cause}"))
        session = blocking_session(endpoint, 8)
        scheme = urlsplit(endpoint.url).scheme
        self._http = HTTPClient(scheme=scheme, connections_timeout=CALL_TIMEOUT)
        self._slow_http = HTTPClient(scheme=scheme, connections_timeout=LIST_TIMEOUT)
        for client in (self._http, self._slow_http):
            client.base_uri = endpoint.url
            client.session = session

    async def close(self) -> None:
        self._http.session.close()
        await self._lease_client.close()

    async def tree(self, path: str, prefix: str) -> dict[str, bytes]:
        params = [("recurse", ""), ("consistent", "")]
        found, _ = await self._call(self._http.get, f"/v1/kv/{path}{prefix}", params)
        return _under(path, self._as(list[_Item], found or []))

    async def trees(self, path: str, prefixes: Sequence[str]) -> dict[str, bytes]:
        reads = self._encoded([operation("get-tree", path + prefix) for prefix in prefixes])
        reply, _ = await self._call(self._http.put, "/v1/txn", [("consistent", "")], data=reads)
        return _under(path, [result.KV for result in self._as(_Results, reply).Results or ()])

    async def keys(self, prefix: str) -> list[str]:
        found, _ = await self._call(
            self._slow_http.get, f"/v1/kv/{prefix}", [("keys", ""), ("consistent", "")]
        )
        return self._as(list[str], found or [])

    async def watch(self, key: str, index: int = 0, wait: float = WATCH_FOR) -> tuple[Entry | None, int]:
        """Returns the key and its index. Given an index, it first waits for a change, for up to `wait`."""
        params = {"index": str(index), "wait": f"{wait:.3f}s"} if index else {}
        longest_wait = wait * 1.1 if index else 0  # Consul adds up to a sixteenth.
        found, index = await self._call_without_thread("GET", f"/v1/kv/{key}", params, wait=longest_wait)
        items = self._as(list[_Item], found or [])
        next_index = max(index, 1)  # With 0, the next call would not wait.
        if not items:
            return None, next_index
        item = items[0]
        return Entry(item.Value or b"", item.Session or "", item.ModifyIndex), next_index

    async def relock(self, key: str, value: bytes, session: str, flags: int) -> bool:
        """Rewrites the key, unless another session holds it or ours has ended."""
        try:
            reply, _ = await self._call_without_thread(
                "PUT", f"/v1/kv/{key}", {"acquire": session, "flags": str(flags)}, value
            )
        except StoreError as error:
            if "invalid session" in str(error):
                return False
            raise
        return self._as(bool, reply)

    def _encoded(self, operations: list[dict[str, Any]]) -> str:
        """A transaction takes its namespace and partition from each operation."""
        tenancy = {_TENANCY_FIELDS[name]: value for name, value in self._tenancy.items()}
        return json.dumps([{"KV": each["KV"] | tenancy} for each in operations])

    async def transact(self, operations: list[dict[str, Any]]) -> dict[str, int]:
        """Returns the modify index of each key that it wrote or checked."""
        reply, _ = await self._call(self._http.put, "/v1/txn", data=self._encoded(operations))
        return {result.KV.Key: result.KV.ModifyIndex for result in self._as(_Results, reply).Results or ()}

    async def create_session(self) -> str:
        # No node checks: the TTL alone ends the session, so that the lease can be counted from it.
        body = {"Name": "Sherpa Lock", "TTL": f"{SESSION_TTL}s", "LockDelay": "1ms", "Checks": []}
        reply, _ = await self._call(self._http.put, "/v1/session/create", data=json.dumps(body))
        return self._as(_Session, reply).ID

    async def renew_session(self, session: str) -> bool:
        """Returns False if the session has ended."""
        renewed, _ = await self._call_without_thread("PUT", f"/v1/session/renew/{session}", {})
        return bool(renewed)

    async def destroy_session(self, session: str) -> None:
        await self._call(self._http.put, f"/v1/session/destroy/{session}")

    async def may_write(self, key: str) -> bool:
        """Consul checks the token, and then rolls this back: a key can't both exist and not."""
        impossible = [operation("check-not-exists", key), operation("get", key), operation("set", key, b"")]
        return await _permitted(self.transact(impossible))

    async def may_create_sessions(self) -> bool:
        """Consul checks the token, and then rejects a TTL this short."""
        return await _permitted(self._call(self._http.put, "/v1/session/create", data='{"TTL": "1ns"}'))

    async def get(self, path: str) -> Any:
        reply, _ = await self._call(self._http.get, path)
        return reply

    def _as(self, shape: type[T], reply: object) -> T:
        try:
            return msgspec.convert(reply, shape)
        except msgspec.ValidationError:
            raise StoreError(f"the reply from {self.endpoint.shown} is not Consul's") from None

    async def _call(
        self, method: Callable[..., Any], path: str, params: Sequence[tuple[str, str]] = (), **more: Any
    ) -> tuple[Any, int]:
        query = [*params, *self._tenancy.items()]
        try:
            response = await in_thread(lambda: method(lambda reply: reply, path, query, **more))
        except (requests.RequestException, OSError) as error:
            raise StoreError(f"Consul: {self.endpoint.unreachable(error)}") from None
        return self._read(response.code, response.headers, response.body)

    async def _call_without_thread(
        self, method: str, path: str, params: dict[str, str], data: bytes | None = None, wait: float = 0
    ) -> tuple[Any, int]:
        status, headers, body = await self._lease_client.call(
            method, quote(path), CALL_TIMEOUT + wait, params={**params, **self._tenancy}, data=data
        )
        return self._read(status, headers, body.decode(errors="replace"))

    def _read(self, status: int, headers: Mapping[str, str], body: str) -> tuple[Any, int]:
        """Returns the reply's JSON, which is None for what does not exist, and its index."""
        if status not in (200, 404):
            hint = "; check CONSUL_HTTP_TOKEN's rights" if "ermission denied" in body else ""
            message = f"Consul answered {status}: {self.endpoint.scrub(body)}{hint}"
            if status == 409:
                raise RolledBackError(message)
            raise StoreError(message)
        try:
            reply = json.loads(body) if status == 200 else None
            return reply, int(headers.get("X-Consul-Index", 0))
        except (ValueError, RecursionError):
            raise StoreError(f"the reply from {self.endpoint.shown} is not Consul's") from None


def _under(path: str, items: list[_Item]) -> dict[str, bytes]:
    return {item.Key.removeprefix(path): item.Value or b"" for item in items}


async def _permitted(doomed_call: Awaitable[object]) -> bool:
    """Whether a call that was made to fail got past the check of the token."""
    try:
        await doomed_call
    except StoreError as error:
        if is_denial(error):
            return False
        failed_as_planned = isinstance(error, RolledBackError) or "TTL" in str(error)
        if not failed_as_planned:
            raise
    return True


def is_denial(error: StoreError) -> bool:
    return "permission denied" in str(error).lower()
