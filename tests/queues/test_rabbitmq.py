"""The rabbitmq driver on real servers. test_workers.py has the faults that every queue can have."""

import pytest

from devcluster.process import wait_until
from devcluster.rabbitmq import PASSWORD, USER, RabbitMQ, queue_path
from devcluster.tls import Certificates
from sherpa_py.model.readings import Series
from tests.queues.kinds.rabbitmq_queue import READER, READERS_PASSWORD, RabbitQueue, amqp
from tests.support.one_source import ask_once, asking, follow_files


@pytest.fixture
def queue(started):
    return started(RabbitQueue)


def as_admin(server):
    return {"address": server.url, "username": USER, "password": PASSWORD}


async def test_a_classic_queue_is_counted_at_once_with_its_unacknowledged_messages(queue, name):
    queue.create(name)
    async with asking("rabbitmq", queue.config()) as ask:
        assert await ask(name) == 0
        queue.put(name, ["a", "b", "c"])
        with amqp(queue.server.amqp_port) as connection:
            connection.channel().basic_get(name)
            for query in (name, f"/{name}", f"//{name}", f"%2F/{name}", f' "{name}";\n'):
                assert await ask(query) == 3
        assert await ask(name, window=60) == Series((3,), only_present=True)
        assert "only the present" in await ask(name, offset=60)
        assert await ask.source.probe() is None


async def test_a_vhost_is_read_once_the_user_may_see_it_and_names_may_hold_any_text(queue, name):
    server = queue.server
    server.call("PUT", f"/api/vhosts/%2F{name}")
    server.declare("größe/a b?#%", f"/{name}")
    server.publish("größe/a b?#%", "x", f"/{name}")
    query = f"/{name}/größe%2Fa b?#%"
    async with asking("rabbitmq", queue.config()) as ask:
        assert "access to the vhost" in await ask(query)
        server.allow(READER, f"/{name}")
        assert await ask(query) == 1
        assert await ask("nowhere/jobs") == 'RabbitMQ has no queue "jobs" in the vhost "nowhere"'


async def test_a_new_quorum_queue_is_unknown_until_it_has_figures_and_a_stream_always_is(queue, name):
    queue.server.declare(name, kind="quorum")
    queue.server.declare(f"{name}-log", kind="stream")
    async with asking("rabbitmq", queue.config()) as ask:
        assert "has no statistics" in await ask(name)
        await ask.until(name, 0)
        queue.put(name, ["a", "b"])
        await ask.until(name, 2)
        assert "is a stream" in await ask(f"{name}-log")


async def test_credentials_come_from_the_address_variables_or_a_file_that_is_followed(queue, name, tmp_path):
    queue.create(name)
    address = queue.server.url
    in_address = address.replace("//", "//admin:a%20p%40ssword@") + "/api/"
    assert await ask_once("rabbitmq", {"address": in_address}, name) == 0
    variables = {"RABBITMQADMIN_USERNAME": USER, "RABBITMQADMIN_PASSWORD": PASSWORD}
    assert await ask_once("rabbitmq", {"address": address}, name, variables) == 0
    file = tmp_path / "password"
    file.write_text("an old one\n")
    async with asking("rabbitmq", {"address": address, "username": READER, "password_file": file}) as ask:
        assert "password is wrong" in (await ask.source.probe()).cause
        file.write_text(f"\ufeff{READERS_PASSWORD}\r\n")
        follow_files(tmp_path)
        assert await ask(name) == 0


async def test_over_tls_and_without_statistics_only_an_empty_quorum_queue_is_unknown(folders, tmp_path):
    certificates = Certificates(tmp_path)
    cert, key = certificates.client
    settings = "management_agent.disable_metrics_collector = true"
    with RabbitMQ(folders("rabbitmq"), settings, certificates) as server:
        server.declare("classic")
        server.declare("quorum", kind="quorum")
        config = as_admin(server) | {"address": server.tls_url, "client_cert": cert, "client_key": key}
        assert "certificate verify failed" in await ask_once("rabbitmq", config, "classic")
        assert await ask_once("rabbitmq", config | {"skip_verify": "true"}, "classic") == 0
        async with asking("rabbitmq", config | {"ca_cert": certificates.ca}) as ask:
            assert await ask("classic") == 0
            assert "switched off" in await ask("quorum")
            server.publish("quorum", "x")
            assert 0 not in await ask.until("quorum", 1)


async def test_a_queue_on_another_node_is_counted_and_is_unknown_once_that_node_is_down(folders, stack):
    first = stack.enter_context(RabbitMQ(folders("rabbitmq")))
    second = stack.enter_context(RabbitMQ(folders("rabbitmq"), joins=first))
    for kind in ("classic", "quorum"):
        second.declare(kind, kind=kind)
        second.publish(kind, "x")
    wait_until(lambda: first.get(queue_path("quorum")).get("messages"), "the statistics")
    totals = first.get(queue_path("quorum"), disable_stats="true", enable_queue_totals="true")
    assert totals["messages"] == 0  # This is the 0 of a node that does not lead the queue.
    async with asking("rabbitmq", as_admin(first)) as ask:
        assert [await ask("classic"), await ask("quorum")] == [1, 1]
        second.stop()
        for kind in ("classic", "quorum"):
            assert 0 not in await ask.until(kind, "the state of the queue")
