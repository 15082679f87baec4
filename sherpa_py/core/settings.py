"""The settings that the core reads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CoreSettings:
    interval: float = 10
    autoscale: bool = True
    jobs_at_once: int = 3
    dry_run: bool = False
    retention: float = 15 * 24 * 3600  # of events
