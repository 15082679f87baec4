"""Runs every check of `sherpa doctor`."""

import asyncio
from collections.abc import Mapping
from typing import Any

from sherpa_py.doctor.cluster import check_nomad
from sherpa_py.doctor.result import WARNING, Result
from sherpa_py.doctor.services import check_prometheus, check_store
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy.resolver import Resolver, policy_sources
from sherpa_py.signals.prometheus import prometheus_endpoint
from sherpa_py.store.places import chosen_place
from sherpa_py.store.tables import Tables
from sherpa_py.support.renewal import cautions


def examine(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[Result]:
    return asyncio.run(_examine(flags, environ))


async def _examine(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[Result]:
    nomad, prometheus = nomad_settings(environ), prometheus_endpoint(flags, environ)
    of_store, values = await check_store(chosen_place(flags, environ))
    stored = Tables(nomad.home)
    stored.load(values)
    for key, why in stored.unreadable.items():
        of_store.append(Result(WARNING, "Store", f"{key} can't be read: {why}", "Mend or delete that key."))

    sources = policy_sources(stored.policies, flags["policy_engine_api_enabled"], meta=True)
    of_nomad, policies = await check_nomad(nomad, Resolver(sources))
    unread = (Result(WARNING, "Settings", caution, "Unset one of the two.") for caution in cautions())
    return [*unread, *of_nomad, *of_store, *await check_prometheus(prometheus, policies)]
