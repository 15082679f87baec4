"""Which store the settings choose."""

import json
from contextlib import AsyncExitStack, suppress

import pytest

from devcluster.proxy import Reply, Server
from sherpa_py.cli.settings import read_settings
from sherpa_py.store.backend import ClusterMember, StoreError
from sherpa_py.store.places import chosen_place
from sherpa_py.support.endpoint import SettingError


def place(environ=None, **given):
    flags = {f"storage_{name}": value for name, value in given.items()}
    return chosen_place(read_settings(flags, environ or {}))


@pytest.mark.parametrize(
    "given",
    [
        {"consul_enabled": True},
        {"nomad_path": "my.team/"},
        {"nomad_path": "nomad/"},
        {"nomad_path": "x" * 81},
        {"nomad_namespace": "*"},
    ],
)
def test_a_place_that_nomad_would_refuse_is_refused_at_the_start(given):
    with pytest.raises(SettingError, match="--storage-nomad-"):
        place(nomad_enabled=True, **given)


def test_consuls_own_variables_move_no_store_and_get_a_warning():
    chosen = place(
        {"CONSUL_NAMESPACE": "a", "CONSUL_PARTITION": "b"}, consul_enabled=True, consul_partition="c"
    )
    assert chosen.tenancy == {"partition": "c"}
    assert [warning.split()[0] for warning in chosen.warnings] == ["CONSUL_NAMESPACE"]


async def test_every_call_to_consul_names_the_namespace_and_the_partition():
    """Only Consul Enterprise has them, so this looks at what is sent."""
    with Server(lambda r: Reply(body=b'{"ID": "s"}') if "session" in r.path else Reply(404)) as consul:
        given = {"consul_enabled": True, "consul_namespace": "a", "consul_partition": "b"}
        async with AsyncExitStack() as stack:
            lease, _ = place({"CONSUL_HTTP_ADDR": consul.url}, **given).open(
                ClusterMember("a", "", ""), stack
            )
            with suppress(StoreError):
                await lease.elect()
    assert [r.target.endswith("ns=a&partition=b") for r in consul.requests] == [True] * 3
    operations = json.loads(consul.requests[-1].body)
    assert {(each["KV"]["Namespace"], each["KV"]["Partition"]) for each in operations} == {("a", "b")}
