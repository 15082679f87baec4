"""What `sherpa doctor` asks of Nomad beyond what scaling does."""

import contextlib

from msgspec import Struct

from sherpa_py.model.keys import TargetKey
from sherpa_py.nomad import wire
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.model import NomadError, Version


class _Member(Struct):
    Status: str = ""
    Tags: dict[str, str] | None = None  # a client has none


class _Self(Struct):
    member: _Member


class _Members(Struct):
    ServerRegion: str
    Members: list[_Member]


class NomadSurvey(NomadCalls):
    async def server_version(self) -> Version | None:
        """The oldest server's. With only `agent` read rights, that of the agent itself if it is a server."""
        servers = []
        try:
            gossip, _ = await self._call("members", "agent/members", _Members)
            region = self.settings.region or gossip.ServerRegion
            servers = [
                m for m in gossip.Members if m.Status == "alive" and (m.Tags or {}).get("region") == region
            ]
        except NomadError:
            with contextlib.suppress(NomadError):
                servers = [(await self._call("agent", "agent/self", _Self))[0].member]
        versions = (Version.read((server.Tags or {}).get("build", "")) for server in servers)
        return min(filter(None, versions), default=None)

    async def drivers(self, key: TargetKey) -> dict[str, str]:
        """Of each of the group's tasks. An ID such as `x/summary` can be read only by a route below it."""
        job = (await self._of_job("versions", key.job_key, wire.JobVersions, "versions")).Versions[0]
        groups = (group for group in job.TaskGroups or () if group.Name == key.group)
        return {task.Name: task.Driver or "" for group in groups for task in group.Tasks or ()}
