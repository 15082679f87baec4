"""The real gateway as a process."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from devcluster.process import HttpProcess, free_port, wait_until
from devcluster.sherpa import COMMAND


class Gateway(HttpProcess):
    """It counts as started once it answers. `wait_until_healthy` also waits for its routes.

    Unless `env` names them, its Sherpa server and its Nomad are at a port on which nothing listens.
    """

    def __init__(
        self,
        folder: Path,
        env: Mapping[str, str],
        *flags: str,
        command: Sequence[object] = COMMAND,
        scheme: str = "http",
    ) -> None:
        self.port = int(env.get("SHERPA_GATEWAY_BIND_PORT") or free_port())
        nowhere = f"http://127.0.0.1:{free_port()}"
        defaults = {"SHERPA_GATEWAY_BIND_PORT": str(self.port), "SHERPA_ADDR": nowhere, "NOMAD_ADDR": nowhere}
        url = f"{scheme}://127.0.0.1:{self.port}"
        super().__init__(folder, [*command, "gateway", *flags], url, defaults | dict(env))
        self.http.headers["Connection"] = "close"  # An idle connection would hold up a stop for a second.

    def ready(self) -> bool:
        return self.request("GET", "/.sherpa/health").status_code in (200, 503)

    def is_healthy(self) -> bool:
        return self.request("GET", "/.sherpa/health").ok

    def wait_until_healthy(self) -> None:
        wait_until(self.is_healthy, "the gateway to get its routes", every=0.05)

    def metrics(self) -> str:
        return self.request("GET", "/.sherpa/metrics").text

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series `sherpa_gateway_NAME` that have these labels."""
        total = 0.0
        for family in text_string_to_metric_families(self.metrics()):
            for sample in family.samples:
                if sample.name == f"sherpa_gateway_{name}" and labels.items() <= sample.labels.items():
                    total += sample.value
        return total
