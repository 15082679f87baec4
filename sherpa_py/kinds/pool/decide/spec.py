"""A node pool's policy."""

from sherpa_py.kinds.pool.decide.settings import PoolSettings
from sherpa_py.scaling.spec import CountSpec


class PoolSpec(CountSpec, frozen=True, kw_only=True):
    pool: PoolSettings
