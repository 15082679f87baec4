"""`sherpa agent` as a process."""

from collections.abc import Mapping
from pathlib import Path

from devcluster.process import free_port
from devcluster.sherpa import COMMAND, Sherpa


class Agent(Sherpa):
    """Its config is a file in its folder, which `configure` replaces."""

    def __init__(self, folder: Path, config: str, *flags: str, env: Mapping[str, str] | None = None) -> None:
        port = str(free_port())
        super().__init__(folder, {**(env or {}), "SHERPA_BIND_PORT": port})
        self.env = {name: value for name, value in self.env.items() if not name.startswith("SHERPA_")}
        self.config = folder / "autoscaler.hcl"
        self.command = [*COMMAND, "agent", "-config", str(self.config), f"-http-bind-port={port}", *flags]
        self.configure(config)

    def configure(self, config: str) -> None:
        self.config.write_text(config)

    def ready(self) -> bool:
        return self.request("GET", "/v1/health").ok
