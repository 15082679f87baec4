"""Turns a command's flags and variables into `Settings`. No dict of flags gets past here."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from sherpa_py.cli.flags import default_values
from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.compat.nomad_autoscaler.config_files import load_config
from sherpa_py.settings.agent import as_agent
from sherpa_py.settings.model import (
    ApiOptions,
    LogOptions,
    NomadOptions,
    PolicyOptions,
    PrometheusOptions,
    ScalingOptions,
    Settings,
    SizeOptions,
    StorageOptions,
    TelemetryOptions,
)
from sherpa_py.support.endpoint import Named, Setting, flag_named, variable

Flags = Mapping[str, Any]  # as click has parsed them


def read_settings(given: Flags, environ: Mapping[str, str], config: AgentConfig | None = None) -> Settings:
    """A flag that the command lacks has its default.

    Without a `config`, this reads the files that `--config` names, and raises SettingError for a bad one.
    """
    flags = {**default_values(), **given}
    settings = Settings(
        nomad=NomadOptions.from_variables(environ),
        storage=_storage(flags),
        prometheus=_prometheus(flags, environ),
        policies=_policies(flags),
        scaling=_scaling(flags),
        sizes=SizeOptions(flags["sizes_enabled"], flags["sizes_cpu_price"], flags["sizes_memory_price"]),
        api=_api(flags, environ),
        telemetry=_telemetry(flags),
        logs=_logs(flags),
        config=config or load_config(flags["config"]),
        environ=MappingProxyType(dict(environ)),
    )
    return as_agent(settings) if settings.config.as_agent else settings


def _setting(flags: Flags, name: str) -> Setting:
    return flag_named(name, flags[name.replace("-", "_")])


def _storage(flags: Flags) -> StorageOptions:
    return StorageOptions(
        in_consul=flags["storage_consul_enabled"],
        consul_path=flags["storage_consul_path"],
        consul_namespace=_setting(flags, "storage-consul-namespace"),
        consul_partition=_setting(flags, "storage-consul-partition"),
        in_nomad=flags["storage_nomad_enabled"],
        nomad_path=_setting(flags, "storage-nomad-path"),
        nomad_namespace=_setting(flags, "storage-nomad-namespace"),
        file=flags["storage_path"],
        event_retention=flags["storage_event_retention"],
        cluster_name=flags["cluster_name"],
    )


def _prometheus(flags: Flags, environ: Mapping[str, str]) -> PrometheusOptions:
    return PrometheusOptions(
        address=_setting(flags, "metric-provider-prometheus-addr"),
        token=variable(environ, "SHERPA_METRIC_PROVIDER_PROMETHEUS_TOKEN"),
        token_file=_setting(flags, "metric-provider-prometheus-token-file"),
        ca=_setting(flags, "metric-provider-prometheus-ca-path"),
        headers=tuple(flags["metric_provider_prometheus_header"]),
    )


def _policies(flags: Flags) -> PolicyOptions:
    return PolicyOptions(
        from_api=flags["policy_engine_api_enabled"],
        from_meta=flags["policy_engine_nomad_meta_enabled"],
        from_scaling_blocks=flags["policy_engine_nomad_scaling_enabled"],
        folder=flags["policy_dir"],
        cross_namespace=flags["policy_allow_cross_namespace"],
        strict=flags["policy_engine_strict_checking_enabled"],
    )


def _scaling(flags: Flags) -> ScalingOptions:
    return ScalingOptions(
        enabled=flags["autoscaler_enabled"],
        dry_run=flags["dry_run"],
        interval=flags["autoscaler_evaluation_interval"],
        jobs_at_once=flags["autoscaler_num_threads"],
        stats_rate=flags["nomad_stats_rate"],
        nomad_connections=flags["nomad_max_connections"],
    )


def _api(flags: Flags, environ: Mapping[str, str]) -> ApiOptions:
    return ApiOptions(
        bind_address=Named("--bind-addr", flags["bind_addr"]),
        bind_port=Named("--bind-port", flags["bind_port"]),
        advertise_address=_setting(flags, "cluster-advertise-addr"),
        tls_cert=_setting(flags, "tls-cert-path"),
        tls_key=_setting(flags, "tls-cert-key-path"),
        token=variable(environ, "SHERPA_API_TOKEN"),
        token_file=_setting(flags, "api-token-file"),
        nomad_acls=flags["api_auth"] == "nomad",
        anonymous_writes=flags["api_allow_anonymous_writes"],
        protect_reads=flags["api_protect_reads"],
        ui=flags["ui"],
        debug=flags["debug_enabled"],
    )


def _telemetry(flags: Flags) -> TelemetryOptions:
    return TelemetryOptions(
        statsd=_setting(flags, "telemetry-statsd-address"),
        statsite=_setting(flags, "telemetry-statsite-address"),
        webhook=_setting(flags, "notify-webhook-url"),
    )


def _logs(flags: Flags) -> LogOptions:
    return LogOptions(
        level=flags["log_level"],
        format=flags["log_format"],
        colour=flags["log_use_color"],
        source_lines=flags["log_enable_dev"],
    )
