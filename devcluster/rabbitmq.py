"""RabbitMQ from conda-forge, with its management API, on loopback.

Erlang would start an epmd that listens everywhere and outlives the server. So each server gets its own,
which is started before it and stopped after it.
"""

import signal
import socket
from pathlib import Path
from urllib.parse import quote

from devcluster.binaries import binary
from devcluster.process import HttpProcess, Process, free_port
from devcluster.tls import Certificates

USER = "admin"
PASSWORD = "a p@ssword"

_CONFIG = """
listeners.tcp.1 = 127.0.0.1:{amqp}
management.tcp.ip = 127.0.0.1
management.tcp.port = {http}
distribution.listener.interface = 127.0.0.1
default_user = {user}
default_pass = {password}
log.console = true
log.file = false
"""
_TLS = """
management.ssl.ip = 127.0.0.1
management.ssl.port = {port}
management.ssl.cacertfile = {ca}
management.ssl.certfile = {cert}
management.ssl.keyfile = {key}
management.ssl.verify = verify_peer
management.ssl.fail_if_no_peer_cert = true
"""
_CLUSTER = """
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = {first}
cluster_formation.classic_config.nodes.2 = {second}
"""
# One scheduler that does not spin, since other servers share the machine.
_ERLANG = (
    "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"
    " -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
)


class _Epmd(Process):
    def __init__(self, folder: Path, program: Path) -> None:
        self.port = free_port()
        super().__init__(folder, [program, "-address", "127.0.0.1", "-port", self.port])

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class RabbitMQ(HttpProcess):
    """`settings` are further lines of rabbitmq.conf. With `certificates`, `tls_url` asks for a client's.

    A server that `joins` another shares its epmd, and must be stopped first.
    """

    def __init__(
        self,
        folder: Path,
        settings: str = "",
        certificates: Certificates | None = None,
        joins: "RabbitMQ | None" = None,
    ) -> None:
        program = binary("rabbitmq-server")
        port = free_port()
        self.amqp_port = free_port()
        self.node: str = f"rabbit{port}@localhost"
        self._owns_epmd = joins is None
        self._epmd: _Epmd = joins._epmd if joins else _Epmd(folder / "epmd", program.with_name("epmd"))
        super().__init__(folder, [program], f"http://127.0.0.1:{port}")
        self.http.auth = (USER, PASSWORD)
        # It closes a connection that has been idle for 5 s, which a request may cross.
        self.http.headers["Connection"] = "close"
        config = _CONFIG.format(amqp=self.amqp_port, http=port, user=USER, password=PASSWORD)
        if certificates:
            tls_port = free_port()
            cert, key = certificates.server
            config += _TLS.format(port=tls_port, ca=certificates.ca, cert=cert, key=key)
            self.tls_url = f"https://127.0.0.1:{tls_port}"
        if joins:
            config += _CLUSTER.format(first=joins.node, second=self.node)
        (folder / "rabbitmq.conf").write_text(f"{config}{settings}\n")
        (folder / "plugins").write_text("[rabbitmq_management].\n")
        self.env |= {
            "HOME": str(self._epmd.folder),  # which holds the cookie that a cluster shares
            "PATH": f"{program.parent}:{self.env['PATH']}",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd.port),
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "ERL_AFLAGS": _ERLANG,
            # With this the script becomes the server, so that signals reach it.
            "RUNNING_UNDER_SYSTEMD": "true",
        }

    def ready(self) -> bool:
        return "Server startup complete" in self.log and self.request("GET", "/api/whoami").ok

    def start(self) -> None:
        self.log_file.write_text("")  # or an earlier start would count
        if self._owns_epmd:
            self._epmd.start()
        super().start()

    def stop(self, number: int = signal.SIGTERM) -> int | None:
        try:
            return super().stop(number)
        finally:
            if self._owns_epmd:
                self._epmd.stop()

    def declare(self, queue: str, vhost: str = "/", kind: str = "classic") -> None:
        self.call("PUT", queue_path(queue, vhost), {"durable": True, "arguments": {"x-queue-type": kind}})

    def publish(self, queue: str, body: str, vhost: str = "/") -> None:
        message = {"routing_key": queue, "payload": body, "payload_encoding": "string"}
        path = f"/api/exchanges/{quote(vhost, safe='')}/amq.default/publish"
        reply = self.call("POST", path, {**message, "properties": {"delivery_mode": 2}})
        assert reply["routed"], f"there is no queue {queue}"

    def set_password(self, user: str, password: str) -> None:
        """Makes or changes a user who has the least rights that reading a queue's figures takes."""
        self.call("PUT", f"/api/users/{user}", {"password": password, "tags": "management"})
        self.allow(user)

    def allow(self, user: str, vhost: str = "/") -> None:
        nothing = {"configure": "^$", "write": "^$", "read": "^$"}
        self.call("PUT", f"/api/permissions/{quote(vhost, safe='')}/{user}", nothing)


def queue_path(queue: str, vhost: str = "/") -> str:
    return f"/api/queues/{quote(vhost, safe='')}/{quote(queue, safe='')}"
