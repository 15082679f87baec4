"""`make demo`: a job follows a real load on a real Nomad, and a pool follows the job, until Ctrl-C.

A second job has no policy and reserves far more than it uses, for `sherpa sizes` to find. A third
sleeps until a request comes.
"""

import itertools
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from devcluster.gateway import Gateway
from devcluster.jobs import WARMUP, Load, group, job, oversized_task, policy, web_service
from devcluster.nomad import Nomad
from devcluster.pool import LoopbackPool
from devcluster.process import free_port
from devcluster.sherpa import Sherpa

# (seconds, demand in whole allocations)
WAVE = ((15, 0.4), (45, 2.6), (60, 0.4))
NODE_MEMORY = 150  # room for two allocations
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


def _stop(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _port() -> int:
    """Sherpa's usual port if it is free, so that the CLI needs no --addr."""
    try:
        socket.create_server(("127.0.0.1", 8000)).close()
    except OSError:
        return free_port()
    return 8000


def _show(stack: ExitStack) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sherpa-demo-"))).resolve()
    folder.chmod(0o755)
    _say("Starting Nomad on loopback")
    nomad = stack.enter_context(Nomad(folder / "nomad", heartbeat="5s"))
    pool = stack.enter_context(LoopbackPool(folder / "pool", nomad, memory=NODE_MEMORY))
    pool.write_policy(unneeded_for="5s")
    load = Load(folder / "load", reservation=0.1)
    meta = policy(min_count=1, max_count=6, target_cpu_percentage=70, warmup=WARMUP, scale_in_delay="10s")
    nomad.run(job("shop", group("web", 1, meta, [load.task()]), NodePool=pool.name))
    nomad.run(job("mail", group("worker", 2, None, [oversized_task(folder / "mail")])))
    sleepy = policy(min_count=0, http_host="localhost", http_port="http", idle_after="20s")
    nomad.run(web_service("wiki", 0, sleepy))
    settings = {"SHERPA_BIND_PORT": str(_port()), "SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "2"}
    flags = ("--ui", "--policy-dir", str(pool.policies))
    sherpa = stack.enter_context(Sherpa(folder / "sherpa", nomad.client_env | settings, *flags))
    gateway = stack.enter_context(Gateway(folder / "gateway", nomad.client_env | {"SHERPA_ADDR": sherpa.url}))
    _say(f"Web UI: {sherpa.url}/ui")
    _say(f"In another terminal: .venv/bin/sherpa explain shop --addr {sherpa.url}")
    _say(f"In a minute, for the oversized job mail: .venv/bin/sherpa sizes --addr {sherpa.url}")
    _say(f"The job wiki is asleep. This wakes it: {gateway.url.replace('127.0.0.1', 'localhost')}/")
    _say(f"Nomad is at {nomad.url}. Ctrl-C stops everything.")

    shown = 0
    for seconds, demand in itertools.cycle(WAVE):
        load.set(demand)
        _say(f"--- The load is now {demand:.0%} of one allocation")
        for _ in range(seconds):
            time.sleep(1)
            lines = sherpa.log_lines()
            for line in lines[shown:]:
                if "group" in line and line["message"] != "audit":
                    _say(f"{line['job']}: {line['message']}")
            shown = len(lines)


def main() -> None:
    for number in _SIGNALS:
        signal.signal(number, _stop)
    try:
        with ExitStack() as stack:
            _show(stack)
    except KeyboardInterrupt:
        print("\nStopped; nothing is left running.")
    except FileNotFoundError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
