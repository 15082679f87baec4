"""Where the state can be kept. `chosen_place` picks one, for the server and every command alike."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import platformdirs

from sherpa_py.nomad.settings import NomadSettings, nomad_settings
from sherpa_py.store.backend import Member, Private, Store
from sherpa_py.store.consul import ConsulLease, ConsulStore
from sherpa_py.store.consul_api import ConsulApi, consul_endpoint
from sherpa_py.store.local import FileStore, copy_of_file
from sherpa_py.store.records import CURRENT
from sherpa_py.store.variables import VariableStore
from sherpa_py.store.variables_api import VariablesApi
from sherpa_py.store.variables_lease import VariableLease
from sherpa_py.support.endpoint import Endpoint, SettingError, flag_setting, variable
from sherpa_py.support.pool import Pool
from sherpa_py.support.text import quoted

NOBODY = Member("reader", "", "")
STORE_CONNECTIONS = 8
NOMAD_ANSWERS_WITHIN = 3
LONGEST_PATH = 80  # of Nomad's 128 characters; the rest is ours


class InConsul(NamedTuple):
    endpoint: Endpoint
    path: str
    nomad: NomadSettings
    tenancy: Mapping[str, str] = {}  # its namespace and partition, by Consul's names for the parameters
    warnings: tuple[str, ...] = ()

    def api(self, stack: AsyncExitStack) -> ConsulApi:
        api = ConsulApi(self.endpoint, self.tenancy)
        stack.push_async_callback(api.close)
        return api

    def open(self, member: Member, stack: AsyncExitStack) -> tuple[ConsulLease, Store]:
        api, pool, region = self.api(stack), Pool(self.nomad.endpoint), self.nomad.region
        stack.callback(pool.close)
        target = f"{urlsplit(self.nomad.endpoint.url).path}/v1/status/leader"
        target += f"?{urlencode({'region': region})}" if region else ""

        async def reaches_nomad() -> bool:
            try:
                async with asyncio.timeout(NOMAD_ANSWERS_WITHIN):
                    return (await pool.get(target))[0] < 500
            except OSError:
                return False

        lease = ConsulLease(api, self.path, member, reaches_nomad)
        return lease, ConsulStore(api, self.path, lease)


class InNomad(NamedTuple):
    nomad: NomadSettings
    namespace: str
    path: str
    warnings: tuple[str, ...] = ()

    def api(self, stack: AsyncExitStack, connections: int = 1) -> VariablesApi:
        api = VariablesApi(self.nomad, self.namespace, self.path, connections)
        stack.push_async_callback(api.close)
        return api

    def open(self, member: Member, stack: AsyncExitStack) -> tuple[VariableLease, Store]:
        # The lease has a connection of its own, so that it never waits behind a read.
        lease = VariableLease(self.api(stack), member)
        return lease, VariableStore(self.api(stack, STORE_CONNECTIONS), self.nomad.home, lease.leads)


class InFile(NamedTuple):
    path: Path
    warnings: tuple[str, ...] = ()

    def open(self, member: Member, stack: AsyncExitStack) -> tuple[Private, Store]:
        store = FileStore(self.path)
        stack.callback(store.close)
        return Private(member), store


Place = InConsul | InNomad | InFile


async def copy_of(place: Place, everything: bool = False) -> dict[str, bytes]:
    """It takes no lease. Past events can be very many, so a shared store gives them only if asked."""
    if isinstance(place, InFile):
        return await copy_of_file(place.path)
    async with AsyncExitStack() as stack:
        _, store = place.open(NOBODY, stack)
        values = await store.read_each(CURRENT)
        if everything:
            async for page in store.pages([""]):
                values |= {key: value for key, value in page.items() if not key.startswith(CURRENT)}
        return values


def chosen_place(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Place:
    if flags["storage_consul_enabled"] and flags["storage_nomad_enabled"]:
        raise SettingError("--storage-consul-enabled and --storage-nomad-enabled are both set; choose one")
    if flags["storage_consul_enabled"]:
        return _in_consul(flags, environ)
    if flags["storage_nomad_enabled"]:
        return _in_nomad(flags, nomad_settings(environ))
    # systemd joins several state directories with colons.
    folder = environ.get("STATE_DIRECTORY", "").partition(":")[0] or platformdirs.user_state_dir("sherpa")
    return InFile(Path(flags["storage_path"] or Path(folder, "sherpa.db")))


def _in_consul(flags: Mapping[str, Any], environ: Mapping[str, str]) -> InConsul:
    tenancy, warnings = {}, []
    for word, parameter in (("namespace", "ns"), ("partition", "partition")):
        ours = flag_setting(flags, f"storage-consul-{word}")
        theirs = variable(environ, f"CONSUL_{word.upper()}")
        if ours.value:
            tenancy[parameter] = ours.value
        elif theirs.value:
            warnings.append(
                f"{theirs.name} is ignored, since following it would move an existing store; "
                f"to keep the state in that {word}, set {ours.name}"
            )
    path = flags["storage_consul_path"]
    return InConsul(consul_endpoint(environ), path, nomad_settings(environ), tenancy, tuple(warnings))


def _in_nomad(flags: Mapping[str, Any], nomad: NomadSettings) -> InNomad:
    path = flag_setting(flags, "storage-nomad-path")
    namespace = flag_setting(flags, "storage-nomad-namespace")
    root = path.value or ""
    reserved = root.startswith("nomad/") and not root.startswith("nomad/jobs/")
    if reserved or not re.fullmatch(rf"[A-Za-z0-9_~/-]{{1,{LONGEST_PATH}}}", root) or "//" in root:
        raise SettingError(
            f"{path.name} is {quoted(root)}; write up to {LONGEST_PATH} letters, digits, -, _, ~ and /, "
            "outside Nomad's own nomad/, such as sherpa/"
        )
    if namespace.value and not re.fullmatch(r"[A-Za-z0-9-]+", namespace.value):
        raise SettingError(f"{namespace.name} is {quoted(namespace.value)}; name one namespace")
    return InNomad(nomad, namespace.value or nomad.home, root)
