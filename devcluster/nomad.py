"""A Nomad agent that stays on this machine."""

import contextlib
import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from os.path import realpath
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
import requests

from devcluster.binaries import binary
from devcluster.process import HttpProcess, free_port, wait_until
from devcluster.tls import Certificates

TOTAL_MHZ = 200_000  # room for many allocations; a busy core reads as this over the number of cores

# A stock agent probes cloud metadata addresses, checks for updates, and looks for Consul and Docker.
_CONFIG = """
name                 = "{name}"
data_dir             = "{folder}/data"
log_level            = "WARN"
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}
ports {{
  http = {http}
  rpc  = {rpc}
  serf = {serf}
}}
consul {{
  address          = "unix://{folder}/none.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
client {{
  enabled           = true
  servers           = {servers}
  network_interface = "lo"
  cpu_total_compute = {mhz}
  memory_total_mb   = {memory}
  node_pool         = "{node_pool}"
  node_class        = "{node_class}"
  gc_max_allocs     = 5000
  alloc_dir         = "{folder}/alloc"
  meta              = {{ {meta} }}
  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "{drivers}"
  }}
  chroot_env {{
    {chroot}
  }}
}}
plugin "raw_exec" {{
  config {{ enabled = true }}
}}
plugin "docker" {{
  config {{ endpoint = "unix://{folder}/none.sock" }}
}}
"""
_SERVER = """
server {
  enabled                = true
  bootstrap_expect       = 1
  min_heartbeat_ttl      = "%s"
  heartbeat_grace        = "%s"
  %s
}
"""


def _with_libraries(programs: Sequence[str]) -> set[str]:
    """The files that these programs need in a chroot. Nomad's default would copy most of the machine."""
    paths = set(programs)
    for program in programs:
        listed = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
        paths.update(re.findall(r"/\S+", listed))
    return paths


