"""Reads of other regions, which our own Nomad forwards.

A call to a frozen region hangs for half a minute, so these have their own connections.
"""

from typing import TypeVar
from urllib.parse import quote

from msgspec import Struct

from sherpa_py.kinds.group.decide.federation import Counts
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.client import FastClient
from sherpa_py.nomad.settings import NomadSettings

T = TypeVar("T")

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
        self._client = FastClient(settings, advice=_GLOBAL)

    def close(self) -> None:
        self._client.close()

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
        query = params | ({"region": region} if region else {})
        return self._client.read(await self._client.get_in_time(route, query), shape)
