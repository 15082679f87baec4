"""Finds Nomad, Consul and Prometheus: in a folder that the user names, or installed from conda-forge."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

VERSIONS = {"nomad": "1.11.3", "consul": "1.7.3", "prometheus": "2.34.0"}
TOOLS = Path(__file__).resolve().parent.parent / ".tools"


def binary(name: str) -> Path:
    """`DEVCLUSTER_BIN` names a folder to use; `DEVCLUSTER_NOMAD_VERSION` and the like pick other versions."""
    if folder := os.environ.get("DEVCLUSTER_BIN"):
        path = Path(folder).resolve() / name
        if not os.access(path, os.X_OK):
            raise FileNotFoundError(f"DEVCLUSTER_BIN is {folder}, which holds no executable {name}")
        return path
    version = os.environ.get(f"DEVCLUSTER_{name.upper()}_VERSION", VERSIONS[name])
    prefix = TOOLS / f"{name}-{version}"
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            print(f"Installing {name} {version} from conda-forge", file=sys.stderr)
            asyncio.run(_install(f"{name}=={version}", prefix))
            (prefix / "installed").touch()
    return prefix / "bin" / name


async def _install(spec: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    try:
        for program in sys.argv[1:] or VERSIONS:
            binary(program)
    except FileNotFoundError as error:
        sys.exit(str(error))