class Nomad(HttpProcess):
    """A server and client, or with `join`, a further client. Without `dev`, its data survives a restart."""

    def __init__(
        self,
        folder: Path,
        *,
        dev: bool = True,
        stats: bool = True,
        acl: bool = False,
        tls: Certificates | None = None,
        join: "Nomad | None" = None,
        meta: Mapping[str, str] | None = None,
        memory: int = 200_000,
        mhz: int = TOTAL_MHZ,
        node_pool: str = "default",
        node_class: str = "",
        heartbeat: str = "30s",
        server_options: str = "",
        exec_programs: Sequence[str] = (),
    ) -> None:
        """With `exec_programs`, it has the exec driver too, which needs root, and can run only those."""
        http, self.rpc, self.serf = free_port(), free_port(), free_port()
        mode = ["-dev"] if dev and not join else []
        command = [binary("nomad"), "agent", *mode, "-config", folder / "nomad.hcl"]
        super().__init__(folder, command, f"{'https' if tls else 'http'}://127.0.0.1:{http}")
        self.name = folder.name
        self._acl, self._joined = acl, join
        self.client_env = {"NOMAD_ADDR": self.url}
        config = _CONFIG.format(
            name=self.name,
            folder=folder,
            http=http,
            rpc=self.rpc,
            serf=self.serf,
            servers=json.dumps([f"127.0.0.1:{join.rpc}"] if join else []),
            mhz=mhz,
            memory=memory,
            node_pool=node_pool,
            node_class=node_class,
            drivers="raw_exec,exec" if exec_programs else "raw_exec",
            chroot="\n".join(f'"{realpath(path)}" = "{path}"' for path in _with_libraries(exec_programs)),
            meta=", ".join(f"{name} = {json.dumps(value)}" for name, value in (meta or {}).items()),
        )
        if not join:
            config += _SERVER % (heartbeat, heartbeat, server_options)
        if stats:
            config += "telemetry { publish_allocation_metrics = true }\n"
        if acl:
            config += 'acl {\n enabled = true\n token_min_expiration_ttl = "1s"\n}\n'
        if tls:
            config += f'tls {{\n http = true\n verify_https_client = true\n ca_file = "{tls.ca}"\n'
            config += ' cert_file = "{}"\n key_file = "{}"\n}}\n'.format(*tls.server)
            self.http.verify, self.http.cert = tls.ca, tls.client
            self.client_env |= {
                "NOMAD_CACERT": tls.ca,
                "NOMAD_CLIENT_CERT": tls.client[0],
                "NOMAD_CLIENT_KEY": tls.client[1],
            }
        (folder / "nomad.hcl").write_text(config)

    def ready(self) -> bool:
        if self._acl and "X-Nomad-Token" not in self.http.headers:
            self.http.headers["X-Nomad-Token"] = self.call("POST", "/v1/acl/bootstrap")["SecretID"]
        node = self.node()
        return bool(node and node["Status"] == "ready" and (node["Drivers"] or {}).get("raw_exec"))

    def node(self) -> Any:
        return next((node for node in self.get("/v1/nodes") if node["Name"] == self.name), None)

    def close(self) -> None:
        """Tasks can outlive their agent, so the jobs are purged first, and any straggler is ended."""
        if self.running and not self._joined:
            with contextlib.suppress(requests.RequestException, TimeoutError):
                self.purge_all("*")
        self.stop()
        self.end_tasks()

    def end_tasks(self) -> None:
        """Ends what this agent started: its helpers and tasks all work in its folder."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if Path(process.cwd()).is_relative_to(self.folder.resolve()):
                    process.kill()
        # As root, Nomad mounts a tmpfs for each task's secrets, and a killed task leaves it there.
        for mount in psutil.disk_partitions(all=True):
            if Path(mount.mountpoint).is_relative_to(self.folder.resolve()):
                subprocess.run(["umount", "--lazy", mount.mountpoint], check=False)

    def create_namespace(self, name: str) -> None:
        self.call("POST", f"/v1/namespace/{name}", {"Name": name})

    def create_token(self, rules: str) -> str:
        name = f"policy-{free_port()}"
        self.call("POST", f"/v1/acl/policy/{name}", {"Name": name, "Rules": rules})
        return str(self.call("POST", "/v1/acl/token", {"Type": "client", "Policies": [name]})["SecretID"])

    def run(self, spec: dict[str, Any], namespace: str = "default") -> "RunningJob":
        self.call("POST", "/v1/jobs", {"Job": spec | {"Namespace": namespace}}, namespace=namespace)
        return RunningJob(self, namespace, spec["ID"])

    def purge_all(self, namespace: str) -> None:
        for job in self.get("/v1/jobs", namespace=namespace):
            RunningJob(self, job["Namespace"], job["ID"]).stop(purge=True)

        def all_ended() -> bool:
            allocations = self.get("/v1/allocations", namespace=namespace, task_states="false")
            return not any(a["ClientStatus"] in ("pending", "running") for a in allocations)

        wait_until(all_ended, "the allocations to end", timeout=20)


class RunningJob:
    """A job as Nomad sees it."""

    def __init__(self, nomad: Nomad, namespace: str, job_id: str) -> None:
        self.nomad, self.namespace, self.id = nomad, namespace, job_id
        self._path = f"/v1/job/{quote(job_id, safe='')}"

    def get(self, route: str = "") -> Any:
        return self.nomad.get(self._path + route, namespace=self.namespace)

    def count(self, group: str = "web") -> int:
        return int(next(g["Count"] for g in self.get()["TaskGroups"] if g["Name"] == group))

    def running(self, group: str = "web") -> list[Any]:
        wanted = (group, "run", "running")
        listed = self.get("/allocations")
        return [a for a in listed if (a["TaskGroup"], a["DesiredStatus"], a["ClientStatus"]) == wanted]

    def by_index(self, group: str = "web") -> list[str]:
        """The IDs of the running allocations, `web[0]` first."""
        return [a["ID"] for a in sorted(self.running(group), key=lambda a: (len(a["Name"]), a["Name"]))]

    def scalings(self, group: str = "web") -> list[Any]:
        """Oldest first."""
        return list(reversed(self.get("/scale")["TaskGroups"][group]["Events"] or []))

    def counts_sent(self, group: str = "web") -> list[int]:
        """Oldest first."""
        return [event["Count"] for event in self.scalings(group)]

    def scale(self, count: int, group: str = "web") -> None:
        body = {"Count": count, "Target": {"Group": group}}
        self.nomad.call("POST", f"{self._path}/scale", body, namespace=self.namespace)

    def stop(self, purge: bool = False) -> None:
        self.nomad.call("DELETE", self._path, namespace=self.namespace, purge=str(purge).lower())

    def wait_for_count(self, count: int, group: str = "web", timeout: float = 90) -> None:
        wait_until(lambda: self.count(group) == count, f"{self.id}:{group} to have {count}", timeout)

    def wait_for_deployment(self, status: str) -> Any:
        """The deployment of the job's latest version, once it has this status."""

        def reached() -> Any:
            latest = self.get("/deployment") or {}
            wanted = (status, self.get()["Version"])
            return (latest.get("Status"), latest.get("JobVersion")) == wanted and latest

        return wait_until(reached, f"the deployment of {self.id} to be {status}")

    def wait_until_settled(self, timeout: float = 90) -> "RunningJob":
        """Every allocation runs, and the job's deployment, if it makes any, has succeeded."""

        def settled() -> bool:
            job, deployment = self.get(), self.get("/deployment") or {}
            groups = job["TaskGroups"]
            deploys = any(group["Count"] and (group["Update"] or {}).get("MaxParallel") for group in groups)
            deployed = (deployment.get("JobVersion"), deployment.get("Status")) == (
                job["Version"],
                "successful",
            )
            return (deployed or not deploys) and all(
                len(self.running(g["Name"])) == g["Count"] for g in groups
            )

        wait_until(settled, f"{self.id} to settle", timeout)
        return self
