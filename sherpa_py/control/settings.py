from dataclasses import dataclass

from sherpa_py.policy.autoscaler.model import NO_CONFIG, Dialect


@dataclass(frozen=True)
class EngineSettings:
    interval: float = 10
    autoscale: bool = True
    jobs_at_once: int = 3
    stats_rate: float = 1200  # calls a second, or 0 for no limit
    meta_policies: bool = True
    api_policies: bool = True
    block_policies: bool = False
    policy_dir: str | None = None
    cross_namespace: bool = False  # a policy in a job may read the use of other namespaces
    dialect: Dialect = NO_CONFIG
    strict: bool = True
    dry_run: bool = False
    retention: float = 24 * 3600
    temporary_store: bool = False  # its file goes with this process
    cluster_name: str | None = None
