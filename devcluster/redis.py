"""A Redis on loopback, which asks for a password and keeps its data through a restart."""

import subprocess
from pathlib import Path

from devcluster.binaries import binary
from devcluster.process import Process, free_port
from devcluster.tls import Certificates

PASSWORD = "redis-s3cret"


class Redis(Process):
    def __init__(
        self,
        folder: Path,
        *options: object,
        password: str = PASSWORD,
        tls: Certificates | None = None,
        version: str = "",
    ) -> None:
        """With `tls`, it also listens on `tls_port`, where it asks for a client's certificate."""
        self.port = free_port()
        self.tls_port = free_port()
        self.password = password
        self.cli_program = binary("redis-cli", "redis-server", version)
        command = [binary("redis-server", version=version), "--bind", "127.0.0.1", "--port", self.port]
        command += ["--dir", folder, "--requirepass", password, "--save", "3600 1"]
        if tls:
            cert, key = tls.server
            command += ["--tls-port", self.tls_port, "--tls-ca-cert-file", tls.ca]
            command += ["--tls-cert-file", cert, "--tls-key-file", key]
        super().__init__(folder, [*command, *options])

    @property
    def address(self) -> str:
        """Its URL, without the password."""
        return f"redis://127.0.0.1:{self.port}"

    def ready(self) -> bool:
        return self.call("PING") == "PONG"

    def call(self, *words: object) -> str:
        """Runs one command, and returns what redis-cli prints."""
        command = [str(part) for part in (self.cli_program, "-h", "127.0.0.1", "-p", self.port, *words)]
        env = {"REDISCLI_AUTH": self.password} if self.password else {}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)
        return done.stdout.strip()

    def change_password(self, password: str) -> None:
        """It also ends the connections that were made with the old one. A restart undoes it."""
        self.call("CONFIG", "SET", "requirepass", password)
        self.password = password
        self.call("CLIENT", "KILL", "TYPE", "normal")
