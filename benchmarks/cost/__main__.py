"""python -m benchmarks.cost real | stand-in | large | pool | sizes | history | takeover"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from math import ceil
from pathlib import Path
from statistics import median

from benchmarks.cost import history, large, measure, pool, sizes
from benchmarks.cost.cluster import GROUP_SIZE, nodes_for, places
from benchmarks.cost.measure import INTERVAL, Subject
from benchmarks.cost.recording import measured_job
from benchmarks.cost.relay import Relay
from benchmarks.cost.stand_in import StandIn
from benchmarks.cost.tally import Meter
from devcluster.consul import Consul
from devcluster.jobs import Load
from devcluster.nomad import Nomad
from devcluster.sherpa import COMMAND, Sherpa
from sherpa_py.cli.output import print_columns

REAL_JOBS = 20
REAL_COUNT = 3
LOAD_STEPS = 10
_TAKES = {
    "real": "three minutes, and 75 s more for each further run",
    "stand-in": "three minutes",
    "large": "five minutes for each size and version",
    "sizes": "twelve minutes",
    "history": "nine minutes",
    "takeover": "three minutes",
    "pool": "three minutes for each version",
}


class Bench:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sherpa-"))).resolve()
        self.folder.chmod(0o755)
        self.consul = stack.enter_context(Consul(self.folder / "consul"))

    def subject(
        self,
        name: str,
        nomad: Meter,
        jobs: Mapping[str, str],
        command: Sequence[object] = COMMAND,
        interval: float = INTERVAL,
    ) -> Subject:
        self.stack.enter_context(nomad)
        consul = self.stack.enter_context(Relay(self.folder / f"{name}-consul", self.consul.url))
        settings = measure.daemon_settings(nomad, consul, name, interval)
        daemon = Sherpa(self.folder / name, settings, command=command)
        self.stack.callback(daemon.close)
        return Subject(name, daemon, nomad, consul, jobs, interval)


def side_by_side(runs: Sequence[Callable[[], None]]) -> None:
    with ThreadPoolExecutor(len(runs)) as threads:
        for running in [threads.submit(run) for run in runs]:
            running.result()


def real(bench: Bench, peer: Path | None, interval: float, runs: int) -> list[Subject]:
    """Each run has new daemons on an empty store. Only the share of the peer's CPU is kept of every run."""
    nomad = bench.stack.enter_context(Nomad(bench.folder / "nomad"))
    load = Load(bench.folder / "load")
    jobs = [nomad.run(measured_job(n, REAL_COUNT, None if n else [load.task()])) for n in range(REAL_JOBS)]
    allocations = {a["ID"]: job.id for job in jobs for a in job.wait_until_settled().running()}

    def subject(name: str, command: Sequence[object]) -> Subject:
        relay = Relay(bench.folder / f"{name}-nomad", nomad.url)
        return bench.subject(name, relay, allocations, command, interval)

    shares = []
    for run in range(1, runs + 1):
        own = subject(f"sherpa-{run}", COMMAND)
        peers = [subject(f"peer-{run}", [peer])] if peer else []
        subjects = [own, *peers]
        side_by_side([partial(measure.start, each, own=each is own) for each in subjects])
        side_by_side([partial(measure.quiet_window, each) for each in subjects])
        for other in peers:
            shares.append(100 * own.quiet_cpu / other.quiet_cpu)
            other.daemon.stop()  # or both would answer the load step
        if run < runs:
            own.daemon.stop()
    if shares:
        own.figures["CPU, % of the peer's, in each run"] = ", ".join(f"{share:.1f}" for share in shares)
        own.figures["CPU, % of the peer's, median"] = f"{median(shares):.1f}"
    measure.busy_window(own, {jobs[0].id: partial(load.set, 1.2 * REAL_COUNT)})
    load.set(0)
    measure.time_the_command(own)
    return subjects


def stand_in(bench: Bench, fleets: Sequence[int], hanging: float) -> list[Subject]:
    def run(subject: Subject, nomad: StandIn, size: int) -> None:
        measure.start(subject)
        # They start to hang only now, so that the window holds the worst moment.
        nodes = range(ceil(hanging * nodes_for(size)))
        nomad.hang(nodes)
        subject.hanging = {place.id for place in places(size) if place.node in nodes}
        measure.quiet_window(subject)
        others = sorted(set(subject.jobs.values()) - {subject.jobs[name] for name in subject.hanging})
        measure.busy_window(subject, {job: partial(nomad.heat, job) for job in others[:LOAD_STEPS]})

    subjects = []
    runs = []
    for size in fleets:
        nomad = StandIn(bench.folder / f"{size}-nomad", size)
        subjects.append(bench.subject(str(size), nomad, {place.id: place.job for place in places(size)}))
        runs.append(partial(run, subjects[-1], nomad, size))
    side_by_side(runs)
    measure.time_the_command(subjects[-1])
    return subjects


