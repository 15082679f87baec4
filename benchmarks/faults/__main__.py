"""python -m benchmarks.faults --seed 1 --faults 100 --clusters 4"""

import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks.faults.faults import KINDS, Fault, deal
from benchmarks.faults.run import Outcome, run_cluster
from benchmarks.faults.sabotage import SABOTAGES
from benchmarks.faults.surroundings import SURROUNDINGS
from benchmarks.faults.wires import Step

SIGNALS = {"restart": "SIGTERM", "kill": "SIGKILL"}
RATES = (2.0, 1.0, 6.0, 0.0)  # stats calls a second; a crowd needs 12 or 24, and 0 is no limit
EVERY_KIND = [*KINDS, *SURROUNDINGS]


@click.command()
@click.option(
    "--seed", default=1, show_default=True, help="Fixes the faults and their order, not the timing."
)
@click.option("--faults", default=100, type=click.IntRange(0), show_default=True)
@click.option("--takeovers", default=0, type=click.IntRange(0), help="Also time so many, for each signal.")
@click.option("--clusters", default=4, type=click.IntRange(1), show_default=True, help="Run side by side.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(EVERY_KIND), help="Only these kinds.")
@click.option("--step", "steps", multiple=True, type=click.Choice([s.value for s in Step]), help="Only here.")
@click.option("--without", type=click.Choice(list(SABOTAGES)), help="Take a safeguard out of the servers.")
@click.option("--store", default="consul", type=click.Choice(["consul", "nomad"]), show_default=True)
@click.option("--stats-rate", "rates", multiple=True, default=RATES, help="The clusters' budgets, in turn.")
def main(
    seed: int,
    faults: int,
    takeovers: int,
    clusters: int,
    kinds: tuple[str, ...],
    steps: tuple[str, ...],
    without: str | None,
    store: str,
    rates: tuple[float, ...],
) -> None:
    """Inject faults into clusters of three Sherpa servers. Exits with 1 after a violation."""
    at = [Step(step) for step in steps or Step if not (without == "intent" and step.startswith("intent"))]
    wanted = kinds or (list(KINDS) if steps else EVERY_KIND)
    plan = deal(seed, faults, [kind for kind in wanted if store == "consul" or "consul" not in kind], at)
    plan += [Fault(kind, None) for kind in SIGNALS for _ in range(takeovers)]
    if not plan:
        raise click.UsageError("these options leave no fault to inject")
    clusters = min(clusters, len(plan))
    # A short path, since Nomad puts Unix sockets in it.
    root = Path(tempfile.mkdtemp(prefix="faults-")).resolve()
    root.chmod(0o755)
    with ProcessPoolExecutor(clusters) as pool:
        runs = [
            pool.submit(
                run_cluster,
                root / f"cluster{n}",
                f"{seed}/{n}",
                plan[n::clusters],
                without,
                store,
                rates[n % len(rates)],
            )
            for n in range(clusters)
        ]
    outcomes = [run.result() for run in runs]
    _report(outcomes)
    if any(outcome.violations for outcome in outcomes):
        sys.exit(f"The logs are in {root}")
    shutil.rmtree(root, ignore_errors=True)


def _report(outcomes: list[Outcome]) -> None:
    found = [violation for outcome in outcomes for violation in outcome.violations]
    for kind, text in found:
        print(f"VIOLATION {kind}: {text}")
    for kind, name in SIGNALS.items():
        if times := [seconds for outcome in outcomes for of, seconds in outcome.takeovers if of == kind]:
            median = statistics.median(times)
            most = max(times)
            print(f"takeover after {name}: median {median:.2f} s, longest {most:.2f} s, of {len(times)}")
    print(
        f"{sum(outcome.injected for outcome in outcomes)} faults, "
        f"{sum(outcome.steps for outcome in outcomes)} scaling steps, "
        f"{sum(outcome.replayed for outcome in outcomes)} actions replayed, "
        f"{sum(outcome.releases for outcome in outcomes)} releases, {len(found)} violations"
    )


if __name__ == "__main__":
    main()
