import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

from devcluster.jobs import group, job, policy
from devcluster.process import wait_until

ROOT = Path(__file__).parents[2]


def install_from_git(folder):
    """Commits the package as it is now, and returns the folder into which pip has installed it from there."""
    repository, site = folder / "repository", folder / "site"
    shutil.copytree(ROOT / "sherpa_py", repository / "sherpa_py")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "The package"]):
        subprocess.run([*git, *arguments], check=True)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--no-compile", "--target", site]
    subprocess.run([*install, f"git+{repository.as_uri()}"], check=True)
    return site


def test_the_package_from_a_git_url_holds_every_file_and_scales_a_job(
    nomad, namespace, deploy, launch, tmp_path
):
    site = install_from_git(tmp_path)
    files = (path for path in (ROOT / "sherpa_py").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert [path for path in files if not (site / path.relative_to(ROOT)).exists()] == []

    shop = deploy(job("shop", group("web", 1, policy(min_count=2))))
    # With -S, the checkout's editable install is out of reach, and the installed package is all there is.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace, "PYTHONPATH": path}
    sherpa = launch(env, "--ui", command=[sys.executable, "-S", site / "bin/sherpa"])
    shop.wait_for_count(2)
    wait_until(lambda: "shop" in sherpa.request("GET", "/ui").text, "the UI to list the job")


def test_systemd_hears_ready_the_watchdog_and_stopping(serve, folders):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(folders("notify")))
        systemd.settimeout(60)
        sherpa = serve(NOTIFY_SOCKET=path, WATCHDOG_USEC="600000")
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        sherpa.send(signal.SIGTERM)
        assert b"STOPPING=1" in iter(lambda: systemd.recv(100), None)
        assert sherpa.stop(signal.SIGCONT) == 0  # A second SIGTERM could land as the interpreter exits.
