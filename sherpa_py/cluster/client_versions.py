"""Knows which Nomad clients report wrong CPU figures for Docker tasks.

An allocation's stats don't name the client's version, so the cache is asked, and only once a Docker task has
been read. It lists the nodes for that, unless it keeps them anyway. A token that may not read nodes can't
learn the versions, and the figures are then believed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from math import inf

from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.model import NomadError, Version
from sherpa_py.support.tasks import monotonic

FIRST_WRONG = Version(1, 9, 0)
FIRST_MENDED = Version(1, 9, 5)
LIST_EVERY = 300  # seconds; a client can be upgraded under its running tasks
LIST_FOR_A_NEW_NODE_EVERY = 10

Versions = Mapping[str, Version | None]  # by the name that allocations give their node


class ClientVersions:
    def __init__(self, list_versions: Callable[[], Awaitable[Versions]]) -> None:
        self._list_versions = list_versions
        self._versions: Versions = {}
        self._forbidden = False
        self._failure = "Nomad does not list its node yet"
        self._listed_at = -inf
        self._listing = asyncio.Lock()

    async def docker_cpu_fault(self, node: str) -> Unknown | None:
        """Why a Docker task's CPU on that node can't be used, or None if it can."""
        if self._is_due(node):
            async with self._listing:
                if self._is_due(node):
                    await self._list()

        if node not in self._versions:
            unlearnt = f"its client's version, on which Docker's CPU depends, is not known: {self._failure}"
            return None if self._forbidden else Unknown(unlearnt)
        version = self._versions[node]
        if version and FIRST_WRONG <= version < FIRST_MENDED:
            return Unknown(
                f"Nomad {version} reports wrong CPU figures for Docker tasks; "
                f"upgrade its client to {FIRST_MENDED} or later"
            )
        return None

    def _is_due(self, node: str) -> bool:
        settled = self._forbidden or node in self._versions
        return monotonic() - self._listed_at >= (LIST_EVERY if settled else LIST_FOR_A_NEW_NODE_EVERY)

    async def _list(self) -> None:
        try:
            self._versions = await self._list_versions()
            self._forbidden = False
            self._failure = "Nomad does not list its node yet"
        except NomadError as error:
            self._forbidden = self._forbidden or error.status == 403
            self._failure = str(error)
        self._listed_at = monotonic()
