"""nginx and Traefik, on loopback, to stand in front of a gateway or beside it."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

from devcluster.binaries import binary
from devcluster.process import HttpProcess, free_port

_NGINX = """
{user}
daemon off;
master_process off;
pid {folder}/nginx.pid;
error_log stderr warn;
events {{ worker_connections 4096; }}
http {{
  access_log off;
  client_body_temp_path {folder}/body;
  proxy_temp_path {folder}/proxy;
  fastcgi_temp_path {folder}/fastcgi;
  uwsgi_temp_path {folder}/uwsgi;
  scgi_temp_path {folder}/scgi;
{http}
}}
"""


class Nginx(HttpProcess):
    """One process. `http` is the inside of its http block, which must listen on 127.0.0.1 at `port`."""

    def __init__(self, folder: Path, port: int, http: str, prefix: Sequence[object] = ()) -> None:
        command = [*prefix, binary("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
        super().__init__(folder, command, f"http://127.0.0.1:{port}")
        self.port = port
        user = "user root;" if os.geteuid() == 0 else ""  # Its default group does not exist on Debian.
        (folder / "nginx.conf").write_text(_NGINX.format(user=user, folder=folder, http=http))

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Traefik(HttpProcess):
    """`dynamic` is its dynamic configuration in YAML. Its one entry point is named web."""

    def __init__(self, folder: Path, dynamic: str, *flags: str, prefix: Sequence[object] = ()) -> None:
        self.port = free_port()
        command = [
            *prefix,
            binary("traefik"),
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            f"--entryPoints.web.address=127.0.0.1:{self.port}",
            f"--providers.file.filename={folder / 'dynamic.yml'}",
            *flags,
        ]
        super().__init__(folder, command, f"http://127.0.0.1:{self.port}")
        (folder / "dynamic.yml").write_text(dynamic)

    def ready(self) -> bool:
        """It may answer 404 for a moment longer, until it has read its routers."""
        return bool(self.request("GET", "/").status_code)