def in_rotation(bench: Bench, fleets: Sequence[int], other: Path | None) -> list[Subject]:
    """One after the other, since a large fleet and its stand-in have a core each."""
    commands: dict[str, Sequence[object]] = {"": COMMAND}  # by what follows the size in a column's name
    if other:
        commands["-other"] = ["env", f"PYTHONPATH={other}", *COMMAND]
    subjects = []
    for size in fleets:
        jobs = {place.id: place.job for place in places(size, large.GROUP_SIZE)}
        for suffix, command in commands.items():
            name = f"{size}{suffix}"
            nomad = StandIn(bench.folder / f"{name}-nomad", size, large.GROUP_SIZE, large.NOISE)
            subject = bench.subject(name, nomad, jobs, command)
            large.run(subject, nomad)
            subject.daemon.stop()
            subjects.append(subject)
    return subjects


def with_a_pool(bench: Bench, size: int, other: Path | None) -> list[Subject]:
    commands: dict[str, Sequence[object]] = {"sherpa": COMMAND}
    if other:
        commands["other"] = ["env", f"PYTHONPATH={other}", *COMMAND]
    subjects = []
    for name, command in commands.items():
        nomad = StandIn(bench.folder / f"{name}-nomad", size, large.GROUP_SIZE, large.NOISE)
        cloud = pool.Cloud(bench.folder / f"{name}-cloud", nodes_for(size))
        subject = bench.subject(name, nomad, {}, ["env", f"SHERPA_POLICY_DIR={cloud.policies}", *command])
        pool.run(subject, nomad, cloud)
        subject.daemon.stop()
        subjects.append(subject)
    return subjects


def with_and_without_sizes(bench: Bench, size: int) -> list[Subject]:
    """Side by side. In the last, no policy is read, so the recommender makes every stats call itself."""
    variables = {
        "off": "SHERPA_SIZES_ENABLED=false",
        "on": "SHERPA_SIZES_ENABLED=true",
        "no-policies": "SHERPA_POLICY_ENGINE_NOMAD_META_ENABLED=false",
    }
    jobs = {place.id: place.job for place in places(size)}
    subjects = []
    for name, variable in variables.items():
        subject = bench.subject(
            name, StandIn(bench.folder / f"{name}-nomad", size), jobs, ["env", variable, *COMMAND]
        )
        if name != "off":
            settings = measure.daemon_settings(subject.nomad, subject.consul, name, INTERVAL)
            sizes.store_history(set(jobs.values()), settings, bench.folder)
        subjects.append(subject)
    side_by_side([partial(sizes.run, subject, subject.name != "off") for subject in subjects])
    return subjects


def with_history(bench: Bench, size: int, other: Path | None) -> list[Subject]:
    """Side by side. The recommender of sizes is off, so that every write is the history's."""
    plain = ["env", "SHERPA_SIZES_ENABLED=false"]
    commands: dict[str, Sequence[object]] = {"sherpa": [*plain, *COMMAND]}
    if other:
        commands["other"] = [*plain, f"PYTHONPATH={other}", *COMMAND]
    jobs = {place.id: place.job for place in places(size)}
    subjects = [
        bench.subject(name, StandIn(bench.folder / f"{name}-nomad", size), jobs, command)
        for name, command in commands.items()
    ]
    own = subjects[0]
    settings = measure.daemon_settings(own.nomad, own.consul, own.name, INTERVAL)
    history.store_history(sorted(set(jobs.values())), settings, bench.folder)
    side_by_side([partial(history.run, subject, subject is own) for subject in subjects])
    return subjects


def print_takeovers(bench: Bench, models: int) -> None:
    nomad = bench.stack.enter_context(Nomad(bench.folder / "nomad"))
    rows = [("takeover, s: median, worst", "sizes off", f"{models} models")]
    for store in ("CONSUL", "NOMAD"):
        figures = []
        for stored in (0, models):
            name = f"{store.lower()}-{stored}"
            settings = nomad.client_env | bench.consul.client_env
            settings |= {f"SHERPA_STORAGE_{store}_ENABLED": "true", f"SHERPA_STORAGE_{store}_PATH": name}
            figures.append(sizes.takeovers(nomad, settings, stored, bench.folder / name))
        rows.append((store.title(), figures[0], figures[1]))
    print_columns(rows)


