"""A PostgreSQL on loopback, with an administrator and a role that has no rights yet."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from devcluster.binaries import binary
from devcluster.process import Process, clean_environment, free_port
from devcluster.tls import Certificates

ADMIN = "postgres"
ADMIN_PASSWORD = "admin-s3cret"
USER = "sherpa"
PASSWORD = "postgres-s3cret"
DATABASE = "postgres"

_NOBODY = 65534


def _program(name: str) -> Path:
    return binary(name, "postgresql")


def _unprivileged(*command: object) -> list[str]:
    """PostgreSQL refuses to run as root, so root runs it as nobody."""
    words = [str(part) for part in command]
    if os.getuid() != 0:
        return words
    return ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", *words]


class Postgres(Process):
    def __init__(self, folder: Path, tls: Certificates | None = None) -> None:
        """With `tls`, it takes `USER` only over TLS and with a client's certificate."""
        self.port = free_port()
        self.data = folder / "data"
        self._tls = tls
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        settings += ["fsync=off", "shared_buffers=16MB"]
        if tls:
            settings += ["ssl=on", "ssl_ca_file=ca.pem"]
        options = [f"--{setting}" for setting in settings]
        super().__init__(folder, _unprivileged(_program("postgres"), "-D", self.data, *options))

    @property
    def address(self) -> str:
        """The URL for `USER`, without the password."""
        return f"postgres://{USER}@127.0.0.1:{self.port}/{DATABASE}"

    @property
    def admin_address(self) -> str:
        return f"postgres://{ADMIN}:{ADMIN_PASSWORD}@127.0.0.1:{self.port}/{DATABASE}"

    def start(self) -> None:
        is_new = not self.data.exists()
        if is_new:
            self._make_data()
        super().start()
        if is_new:
            self.execute(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")

    def _make_data(self) -> None:
        password_file = self.folder / "password"
        password_file.write_text(ADMIN_PASSWORD)
        self._hand_over(self.folder)
        self._hand_over(password_file)
        options = [f"--username={ADMIN}", f"--pwfile={password_file}", "--auth=scram-sha-256"]
        options += ["--no-sync", "--encoding=UTF8", "--locale=C"]
        command = _unprivileged(_program("initdb"), "-D", self.data, *options)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stderr}")
        if self._tls:
            self._ask_for_certificates(self._tls)

    def _ask_for_certificates(self, tls: Certificates) -> None:
        cert, key = tls.server
        for name, source in {"ca.pem": tls.ca, "server.crt": cert, "server.key": key}.items():
            shutil.copy(source, self.data / name)
            (self.data / name).chmod(0o600)
            self._hand_over(self.data / name)
        (self.data / "pg_hba.conf").write_text(
            f"host all {ADMIN} 127.0.0.1/32 scram-sha-256\n"
            f"hostssl all {USER} 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n"
        )

    @staticmethod
    def _hand_over(path: Path) -> None:
        if os.getuid() == 0:
            os.chown(path, _NOBODY, _NOBODY)

    def ready(self) -> bool:
        return self._psql("SELECT 1").returncode == 0

    def execute(self, statements: str) -> str:
        """Runs SQL as the administrator, and returns the rows as text."""
        done = self._psql(statements)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.strip()

    def _psql(self, statements: str) -> subprocess.CompletedProcess[str]:
        command = [str(_program("psql")), "-XAtq", "--command", statements, self.admin_address]
        env = {name: value for name, value in clean_environment().items() if not name.startswith("PG")}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)

    def change_password(self, password: str) -> None:
        """Gives `USER` another one, and ends the connections that were made with the old one."""
        self.execute(f"ALTER ROLE {USER} PASSWORD '{password}'")
        self.execute(
            f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE usename = '{USER}'"
        )

    def send(self, number: int) -> None:
        """Each connection has a process of its own, so those are frozen and thawed with the server."""
        super().send(number)
        if number not in (signal.SIGSTOP, signal.SIGCONT) or not self.running:
            return
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def stop(self, number: int = signal.SIGINT) -> int | None:
        """After SIGTERM it would wait for its clients to leave."""
        return super().stop(number)
