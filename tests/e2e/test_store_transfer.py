"""`sherpa store export` and `import`, between real stores."""

import asyncio
import base64
import json
from contextlib import AsyncExitStack, closing
from itertools import pairwise
from pathlib import Path

import pytest

from devcluster.jobs import group, job
from devcluster.process import free_port, wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.sherpa import run_cli
from sherpa_py.cli.settings import read_settings
from sherpa_py.model.limits import Override
from sherpa_py.store.backend import ClusterMember, StoreError
from sherpa_py.store.local import FileStore, copy_of_file
from sherpa_py.store.places import InFile, chosen_place
from sherpa_py.store.tables import Tables
from sherpa_py.store.transfer import import_into, values_of
from sherpa_py.store.view import StoreView

DATA = Path(__file__).parent.parent / "data"


def released_stores():
    ours = json.loads((DATA / "store-format-1.json").read_text())
    theirs = json.loads((DATA / "sherpa-0.4.2-consul-export.json").read_text())
    values = {e["key"].removeprefix("sherpa/"): base64.b64decode(e["value"]) for e in theirs}
    values |= {key: json.dumps(value).encode() for key, value in ours.items()}
    values |= {"policies/not/text": b"\xff", "ext/of-a-later-release/a": b"1"}
    values |= {f"ext/sizes/default/shop/{group}": b'{"Tasks": {}}' for group in ("web", "web2")}
    return {key: value for key, value in values.items() if not key.startswith("cluster/l")}


async def test_what_releases_stored_survives_a_move_through_every_store(
    nomad, namespace, in_consul, tmp_path
):
    values, backup = released_stores(), tmp_path / "backup.json"
    with closing(FileStore(tmp_path / "first.db")) as first:
        await first.write(values)
    places = [
        {"SHERPA_STORAGE_PATH": str(tmp_path / "first.db")},
        in_consul,
        nomad.client_env
        | {"SHERPA_STORAGE_NOMAD_ENABLED": "true", "SHERPA_STORAGE_NOMAD_NAMESPACE": namespace},
        {"SHERPA_STORAGE_PATH": str(tmp_path / "last.db")},
    ]
    for source, goal in pairwise(places):
        for done in (
            run_cli("store", "export", backup, env=source),
            run_cli("store", "import", backup, env=goal),
        ):
            assert done.returncode == 0, done.stderr
    assert await copy_of_file(tmp_path / "last.db") == values | {"ext/home": b'"default"'}

    again = run_cli("store", "import", backup, env=places[2])
    assert (again.returncode, "already holds" in again.stderr) == (70, True)


async def test_consul_takes_the_largest_write_that_is_let_through_and_a_larger_one_fails_alone(in_consul):
    flags = {"storage_consul_enabled": True, "storage_consul_path": in_consul["SHERPA_STORAGE_CONSUL_PATH"]}
    async with AsyncExitStack() as stack:
        lease, store = chosen_place(read_settings(flags, in_consul)).open(
            ClusterMember("a", "", "http://a"), stack
        )
        await lease.elect()
        state = StoreView(store, "default")

        def pin(job, size):
            return state.write(state.pins.put(("default", job, "web"), Override(1, reason="x" * size)))

        outcomes = await asyncio.gather(pin("a", 600_000), pin("b", 368_000), return_exceptions=True)
    assert "write less at a time" in str(outcomes[0])
    assert list(state.pins) == [("default", "b", "web")]


def export_of(tmp_path, values):
    """A file as the first release wrote it, which names no namespace."""
    identity = {"cluster/info": '{"ID": "c1", "Name": "prod"}', "ext/format": "1"}
    (file := tmp_path / "backup.json").write_text(
        json.dumps({"SherpaExport": 1, "Values": identity | values})
    )
    return file


def policies(count):
    return {f"policies/job{n}/web": '{"Enabled": false, "MaxCount": 7}' for n in range(count)}


