"""Runs every check of `sherpa doctor`."""

import time
from collections.abc import Mapping
from contextlib import AsyncExitStack

from sherpa_py.compat.nomad_autoscaler.lock import lock_of
from sherpa_py.doctor.cluster import CHECK_THE_WAY, check_nomad
from sherpa_py.doctor.config import check_config, check_lock, check_policy_dir
from sherpa_py.doctor.namespaces import check_is_watched, check_unwatched
from sherpa_py.doctor.pauses import check_pauses
from sherpa_py.doctor.pools import check_pools
from sherpa_py.doctor.result import WARNING, Result
from sherpa_py.doctor.services import SHARED_FOR, check_sources, other_groups
from sherpa_py.doctor.stores import check_store, check_stored_values
from sherpa_py.kinds.pool.live.names import NamedPools
from sherpa_py.kinds.pool.live.providers.listed import open_providers
from sherpa_py.nomad.settings import NomadSettings, checked_nomad
from sherpa_py.policy.resolver import Resolver, policy_sources
from sherpa_py.settings.model import Settings
from sherpa_py.signals.plugins import plugin_sources
from sherpa_py.signals.sources import services
from sherpa_py.store.places import InFile, chosen_place
from sherpa_py.store.tables import Tables
from sherpa_py.support.renewal import cautions


async def examine(settings: Settings, job: str | None = None, namespace: str | None = None) -> list[Result]:
    """The results, in the order in which they are shown. Raises SettingError.

    `job` and `namespace` are what the user asks about, if anything.
    """
    config = settings.config
    nomad = checked_nomad(settings.nomad, by_policies=config.as_agent)
    metric_services = services(config, settings.prometheus, settings.environ)

    # The store comes first, since it holds the policies that were written through the API.
    place = chosen_place(settings)
    of_store, values = await check_store(place)
    of_store += await check_lock(lock_of(config, nomad), shared_store=not isinstance(place, InFile))
    stored = _as_tables(values, nomad)
    of_store += check_stored_values(stored, nomad.watches)
    of_store += check_pauses(stored, time.time())

    own_sources = policy_sources(
        stored.policies, settings.policies.from_api, meta=settings.policies.from_meta
    )
    of_folder, block_sources = await check_policy_dir(settings)
    resolver = Resolver([*own_sources, *block_sources], cross_namespace=settings.policies.cross_namespace)
    scaling = settings.scaling
    of_nomad, policies = await check_nomad(nomad, resolver, scaling.interval, scaling.stats_rate, stored)
    nomad_answers = not any(result.fix == CHECK_THE_WAY for result in of_nomad)
    if nomad_answers:
        # A `defaults` block is only for the namespaces that are watched.
        by_name = [source for source in block_sources if source is not resolver.defaults]
        of_nomad += await check_unwatched(nomad, Resolver([*own_sources, *by_name]))
        of_nomad += await check_is_watched(nomad, job, namespace)

    async with AsyncExitStack() as stack:
        providers = open_providers(config, nomad.endpoint, stack)
        pools = Resolver([NamedPools(source, stored) for source in block_sources])
        of_pools = await check_pools(nomad, pools, providers)
        other_sources = plugin_sources(config, nomad.endpoint, SHARED_FOR)
        other_sources |= await other_groups(nomad, policies, stack)
        of_sources = await check_sources(metric_services, policies, other_sources)

    of_settings = [Result(WARNING, "Settings", caution, "Unset one of the two.") for caution in cautions()]
    return [*of_settings, *check_config(config), *of_folder, *of_nomad, *of_pools, *of_store, *of_sources]


def _as_tables(values: Mapping[str, bytes], nomad: NomadSettings) -> Tables:
    stored = Tables(nomad.home)
    stored.load(values)
    return stored
