"""Who leads, on real agents: heartbeats, giving way, Nomad's own elections, rights, and an import."""

import asyncio
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from benchmarks.faults.cluster import Cluster
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.proxy import Proxy, Reply
from devcluster.sherpa import run_cli
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.store.backend import ClusterMember, StoreError
from sherpa_py.store.consul import LOCK_FLAGS
from sherpa_py.store.consul_api import consul_endpoint
from sherpa_py.store.places import InConsul, InNomad, copy_of
from sherpa_py.support.tasks import first_of, in_thread


@pytest.fixture
def in_its_consul(nomad, consul, consul_path):
    return InConsul(consul_endpoint(consul.client_env), consul_path, nomad_settings(nomad.client_env))


async def test_a_silent_heartbeat_is_taken_over_while_its_session_lives(consul, consul_path, in_its_consul):
    async with AsyncExitStack() as stack:
        (first, store), (second, _) = (
            in_its_consul.open(ClusterMember(n, "", "http://a"), stack) for n in "ab"
        )
        await first.elect()
        renewing = asyncio.create_task(keep_session(consul, first._session))
        await second.elect()
        renewing.cancel()
        assert (first.leads(), second.leads()) == (False, True)
        assert consul.get(f"/v1/session/info/{first._session}")
        first.leads = lambda: True
        with pytest.raises(StoreError, match="409"):
            await store.write({"a": b"1"})


async def keep_session(consul, session):
    while True:
        consul.call("PUT", f"/v1/session/renew/{session}")
        await asyncio.sleep(2)


async def test_a_leader_that_writes_no_heartbeat_is_never_cut_short(consul, consul_path, in_its_consul):
    session = consul.call("PUT", "/v1/session/create", {"LockDelay": "1ms"})["ID"]
    consul.call("PUT", f"/v1/kv/{consul_path}cluster/lock", "old", acquire=session, flags=LOCK_FLAGS)
    consul.put(f"{consul_path}ext/heartbeat", b'"well"')  # left by an earlier leader
    async with AsyncExitStack() as stack:
        lease, _ = in_its_consul.open(ClusterMember("a", "", "http://a"), stack)
        lease.lasts = 0.5
        assert await first_of(elected=lease.elect(), waited=asyncio.sleep(4)) == "waited"
        consul.call("PUT", f"/v1/session/destroy/{session}")
        await lease.elect()


def test_a_leader_cut_off_from_nomad_gives_way_only_to_a_standby_that_is_not(
    stack, launch, nomad, consul, namespace, consul_path
):
    cluster = Cluster(stack, launch, nomad, consul, namespace, consul_path)
    old = cluster.add()
    cluster.leader()
    standby = cluster.add()
    for replica in (old, standby):
        replica.nomad.cut()

    def asked():
        return sum(request.path == "/v1/status/leader" for request in standby.nomad.requests)

    wait_until(lambda: asked() > 1, "the standby to try Nomad twice")
    assert old.in_office() and "giving way" not in old.sherpa.log
    standby.nomad.mend()
    assert cluster.leader(besides=old) is standby
    assert "giving way" in old.sherpa.log


