"""The server's flags and variables, checked once and turned into frozen settings."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from sherpa_py.agent.config import AgentConfig, load_config
from sherpa_py.control.settings import EngineSettings
from sherpa_py.nomad.settings import NomadSettings, nomad_settings
from sherpa_py.signals.remote import Service
from sherpa_py.signals.sources import services
from sherpa_py.store.places import Place, chosen_place
from sherpa_py.support import endpoint
from sherpa_py.support.endpoint import Setting, SettingError, flag_setting
from sherpa_py.support.text import quoted
from sherpa_py.web.context import WebSettings

Flags = Mapping[str, Any]


@dataclass(frozen=True)
class ServerSettings:
    engine: EngineSettings
    web: WebSettings
    nomad: NomadSettings
    nomad_connections: int
    storage: Place
    config: AgentConfig
    services: Mapping[str, Service]  # the metric sources, by label
    services_of: Callable[[AgentConfig], Mapping[str, Service]] = field(repr=False)  # for a reload
    bind: tuple[str, int]
    tls: ssl.SSLContext | None
    statsd: tuple[str, int] | None
    statsite: tuple[str, int] | None
    webhook: str | None = field(repr=False)


def server_settings(
    flags: Flags, environ: Mapping[str, str], config: AgentConfig | None = None
) -> ServerSettings:
    """Raises SettingError."""
    tls = endpoint.server_tls(flag_setting(flags, "tls-cert-path"), flag_setting(flags, "tls-cert-key-path"))
    config = config or load_config(flags["config"])
    nomad = replace(nomad_settings(environ), by_policies=config.as_agent)
    return ServerSettings(
        engine=EngineSettings(
            interval=flags["autoscaler_evaluation_interval"],
            autoscale=flags["autoscaler_enabled"],
            jobs_at_once=flags["autoscaler_num_threads"],
            stats_rate=flags["nomad_stats_rate"],
            meta_policies=flags["policy_engine_nomad_meta_enabled"],
            api_policies=flags["policy_engine_api_enabled"],
            block_policies=flags["policy_engine_nomad_scaling_enabled"],
            policy_dir=flags["policy_dir"],
            cross_namespace=flags["policy_allow_cross_namespace"],
            dialect=config.dialect,
            strict=flags["policy_engine_strict_checking_enabled"],
            dry_run=flags["dry_run"],
            retention=flags["storage_event_retention"],
            temporary_store=flags.get("storage_is_temporary", False),
            cluster_name=flags["cluster_name"],
        ),
        web=_web(flags, environ, "https" if tls else "http", nomad),
        nomad=nomad,
        nomad_connections=_nomad_connections(flags["nomad_max_connections"], nomad),
        storage=chosen_place(flags, environ),
        config=config,
        services=services(config, flags, environ),
        services_of=lambda changed: services(changed, flags, environ),
        bind=(flags["bind_addr"], flags["bind_port"]),
        tls=tls,
        statsd=_host_and_port(flag_setting(flags, "telemetry-statsd-address")),
        statsite=_host_and_port(flag_setting(flags, "telemetry-statsite-address")),
        webhook=_webhook(flag_setting(flags, "notify-webhook-url")),
    )


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _web(flags: Flags, environ: Mapping[str, str], scheme: str, nomad: NomadSettings) -> WebSettings:
    host = "127.0.0.1" if flags["bind_addr"] in ("0.0.0.0", "::", "") else flags["bind_addr"]
    own = host_and_port(host, flags["bind_port"])
    advertise, _ = endpoint.address(flag_setting(flags, "cluster-advertise-addr"), own, scheme)
    token = endpoint.secret(
        endpoint.variable(environ, "SHERPA_API_TOKEN"), flag_setting(flags, "api-token-file")
    )
    nomad_acls = flags["api_auth"] == "nomad"
    if nomad_acls and (token or flags["api_allow_anonymous_writes"]):
        raise SettingError(
            "--api-auth=nomad takes Nomad's tokens alone; drop the API token and anonymous writes"
        )
    if flags["api_protect_reads"] and not (token or nomad_acls):
        raise SettingError("--api-protect-reads needs a token; set SHERPA_API_TOKEN or --api-token-file")
    return WebSettings(
        advertise,
        token,
        anonymous_writes=flags["api_allow_anonymous_writes"],
        open_reads=flags["api_protect_reads"] is False,
        ui=flags["ui"],
        debug=flags["debug_enabled"],
        nomad_acls=nomad_acls,
        strangers_tls=_strangers_tls(environ, nomad),
    )


def _strangers_tls(environ: Mapping[str, str], nomad: NomadSettings) -> ssl.SSLContext | None:
    """Trusts what Sherpa's own calls to Nomad trust, and shows no certificate."""
    if not environ.get("NOMAD_CLIENT_CERT"):
        return nomad.endpoint.tls
    credentials = ("NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY", "NOMAD_TOKEN", "NOMAD_TOKEN_FILE")
    bare = {name: value for name, value in environ.items() if name not in credentials}
    return nomad_settings(bare).endpoint.tls


def _nomad_connections(most: int, nomad: NomadSettings) -> int:
    if most < 2 * len(nomad.listed):
        raise SettingError(
            f"each namespace in NOMAD_NAMESPACE takes a connection for its events; raise "
            f"--nomad-max-connections to {2 * len(nomad.listed)} or more, or watch *"
        )
    return most


def _host_and_port(setting: Setting) -> tuple[str, int] | None:
    if not setting.value:
        return None
    try:
        parts = urlsplit(f"//{setting.value}")
        if parts.port:
            (parts.hostname or "").encode("idna")
            return parts.hostname or "127.0.0.1", parts.port
    except ValueError:
        pass
    raise SettingError(f"{setting.name} is {quoted(setting.value)}; write host:port, such as 127.0.0.1:8125")


def _webhook(setting: Setting) -> str | None:
    if setting.value:
        try:
            endpoint.address(Setting(setting.name, setting.value.partition("?")[0]), scheme="")
        except SettingError:
            # The URL may be a secret, so it is not repeated.
            raise SettingError(f"{setting.name} must be an http or https URL") from None
    return setting.value
