"""Reading a real Redis."""

import asyncio
import signal
import threading

import pytest
from redis import Redis as Client

from devcluster.process import free_port, wait_until
from devcluster.proxy import Reply, Server
from devcluster.redis import PASSWORD, Redis
from devcluster.tls import Certificates
from sherpa_py.model.readings import AtLeast, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.redis_reader import MOST_CONNECTIONS, MOST_ENTRIES
from tests.queues.reading import answer, answer_of, opened
from tests.support.sources import apm, read

WITHOUT_LAG = "6.2.6"


def config(server):
    return {"address": server.address, "password": PASSWORD}


def client_of(server):
    return Client(host="127.0.0.1", port=server.port, password=PASSWORD, protocol=2)


@pytest.fixture
async def source(redis):
    async with opened("redis", **config(redis)) as source:
        yield source


@pytest.fixture
def another(stack, folders):
    """Starts a Redis of the test's own."""
    return lambda *options, **more: stack.enter_context(Redis(folders("redis"), *options, **more))


@pytest.fixture(scope="module", params=["", WITHOUT_LAG], ids=["latest", "without_lag"])
def any_version(request, folders):
    with Redis(folders("redis"), version=request.param) as server:
        yield server


async def test_lists_and_sorted_sets_are_summed(redis, source, name):
    redis.call("RPUSH", name, "a", "b")
    redis.call("ZADD", f"{name}:later", 1, "c", 2, "d", 3, "e")
    redis.call("RPUSH", f"{name} + odd*", "f")

    assert await answer(source, name) == 2
    assert await answer(source, f"{name} + {name}:later + {name}:working") == 5
    assert await answer(source, f'{name}, "{name} + odd*"') == 3
    assert (await answer(source, name, window=60)).values == (2,)
    assert "query_window_offset" in (await answer(source, name, offset=60)).cause


async def test_a_key_may_change_its_type(redis, source, name):
    redis.call("ZADD", name, 1, "a")
    assert await answer(source, name) == 1
    redis.call("DEL", name)
    redis.call("RPUSH", name, "a", "b")
    assert await answer(source, name) == 2


async def test_a_message_that_moves_between_two_lists_is_counted_once(redis, source, name):
    redis.call("RPUSH", name, "a")
    done = threading.Event()

    def move():
        with client_of(redis) as client:
            while not done.is_set():
                client.lmove(name, f"{name}:working")
                client.lmove(f"{name}:working", name)

    moving = asyncio.create_task(asyncio.to_thread(move))
    try:
        sums = {await answer(source, f"{name} + {name}:working") for _ in range(200)}
    finally:
        done.set()
        await moving
    assert sums == {1}


async def test_a_key_is_zero_with_a_caution_until_it_has_been_seen(redis, source, name):
    query = f"{name} + {name}:working"
    unseen = await answer(source, query)
    assert unseen.answer == 0
    assert name in unseen.caution.sentence and "database 0" in unseen.caution.sentence

    redis.call("RPUSH", name, "a")
    assert await answer(source, query) == 1
    redis.call("DEL", name)
    assert await answer(source, query) == 0


async def test_the_address_or_a_key_picks_the_database(redis, name):
    redis.call("-n", 3, "RPUSH", name, "a")
    url = f"redis://:{PASSWORD}@127.0.0.1:{redis.port}"

    assert await answer_of("redis", name, address=f"{url}/3") == 1
    assert await answer_of("redis", name, address=url, database=3) == 1
    assert await answer_of("redis", name, {"REDIS_URL": f"{url}?db=3"}) == 1
    assert "database 2" in (await answer_of("redis", name, address=f"{url}/2")).caution.sentence
    assert "out of range" in (await answer_of("redis", name, address=f"{url}/99")).cause


@pytest.mark.parametrize(
    ("command", "query", "cause"),
    [
        ("SET {} 5", "{}", "is a string, not a list"),
        ("HSET {} a b", "other + {}", "is a hash"),
        ("XADD {} * a b", "{}", "name its consumer group"),
        ("XADD {} * a b", "{} group workers", 'has no group "workers"'),
        ("RPUSH {} a", "{} group workers", "only a stream has a group"),
        ("PING {}", "{} group workers", "has no stream"),
    ],
)
async def test_what_is_no_queue_is_unknown(redis, source, name, command, query, cause):
    redis.call(*command.format(name).split())
    assert cause in (await answer(source, query.format(name))).cause


