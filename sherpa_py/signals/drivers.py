"""The drivers that an `apm` block can name, apart from nomad-apm and the external plugins.

Each is a module here, which is imported only if a block names it. It has `KEYS`, the patterns of its config's
keys; `SERVICE`, its subclass of `Service`; and `from_block`, which makes one. A module imports the library of
an extra only once it is asked a query, so that `validate` can do without.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig, Plugin
from sherpa_py.compat.nomad_autoscaler.plugin_host import missing
from sherpa_py.signals.service import Service


class Driver(NamedTuple):
    title: str
    module_name: str
    extra: str = ""  # that installs `library`
    library: str = ""

    @property
    def module(self) -> ModuleType:
        return import_module(f"sherpa_py.signals.{self.module_name}")

    @property
    def service(self) -> type[Service]:
        service: type[Service] = self.module.SERVICE
        return service

    @property
    def lacks_its_library(self) -> bool:
        return bool(self.library) and find_spec(self.library) is None


_OF_NOMAD_AUTOSCALER = {
    "prometheus": Driver("Prometheus", "prometheus"),
    "influxdb": Driver("InfluxDB", "influxdb"),
    "datadog": Driver("Datadog", "datadog"),
}
DRIVERS = {
    **_OF_NOMAD_AUTOSCALER,
    "redis": Driver("Redis", "redis", extra="redis", library="redis"),
    "rabbitmq": Driver("RabbitMQ", "rabbitmq"),
    "nats": Driver("NATS", "nats", extra="nats", library="nats"),
    "aws-sqs": Driver("SQS", "sqs", extra="aws", library="boto3"),
    "postgres": Driver("PostgreSQL", "postgres", extra="postgres", library="psycopg"),
    "http": Driver("the HTTP source", "http_json"),
}


def driver_of(config: AgentConfig, block: Plugin) -> Driver | None:
    """The driver that reads a block, or None if it is left to nomad-apm or to an external plugin.

    To nomad-autoscaler, a name such as redis is an external plugin's. So where there is one, it is used.
    """
    has_a_plugin = missing(config, block) is None
    if has_a_plugin and block.driver not in _OF_NOMAD_AUTOSCALER:
        return None
    return DRIVERS.get(block.driver)