def large_size(text: str) -> int:
    if int(text) < 1000 or int(text) % large.GROUP_SIZE:
        raise argparse.ArgumentTypeError(f"write a multiple of {large.GROUP_SIZE}, from 1000 up")
    return int(text)


def fleet_size(text: str) -> int:
    if int(text) <= 0 or int(text) % GROUP_SIZE:
        raise argparse.ArgumentTypeError(f"write a positive multiple of {GROUP_SIZE}, the size of a group")
    return int(text)


def percentage(text: str) -> float:
    if not 0 <= (percent := float(text.removesuffix("%"))) <= 25:
        raise argparse.ArgumentTypeError("write 0% to 25%, so that some groups are on no hung node")
    return percent / 100


def binary(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).resolve()


def checkout(text: str) -> Path:
    if not (Path(text) / "sherpa_py").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no folder sherpa_py; name a checkout of this project")
    return Path(text).resolve()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("write a whole number, from 1 up")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cost", description="Measure the daemon's cost.")
    modes = parser.add_subparsers(dest="mode", required=True)
    on_real = modes.add_parser("real", help=f"on real Nomad, with {REAL_JOBS} jobs of {REAL_COUNT}")
    on_real.add_argument("--peer", type=binary, metavar="BINARY", help="a Sherpa 0.4.2 to run beside it")
    on_real.add_argument("--interval", type=positive, default=INTERVAL, help="seconds between evaluations")
    on_real.add_argument("--runs", type=positive, default=1, help="how often to compare CPU with the peer's")
    on_stand_in = modes.add_parser("stand-in", help="on a stand-in Nomad; the sizes run side by side")
    on_stand_in.add_argument("--allocations", type=fleet_size, nargs="+", default=[100, 1000, 10000])
    on_stand_in.add_argument("--hanging", type=percentage, default=0, help="the share of nodes that hang")
    on_large = modes.add_parser("large", help="on the stand-in, with noise and surges; one size at a time")
    on_large.add_argument("--allocations", type=large_size, nargs="+", default=[10_000, 100_000])
    on_large.add_argument("--other", type=checkout, metavar="CHECKOUT", help="another version to measure too")
    on_pool = modes.add_parser("pool", help="on the stand-in, with a pool of a node for every 20 allocations")
    on_pool.add_argument("--allocations", type=large_size, default=100_000)
    on_pool.add_argument("--other", type=checkout, metavar="CHECKOUT", help="another version to measure too")
    on_sizes = modes.add_parser("sizes", help="on the stand-in, with and without the recommender of sizes")
    on_sizes.add_argument("--allocations", type=fleet_size, default=10_000)
    on_history = modes.add_parser("history", help="on the stand-in, with two weeks of history in the store")
    on_history.add_argument("--allocations", type=fleet_size, default=10_000)
    on_history.add_argument("--other", type=checkout, metavar="CHECKOUT", help="a version to run beside it")
    on_takeover = modes.add_parser("takeover", help="on real agents, with and without stored sizes")
    on_takeover.add_argument("--models", type=positive, default=2000)
    options = parser.parse_args()
    print(f"This takes about {_TAKES[options.mode]}.", file=sys.stderr)
    with ExitStack() as stack:
        if options.mode == "takeover":
            print_takeovers(Bench(stack), options.models)
            return
        if options.mode == "sizes":
            subjects = with_and_without_sizes(Bench(stack), options.allocations)
        elif options.mode == "history":
            subjects = with_history(Bench(stack), options.allocations, options.other)
        elif options.mode == "real":
            subjects = real(Bench(stack), options.peer, options.interval, options.runs)
        elif options.mode == "pool":
            subjects = with_a_pool(Bench(stack), options.allocations, options.other)
        elif options.mode == "large":
            subjects = in_rotation(Bench(stack), sorted(set(options.allocations)), options.other)
        else:
            subjects = stand_in(Bench(stack), sorted(set(options.allocations)), options.hanging)
    titles = dict.fromkeys(title for subject in subjects for title in subject.figures)
    rows = [(title, *(subject.figures.get(title, "-") for subject in subjects)) for title in titles]
    print_columns([("* for each allocation and evaluation", *(s.name for s in subjects)), *rows])


if __name__ == "__main__":
    main()
