"""Runs every check of `sherpa doctor`."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from sherpa_py.agent.config import AgentConfig, load_config
from sherpa_py.agent.server import in_its_words, server_flags, variables
from sherpa_py.doctor.cluster import check_nomad
from sherpa_py.doctor.config import check_config, check_lock, check_policy_dir
from sherpa_py.doctor.pools import check_pools
from sherpa_py.doctor.result import WARNING, Result
from sherpa_py.doctor.services import SHARED_FOR, check_sources, other_groups
from sherpa_py.doctor.stores import check_namespace, check_store
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.policy.resolver import Resolver, policy_sources
from sherpa_py.signals.plugins import plugin_sources
from sherpa_py.signals.sources import services
from sherpa_py.store.autoscaler_lock import lock_of
from sherpa_py.store.places import InFile, chosen_place
from sherpa_py.store.tables import Tables
from sherpa_py.support.renewal import cautions
from sherpa_py.targets.pool.names import NamedPools
from sherpa_py.targets.pool.providers.listed import open_providers


def examine(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[Result]:
    config = load_config(flags["config"])
    if bool(config.only_for_an_agent) if flags["agent"] is None else flags["agent"]:
        config = load_config(flags["config"], {"policy.dir": flags["policy_dir"] or ""}, as_agent=True)
        flags, environ = server_flags(config, flags, environ), variables(config, environ)
    with in_its_words(config):
        return asyncio.run(_examine(flags, environ, config))


async def _examine(flags: Mapping[str, Any], environ: Mapping[str, str], config: AgentConfig) -> list[Result]:
    nomad = replace(nomad_settings(environ), by_policies=config.as_agent)
    configured = services(config, flags, environ)
    of_store, values = await check_store(place := chosen_place(flags, environ))
    of_store += await check_lock(lock_of(config, nomad), shared_store=not isinstance(place, InFile))
    stored = Tables(nomad.home)
    stored.load(values)
    of_store += check_namespace(stored, nomad.watches)
    for key, why in stored.unreadable.items():
        of_store.append(Result(WARNING, "Store", f"{key} can't be read: {why}", "Mend or delete that key."))

    sources = policy_sources(stored.policies, flags["policy_engine_api_enabled"], meta=not config.as_agent)
    of_folder, in_blocks = await check_policy_dir(flags, config)
    pace = flags["autoscaler_evaluation_interval"], flags["nomad_stats_rate"]
    resolver = Resolver([*sources, *in_blocks], cross_namespace=flags["policy_allow_cross_namespace"])
    of_nomad, policies = await check_nomad(nomad, resolver, *pace)
    async with AsyncExitStack() as stack:
        providers = open_providers(config, nomad.endpoint, stack)
        pools = Resolver([NamedPools(source, stored.groups) for source in in_blocks])
        of_nomad += await check_pools(nomad, pools, providers)
        others = plugin_sources(config, nomad.endpoint, SHARED_FOR)
        others |= await other_groups(nomad, policies, stack)
        of_sources = await check_sources(configured, policies, others)
    unread = (Result(WARNING, "Settings", caution, "Unset one of the two.") for caution in cautions())
    return [*unread, *check_config(config), *of_folder, *of_nomad, *of_store, *of_sources]
