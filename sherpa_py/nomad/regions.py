"""Reads of other regions, which our own Nomad forwards.

A call to a frozen region hangs for half a minute, so these have their own connections and time limit.
"""

import asyncio
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct
from yarl import URL

from sherpa_py.decide.regions import Counts
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.policy.model import JobKey
from sherpa_py.support.pool import Pool

T = TypeVar("T")

TIMEOUT = 10
_GLOBAL = "NOMAD_TOKEN must be a global token with list-jobs and read-job"


class _Summary(Struct, frozen=True):
    ModifyIndex: int = 0


class PeerJob(Struct, frozen=True):
    """A job in a list. It differs whenever its counts may."""

    ID: str
    Stop: bool
    JobModifyIndex: int
    JobSummary: _Summary | None = None


class _GroupScale(Struct):
    Desired: int
    Placed: int
    Running: int


class _Scale(Struct):
    TaskGroups: dict[str, _GroupScale] | None = None


class RegionCalls:
    """Every method raises NomadError."""

    def __init__(self, settings: NomadSettings) -> None:
        self._settings = settings
        self._pool = Pool(settings.endpoint)
        self._prefix = URL(settings.endpoint.url).raw_path.rstrip("/")

    def close(self) -> None:
        self._pool.close()

    async def regions(self) -> list[str]:
        """Those with a live server, as gossip has it. A failed one drops out."""
        return await self._get("regions", list[str], self._settings.region)

    async def check_home(self, key: JobKey) -> None:
        """A read that our own region's leader must answer."""
        await self._get("jobs", list[PeerJob], self._settings.region, namespace=key.namespace, per_page="1")

    async def jobs(self, region: str, namespace: str, prefix: str) -> list[PeerJob]:
        return await self._get(
            "jobs", list[PeerJob], region, namespace=namespace, prefix=prefix, filter='ParentID == ""'
        )

    async def counts(self, region: str, key: JobKey) -> dict[str, Counts]:
        reply = await self._get(
            f"job/{quote(key.job, safe='')}/scale", _Scale, region, namespace=key.namespace
        )
        return {name: Counts(g.Desired, g.Placed, g.Running) for name, g in (reply.TaskGroups or {}).items()}

    async def _get(self, route: str, shape: type[T], region: str | None, **params: str) -> T:
        endpoint, query = self._settings.endpoint, urlencode(params | ({"region": region} if region else {}))
        try:
            async with asyncio.timeout(TIMEOUT):
                status, body = await self._pool.get(f"{self._prefix}/v1/{route}?{query}")
            if status == 200:
                return msgspec.json.decode(body, type=shape)
        except TimeoutError:
            raise NomadError("no answer in time") from None
        except (OSError, ValueError, RecursionError) as error:
            raise NomadError(endpoint.unreachable(error)) from None
        text = endpoint.scrub(body.decode(errors="replace"))
        raise NomadError(f"Nomad answered {status}: {text}{f'; {_GLOBAL}' if status == 403 else ''}", status)
