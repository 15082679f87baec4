"""Checks the user's settings at the server's start, and loads the tokens and certificates that they name."""

import ssl
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from sherpa_py.kinds.settings import EngineSettings
from sherpa_py.nomad.settings import NomadSettings, checked_nomad, tls_without_certificate
from sherpa_py.settings.model import Settings
from sherpa_py.signals.sources import MetricServices, services
from sherpa_py.store.places import Place, chosen_place
from sherpa_py.support import endpoint
from sherpa_py.support.endpoint import Setting, SettingError
from sherpa_py.support.text import quoted
from sherpa_py.web.context import WebSettings

_EVERY_INTERFACE = ("0.0.0.0", "::", "")


@dataclass(frozen=True)
class ServerSettings:
    """What each part of the server is built from."""

    given: Settings
    engine: EngineSettings
    web: WebSettings
    nomad: NomadSettings
    storage: Place
    services: MetricServices  # the metric sources
    tls: ssl.SSLContext | None
    statsd: tuple[str, int] | None
    statsite: tuple[str, int] | None
    webhook: str | None = field(repr=False)

    @property
    def bind_address(self) -> str:
        return _host_and_port(self.given.api.bind_address.value, self.given.api.bind_port.value)


def server_settings(given: Settings) -> ServerSettings:
    """Raises SettingError for the first setting that can't be used."""
    tls = endpoint.server_tls(given.api.tls_cert, given.api.tls_key)
    nomad = checked_nomad(given.nomad, by_policies=given.config.as_agent)
    web = _web_settings(given, "https" if tls else "http", nomad)
    _check_connections(given, nomad)
    return ServerSettings(
        given=given,
        engine=_engine_settings(given),
        web=web,
        nomad=nomad,
        storage=chosen_place(given),
        services=services(given.config, given.prometheus, given.environ),
        tls=tls,
        statsd=_statsd_address(given.telemetry.statsd),
        statsite=_statsd_address(given.telemetry.statsite),
        webhook=_webhook_url(given.telemetry.webhook),
    )


def _host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _engine_settings(given: Settings) -> EngineSettings:
    return EngineSettings(
        interval=given.scaling.interval,
        autoscale=given.scaling.enabled,
        jobs_at_once=given.scaling.jobs_at_once,
        stats_rate=given.scaling.stats_rate,
        meta_policies=given.policies.from_meta,
        api_policies=given.policies.from_api,
        block_policies=given.policies.from_scaling_blocks,
        policy_dir=given.policies.folder,
        cross_namespace=given.policies.cross_namespace,
        dialect=given.config.dialect,
        strict=given.policies.strict,
        dry_run=given.scaling.dry_run,
        retention=given.storage.event_retention,
        temporary_store=given.storage.file_is_temporary,
        sizes=given.sizes.enabled,
        cpu_price=given.sizes.cpu_price,
        memory_price=given.sizes.memory_price,
        cluster_name=given.storage.cluster_name,
    )


def _web_settings(given: Settings, scheme: str, nomad: NomadSettings) -> WebSettings:
    api = given.api
    host = "127.0.0.1" if api.bind_address.value in _EVERY_INTERFACE else api.bind_address.value
    own_address = _host_and_port(host, api.bind_port.value)
    advertise, _ = endpoint.address(api.advertise_address, own_address, scheme)
    token = endpoint.secret(api.token, api.token_file)
    has_own_access_rules = token is not None or api.anonymous_writes
    if api.nomad_acls and has_own_access_rules:
        raise SettingError(
            "--api-auth=nomad takes Nomad's tokens alone; drop the API token and anonymous writes"
        )
    knows_callers = token is not None or api.nomad_acls
    if api.protect_reads and not knows_callers:
        raise SettingError("--api-protect-reads needs a token; set SHERPA_API_TOKEN or --api-token-file")
    return WebSettings(
        advertise,
        token,
        anonymous_writes=api.anonymous_writes,
        open_reads=api.protect_reads is False,
        ui=api.ui,
        debug=api.debug,
        nomad_acls=api.nomad_acls,
        strangers_tls=tls_without_certificate(given.nomad, nomad.endpoint),
    )


def _check_connections(given: Settings, nomad: NomadSettings) -> None:
    """The event streams may take half of the connections to Nomad, at most."""
    needed = 2 * len(nomad.listed)
    if given.scaling.nomad_connections < needed:
        raise SettingError(
            f"each namespace in {given.nomad.namespace.name} takes a connection for its events; raise "
            f"--nomad-max-connections to {needed} or more, or watch *"
        )


def _statsd_address(setting: Setting) -> tuple[str, int] | None:
    if not setting.value:
        return None
    try:
        parts = urlsplit(f"//{setting.value}")
        host = parts.hostname or "127.0.0.1"
        host.encode("idna")  # raises for what can't be a host's name
        if parts.port:
            return host, parts.port
    except ValueError:
        pass
    raise SettingError(f"{setting.name} is {quoted(setting.value)}; write host:port, such as 127.0.0.1:8125")


def _webhook_url(setting: Setting) -> str | None:
    if not setting.value:
        return None
    without_query = setting.value.partition("?")[0]
    try:
        endpoint.address(Setting(setting.name, without_query), scheme="")
    except SettingError:
        # The URL may be a secret, so it is not repeated.
        raise SettingError(f"{setting.name} must be an http or https URL") from None
    return setting.value
