"""A Prometheus that scrapes loopback targets twice a second."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from devcluster.binaries import binary
from devcluster.process import HttpProcess, free_port
from devcluster.proxy import Reply, Request


class Prometheus(HttpProcess):
    def __init__(
        self, folder: Path, targets: Mapping[str, str], *, rules: Sequence[Path] = (), prefix: str = ""
    ) -> None:
        """`targets` maps job names to the URLs to scrape."""
        address = f"127.0.0.1:{free_port()}"
        command = [
            binary("prometheus"),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={address}",
            f"--web.external-url=http://{address}{prefix}",
        ]
        super().__init__(folder, command, f"http://{address}{prefix}")
        scrapes = [
            {
                "job_name": name,
                "metrics_path": parts.path or "/",
                "params": parse_qs(parts.query),
                "static_configs": [{"targets": [parts.netloc]}],
            }
            for name, parts in ((name, urlsplit(url)) for name, url in targets.items())
        ]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rules],
            "scrape_configs": scrapes,
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))

    def ready(self) -> bool:
        return self.request("GET", "/-/ready").ok

    def query(self, query: str) -> Any:
        return self.get("/api/v1/query", query=query)["data"]["result"]


def no_target_is_down(request: Request) -> Reply | None:
    """For a stand-in: Prometheus's answer if Sherpa asks which targets are down, and otherwise None."""
    query = parse_qs(urlsplit(request.target).query)["query"][0]
    if "up == 0" not in query:
        return None
    return Reply(body=b'{"status": "success", "data": {"resultType": "vector", "result": []}}')
