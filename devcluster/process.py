"""Child processes, ports and waiting."""

import fcntl
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import requests

T = TypeVar("T")

_claims: list[IO[str]] = []


def free_port() -> int:
    """Below the ranges of Nomad's tasks and of outgoing connections, and claimed until we exit."""
    folder = Path(tempfile.gettempdir()) / f"devcluster-ports-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    while True:
        port = random.SystemRandom().randrange(10000, 20000)
        claim = (folder / str(port)).open("w")
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 90, every: float = 0.2) -> T:
    """The condition's first true value. A failed HTTP call counts as "not yet"."""
    deadline, last = time.monotonic() + timeout, None
    while True:
        try:
            if value := condition():
                return value
        except requests.RequestException as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}" + (f" ({last})" if last else ""))
        time.sleep(every)


def clean_environment() -> dict[str, str]:
    """Without anything that could point a child at a real cluster."""
    foreign = ("NOMAD_", "CONSUL_", "VAULT_", "SHERPA_", "NOTIFY_SOCKET", "WATCHDOG_", "STATE_DIRECTORY")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)}


class Process:
    """A server with a folder and a log of its own. It can be stopped and started again."""

    def __init__(self, folder: Path, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.log_file = folder / "log"
        self.command = [str(part) for part in command]
        self.env = clean_environment() | dict(env or {})
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        assert self._child
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def ready(self) -> bool:
        return True

    def start(self) -> None:
        with self.log_file.open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches only us and we choose the order of stopping.
            self._child = subprocess.Popen(
                self.command,
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

        def up() -> bool:
            if not self.running:
                raise RuntimeError(f"{self.command[0]} exited at its start:\n{self.log[-3000:]}")
            return self.ready()

        wait_until(up, f"{self.command[0]} to start", every=0.1)

    def send(self, number: int) -> None:
        if self._child:
            self._child.send_signal(number)

    def stop(self, number: int = signal.SIGTERM) -> int | None:
        if not self._child:
            return None
        self.send(number)
        self.send(signal.SIGCONT)
        try:
            return self._child.wait(30)
        except subprocess.TimeoutExpired:
            self._child.kill()
            return self._child.wait()

    def close(self) -> None:
        self.stop()


class HttpProcess(Process):
    def __init__(
        self, folder: Path, command: Sequence[object], url: str, env: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(folder, command, env)
        self.url = url
        self.http = requests.Session()
        self.http.trust_env = False

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        return self.http.request(method, self.url + path, **{"timeout": 30, **options})

    def call(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        """The reply's JSON. Raises requests.HTTPError with the reply's text."""
        response = self.request(method, path, json=body, params=params)
        if not response.ok:
            raise requests.HTTPError(
                f"{method} {path}: {response.status_code} {response.text}", response=response
            )
        return response.json() if response.content else None

    def get(self, path: str, **params: Any) -> Any:
        return self.call("GET", path, **params)
