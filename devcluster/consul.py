"""A Consul agent that stays on this machine."""

import base64
import json
import uuid
from pathlib import Path
from typing import Any

from devcluster.binaries import binary
from devcluster.process import HttpProcess, free_port
from devcluster.tls import Certificates


class Consul(HttpProcess):
    """Without `dev`, its data survives a restart. With `acl`, it denies by default."""

    def __init__(
        self, folder: Path, *, dev: bool = True, acl: bool = False, tls: Certificates | None = None
    ) -> None:
        port, scheme = free_port(), "https" if tls else "http"
        mode = ["-dev"] if dev else ["-server", "-bootstrap", "-data-dir", folder / "data"]
        command = [
            binary("consul"),
            "agent",
            *mode,
            "-bind=127.0.0.1",
            "-config-file",
            folder / "consul.json",
        ]
        super().__init__(folder, command, f"{scheme}://127.0.0.1:{port}")
        self.client_env = {"CONSUL_HTTP_ADDR": self.url}
        off = dict.fromkeys(("http", "dns", "grpc", "serf_wan"), -1)
        config: dict[str, Any] = {
            "node_name": "devcluster",
            "log_level": "warn",
            "disable_update_check": True,
            "performance": {"raft_multiplier": 1},
            "connect": {"enabled": False},
            "ports": off | {scheme: port, "server": free_port(), "serf_lan": free_port()},
        }
        if acl:
            self.http.headers["X-Consul-Token"] = token = str(uuid.uuid4())
            config["primary_datacenter"] = "dc1"
            config["acl"] = {
                "enabled": True,
                "default_policy": "deny",
                "tokens": {"master": token, "agent": token},
            }
        if tls:
            cert, key = tls.server
            config |= {"ca_file": tls.ca, "cert_file": cert, "key_file": key, "verify_incoming_https": True}
            self.http.verify, self.http.cert = tls.ca, tls.client
            self.client_env |= {
                "CONSUL_CACERT": tls.ca,
                "CONSUL_CLIENT_CERT": tls.client[0],
                "CONSUL_CLIENT_KEY": tls.client[1],
            }
        (folder / "consul.json").write_text(json.dumps(config))

    def ready(self) -> bool:
        return bool(self.get("/v1/status/leader") and self.get("/v1/catalog/nodes"))

    def create_token(self, rules: str) -> str:
        policy = self.call("PUT", "/v1/acl/policy", {"Name": f"policy-{uuid.uuid4()}", "Rules": rules})
        return str(self.call("PUT", "/v1/acl/token", {"Policies": [{"ID": policy["ID"]}]})["SecretID"])

    def tree(self, prefix: str) -> dict[str, bytes]:
        """The values under a prefix, by the rest of their keys."""
        response = self.request("GET", f"/v1/kv/{prefix}?recurse")
        if response.status_code == 404:
            return {}
        response.raise_for_status()
        return {e["Key"].removeprefix(prefix): base64.b64decode(e["Value"] or "") for e in response.json()}

    def put(self, key: str, value: bytes, flags: int = 0) -> None:
        entry = {"Verb": "set", "Key": key, "Value": base64.b64encode(value).decode(), "Flags": flags}
        self.call("PUT", "/v1/txn", [{"KV": entry}])
