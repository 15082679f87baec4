"""A table in PostgreSQL, whose workers lock a row while they work on it and then delete it."""

import time
from typing import ClassVar

import psycopg

from devcluster.postgres import PASSWORD, USER, Postgres
from tests.queues.queue_under_test import QueueUnderTest


class PostgresTable(QueueUnderTest):
    driver = "postgres"
    causes: ClassVar = {
        "stopped": "can't connect to postgres://127.0.0.1",
        "wrong_password": "password authentication failed",
        "missing": "undefined table",
    }

    def __init__(self, folder):
        self.server = Postgres(folder)

    def change_password(self):
        self.server.change_password("another")

    def restore_password(self):
        self.server.change_password(PASSWORD)

    def config(self):
        return {"address": self.server.address}

    def environment(self):
        return {"PGPASSWORD": PASSWORD}

    def secret(self):
        return PASSWORD

    def create(self, name):
        self.server.execute(f"CREATE TABLE {name} (body text); GRANT SELECT ON {name} TO {USER}")

    def delete(self, name):
        self.server.execute(f"DROP TABLE IF EXISTS {name}")

    def query(self, name):
        return f"SELECT count(*) FROM {name}"

    def put(self, name, messages):
        rows = ", ".join(f"('{message}')" for message in messages)
        self.server.execute(f"INSERT INTO {name} VALUES {rows}")

    def worker_address(self):
        return self.server.admin_address

    @staticmethod
    def consume(address, name, handle):
        connection = psycopg.connect(address)
        while True:
            row = connection.execute(f"SELECT body FROM {name} FOR UPDATE SKIP LOCKED LIMIT 1").fetchone()
            if row:
                handle(row[0])
                connection.execute(f"DELETE FROM {name} WHERE body = %s", row)
            connection.commit()
            if not row:
                time.sleep(0.2)


QUEUE = PostgresTable
