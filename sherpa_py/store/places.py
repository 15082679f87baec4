"""Where the state can be kept. `chosen_place` picks one, for the server and every command alike."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import platformdirs

from sherpa_py.nomad.client import FastClient
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings, checked_nomad
from sherpa_py.settings.model import Settings, StorageOptions
from sherpa_py.store.backend import ClusterMember, Private, Store
from sherpa_py.store.consul import ConsulLease, ConsulStore
from sherpa_py.store.consul_api import ConsulApi, consul_endpoint
from sherpa_py.store.local import FileStore, MemoryStore, copy_of_file
from sherpa_py.store.schema import CURRENT, SIZES
from sherpa_py.store.variables import VariableStore
from sherpa_py.store.variables_api import VariablesApi
from sherpa_py.store.variables_lease import VariableLease
from sherpa_py.support.endpoint import Endpoint, SettingError, variable
from sherpa_py.support.text import quoted

NOBODY = ClusterMember("reader", "", "")
STORE_CONNECTIONS = 8
NOMAD_ANSWERS_WITHIN = 3
LONGEST_PATH = 80  # of Nomad's 128 characters; the rest is ours


class InConsul(NamedTuple):
    """The state is in Consul's key-value store, under `path`."""

    endpoint: Endpoint
    path: str
    nomad: NomadSettings
    tenancy: Mapping[str, str] = {}  # its namespace and partition, by Consul's names for the parameters
    warnings: tuple[str, ...] = ()

    def api(self, stack: AsyncExitStack) -> ConsulApi:
        api = ConsulApi(self.endpoint, self.tenancy)
        stack.push_async_callback(api.close)
        return api

    def open(self, member: ClusterMember, stack: AsyncExitStack) -> tuple[ConsulLease, Store]:
        api = self.api(stack)
        nomad = FastClient(self.nomad)
        stack.callback(nomad.close)

        async def reaches_nomad() -> bool:
            try:
                async with asyncio.timeout(NOMAD_ANSWERS_WITHIN):
                    reply = await nomad.get("status/leader")
            except (NomadError, TimeoutError):
                return False
            return reply.status < 500

        lease = ConsulLease(api, self.path, member, reaches_nomad)
        return lease, ConsulStore(api, self.path, lease)


class InNomad(NamedTuple):
    """The state is in Nomad's variables, under `path`."""

    nomad: NomadSettings
    namespace: str
    path: str
    warnings: tuple[str, ...] = ()

    def api(self, stack: AsyncExitStack, connections: int = 1) -> VariablesApi:
        api = VariablesApi(self.nomad, self.namespace, self.path, connections)
        stack.push_async_callback(api.close)
        return api

    def open(self, member: ClusterMember, stack: AsyncExitStack) -> tuple[VariableLease, Store]:
        # The lease has a connection of its own, so that it never waits behind a read.
        lease = VariableLease(self.api(stack), member)
        return lease, VariableStore(self.api(stack, STORE_CONNECTIONS), self.nomad.home, lease.leads)


class InFile(NamedTuple):
    """The state is in a SQLite file, which one server has to itself."""

    path: Path
    warnings: tuple[str, ...] = ()

    def open(self, member: ClusterMember, stack: AsyncExitStack) -> tuple[Private, Store]:
        store = FileStore(self.path)
        stack.callback(store.close)
        return Private(member), store


Place = InConsul | InNomad | InFile


async def copy_of(place: Place, everything: bool = False) -> dict[str, bytes]:
    """Reads what is stored, without taking the lease.

    Past events, sizes and history can be large, so a shared store gives them only with `everything`.
    """
    if isinstance(place, InFile):
        return await copy_of_file(place.path)
    async with AsyncExitStack() as stack:
        _, store = place.open(NOBODY, stack)
        values = await store.read_each(CURRENT)
        if everything:
            async for page in store.pages([""]):
                values |= {key: value for key, value in page.items() if not key.startswith(CURRENT)}
        return values


class DryRunStore(MemoryStore):
    """A copy of a store in memory. A shared store's sizes are fetched only when they are asked for."""

    def __init__(self, place: Place) -> None:
        super().__init__(partial(copy_of, place))
        self._place = place

    async def pages(self, prefixes: Sequence[str]) -> AsyncIterator[dict[str, bytes]]:
        if prefixes == SIZES and not isinstance(self._place, InFile):
            async with AsyncExitStack() as stack:
                _, store = self._place.open(NOBODY, stack)
                async for page in store.pages(prefixes):
                    yield page
        async for page in super().pages(prefixes):
            yield page


def chosen_place(settings: Settings) -> Place:
    """The place that the settings name. Raises SettingError."""
    storage = settings.storage
    if storage.in_consul and storage.in_nomad:
        raise SettingError("--storage-consul-enabled and --storage-nomad-enabled are both set; choose one")
    if storage.in_consul:
        return _in_consul(settings)
    if storage.in_nomad:
        return _in_nomad(storage, checked_nomad(settings.nomad))
    if storage.file:
        return InFile(Path(storage.file))
    # systemd joins several state directories with colons.
    from_systemd = settings.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    return InFile(Path(from_systemd or platformdirs.user_state_dir("sherpa"), "sherpa.db"))


def _in_consul(settings: Settings) -> InConsul:
    storage = settings.storage
    tenancy = {}
    warnings = []
    for word, parameter, ours in (
        ("namespace", "ns", storage.consul_namespace),
        ("partition", "partition", storage.consul_partition),
    ):
        theirs = variable(settings.environ, f"CONSUL_{word.upper()}")
        if ours.value:
            tenancy[parameter] = ours.value
        elif theirs.value:
            warnings.append(
                f"{theirs.name} is ignored, since following it would move an existing store; "
                f"to keep the state in that {word}, set {ours.name}"
            )
    consul = consul_endpoint(settings.environ)
    return InConsul(consul, storage.consul_path, checked_nomad(settings.nomad), tenancy, tuple(warnings))


def _in_nomad(storage: StorageOptions, nomad: NomadSettings) -> InNomad:
    path = storage.nomad_path.value or ""
    if not _is_usable_for_variables(path):
        raise SettingError(
            f"{storage.nomad_path.name} is {quoted(path)}; write up to {LONGEST_PATH} letters, digits, "
            "-, _, ~ and /, outside Nomad's own nomad/, such as sherpa/"
        )
    namespace = storage.nomad_namespace
    if namespace.value and not re.fullmatch(r"[A-Za-z0-9-]+", namespace.value):
        raise SettingError(f"{namespace.name} is {quoted(namespace.value)}; name one namespace")
    return InNomad(nomad, namespace.value or nomad.home, path)


def _is_usable_for_variables(path: str) -> bool:
    is_reserved = path.startswith("nomad/") and not path.startswith("nomad/jobs/")
    if is_reserved or "//" in path:
        return False
    return bool(re.fullmatch(rf"[A-Za-z0-9_~/-]{{1,{LONGEST_PATH}}}", path))
