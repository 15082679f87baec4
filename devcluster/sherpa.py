"""The real daemon as a process, and its CLI."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from devcluster.process import HttpProcess, clean_environment, free_port, wait_until

COMMAND = (sys.executable, "-m", "sherpa_py")


def run_cli(*args: object, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    command = [*COMMAND, *map(str, args)]
    environment = clean_environment() | dict(env or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)


class Sherpa(HttpProcess):
    """Evaluates every second unless `env` says otherwise, and keeps a local store in its own folder."""

    def __init__(
        self,
        folder: Path,
        env: Mapping[str, str],
        *flags: str,
        command: Sequence[object] = COMMAND,
        scheme: str = "http",
    ) -> None:
        port = env.get("SHERPA_BIND_PORT") or str(free_port())
        defaults = {
            "SHERPA_BIND_PORT": port,
            "SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "1",
            "STATE_DIRECTORY": str(folder),
        }
        super().__init__(
            folder, [*command, "server", *flags], f"{scheme}://127.0.0.1:{port}", defaults | dict(env)
        )

    def ready(self) -> bool:
        return self.request("GET", "/v1/system/health").status_code in (200, 503)

    def cli(self, *args: object, **env: str) -> subprocess.CompletedProcess[str]:
        return run_cli(*args, env={"SHERPA_ADDR": self.url, **env})

    def leads(self) -> bool:
        return bool(self.get("/v1/system/leader")["IsSelf"])

    def status(self, job: str, group: str = "web") -> Any:
        rows = self.get("/v1/status")["Groups"]
        return next((row for row in rows if (row["Job"], row["Group"]) == (job, group)), None)

    def wait_for_reason(self, job: str, reason: str, group: str = "web", timeout: float = 90) -> Any:
        """The group's status, once that is its reason."""

        def reached() -> Any:
            row = self.status(job, group)
            return row if row and row["Reason"] == reason else None

        return wait_until(reached, f"{job}:{group} to report {reason}", timeout)

    def wait_for_evaluations(self, job: str, number: int, group: str = "web") -> None:
        seen = set()

        def enough() -> bool:
            if (row := self.status(job, group)) and row["EvaluatedAt"]:
                seen.add(row["EvaluatedAt"])
            return len(seen) > number

        wait_until(enough, f"{number} more evaluations of {job}:{group}", every=0.1)

    def metrics(self) -> str:
        return self.request("GET", "/v1/system/metrics?format=prometheus").text

    def log_lines(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.log.splitlines()]
