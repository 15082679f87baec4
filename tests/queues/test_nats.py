"""The nats driver on real servers. test_workers.py has the faults that every queue can have."""

import asyncio
import base64
import contextlib
import json
import os
import signal
import ssl
from typing import NamedTuple

import nats.errors
import nkeys
import psutil
import pytest
from nats.js.api import AckPolicy

from devcluster.nats import BY_PASSWORD, PASSWORD, USER, Nats
from devcluster.process import free_port
from devcluster.tls import Certificates
from sherpa_py.model.readings import Series
from tests.queues.kinds.nats_consumer import jetstream, make_consumer
from tests.support.one_source import ask_once, asking, follow_files

QUERY = "jobs/workers"
LOGIN = {"username": USER, "password": PASSWORD}


@pytest.fixture
def with_two_messages(folders, stack):
    async def start(settings=BY_PASSWORD, **login):
        server = stack.enter_context(Nats(folders("nats"), settings))
        async with jetstream(server.url, **login) as js:
            await make_consumer(js, "jobs", ["a", "b"])
        return server

    return start


def connections_to(server):
    ours = psutil.Process().net_connections()
    return [connection for connection in ours if connection.raddr and connection.raddr.port == server.port]


class Nkey(NamedTuple):
    seed: str
    public: str

    @classmethod
    def make(cls, prefix):
        seed = nkeys.encode_seed(os.urandom(32), prefix)
        return cls(seed.decode(), nkeys.from_seed(bytearray(seed)).public_key.decode())

    def issue(self, to, kind, **claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iss": self.public, "sub": to.public, "nats": {"type": kind, "version": 2, **claims}}
        signed = b".".join(encoded(json.dumps(part).encode()) for part in (header, body))
        signature = nkeys.from_seed(bytearray(self.seed.encode())).sign(signed)
        return (signed + b"." + encoded(signature)).decode()


async def test_the_backlog_is_what_waits_and_what_is_not_acknowledged(with_two_messages):
    server = await with_two_messages()
    async with asking("nats", {"address": server.url, **LOGIN}) as ask, jetstream(server.url) as js:
        (taken,) = await (await js.pull_subscribe_bind("workers", "jobs")).fetch(1)
        for query in (QUERY, "jobs workers", "jobs > workers", ' "jobs/workers";\n'):
            assert await ask(query) == 2
        await taken.ack_sync()
        await ask.until(QUERY, 1)
        assert await ask(QUERY, window=60) == Series((1,), only_present=True)
        assert "only the present" in await ask(QUERY, offset=60)
        assert await ask("jobs/others") == 'NATS has no consumer "others" of the stream "jobs"'
        assert await ask.source.probe() is None
        await make_consumer(js, "careless", ack_policy=AckPolicy.NONE, deliver_subject="out")
        assert "work in progress is not counted" in (await ask("careless/workers")).caution.sentence


async def test_many_queries_share_one_connection_which_ends_with_the_source(with_two_messages):
    server = await with_two_messages()
    tasks = asyncio.all_tasks()
    async with asking("nats", {"address": server.url, **LOGIN}) as ask:
        answers = await asyncio.gather(*(ask(f"jobs/c{number}") for number in range(200)))
        assert all("has no consumer" in answer for answer in answers)
        assert len(connections_to(server)) == 1
    await asyncio.sleep(0)
    assert connections_to(server) == []
    assert asyncio.all_tasks() <= tasks


async def test_a_server_that_never_greets_leaves_no_connection_open(with_two_messages):
    server = await with_two_messages()
    server.send(signal.SIGSTOP)
    async with asking("nats", {"address": server.url, **LOGIN}) as ask:
        assert "gave no answer within" in await ask(QUERY)
        assert connections_to(server) == []
        server.send(signal.SIGCONT)
        await ask.until(QUERY, 2)


async def test_a_password_comes_from_the_address_or_a_file_that_is_followed(with_two_messages, tmp_path):
    server = await with_two_messages()
    in_address = server.url.replace("//", "//sherpa:a%20p%40ssword@")
    assert await ask_once("nats", {}, QUERY, {"NATS_URL": in_address}) == 2
    file = tmp_path / "password"
    file.write_text("an old one\n")
    async with asking("nats", {"address": server.url, "username": USER, "password_file": file}) as ask:
        assert "refused the credentials" in (await ask.source.probe()).cause
        file.write_text(f"{PASSWORD}\r\n")
        follow_files(tmp_path)
        await ask.until(QUERY, 2)


async def test_a_token_logs_in(with_two_messages):
    server = await with_two_messages('authorization { token: "s3cret" }', token="s3cret")
    assert await ask_once("nats", {"address": server.url, "token": "s3cret"}, QUERY) == 2
    assert await ask_once("nats", {"address": server.url.replace("//", "//s3cret@")}, QUERY) == 2
    assert "refused the credentials" in await ask_once("nats", {"address": server.url}, QUERY)


async def test_an_nkey_logs_in(with_two_messages, tmp_path):
    user = Nkey.make(nkeys.PREFIX_BYTE_USER)
    settings = f"authorization {{ users: [{{ nkey: {user.public} }}] }}"
    server = await with_two_messages(settings, nkeys_seed_str=user.seed)
    file = tmp_path / "user.nk"
    file.write_text(f"{user.seed}\r\n{user.public}\r\n")
    assert await ask_once("nats", {"address": server.url, "nkey_seed": user.seed}, QUERY) == 2
    assert await ask_once("nats", {"address": server.url, "nkey_seed_file": file}, QUERY) == 2
    stranger = Nkey.make(nkeys.PREFIX_BYTE_USER)
    assert "refused" in await ask_once("nats", {"address": server.url, "nkey_seed": stranger.seed}, QUERY)


async def test_a_creds_file_logs_in_however_it_was_saved(with_two_messages, tmp_path):
    operator = Nkey.make(nkeys.PREFIX_BYTE_OPERATOR)
    system = Nkey.make(nkeys.PREFIX_BYTE_ACCOUNT)
    account = Nkey.make(nkeys.PREFIX_BYTE_ACCOUNT)
    user = Nkey.make(nkeys.PREFIX_BYTE_USER)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    settings = f"""
        operator: {operator.issue(operator, "operator")}
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload {{
          {system.public}: {operator.issue(system, "account")}
          {account.public}: {operator.issue(account, "account", limits=limits)}
        }}
    """
    creds = (
        f"-----BEGIN NATS USER JWT-----\n{account.issue(user, 'user', **unlimited)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
    )
    file = tmp_path / "user.creds"
    file.write_text(creds)
    server = await with_two_messages(settings, user_credentials=str(file))
    assert await ask_once("nats", {"address": server.url}, QUERY, {"NATS_CREDS": str(file)}) == 2
    file.write_text("\ufeff" + creds.replace("\n", " \r\n  "))
    assert await ask_once("nats", {"address": server.url, "creds_file": file}, QUERY) == 2


async def test_tls_is_verified_and_is_never_done_without(with_two_messages, tmp_path):
    certificates = Certificates(tmp_path)
    server = await with_two_messages()
    cert, key = certificates.client
    config = {"address": f"tls://127.0.0.1:{server.port}", "client_cert": cert, "client_key": key, **LOGIN}
    assert "secure connection" in await ask_once("nats", config, QUERY)
    server.stop()
    cert, key = certificates.server
    tls = f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{certificates.ca}", verify: true }}'
    with Nats(server.folder, f"{BY_PASSWORD}\n{tls}") as secured:
        config["address"] = secured.url
        assert "certificate verify failed" in await ask_once("nats", config, QUERY)
        assert await ask_once("nats", config | {"ca_cert": certificates.ca}, QUERY) == 2
        assert await ask_once("nats", config | {"skip_verify": "true"}, QUERY) == 2


async def test_tls_first_reaches_a_server_behind_a_proxy_that_ends_tls(with_two_messages, tmp_path):
    server = await with_two_messages()
    certificates = Certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)

    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(4096):
                writer.write(data)

    async def relay(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer), return_exceptions=True)

    port = free_port()
    config = {"address": f"127.0.0.1:{port}", "ca_cert": certificates.ca, "tls_first": "true", **LOGIN}
    async with await asyncio.start_server(relay, "127.0.0.1", port, ssl=context):
        assert await ask_once("nats", config, QUERY) == 2


