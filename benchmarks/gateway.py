"""The gateway's rate and added latency, beside nginx and Traefik: `python -m benchmarks.gateway`.

Each proxy has one core to itself. wrk and the backend, an nginx that answers from memory, share another.
The proxies take turns in each round, and each figure is the median of the rounds. It needs Linux and wrk.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import msgspec
import psutil

from devcluster.fronts import Nginx, Traefik
from devcluster.gateway import Gateway
from devcluster.process import HttpProcess, free_port, wait_until
from devcluster.proxy import Reply, Request, Server
from devcluster.sherpa import COMMAND
from sherpa_py.model.gateways import Backend, GatewayReply, HttpSettings, Route

HOST = "bench.test"
BODY = "x" * 1000
FIELDS = (
    f"Host: {HOST}",
    "User-Agent: wrk",
    "Accept: */*",
    "Accept-Encoding: gzip",
    "Cookie: session=0123456789",
)
MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}

BACKEND = """
keepalive_requests 100000000;
server {{ listen 127.0.0.1:{port}; location / {{ default_type text/plain; return 200 "{body}"; }} }}
"""
NGINX = """
keepalive_requests 100000000;
upstream app {{ server 127.0.0.1:{backend}; keepalive 200; keepalive_requests 100000000; }}
server {{
  listen 127.0.0.1:{port};
  location / {{
    proxy_pass http://app;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Host $http_host;
    proxy_set_header X-Forwarded-Proto $scheme;
  }}
}}
"""
TRAEFIK = """
http:
  routers:
    app: {{rule: "Host(`{host}`)", service: app}}
  services:
    app: {{loadBalancer: {{servers: [{{url: "http://127.0.0.1:{backend}"}}]}}}}
"""


class WrkRun(NamedTuple):
    requests: int
    rate: float
    median_latency: float  # this and the next are in microseconds
    tail_latency: float  # the 99th percentile


class Round(NamedTuple):
    rate: float
    cpu_per_request: float  # in microseconds, like the latencies
    tail_under_load: float
    latency_alone: float


def read_wrk(output: str) -> WrkRun:
    """Raises ClickException if any request failed, since failures are quick."""
    requests = re.search(r"(\d+) requests in", output)
    rate = re.search(r"Requests/sec:\s+([\d.]+)", output)
    if not requests or not rate or re.search("Socket errors|Non-2xx", output):
        raise click.ClickException(f"requests failed:\n{output}")
    found = re.findall(r"^\s+(\d+)%\s+([\d.]+)(\w+)", output, re.MULTILINE)
    latencies = {percent: float(number) * MICROSECONDS[unit] for percent, number, unit in found}
    return WrkRun(int(requests[1]), float(rate[1]), latencies["50"], latencies["99"])


def run_wrk(url: str, connections: int, seconds: int) -> WrkRun:
    command = ["wrk", "--latency", "--timeout=10", "-t1", f"-c{connections}", f"-d{seconds}", url]
    command += [f"--header={field}" for field in FIELDS]
    return read_wrk(subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30).stdout)


def cpu_seconds(process: HttpProcess) -> float:
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def measure(process: HttpProcess, connections: int, seconds: int) -> Round:
    before = cpu_seconds(process)
    loaded = run_wrk(process.url, connections, seconds)
    cpu = cpu_seconds(process) - before
    alone = run_wrk(process.url, 1, max(seconds // 2, 1))
    return Round(loaded.rate, 1e6 * cpu / loaded.requests, loaded.tail_latency, alone.median_latency)


def leader_for(backend: Nginx) -> Server:
    backends = (Backend("bench", "127.0.0.1", backend.port),)
    route = Route("default", "bench", "web", HttpSettings((HOST,), "http"), backends)

    def answer(request: Request) -> Reply:
        return Reply(body=msgspec.json.encode(GatewayReply("1", (route,))))

    return Server(answer)


def start_all(stack: ExitStack, folder: Path, pinned: Sequence[object]) -> dict[str, HttpProcess]:
    """`pinned` is put before each proxy's command."""
    port = free_port()
    backend = stack.enter_context(Nginx(folder / "backend", port, BACKEND.format(port=port, body=BODY)))
    leader = stack.enter_context(leader_for(backend))
    port = free_port()
    proxies: dict[str, HttpProcess] = {
        "nginx": Nginx(folder / "nginx", port, NGINX.format(port=port, backend=backend.port), pinned),
        "Traefik": Traefik(
            folder / "traefik", TRAEFIK.format(host=HOST, backend=backend.port), prefix=pinned
        ),
        "sherpa gateway": Gateway(
            folder / "gateway", {"SHERPA_ADDR": leader.url}, command=(*pinned, *COMMAND)
        ),
    }
    for proxy in proxies.values():
        stack.enter_context(proxy)
        warm_up(proxy)
    return {"no proxy": backend, **proxies}


def warm_up(proxy: HttpProcess) -> None:
    wait_until(lambda: proxy.request("GET", "/", headers={"Host": HOST}).text == BODY, "the backend's answer")
    run_wrk(proxy.url, 8, 1)


def print_table(rounds: dict[str, list[Round]]) -> None:
    medians = {name: Round(*map(median, zip(*its, strict=True))) for name, its in rounds.items()}
    click.echo(
        "| | Requests a second | Range | Of Traefik's | CPU a request | p99 under load | Added latency |"
    )
    click.echo("|---|---|---|---|---|---|---|")
    for name, middle in medians.items():
        rates = [one.rate for one in rounds[name]]
        cells = [
            name,
            f"{middle.rate:,.0f}",
            f"{min(rates):,.0f} to {max(rates):,.0f}",
            f"{middle.rate / medians['Traefik'].rate:.0%}",
            f"{middle.cpu_per_request:.0f} µs",
            f"{middle.tail_under_load / 1000:.1f} ms",
            f"{middle.latency_alone - medians['no proxy'].latency_alone:.0f} µs",
        ]
        click.echo(f"| {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.option("--rounds", default=3, type=click.IntRange(1, 20), show_default=True)
@click.option("--seconds", default=4, type=click.IntRange(1, 60), show_default=True, help="Of each load.")
@click.option("--connections", default=64, type=click.IntRange(1, 200), show_default=True)
def main(rounds: int, seconds: int, connections: int) -> None:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or not shutil.which("wrk"):
        raise click.ClickException("this needs two cores, and wrk (apt-get install wrk)")
    os.sched_setaffinity(0, cores[:1])  # wrk and the backend inherit it
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        processes = start_all(stack, Path(folder), pinned=("taskset", "--cpu-list", cores[-1]))
        results: dict[str, list[Round]] = {name: [] for name in processes}
        for _ in range(rounds):
            for name, process in processes.items():
                results[name].append(measure(process, connections, seconds))
    print_table(results)


if __name__ == "__main__":
    main()
