"""An SQS queue in moto."""

import contextlib
import os
import sys
import time
from typing import ClassVar

import boto3

from devcluster.process import HttpProcess, free_port
from tests.queues.queue_under_test import QueueUnderTest

REGION = "eu-west-1"
KEYS = {"aws_access_key_id": "dummy-id", "aws_secret_access_key": "dummy-secret"}
# With these, boto3 looks for credentials neither in the user's files nor at the metadata address.
SEALED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class Moto(HttpProcess):
    def __init__(self, folder):
        port = free_port()
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
        super().__init__(folder, command, f"http://127.0.0.1:{port}", SEALED)

    def ready(self):
        return self.request("GET", "/moto-api/").ok

    def check_credentials(self, checks):
        """Moto knows no dummy key, so it refuses them all once it checks."""
        unchecked_calls = "0" if checks else "inf"
        plain = {"Content-Type": "text/plain"}
        self.request("POST", "/moto-api/reset-auth", data=unchecked_calls, headers=plain).raise_for_status()


def sqs_at(url):
    return boto3.client("sqs", REGION, endpoint_url=url, **KEYS)


class SqsQueue(QueueUnderTest):
    driver = "aws-sqs"
    causes: ClassVar = {
        "stopped": "can't reach SQS",
        "wrong_password": "check its credentials",
        "missing": "has no queue",
    }

    def __init__(self, folder):
        self.server = Moto(folder)
        self.sqs = sqs_at(self.server.url)

    def url(self, name):
        return self.sqs.get_queue_url(QueueName=name)["QueueUrl"]

    def change_password(self):
        self.server.check_credentials(True)

    def restore_password(self):
        self.server.check_credentials(False)

    def config(self):
        return {"address": self.server.url, "aws_region": REGION, **KEYS}

    def environment(self):
        return SEALED

    def secret(self):
        return KEYS["aws_secret_access_key"]

    def create(self, name):
        self.sqs.create_queue(QueueName=name, Attributes={"VisibilityTimeout": "300"})

    def delete(self, name):
        with contextlib.suppress(self.sqs.exceptions.QueueDoesNotExist):
            self.sqs.delete_queue(QueueUrl=self.url(name))

    def query(self, name):
        return name

    def put(self, name, messages):
        entries = [{"Id": message, "MessageBody": message} for message in messages]
        for first in range(0, len(entries), 10):
            self.sqs.send_message_batch(QueueUrl=self.url(name), Entries=entries[first : first + 10])

    def worker_address(self):
        return self.server.url

    @staticmethod
    def consume(address, name, handle):
        sqs = sqs_at(address)
        url = sqs.get_queue_url(QueueName=name)["QueueUrl"]
        while True:
            for message in sqs.receive_message(QueueUrl=url).get("Messages", ()):
                handle(message["Body"])
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
            time.sleep(0.2)


QUEUE = SqsQueue
