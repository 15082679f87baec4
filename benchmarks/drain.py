"""How many jobs a scale-in cuts short, with and without draining: `python -m benchmarks.drain`."""

import random
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click

from devcluster.jobs import job
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from devcluster.sherpa import Sherpa
from devcluster.workers import Demand, Queue, following

JOB_SECONDS = (3, 9)  # the workers' kill timeout is 1 s
LONGEST_STEP = 60


class Outcome(NamedTuple):
    scale_ins: int
    finished: int
    cut_short: int
    seconds: float


def measure(nomad: Nomad, folder: Path, draining: bool, steps: int, seed: int) -> Outcome:
    """Workers that always have a job are scaled in, one at a time, until one is left."""
    queue, lengths = Queue(folder / "queue"), random.Random(seed)
    drain = {"drain_port": "drain"} if draining else {}
    meta = following(max_count=steps + 1, max_scale_in_step=1, **drain)
    workers = nomad.run(job(folder.name, queue.workers(steps + 1, meta))).wait_until_settled()

    def keep_busy() -> None:
        waiting = len(list((queue.folder / "new").iterdir()))
        queue.add(*(lengths.uniform(*JOB_SECONDS) for _ in range(2 * (steps + 1) - waiting)))

    def alive() -> set[str]:
        keep_busy()
        return {a["ID"] for a in workers.get("/allocations") if a["ClientStatus"] == "running"}

    wait_until(lambda: alive() == set(queue.holders()), "every worker to have a job")
    with Demand(web=1) as demand, Sherpa(folder / "sherpa", nomad.client_env | demand.env):
        began = time.monotonic()
        wait_until(lambda: len(alive()) == 1, "one worker to be left", steps * LONGEST_STEP, every=0.5)
        seconds = time.monotonic() - began
    survivors = alive()
    # A worker that is killed leaves its job in working/.
    cut_short = sum(holder not in survivors for holder in queue.holders())
    outcome = Outcome(workers.get()["Version"], len(queue.holders("done")), cut_short, seconds)
    nomad.purge_all("default")
    return outcome


@click.command(help=__doc__)
@click.option("--scale-ins", type=click.IntRange(1, 50), default=20, show_default=True)
@click.option("--seed", default=1, show_default=True, help="For the lengths of the jobs.")
def main(scale_ins: int, seed: int) -> None:
    with tempfile.TemporaryDirectory(prefix="drain-") as root, Nomad(Path(root) / "nomad") as nomad:
        click.echo("| Draining | Scale-ins | Jobs finished | Jobs cut short | Time |\n|---|---|---|---|---|")
        for name in ("on", "off"):
            o = measure(nomad, Path(root) / name, name == "on", scale_ins, seed)
            click.echo(f"| {name} | {o.scale_ins} | {o.finished} | {o.cut_short} | {o.seconds:.0f} s |")
            if name == "on" and o.cut_short:
                raise click.ClickException("draining cut jobs short")


if __name__ == "__main__":
    main()
