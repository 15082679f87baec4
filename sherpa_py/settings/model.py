"""The settings, as the user gave them.

The CLI makes a `Settings` once, from flags and variables, and `agent.py` lays nomad-autoscaler's config over
it. Making one opens no certificate, token file or store. The code that needs a value checks it, so a command
is never stopped by a setting that it doesn't use. A value that can still be refused then is a `Setting` or a
`Named`, which carries its name for the message, such as `NOMAD_ADDR` or `agent.hcl:2: nomad.address`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.support.endpoint import Named, Setting, variable


@dataclass(frozen=True, repr=False)
class NomadOptions:
    """How to reach Nomad. The fields are named as in the `nomad` block of nomad-autoscaler's config."""

    address: Setting
    region: Setting
    namespace: Setting
    token: Setting
    token_file: Setting
    http_auth: Setting
    ca_cert: Setting
    ca_path: Setting
    client_cert: Setting
    client_key: Setting
    tls_server_name: Setting
    skip_verify: Setting
    allocation: Setting  # the one that Sherpa runs in

    @classmethod
    def from_variables(cls, environ: Mapping[str, str]) -> "NomadOptions":
        return cls(
            address=variable(environ, "NOMAD_ADDR"),
            region=variable(environ, "NOMAD_REGION"),
            namespace=variable(environ, "NOMAD_NAMESPACE"),
            token=variable(environ, "NOMAD_TOKEN"),
            token_file=variable(environ, "NOMAD_TOKEN_FILE"),
            http_auth=variable(environ, "NOMAD_HTTP_AUTH"),
            ca_cert=variable(environ, "NOMAD_CACERT"),
            ca_path=variable(environ, "NOMAD_CAPATH"),
            client_cert=variable(environ, "NOMAD_CLIENT_CERT"),
            client_key=variable(environ, "NOMAD_CLIENT_KEY"),
            tls_server_name=variable(environ, "NOMAD_TLS_SERVER_NAME"),
            skip_verify=variable(environ, "NOMAD_SKIP_VERIFY"),
            allocation=variable(environ, "NOMAD_ALLOC_ID"),
        )


@dataclass(frozen=True)
class StorageOptions:
    """Where the state is kept. With neither Consul nor Nomad, it is in a SQLite file."""

    in_consul: bool
    consul_path: str
    consul_namespace: Setting
    consul_partition: Setting
    in_nomad: bool
    nomad_path: Setting
    nomad_namespace: Setting
    file: str | None
    event_retention: float
    cluster_name: str | None
    file_is_temporary: bool = False  # it goes with this process


@dataclass(frozen=True, repr=False)
class PrometheusOptions:
    """The Prometheus that flags set up. Without an address there is none."""

    address: Setting
    token: Setting
    token_file: Setting
    ca: Setting
    headers: tuple[str, ...]  # each is `NAME: VALUE`


@dataclass(frozen=True)
class PolicyOptions:
    """Where policies are read from, and what they may do."""

    from_api: bool
    from_meta: bool
    from_scaling_blocks: bool
    folder: str | None
    cross_namespace: bool  # a policy in a job may read the use of other namespaces
    strict: bool  # a scale request is held to the policy's bounds


@dataclass(frozen=True)
class ScalingOptions:
    """Whether the server scales, how often, and how hard it may work Nomad."""

    enabled: bool
    dry_run: bool
    interval: float
    jobs_at_once: int
    stats_rate: float  # calls a second, or 0 for no limit
    nomad_connections: int


@dataclass(frozen=True)
class SizeOptions:
    """Whether the server advises on tasks' sizes, and the monthly prices of 1,000 MHz and of 1 GiB."""

    enabled: bool
    cpu_price: float | None
    memory_price: float | None


@dataclass(frozen=True)
class ApiOptions:
    """Where the API listens, what it serves, and to whom."""

    bind_address: Named[str]
    bind_port: Named[int]
    advertise_address: Setting
    tls_cert: Setting
    tls_key: Setting
    token: Setting = field(repr=False)
    token_file: Setting
    nomad_acls: bool
    anonymous_writes: bool
    protect_reads: bool | None  # None where the user has not said
    ui: bool
    debug: bool


@dataclass(frozen=True)
class TelemetryOptions:
    """Where metrics and notifications are sent."""

    statsd: Setting
    statsite: Setting
    webhook: Setting = field(repr=False)


@dataclass(frozen=True)
class LogOptions:
    level: str
    format: str
    colour: bool
    source_lines: bool


@dataclass(frozen=True)
class Settings:
    """Everything that was set. What a command has no flag for holds the server's default."""

    nomad: NomadOptions
    storage: StorageOptions
    prometheus: PrometheusOptions
    policies: PolicyOptions
    scaling: ScalingOptions
    sizes: SizeOptions
    api: ApiOptions
    telemetry: TelemetryOptions
    logs: LogOptions
    config: AgentConfig  # nomad-autoscaler's, which also defines sources, targets and strategies
    # The process's own variables, for those that Consul, Datadog and systemd define.
    environ: Mapping[str, str] = field(repr=False)
