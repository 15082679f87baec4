"""A Redis list, whose workers move each message to a second list while they work on it."""

from typing import ClassVar

import redis

from devcluster.redis import PASSWORD, Redis
from tests.queues.queue_under_test import QueueUnderTest


class RedisList(QueueUnderTest):
    driver = "redis"
    causes: ClassVar = {
        "stopped": "can't reach redis://127.0.0.1",
        "wrong_password": "refused the credentials",
    }

    def __init__(self, folder):
        self.server = Redis(folder)

    def change_password(self):
        self.server.change_password("another")

    def restore_password(self):
        self.server.change_password(PASSWORD)

    def config(self):
        return {"address": self.server.address, "password": PASSWORD}

    def secret(self):
        return PASSWORD

    def create(self, name):
        """Redis has no empty lists."""

    def delete(self, name):
        self.server.call("DEL", name, f"{name}:working")

    def query(self, name):
        return f"{name} + {name}:working"

    def put(self, name, messages):
        self.server.call("RPUSH", name, *messages)

    def worker_address(self):
        return self.server.address

    @staticmethod
    def consume(address, name, handle):
        client = redis.Redis.from_url(address, password=PASSWORD, decode_responses=True)
        while True:
            message = client.blmove(name, f"{name}:working", timeout=1)
            if message:
                handle(message)
                client.lrem(f"{name}:working", 1, message)


QUEUE = RedisList