async def test_elections_among_three_nomad_servers_never_give_two_leaders(stack, folders):
    servers = [Nomad(folders("nomad"), dev=False) for _ in range(3)]
    files = [server.folder / "nomad.hcl" for server in servers]
    peers = [f"127.0.0.1:{re.search(r'serf = ([0-9]+)', file.read_text())[1]}" for file in files]
    for server, file in zip(servers, files, strict=True):
        retry = f'retry_join = {json.dumps(peers)}\nretry_interval = "1s"'
        joined = f"bootstrap_expect = 3\nserver_join {{\n{retry}\n}}"
        file.write_text(re.sub(r"bootstrap_expect += 1", joined, file.read_text()))
        stack.callback(server.stop, signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        list(pool.map(Nomad.start, servers))

    async def stand(lease):
        while True:
            try:
                await lease.elect()
                await lease.hold()
            except StoreError:
                await asyncio.sleep(0.25)

    async def never_two():
        while True:
            assert sum(lease.leads() for lease in leases) <= 1
            await asyncio.sleep(0.005)

    async def until(condition):
        await in_thread(lambda: wait_until(condition, "Nomad's election, or ours"))

    async def freeze_leaders():
        for _ in range(3):
            await until(lambda: any(lease.leads() for lease in leases))
            address = await in_thread(lambda: wait_until(lambda: servers[0].get("/v1/status/leader"), "one"))
            frozen = next(server for server in servers if address.endswith(f":{server.rpc}"))
            other = next(server for server in servers if server is not frozen)
            frozen.send(signal.SIGSTOP)
            await until(lambda o=other, a=address: o.get("/v1/status/leader") not in ("", a))
            await asyncio.sleep(leases[0].lasts + 2)  # so that a holder behind the frozen server is deposed
            frozen.send(signal.SIGCONT)
            await until(lambda a=address: all(s.get("/v1/status/leader") not in ("", a) for s in servers))
        await until(lambda: any(lease.leads() for lease in leases))

    async with AsyncExitStack() as held:
        places = [InNomad(nomad_settings(server.client_env), "default", "sherpa/") for server in servers]
        leases = [
            place.open(ClusterMember(str(n), "", "http://a"), held)[0] for n, place in enumerate(places)
        ]
        standing = {f"lease{n}": stand(lease) for n, lease in enumerate(leases)}
        assert await first_of(done=freeze_leaders(), check=never_two(), **standing) == "done"


def test_a_token_without_a_right_is_told_which_and_never_finds_the_store_empty(stack, folders):
    nomad = stack.enter_context(Nomad(folders("nomad"), acl=True))
    nomad.call("PUT", "/v1/var/sherpa/records/cluster", {"Items": {"ext/format": "1"}})

    def run(rights, *command):
        paths = "\n".join(
            f'path "{path}" {{ capabilities = {json.dumps(own)} }}' for path, own in rights.items()
        )
        token = nomad.create_token(f'namespace "default" {{\npolicy = "read"\nvariables {{\n{paths}\n}}\n}}')
        done = run_cli(*command, "--storage-nomad-enabled", env=nomad.client_env | {"NOMAD_TOKEN": token})
        return done.stdout + done.stderr

    assert 'lacks the right "read"' in run({"sherpa/*": ["deny"]}, "store", "export")
    assert 'lacks the right "destroy"' in run({"sherpa/*": ["write", "read", "list"]}, "doctor")
    assert "the token may use sherpa/" in run({"sherpa/*": ["write", "read", "list", "destroy"]}, "doctor")
    assert [stub["Path"] for stub in nomad.get("/v1/vars")] == ["sherpa/records/cluster"]


async def test_an_empty_list_beside_a_variable_that_exists_names_the_right(stack, nomad, namespace):
    nomad.call("PUT", "/v1/var/sherpa/records/cluster", {"Items": {"ext/format": "1"}}, namespace=namespace)
    proxy = stack.enter_context(Proxy(nomad.url))
    proxy.answer = lambda request: Reply(body=b"[]") if request.path == "/v1/vars" else proxy.forward(request)
    with pytest.raises(StoreError, match='lacks the right "list"'):
        await copy_of(InNomad(nomad_settings({"NOMAD_ADDR": proxy.url}), namespace, "sherpa/"))


@pytest.mark.parametrize("store", ["CONSUL", "NOMAD"])
def test_an_import_replaces_a_store_with_a_leader_only_when_forced(
    store, serve, nomad, namespace, consul, consul_path, tmp_path
):
    env = consul.client_env | {
        f"SHERPA_STORAGE_{store}_ENABLED": "true",
        f"SHERPA_STORAGE_{store}_PATH": consul_path,
    }
    sherpa, backup = serve(**env), tmp_path / "backup.json"
    env |= nomad.client_env | {"NOMAD_NAMESPACE": namespace}
    wait_until(lambda: sherpa.request("POST", "/v1/policy/kept/web", json={"Enabled": True}).ok, "a leader")
    assert run_cli("store", "export", backup, env=env).returncode == 0
    wait_until(lambda: sherpa.request("POST", "/v1/policy/later/web", json={"Enabled": True}).ok, "a write")

    assert "add --force" in run_cli("store", "import", backup, env=env).stderr
    assert wait_until(lambda: sherpa.get("/v1/policies"), "policies").keys() == {"kept", "later"}
    done = run_cli("store", "import", "--force", backup, env=env)
    assert done.returncode == 0, done.stderr
    assert wait_until(lambda: sherpa.get("/v1/policies"), "the server to lead again").keys() == {"kept"}
