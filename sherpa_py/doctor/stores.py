"""Checks of the place where the state is kept."""

import contextlib
from collections.abc import Callable

from sherpa_py.doctor.result import FAULT, OK, WARNING, Result, permission
from sherpa_py.store.backend import HalfImportedError, StoreError
from sherpa_py.store.consul_api import ConsulApi
from sherpa_py.store.places import InConsul, InFile, InNomad, Place, copy_of
from sherpa_py.store.schema import IMPORTING_KEY
from sherpa_py.store.tables import Tables
from sherpa_py.store.variables_api import VariableChangedError, VariablesApi
from sherpa_py.store.variables_lease import FREE, LEASE
from sherpa_py.support.text import sentence

_Found = tuple[list[Result], dict[str, bytes]]  # the results, and what the store holds
NO_SUCH_INDEX = 2**62


async def check_store(place: Place) -> _Found:
    """Checks that the store can be reached and used, and reads what it holds."""
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(place, InConsul):
            results, values = await _check_consul(place.api(stack), place)
        elif isinstance(place, InNomad):
            results, values = await _check_variables(place.api(stack), place)
        else:
            results, values = await _check_file(place)
    results += (Result(WARNING, "Store", *_finding_and_fix(warning)) for warning in place.warnings)
    if IMPORTING_KEY in values:
        results.append(Result(FAULT, "Store", *_finding_and_fix(str(HalfImportedError()))))
    return results, values


def check_stored_values(stored: Tables, watches: Callable[[str], bool]) -> list[Result]:
    """Warns of stored values that belong to a namespace that is not watched, or that can't be read."""
    results = []
    if stranded := stored.stranded(watches):
        results.append(Result(WARNING, "Store", *_finding_and_fix(stranded)))
    for key, why in stored.unreadable.items():
        results.append(Result(WARNING, "Store", f"{key} can't be read: {why}", "Mend or delete that key."))
    return results


def _finding_and_fix(message: str) -> tuple[str, str]:
    """Splits an error's message, in which the fix follows a semicolon."""
    finding, _, fix = message.partition("; ")
    return finding, sentence(fix)


async def _check_file(place: InFile) -> _Found:
    try:
        values = await copy_of(place)
    except StoreError as error:
        fix = "Run as the server's user, or set --storage-path."
        return [Result(FAULT, "State file", str(error), fix)], {}
    if not values:
        return [], {}
    return [Result(OK, "State file", f"{place.path} can be read")], values


async def _check_variables(api: VariablesApi, place: InNomad) -> _Found:
    try:
        values = await copy_of(place)
        # Nomad checks the token, and then refuses these for their index.
        for items in (FREE, {}):
            with contextlib.suppress(VariableChangedError):
                await api.put(LEASE, items, NO_SUCH_INDEX)
    except StoreError as error:
        return [Result(FAULT, "Nomad variables", str(error), "Check NOMAD_ADDR and the token's policy.")], {}
    finding = f"the token may use {place.path} in the namespace {place.namespace}"
    return [Result(OK, "Nomad variables", finding)], values


async def _check_consul(consul: ConsulApi, place: InConsul) -> _Found:
    path = place.path
    try:
        leader = await consul.get("/v1/status/leader")
    except StoreError as error:
        return [Result(FAULT, "Consul", str(error), "Check CONSUL_HTTP_ADDR and the TLS variables.")], {}
    if not leader:
        return [Result(FAULT, "Consul", "it has no leader", "Bring its servers back to a quorum.")], {}
    version = "its version is not shown to this token"
    with contextlib.suppress(StoreError):
        agent = await consul.get("/v1/agent/self")
        version = f"version {agent['Config']['Version']}"
    results = [Result(OK, "Consul", f"{consul.endpoint.shown} answers; {version}")]
    try:
        for what, rule, allowed in (
            (f"write under {path}", f'key_prefix "{path}"', await consul.may_write(f"{path}cluster/lock")),
            ("create sessions", 'session_prefix ""', await consul.may_create_sessions()),
        ):
            fix = f'Give CONSUL_HTTP_TOKEN the rule {rule} {{ policy = "write" }}.'
            results.append(permission("Consul ACL", what, allowed, fix))
        return results, await copy_of(place)
    except StoreError as error:
        return [*results, Result(FAULT, "Consul ACL", str(error), "Check CONSUL_HTTP_TOKEN.")], {}
