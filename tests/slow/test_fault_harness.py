import subprocess
import sys
from pathlib import Path


def harness(*options):
    command = [sys.executable, "-m", "benchmarks.faults", *options]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)


def test_broken_metrics_logs_clocks_and_deployments_give_no_violation():
    kinds = (
        "metrics-partial",
        "metrics-negative",
        "log-full",
        "log-unread",
        "clock-forward",
        "failed-deployment",
    )
    run = harness("--seed=2", "--faults=6", "--clusters=3", *(f"--kind={kind}" for kind in kinds))
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.startswith("6 faults, ")


def test_a_crowd_over_the_budget_is_served():
    run = harness("--faults=1", "--kind=crowd", "--stats-rate=3")
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.startswith("1 faults, ")