async def test_a_stream_counts_what_its_group_has_not_acknowledged(any_version, name):
    query = f"{name} group workers"
    async with opened("redis", **config(any_version)) as source:
        with client_of(any_version) as client:
            client.xadd(name, {"before": "the group"})
            client.xgroup_create(name, "workers", "$")
            assert await answer(source, query) == 0

            ids = [client.xadd(name, {"n": number}) for number in range(120)]
            assert await answer(source, query) == 120
            client.xreadgroup("workers", "one", {name: ">"}, count=3)
            assert await answer(source, query) == 120
            client.xack(name, "workers", *ids[:2])
            assert await answer(source, query) == 118

            client.xdel(name, ids[50])
            assert client.xinfo_groups(name)[0].get("lag") is None
            assert await answer(source, query) == 117

            client.xreadgroup("workers", "one", {name: ">"})
            client.xack(name, "workers", *ids)
            assert await answer(source, query) == 0


@pytest.mark.parametrize(
    ("entries", "size", "counted"), [(MOST_ENTRIES + 100, 1, MOST_ENTRIES), (90, 30_000, 50)]
)
async def test_an_unknown_lag_that_is_costly_to_count_is_a_lower_bound(
    redis, source, name, entries, size, counted
):
    with client_of(redis) as client:
        client.xgroup_create(name, "workers", "0", mkstream=True)
        together = client.pipeline()
        for _ in range(entries):
            together.xadd(name, {"body": "x" * size})
        client.xdel(name, together.execute()[5])

    reply = await answer(source, f"{name} group workers")

    assert isinstance(reply, AtLeast)
    assert reply.value == counted


async def test_a_replica_is_read_only_while_it_has_its_master(another, name):
    master = another("--repl-diskless-sync-delay", 0)
    master.call("RPUSH", name, "a")
    replica = another("--replicaof", "127.0.0.1", master.port, "--masterauth", PASSWORD)
    wait_until(lambda: "master_link_status:up" in replica.call("INFO"), "the replica to catch up")
    assert await answer_of("redis", name, **config(replica)) == 1

    master.stop()
    wait_until(lambda: "master_link_status:down" in replica.call("INFO"), "the replica to notice")
    assert "lost its master" in (await answer_of("redis", name, **config(replica))).cause


async def test_a_server_that_is_loading_is_unknown(another, name):
    server = another("--key-load-delay", 20_000, "--loading-process-events-interval-bytes", 1024)
    server.call("EVAL", "for n = 1, 5000 do redis.call('RPUSH', 'key' .. n, redis.sha1hex(n)) end", 0)
    server.stop()
    server.ready = lambda: "LOADING" in server.call("PING")
    server.start()

    assert "still loading" in (await answer_of("redis", name, **config(server))).cause
    server.stop(signal.SIGKILL)


