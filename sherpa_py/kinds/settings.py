"""The settings of the core, and those that the kinds of target add."""

from dataclasses import dataclass

from sherpa_py.core.settings import CoreSettings
from sherpa_py.policy.autoscaler.model import NO_CONFIG, Dialect


@dataclass(frozen=True)
class EngineSettings(CoreSettings):
    stats_rate: float = 1200  # calls a second, or 0 for no limit
    meta_policies: bool = True
    api_policies: bool = True
    block_policies: bool = False
    policy_dir: str | None = None
    cross_namespace: bool = False  # a policy in a job may read the use of other namespaces
    dialect: Dialect = NO_CONFIG
    strict: bool = True
    temporary_store: bool = False  # its file goes with this process
    sizes: bool = False  # every task is sampled, for advice on its size
    cpu_price: float | None = None  # of 1,000 MHz for a month
    memory_price: float | None = None  # of 1 GiB for a month
    cluster_name: str | None = None
