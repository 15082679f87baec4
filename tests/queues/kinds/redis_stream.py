"""A Redis stream with one consumer group."""

import os
from typing import ClassVar

import redis

from devcluster.redis import PASSWORD
from tests.queues.kinds.redis_list import RedisList


class RedisStream(RedisList):
    causes: ClassVar = {**RedisList.causes, "missing": "has no stream"}

    def create(self, name):
        self.server.call("XGROUP", "CREATE", name, "workers", "$", "MKSTREAM")

    def query(self, name):
        return f"{name} group workers"

    def put(self, name, messages):
        with redis.Redis.from_url(self.server.address, password=PASSWORD) as client:
            together = client.pipeline()
            for message in messages:
                together.xadd(name, {"body": message})
            together.execute()

    @staticmethod
    def consume(address, name, handle):
        client = redis.Redis.from_url(address, password=PASSWORD, decode_responses=True, protocol=2)
        while True:
            for _, entries in client.xreadgroup(
                "workers", str(os.getpid()), {name: ">"}, count=1, block=1000
            ):
                entry_id, fields = entries[0]
                handle(fields["body"])
                client.xack(name, "workers", entry_id)


QUEUE = RedisStream
