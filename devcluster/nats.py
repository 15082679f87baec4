"""Debian's NATS server with JetStream, on loopback."""

import shutil
import signal
import socket
from pathlib import Path

from devcluster.process import Process, free_port, wait_until

USER = "sherpa"
PASSWORD = "a p@ssword"
BY_PASSWORD = f'authorization {{ user: "{USER}", password: "{PASSWORD}" }}'

_RELOADED = "Reloaded server configuration"
_CONFIG = """
listen: "127.0.0.1:{port}"
server_name: "nats{port}"
jetstream {{ store_dir: "{folder}/data" }}
{settings}
"""


class Nats(Process):
    """`settings` are further lines of the server's config, such as who may log in."""

    def __init__(self, folder: Path, settings: str = BY_PASSWORD) -> None:
        program = shutil.which("nats-server")
        if not program:
            raise RuntimeError("nats-server is missing; install Debian's package of it, as .ci/run does")
        super().__init__(folder, [program, "--config", folder / "nats.conf"])
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self._write_config(settings)

    def _write_config(self, settings: str) -> None:
        config = _CONFIG.format(port=self.port, folder=self.folder, settings=settings)
        (self.folder / "nats.conf").write_text(config)

    def reconfigure(self, settings: str) -> None:
        """Replaces the settings of the running server, which drops the clients that they no longer allow."""
        reloads = self.log.count(_RELOADED)
        self._write_config(settings)
        self.send(signal.SIGHUP)
        wait_until(lambda: self.log.count(_RELOADED) > reloads, "NATS to reload")

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