@pytest.mark.parametrize("kind", ["consul", "nomad"])
def test_no_server_uses_a_half_imported_store_until_the_import_is_run_again(
    kind, nomad, consul, namespace, in_consul, launch, tmp_path
):
    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace}
    env |= in_consul if kind == "consul" else {"SHERPA_STORAGE_NOMAD_ENABLED": "true"}
    backup = export_of(tmp_path, policies(70))
    agent, address = (consul, "CONSUL_HTTP_ADDR") if kind == "consul" else (nomad, "NOMAD_ADDR")
    last = b"policies/job69/web"
    with Proxy(agent.url) as proxy:
        proxy.answer = lambda request: Reply(500) if last in request.body else proxy.forward(request)
        cut_short = run_cli("store", "import", backup, env=env | {address: proxy.url})
    assert cut_short.returncode == 70

    sherpa = launch(env)
    wait_until(lambda: "import the same file again" in sherpa.log, "the server to say why", 20)
    for route in ("system/health", "status", "policies"):
        reply = sherpa.request("GET", f"/v1/{route}")
        assert (reply.status_code, "has not finished" in reply.text) == (503, True)
    for command in (("doctor",), ("store", "export")):
        done = run_cli(*command, env=env)
        assert done.returncode and "an import into the store has not finished" in done.stdout + done.stderr

    again = run_cli("store", "import", backup, env=env)
    assert again.returncode == 0, again.stderr
    wait_until(lambda: sherpa.request("GET", "/v1/policies").ok, "the server to lead")
    assert len(sherpa.get("/v1/policies")) == 70


async def test_a_server_exits_on_a_file_that_a_forced_import_left_half_replaced(nomad, tmp_path, monkeypatch):
    path, backup = tmp_path / "state.db", export_of(tmp_path, policies(70))
    env = nomad.client_env | {"SHERPA_STORAGE_PATH": str(path)}
    assert run_cli("store", "import", backup, env=env).returncode == 0
    write = FileStore.write

    async def fill_the_disk(store, changes):
        if "policies/job69/web" in changes:
            raise StoreError("the disk is full")
        await write(store, changes)

    monkeypatch.setattr(FileStore, "write", fill_the_disk)
    with pytest.raises(StoreError, match="the disk is full; the import is incomplete"):
        await import_into(InFile(path), await copy_of_file(path), force=True)
    refused = run_cli("server", "--bind-port", free_port(), env=env)
    assert refused.returncode and "import the same file again" in refused.stderr


def test_policies_keep_their_namespace_through_a_move(nomad, namespace, deploy, launch, tmp_path):
    deploy(job("shop", group("web", 1)))
    first = {"SHERPA_STORAGE_PATH": str(tmp_path / "state.db")}
    sherpa = launch(nomad.client_env | first | {"NOMAD_NAMESPACE": namespace})
    sherpa.call("POST", "/v1/policy/shop/web", {"MaxCount": 7})
    sherpa.stop()
    second = nomad.client_env | {
        "NOMAD_NAMESPACE": f"default,{namespace}",
        "SHERPA_STORAGE_NOMAD_ENABLED": "true",
        "SHERPA_STORAGE_NOMAD_NAMESPACE": namespace,
    }
    assert run_cli("store", "export", tmp_path / "backup.json", env=first).returncode == 0
    assert run_cli("store", "import", tmp_path / "backup.json", env=second).returncode == 0
    assert list(launch(second).get("/v1/policies", namespace="*")) == [namespace]
    doctor = run_cli("doctor", env=second | {"NOMAD_NAMESPACE": "default"})
    assert f'1 group of the namespace "{namespace}", which is not watched' in doctor.stdout


async def test_an_export_that_names_no_namespace_is_not_imported_into_an_unlikely_one(tmp_path):
    backup = export_of(tmp_path, policies(1) | {"ext/groups/prod/job0/web": "{}"})

    async def imported(name, first_namespace, *flags):
        env = {"SHERPA_STORAGE_PATH": str(tmp_path / name), "NOMAD_NAMESPACE": first_namespace}
        said, tables = run_cli("store", "import", backup, *flags, env=env).stderr, Tables(first_namespace)
        tables.load(await copy_of_file(tmp_path / name))
        return list(tables.policies), said

    stored, said = await imported("a.db", "staging")
    assert not stored
    assert 'seem to be of "prod", not of "staging"; give --from-namespace' in said
    assert (await imported("b.db", "staging", "--from-namespace", "prod"))[0] == [("prod", "job0", "web")]
    assert (await imported("c.db", "prod"))[0] == [("prod", "job0", "web")]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "not written by"),
        ({"Values": {}}, "not written by"),
        ({"SherpaExport": 2, "Values": {}}, "later"),
        ({"SherpaExport": 1, "Values": {"ext/importing": "true"}}, "half-imported"),
    ],
)
def test_a_file_that_is_no_export_of_ours_is_refused(document, message):
    with pytest.raises(ValueError, match=message):
        values_of(document)