async def test_the_least_rights_are_enough_and_a_missing_one_is_named(with_two_messages):
    rights = 'publish: "$JS.API.CONSUMER.INFO.jobs.*", subscribe: "_INBOX_sherpa.>"'
    users = (
        f'{{user: {USER}, password: "{PASSWORD}"}}, {{user: ro, password: pw1, permissions: {{{rights}}}}}'
    )
    server = await with_two_messages(f"authorization {{ users: [{users}] }}")
    config = {"address": server.url, "username": "ro", "password": "pw1"}
    assert await ask_once("nats", config, QUERY) == "NATS does not let Sherpa subscribe to _INBOX.>"
    async with asking("nats", config | {"inbox_prefix": "_INBOX_sherpa"}) as ask:
        allowed, forbidden = await asyncio.gather(ask(QUERY), ask("Pay/workers"))
    assert allowed == 2
    assert forbidden == "NATS does not let Sherpa publish to $JS.API.CONSUMER.INFO.Pay.workers"


async def test_a_domain_is_asked_by_its_name(with_two_messages):
    server = await with_two_messages(f"{BY_PASSWORD}\njetstream {{ domain: hub, store_dir: data }}")
    config = {"address": server.url, **LOGIN}
    assert await ask_once("nats", config | {"domain": "hub"}, QUERY) == 2
    assert "has no JetStream" in await ask_once("nats", config | {"domain": "edge"}, QUERY)


