"""How much longer requests wait at a sleeping group than a bare `nomad job scale` takes to a listening port.

Two jobs that are alike take turns on one real Nomad. One is woken by 200 requests at once, and its time runs
until the last has its answer. The other is scaled by Nomad's own command.
"""

import argparse
import asyncio
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import aiohttp

from devcluster.binaries import binary
from devcluster.gateway import Gateway
from devcluster.jobs import policy, web_service
from devcluster.nomad import Nomad, RunningJob
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa

REQUESTS = 200
REST = 3  # seconds for which a job has been at 0 before it is timed


async def _woken(url: str) -> float:
    async def ask(session: aiohttp.ClientSession, number: int) -> None:
        async with session.get(f"{url}/{number}") as reply:
            if not (await reply.text()).endswith(f" /{number}\n"):
                raise RuntimeError(f"request {number} got {reply.status}")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        began = time.monotonic()
        await asyncio.gather(*(ask(session, number) for number in range(REQUESTS)))
        return time.monotonic() - began


def _scaled_by_hand(nomad: Nomad, job: RunningJob) -> float:
    def listens() -> bool:
        for allocation in nomad.get("/v1/allocations", resources="true", filter='JobID == "bare"'):
            if allocation["DesiredStatus"] == "run":
                (port,) = allocation["AllocatedResources"]["Shared"]["Ports"]
                with socket.socket() as probe:
                    return probe.connect_ex((port["HostIP"], port["Value"])) == 0
        return False

    began = time.monotonic()
    command = [str(binary("nomad")), "job", "scale", "-detach", "bare", "1"]
    subprocess.run(command, env=nomad.client_env, check=True, capture_output=True)
    wait_until(listens, "the port", every=0.01)
    took = time.monotonic() - began
    job.wait_until_settled().scale(0)
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sherpa-")))
        folder.chmod(0o755)
        nomad = stack.enter_context(Nomad(folder / "nomad"))
        meta = policy(min_count=0, http_host="127.0.0.1", http_port="http", idle_after="2s")
        nomad.run(web_service("sleepy", 0, meta))
        bare = nomad.run(web_service("bare", 0, None))
        as_by_default = {"SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "10"}
        sherpa = stack.enter_context(Sherpa(folder / "sherpa", nomad.client_env | as_by_default))
        env = nomad.client_env | {"SHERPA_ADDR": sherpa.url}
        gateway = stack.enter_context(Gateway(folder / "gateway", env))

        extra = []
        print("Woken, s  By hand, s")
        for _ in range(rounds):
            sherpa.wait_for_reason("sleepy", "asleep")
            time.sleep(REST)
            by_hand = _scaled_by_hand(nomad, bare)
            time.sleep(REST)
            woken = asyncio.run(_woken(gateway.url))
            extra.append(woken - by_hand)
            print(f"{woken:8.2f}  {by_hand:10.2f}", flush=True)
        print(f"The wait is longer by {median(extra):.2f} s as the median, and {max(extra):.2f} s at most.")


if __name__ == "__main__":
    main()
