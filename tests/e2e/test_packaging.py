import os
import signal
import socket
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from devcluster.jobs import group, job, policy

ROOT = Path(__file__).parents[2]


def test_the_built_wheel_holds_every_file_and_scales_a_job(nomad, namespace, deploy, launch, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    files = (path for path in (ROOT / "sherpa_py").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert [path for path in files if not (tmp_path / "site" / path.relative_to(ROOT)).exists()] == []

    shop = deploy(job("shop", group("web", 1, policy(min_count=2))))
    # Without `site`, the checkout's editable install is out of reach, and the wheel is all there is.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    env = nomad.client_env | {"NOMAD_NAMESPACE": namespace, "PYTHONPATH": path}
    launch(env, command=[sys.executable, "-S", "-m", "sherpa_py"])
    shop.wait_for_count(2)


def test_systemd_hears_ready_the_watchdog_and_stopping(serve, folders):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(folders("notify")))
        systemd.settimeout(60)
        sherpa = serve(NOTIFY_SOCKET=path, WATCHDOG_USEC="600000")
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        sherpa.send(signal.SIGTERM)
        assert b"STOPPING=1" in iter(lambda: systemd.recv(100), None)
        assert sherpa.stop(signal.SIGCONT) == 0  # A second SIGTERM could land as the interpreter exits.
