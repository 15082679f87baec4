import subprocess
import sys
from pathlib import Path


def test_broken_metrics_logs_clocks_and_deployments_give_no_violation():
    kinds = (
        "metrics-partial",
        "metrics-negative",
        "log-full",
        "log-unread",
        "clock-forward",
        "failed-deployment",
    )
    options = ["--seed=2", "--faults=6", "--clusters=3", *(f"--kind={kind}" for kind in kinds)]
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks.faults", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.startswith("6 faults, ")
