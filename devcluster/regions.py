"""Federated Nomad regions that stay on this machine, with ACLs."""

import uuid
from pathlib import Path

from devcluster.nomad import Nomad
from devcluster.process import free_port, wait_until


class Region(Nomad):
    """A region of one agent, whose data survives a kill. The first holds the ACLs, and the others join it."""

    def __init__(self, folder: Path, region: str, first: "Region | None" = None) -> None:
        self.region = region
        self.token: str = first.token if first else str(uuid.uuid4())
        options = f'authoritative_region = "{(first or self).region}"\n'
        if first:
            options += f'server_join {{\n retry_join = ["127.0.0.1:{first.serf}"]\n retry_interval = "1s"\n}}'
        super().__init__(folder, dev=False, server_options=options)
        with (folder / "nomad.hcl").open("a") as config:
            config.write(
                f'region = "{region}"\nacl {{\n enabled = true\n replication_token = "{self.token}"\n}}\n'
            )
        self._bootstrapped = first is not None
        self.http.headers["X-Nomad-Token"] = self.token

    def ready(self) -> bool:
        if not self._bootstrapped:
            self.call("POST", "/v1/acl/bootstrap", {"BootstrapSecret": self.token})
            self._bootstrapped = True
        return super().ready()

    def create_global_token(self, rules: str) -> str:
        name = f"policy-{free_port()}"
        self.call("POST", f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules})
        token = {"Type": "client", "Policies": [name], "Global": True}
        return str(self.call("POST", "/v1/acl/token", token)["SecretID"])

    def wait_for_peer(self, peer: "Region") -> None:
        wait_until(
            lambda: self.get("/v1/jobs", region=peer.region) is not None,
            f"{self.region} to reach {peer.region}",
        )
