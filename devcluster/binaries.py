"""Finds the servers that tests start: in a folder that the user names, or installed from conda-forge."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

# By conda-forge's name for the package.
VERSIONS = {
    "nomad": "1.11.3",
    "consul": "1.7.3",
    "prometheus": "2.34.0",
    "redis-server": "8.8.0",
    "postgresql": "18.6",
    "rabbitmq-server": "4.2.5",
    "nginx": "1.31.1",
    "traefik": "3.7.1",
}
INSTALLED_AT_SETUP = ("nomad", "consul", "prometheus")  # The others are installed on first use.
# Resolved, since packages write their folder into their scripts.
TOOLS = (Path(__file__).parent.parent / ".tools").resolve()


def binary(name: str, package: str = "", version: str = "") -> Path:
    """The path of a program, whose package has the same name unless `package` gives another.

    `DEVCLUSTER_BIN` names a folder to use. `DEVCLUSTER_NOMAD_VERSION` and the like pick other versions, where
    the caller asks for none.
    """
    if folder := os.environ.get("DEVCLUSTER_BIN"):
        path = Path(folder).resolve() / name
        if not os.access(path, os.X_OK):
            raise FileNotFoundError(f"DEVCLUSTER_BIN is {folder}, which holds no executable {name}")
        return path
    package = package or name
    variable = f"DEVCLUSTER_{package.upper().replace('-', '_')}_VERSION"
    version = version or os.environ.get(variable, VERSIONS[package])
    prefix = TOOLS / f"{package}-{version}"
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            print(f"Installing {package} {version} from conda-forge", file=sys.stderr)
            asyncio.run(_install(f"{package}=={version}", prefix))
            (prefix / "installed").touch()
    return prefix / "bin" / name


async def _install(spec: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    try:
        for program in sys.argv[1:] or INSTALLED_AT_SETUP:
            binary(program)
    except FileNotFoundError as error:
        sys.exit(str(error))
