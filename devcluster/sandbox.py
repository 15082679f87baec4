"""`make sandbox`: an empty Nomad and a Redis on which to follow the how-tos, until Ctrl-C."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

from devcluster.nomad import Nomad
from devcluster.process import free_port
from devcluster.redis import Redis
from devcluster.workbench import run_until_interrupted, say, second_terminal

CONFIG = Path(__file__).parents[1] / "config"
CORE_MHZ = 5000  # so that the examples' reservations are large enough to measure, and fit on one core


def _run(stack: ExitStack, folder: Path) -> None:
    say("Starting Nomad and Redis on loopback")
    nomad = stack.enter_context(Nomad(folder / "nomad", mhz=CORE_MHZ * (os.cpu_count() or 1)))
    redis = stack.enter_context(Redis(folder / "redis", password=""))
    port = free_port()
    env = nomad.client_env | {
        "REDIS_URL": redis.address,
        "SHERPA_ADDR": f"http://127.0.0.1:{port}",
        "SHERPA_BIND_PORT": str(port),
        "SHERPA_GATEWAY_BIND_PORT": str(free_port()),
        "SHERPA_AUTOSCALER_EVALUATION_INTERVAL": "1",
        "STATE_DIRECTORY": str(folder),
    }
    examples = shutil.copytree(CONFIG, folder / "config")
    stack.enter_context(second_terminal(Path("sandbox.env"), examples, env, [redis.cli_program]))
    say(f"Nomad is at {nomad.url}. Ctrl-C stops it.")
    say("In a second terminal, in this folder, run: source sandbox.env")
    signal.pause()


if __name__ == "__main__":
    run_until_interrupted(_run)