async def test_of_a_cluster_only_the_operators_addresses_are_used(folders, stack):
    ports = [free_port() for _ in range(3)]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    clustered = '%s\ncluster { name: c, listen: "127.0.0.1:%d", routes: [%s] }'
    first, second, third = (
        stack.enter_context(Nats(folders("nats"), clustered % (BY_PASSWORD, port, routes))) for port in ports
    )
    async with jetstream(first.url) as js:
        while not any("metadata leader" in server.log for server in (first, second, third)):
            await asyncio.sleep(0.1)
        while True:
            with contextlib.suppress(nats.errors.Error):  # until the leader knows of all three
                await make_consumer(js, "jobs", replicas=3)
                break
            await asyncio.sleep(0.2)
        async with (
            asking("nats", {"address": first.url, **LOGIN}) as ask_one,
            asking("nats", {"address": f"{first.url}, {second.url}", **LOGIN}) as ask_two,
        ):
            await ask_one.until(QUERY, 0)
            await js.publish("jobs", b"a")
            await ask_two.until(QUERY, 1)
            first.stop()
            assert 0 not in await ask_two.until(QUERY, 1)
            await ask_one.until(QUERY, f"can't connect to {first.url}")
            assert (len(connections_to(second)), len(connections_to(third))) == (1, 0)


async def test_a_source_that_was_closed_does_not_connect_again(with_two_messages):
    server = await with_two_messages()
    async with asking("nats", {"address": server.url, **LOGIN}) as ask:
        assert await ask(QUERY) == 2
        await ask.source.close()
        assert await ask(QUERY) == "its source was being replaced"
        assert connections_to(server) == []


async def test_a_new_consumer_of_a_lone_server_is_0(with_two_messages):
    server = await with_two_messages(f"{BY_PASSWORD}\njetstream {{ domain: hub, store_dir: data }}")
    async with jetstream(server.url) as js:
        await make_consumer(js, "new")
    for domain in ("", "hub"):
        assert await ask_once("nats", {"address": server.url, "domain": domain, **LOGIN}, "new/workers") == 0


@pytest.mark.parametrize(
    ("settings", "domain"),
    [("jetstream: false", ""), ("jetstream { domain: edge, store_dir: data }", "hub")],
    ids=["without_jetstream", "of_another_domain"],
)
async def test_zeros_that_a_lone_server_only_passes_on_are_unknown(folders, stack, settings, domain):
    """So does a leaf node. The reply is that of a cluster's member that has yet to start the consumer."""
    server = stack.enter_context(Nats(folders("nats"), f"{BY_PASSWORD}\n{settings}"))
    blank = {"delivered": {"stream_seq": 0}, "num_pending": 0, "num_ack_pending": 0}

    async def answer(message):
        await message.respond(json.dumps(blank).encode())

    api = f"$JS.{domain}.API" if domain else "$JS.API"
    async with await nats.connect(server.url, user=USER, password=PASSWORD) as member:
        await member.subscribe(f"{api}.CONSUMER.INFO.>", cb=answer)
        await member.flush()
        reply = await ask_once("nats", {"address": server.url, "domain": domain, **LOGIN}, QUERY)
    assert "figures are not known" in str(reply)
