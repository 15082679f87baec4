"""The nodes and the work of the whole cluster, which all pools share."""

import asyncio
from math import inf

from sherpa_py.model.nodes import Cluster
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.nodes import NodeCalls
from sherpa_py.support.tasks import monotonic

READ_LIMIT = 30


class ClusterReads:
    def __init__(self, nomad: NodeCalls) -> None:
        self._nomad = nomad
        self._reading = asyncio.Lock()
        self._cluster: Cluster | Unknown = Unknown("")
        self._read_at = -inf

    async def cluster(self, since: float) -> Cluster | Unknown:
        """From a read that began no earlier than that."""
        try:
            async with asyncio.timeout(READ_LIMIT), self._reading:
                if self._read_at <= since:
                    began = monotonic()
                    try:
                        self._cluster = await self._nomad.cluster()
                    except NomadError as error:
                        self._cluster = Unknown(str(error))
                    self._read_at = began
        except TimeoutError:
            return Unknown(f"reading its nodes and jobs took over {READ_LIMIT} s, and will go on")
        return self._cluster
