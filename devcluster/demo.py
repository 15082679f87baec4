"""`make demo`: a job follows a real load on a real Nomad, and a pool follows the job, until Ctrl-C.

A second job has no policy and reserves far more than it uses, for `sherpa sizes` to find. A third
sleeps until a request comes. docs/tutorial.md walks through all three.
"""

import itertools
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from devcluster.gateway import Gateway
from devcluster.jobs import WARMUP, Load, group, job, oversized_task, policy, web_service
from devcluster.nomad import Nomad
from devcluster.pool import LoopbackPool
from devcluster.process import free_port
from devcluster.sherpa import Sherpa
from devcluster.workbench import run_until_interrupted, say, second_terminal

# (seconds, load in percent of one allocation)
WAVE = ((15, 40), (45, 260), (60, 40))
NODE_MEMORY = 150  # room for two allocations


def _port() -> int:
    """Sherpa's usual port if it is free, so that the UI is where the manual says."""
    try:
        socket.create_server(("127.0.0.1", 8000)).close()
    except OSError:
        return free_port()
    return 8000


def _loads(file: Path) -> Iterator[int]:
    """The load for each second: the percentage in the file while there is one, and otherwise the wave."""
    wave = [percent for seconds, percent in WAVE for _ in range(seconds)]
    refused = ""
    for percent in itertools.cycle(wave):
        text = file.read_text(errors="replace").strip() if file.exists() else ""
        if chosen := re.fullmatch(r"([0-9]{1,3}) ?%?", text):
            percent = int(chosen[1])
        elif text and text != refused:
            refused = text
            say(f"--- The file {file.name} must hold a whole number from 0 to 999, so the wave goes on")
        yield percent


def _follow(sherpa: Sherpa, load: Load, file: Path) -> None:
    """Sets the load every second, and prints what Sherpa has decided."""
    shown = 0
    last = None
    for percent in _loads(file):
        if percent != last:
            last = percent
            load.set(percent / 100)
            say(f"--- The load is now {percent}% of one allocation")
        time.sleep(1)
        lines = sherpa.log_lines()
        for line in lines[shown:]:
            if "group" in line and line["message"] != "audit":
                say(f"{line['job']}: {line['message']}")
        shown = len(lines)


def _run(stack: ExitStack, folder: Path) -> None:
    say("Starting Nomad on loopback")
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
    addresses = nomad.client_env | {"SHERPA_ADDR": sherpa.url}
    gateway = stack.enter_context(Gateway(folder / "gateway", addresses))
    wiki_url = f"http://localhost:{gateway.port}/"
    desk = folder / "desk"
    desk.mkdir()
    stack.enter_context(second_terminal(Path("demo.env"), desk, addresses | {"WIKI_URL": wiki_url}))

    say(f"Web UI: {sherpa.url}/ui")
    say(f"The job wiki is asleep. This wakes it: {wiki_url}")
    say(f"Nomad is at {nomad.url}. Ctrl-C stops everything.")
    say("To follow docs/tutorial.md, run this in a second terminal, in this folder: source demo.env")
    _follow(sherpa, load, desk / "load")


if __name__ == "__main__":
    run_until_interrupted(_run)