async def test_a_clusters_redirect_is_not_followed(another):
    bus_ports = [free_port(), free_port()]
    here, there = (another("--cluster-enabled", "yes", "--cluster-port", port) for port in bus_ports)
    here.call("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
    there.call("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
    here.call("CLUSTER", "MEET", "127.0.0.1", there.port, bus_ports[1])
    for node in (here, there):
        wait_until(
            lambda node=node: "cluster_state:ok" in node.call("CLUSTER", "INFO"), "the cluster to form"
        )
    assert here.call("RPUSH", "{b}", "x") == there.call("RPUSH", "{a}", "x") == "1"

    async with opened("redis", **config(here)) as source:
        assert await answer(source, "{b} + {b}:working") == 1
        assert "node of a cluster" in (await answer(source, "{a}")).cause
        assert "node of a cluster" in (await answer(source, "{b} + {c}")).cause


async def test_the_documented_rights_are_enough_and_a_missing_one_is_named(redis, name):
    rights = "+multi +exec +info +select +type +llen +zcard +xlen +xinfo|groups +xrange"
    redis.call("ACL", "SETUSER", name, "on", ">p@ss/word", f"~{name}*", *rights.split())
    redis.call("-n", 1, "RPUSH", name, "a")
    redis.call("-n", 1, "XGROUP", "CREATE", f"{name}:events", "workers", "$", "MKSTREAM")
    address = f"redis://{name}:p@ss%2Fword@127.0.0.1:{redis.port}/1"

    async with opened("redis", address=address) as source:
        assert await source.probe() is None
        assert await answer(source, f"{name} + {name}:events group workers") == 1
        assert "permission" in (await answer(source, "private")).cause
        redis.call("ACL", "SETUSER", name, "-info")
        assert "'info' command" in (await source.probe()).cause


async def test_a_password_comes_from_a_variable_or_follows_its_file(redis, name, tmp_path):
    redis.call("RPUSH", name, "a")
    assert await answer_of("redis", name, {"REDISCLI_AUTH": PASSWORD}, address=redis.address) == 1
    assert "refused the credentials" in (await answer_of("redis", name, address=redis.address)).cause

    file = tmp_path / "password"
    file.write_text("an old one\n")
    async with opened("redis", address=redis.address, password_file=file) as source:
        assert "refused the credentials" in (await answer(source, name)).cause
        file.write_text(f"{PASSWORD}\n")
        source.service.login.password.renew()
        assert await answer(source, name) == 1


async def test_tls_checks_the_server_and_shows_a_certificate(another, name, tmp_path):
    tls = Certificates(tmp_path / "tls")
    server = another(tls=tls)
    server.call("RPUSH", name, "a")
    anonymous = {"address": f"rediss://127.0.0.1:{server.tls_port}", "password": PASSWORD}
    known = anonymous | {"client_cert": tls.client[0], "client_key": tls.client[1]}

    assert await answer_of("redis", name, **known, ca_cert=tls.ca) == 1
    assert await answer_of("redis", name, **known, skip_verify="true") == 1
    assert "certificate verify failed" in (await answer_of("redis", name, **known)).cause
    assert isinstance(await answer_of("redis", name, **anonymous, ca_cert=tls.ca), Unknown)


async def test_a_unix_socket_is_an_address(another, folders, name):
    path = folders("socket")
    another("--unixsocket", path).call("RPUSH", name, "a")
    assert await answer_of("redis", name, address=f"unix://{path}", password=PASSWORD) == 1


async def test_a_server_of_another_kind_is_unknown(stack):
    web = stack.enter_context(Server(lambda request: Reply(200)))
    assert isinstance(await answer_of("redis", "jobs", address=web.url.replace("http", "redis")), Unknown)


async def test_a_restart_between_two_queries_goes_unnoticed(another, name):
    server = another()
    server.call("RPUSH", name, "a")
    async with opened("redis", **config(server)) as source:
        assert await answer(source, name) == 1
        await asyncio.to_thread(server.stop)
        await asyncio.to_thread(server.start)
        assert await answer(source, name) == 1


async def test_cancelled_calls_leave_no_connection_taken_and_no_reply_for_another(another):
    server = another()
    server.call("RPUSH", "one", "a")
    server.call("RPUSH", "two", "a", "b")
    async with opened("redis", **config(server)) as source:
        await asyncio.gather(*(answer(source, "one") for _ in range(MOST_CONNECTIONS)))
        server.send(signal.SIGSTOP)
        hung = [asyncio.wait_for(answer(source, "one"), 0.2) for _ in range(3 * MOST_CONNECTIONS)]
        outcomes = await asyncio.gather(*hung, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {TimeoutError}
        server.send(signal.SIGCONT)

        assert set(await asyncio.gather(*(answer(source, "two") for _ in range(20)))) == {2}


async def test_with_no_prometheus_the_only_queue_answers_but_a_key_that_it_never_had_is_unknown(redis, name):
    block = apm("redis", address=redis.address, password=redis.password)
    redis.call("RPUSH", name, "a", "b")
    signals = Signal("prometheus", name), Signal("prometheus", "job:requests:rate5m")
    length, promql = await read(block, *signals)
    assert length == 2
    assert 'name "redis" as the query\'s source' in promql.cause
    (of_two,) = await read(block + block.replace('apm "redis"', 'apm "other"'), signals[0])
    assert "no Prometheus is configured" in of_two.cause
