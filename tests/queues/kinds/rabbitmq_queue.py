"""A classic queue in RabbitMQ. Sherpa reads it as a user who may do nothing else."""

from typing import ClassVar

import pika

from devcluster.rabbitmq import PASSWORD, USER, RabbitMQ, queue_path
from tests.queues.queue_under_test import QueueUnderTest

READER = "sherpa"
READERS_PASSWORD = "the reader's p@ssword"


def amqp(port):
    """A connection without heartbeats, so that its user may block."""
    login = pika.PlainCredentials(USER, PASSWORD)
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, "/", login, heartbeat=0))


class RabbitQueue(QueueUnderTest):
    driver = "rabbitmq"
    causes: ClassVar = {
        "stopped": "can't reach http://127.0.0.1",
        "wrong_password": "the user or password is wrong",
        "missing": "has no queue",
    }

    def __init__(self, folder):
        self.server = RabbitMQ(folder)

    def start(self):
        super().start()
        self.restore_password()

    def change_password(self):
        self.server.set_password(READER, "another")

    def restore_password(self):
        self.server.set_password(READER, READERS_PASSWORD)

    def config(self):
        return {"address": self.server.url, "username": READER, "password": READERS_PASSWORD}

    def secret(self):
        return READERS_PASSWORD

    def create(self, name):
        self.server.declare(name)

    def delete(self, name):
        self.server.request("DELETE", queue_path(name))

    def query(self, name):
        return name

    def put(self, name, messages):
        with amqp(self.server.amqp_port) as connection:
            channel = connection.channel()
            channel.tx_select()
            for message in messages:
                channel.basic_publish("", name, message)
            channel.tx_commit()

    def worker_address(self):
        return str(self.server.amqp_port)

    @staticmethod
    def consume(address, name, handle):
        channel = amqp(int(address)).channel()
        channel.basic_qos(prefetch_count=1)
        for delivery, _, body in channel.consume(name):
            handle(body.decode())
            channel.basic_ack(delivery.delivery_tag)


QUEUE = RabbitQueue
