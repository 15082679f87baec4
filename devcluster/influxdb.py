"""Debian's InfluxDB, on loopback, reporting to nobody."""

import shutil
from pathlib import Path
from typing import Any

from devcluster.process import HttpProcess, free_port

USER, PASSWORD = "sherpa", "a password"
SHARED_SECRET = "a shared secret of thirty-two bytes or more"
DATABASE = "telegraf"

# Debian's build renames the switch for usage reports, so both names are set.
_CONFIG = """
reporting-disabled = true
reporting-enabled = false
bind-address = "127.0.0.1:{rpc}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{http}"
auth-enabled = true
shared-secret = "{secret}"
max-row-limit = 100
log-enabled = false
"""


class InfluxDB(HttpProcess):
    def __init__(self, folder: Path) -> None:
        if not (program := shutil.which("influxd")):
            raise RuntimeError("influxd is missing; install Debian's package influxdb, as .ci/run does")
        port, file = free_port(), folder / "influxdb.conf"
        super().__init__(folder, [program, "run", "-config", file], f"http://127.0.0.1:{port}")
        file.write_text(_CONFIG.format(folder=folder, rpc=free_port(), http=port, secret=SHARED_SECRET))

    def ready(self) -> bool:
        return self.request("GET", "/ping").ok

    def start(self) -> None:
        super().start()
        self.execute(f"CREATE USER {USER} WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES")
        self.http.auth = (USER, PASSWORD)
        self.execute(f"CREATE DATABASE {DATABASE}")

    def execute(self, statement: str) -> Any:
        return self.call("POST", "/query", db=DATABASE, q=statement)

    def write(self, *lines: str) -> None:
        """In the line protocol, with any times in seconds."""
        params = {"db": DATABASE, "precision": "s"}
        self.request("POST", "/write", params=params, data="\n".join(lines)).raise_for_status()
