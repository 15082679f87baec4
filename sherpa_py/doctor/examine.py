"""Runs every check of `sherpa doctor`."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from sherpa_py.doctor.cluster import check_nomad
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result
from sherpa_py.doctor.services import check_consul, check_prometheus
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy.resolver import Resolver, policy_sources
from sherpa_py.signals.prometheus import prometheus_endpoint
from sherpa_py.store.backend import StoreError
from sherpa_py.store.consul_api import ConsulApi, consul_endpoint
from sherpa_py.store.local import copy_of_file, default_path
from sherpa_py.store.tables import Tables


def examine(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[Result]:
    return asyncio.run(_examine(flags, environ))


async def _examine(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[Result]:
    nomad, prometheus = nomad_settings(environ), prometheus_endpoint(flags, environ)
    values: dict[str, bytes] = {}
    if flags["storage_consul_enabled"]:
        with closing(ConsulApi(consul_endpoint(environ))) as consul:
            of_store, values = await check_consul(consul, flags["storage_consul_path"])
    else:
        path = Path(flags["storage_path"] or default_path(environ))
        try:
            values = await copy_of_file(path)
            of_store = [Result(OK, "State file", f"{path} can be read")] if values else []
        except StoreError as error:
            of_store = [
                Result(FAULT, "State file", str(error), "Run as the server's user, or set --storage-path.")
            ]
    stored = Tables(nomad.home)
    stored.load(values)
    for key, why in stored.unreadable.items():
        of_store.append(Result(WARNING, "Store", f"{key} can't be read: {why}", "Mend or delete that key."))

    sources = policy_sources(stored.policies, flags["policy_engine_api_enabled"], meta=True)
    of_nomad, policies = await check_nomad(nomad, Resolver(sources))
    return [*of_nomad, *of_store, *await check_prometheus(prometheus, policies)]
