"""What the names in nomad-autoscaler's policies stand for."""

from collections.abc import Mapping

from msgspec import Struct

NOMAD_APM = "nomad-apm"
ADD_A_SOURCE = "add an apm block with that label to --config, and restart the server or send it SIGHUP"
NOMAD_TARGET = "nomad-target"
EXTERNAL = "external "  # before a label of nomad-apm, it names the plugin among the sources
# The kinds of block, and how many labels each has.
LABELLED = {"scaling": 1, "policy": 0, "check": 1, "strategy": 1, "target": 1, "schedule": 0, "sherpa": 0}
POLICY_SETTINGS = ("evaluation_interval", "cooldown", "cooldown_on_scale_up", "on_check_error")


class Dialect(Struct, frozen=True, eq=False):
    """What an agent's configuration adds. Policies name labels, and a built-in driver is its own label."""

    cooldown: float = 300
    interval: float = 10
    sources: Mapping[str, str] | None = None  # drivers by label; None when there is no telling
    strategies: Mapping[str, str] = {}
    targets: Mapping[str, str] = {}
    plugins: tuple[str, ...] = ()  # the labels of the strategies that are external plugins
    external_nomad_apm: bool = False  # the plugins' folder has a program of that name


NO_CONFIG = Dialect()


class ScalingBlock(Struct, frozen=True):
    """A `scaling` block that holds a policy."""

    enabled: bool
    min_count: int
    max_count: int
    policy: Mapping[str, object]
