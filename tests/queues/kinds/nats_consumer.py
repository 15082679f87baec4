"""A JetStream stream with one durable pull consumer."""

import asyncio
import contextlib
from typing import ClassVar

import nats
from nats.js.api import ConsumerConfig
from nats.js.errors import NotFoundError

from devcluster.nats import BY_PASSWORD, PASSWORD, USER, Nats
from tests.queues.queue_under_test import QueueUnderTest


@contextlib.asynccontextmanager
async def jetstream(url, **login):
    client = await nats.connect(url, allow_reconnect=False, **(login or {"user": USER, "password": PASSWORD}))
    try:
        yield client.jetstream(timeout=30)
    finally:
        await client.close()


async def make_consumer(js, name, messages=(), replicas=1, **config):
    await js.add_stream(name=name, subjects=[name], num_replicas=replicas)
    await js.add_consumer(name, ConsumerConfig(durable_name="workers", ack_wait=300, **config))
    for message in messages:
        await js.publish(name, message.encode())


class NatsConsumer(QueueUnderTest):
    driver = "nats"
    causes: ClassVar = {
        "stopped": "can't connect to nats://127.0.0.1",
        "wrong_password": "refused the credentials",
        "missing": "has no stream",
    }

    def __init__(self, folder):
        self.server = Nats(folder)

    def _run(self, work):
        async def connected():
            async with jetstream(self.server.url) as js:
                await work(js)

        asyncio.run(connected())

    def change_password(self):
        self.server.reconfigure(BY_PASSWORD.replace(PASSWORD, "another"))

    def restore_password(self):
        self.server.reconfigure(BY_PASSWORD)

    def config(self):
        return {"address": self.server.url}

    def environment(self):
        return {"NATS_USER": USER, "NATS_PASSWORD": PASSWORD}

    def secret(self):
        return PASSWORD

    def create(self, name):
        self._run(lambda js: make_consumer(js, name))

    def delete(self, name):
        with contextlib.suppress(NotFoundError):
            self._run(lambda js: js.delete_stream(name))

    def query(self, name):
        return f"{name}/workers"

    def put(self, name, messages):
        self._run(lambda js: asyncio.gather(*(js.publish(name, message.encode()) for message in messages)))

    def worker_address(self):
        return self.server.url

    @staticmethod
    def consume(address, name, handle):
        async def work():
            async with jetstream(address) as js:
                consumer = await js.pull_subscribe_bind("workers", name)
                while True:
                    with contextlib.suppress(TimeoutError):
                        (message,) = await consumer.fetch(1, timeout=5)
                        await asyncio.to_thread(handle, message.data.decode())
                        await message.ack_sync()

        asyncio.run(work())


QUEUE = NatsConsumer
