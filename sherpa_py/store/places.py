"""Where the state can be kept. `chosen_place` picks one, for the server and for `doctor` alike."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from sherpa_py.store.backend import Lease, Member, Private, Store
from sherpa_py.store.consul import ConsulLease, ConsulStore
from sherpa_py.store.consul_api import ConsulApi, consul_endpoint
from sherpa_py.store.local import FileStore, copy_of_file
from sherpa_py.store.records import CURRENT
from sherpa_py.support.endpoint import Endpoint


class InConsul(NamedTuple):
    endpoint: Endpoint
    path: str

    def open(self, member: Member) -> tuple[Lease, Store]:
        api = ConsulApi(self.endpoint)
        lease = ConsulLease(api, self.path, member)
        return lease, ConsulStore(api, self.path, lease)

    async def copy(self) -> dict[str, bytes]:
        """Without past events, which can be too many to read at once."""
        with closing(ConsulApi(self.endpoint)) as api:
            return await api.trees(self.path, CURRENT)


class InFile(NamedTuple):
    path: Path

    def open(self, member: Member) -> tuple[Lease, Store]:
        return Private(member), FileStore(self.path)

    async def copy(self) -> dict[str, bytes]:
        return await copy_of_file(self.path)


Place = InConsul | InFile


def chosen_place(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Place:
    if flags["storage_consul_enabled"]:
        return InConsul(consul_endpoint(environ), flags["storage_consul_path"])
    # systemd joins several state directories with colons.
    folder = environ.get("STATE_DIRECTORY", "").partition(":")[0] or platformdirs.user_state_dir("sherpa")
    return InFile(Path(flags["storage_path"] or Path(folder, "sherpa.db")))
