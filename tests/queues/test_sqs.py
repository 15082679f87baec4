"""The aws-sqs driver on moto. test_workers.py has the faults that every queue can have."""

import asyncio
import json
import os
import threading

import pytest

from devcluster.proxy import Proxy, Reply, Server
from sherpa_py.model.readings import Series
from sherpa_py.signals import sqs
from sherpa_py.signals.sqs import CONNECTIONS
from tests.queues.kinds.sqs_queue import KEYS, REGION, SEALED, SqsQueue
from tests.support.one_source import ask_once, asking

ACCOUNT = "123456789012"


@pytest.fixture(autouse=True)
def sealed(monkeypatch):
    for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    for variable, value in SEALED.items():
        monkeypatch.setenv(variable, value)


@pytest.fixture
def queue(sealed, started, name):
    queue = started(SqsQueue)
    queue.create(name)
    return queue


def config_at(server, **more):
    return {"address": server.url, "aws_region": REGION, **KEYS, **more}


async def test_messages_in_flight_count_and_delayed_ones_do_not(queue, name):
    queue.put(name, ["a", "b", "c"])
    queue.sqs.receive_message(QueueUrl=queue.url(name))
    queue.sqs.send_message(QueueUrl=queue.url(name), MessageBody="later", DelaySeconds=900)
    async with asking("aws-sqs", queue.config()) as ask:
        for query in (f' "{name}"\n', queue.url(name), f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}"):
            assert await ask(query) == 3
        assert await ask(name, window=60) == Series((3,), only_present=True)
        assert "only the present" in await ask(name, offset=60)
        assert await ask.source.probe() is None
        queue.change_password()
        try:
            assert "check its credentials" in (await ask.source.probe()).cause
        finally:
            queue.restore_password()


async def test_a_url_never_moves_the_call_and_a_queue_elsewhere_is_unknown(queue, name):
    with Server(lambda request: Reply()) as other:
        elsewhere = other.url.replace("127.0.0.1", "localhost")
        async with asking("aws-sqs", queue.config()) as ask:
            assert "another host" in await ask(f"{elsewhere}/{ACCOUNT}/{name}")
            assert "another host" in await ask(f"{other.url}/{ACCOUNT}/{name}")
            assert "is in us-west-2" in await ask(f"arn:aws:sqs:us-west-2:{ACCOUNT}:{name}")
    assert other.requests == []


async def test_a_queues_url_is_asked_for_once(queue, name):
    with Proxy(queue.server.url) as proxy:
        async with asking("aws-sqs", config_at(proxy)) as ask:
            assert [await ask(name), await ask(name)] == [0, 0]
    actions = [request.headers["X-Amz-Target"].removeprefix("AmazonSQS.") for request in proxy.requests]
    assert actions == ["GetQueueUrl", "GetQueueAttributes", "GetQueueAttributes"]


async def test_credentials_that_arrive_later_in_awss_own_file_are_found(queue, name, monkeypatch, tmp_path):
    file = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_REGION", REGION)
    async with asking("aws-sqs", {"address": queue.server.url}) as ask:
        assert "has no credentials" in await ask(name)
        file.write_text("[default]\n" + "".join(f"{key} = {value}\n" for key, value in KEYS.items()))
        await ask.until(name, 0)


async def test_a_reply_without_figures_is_unknown_and_awss_message_is_not_repeated():
    replies = {
        "bare": Reply(200, b'{"QueueUrl": "u", "Attributes": {"ApproximateNumberOfMessages": "0"}}'),
        "signed": Reply(403, json.dumps({"__type": "SignatureDoesNotMatch", "message": "t0ken"}).encode()),
    }
    for name, cause in (("bare", "without the queue's figures"), ("signed", '403 "SignatureDoesNotMatch"')):
        with Server(lambda request, name=name: replies[name]) as server:
            answer = await ask_once("aws-sqs", config_at(server), name)
        assert cause in answer and "t0ken" not in answer


async def test_calls_that_were_given_up_still_count_among_the_connections():
    released = threading.Event()

    def hang(request):
        released.wait()
        return Reply(200, b'{"QueueUrl": "u"}')

    with Server(hang) as server:
        async with asking("aws-sqs", config_at(server)) as ask:
            first = [asyncio.create_task(ask.source.probe()) for _ in range(CONNECTIONS)]
            while len(server.requests) < CONNECTIONS:
                await asyncio.sleep(0.05)
            for call in first:
                call.cancel()
            later = asyncio.create_task(ask("later"))
            await asyncio.wait([later], timeout=0.5)
            assert not any(b"later" in request.body for request in server.requests)
            released.set()
            assert "without the queue's figures" in await later


async def test_a_queue_that_is_denied_costs_the_others_no_further_call(monkeypatch):
    monkeypatch.setattr(sqs, "RENEW_AFTER", 0)
    figures = {"ApproximateNumberOfMessages": "1", "ApproximateNumberOfMessagesNotVisible": "0"}

    def reply(request):
        if b"private" in request.body:
            return Reply(403, b'{"__type": "AccessDenied"}')
        return Reply(200, json.dumps({"QueueUrl": "u", "Attributes": figures}).encode())

    with Server(reply) as server:
        async with asking("aws-sqs", config_at(server)) as ask:
            for _ in range(3):
                assert await ask("jobs") == 1
                assert "AccessDenied" in await ask("private")
    assert sum(b"jobs" in request.body for request in server.requests) == 1
