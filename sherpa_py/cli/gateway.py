"""`sherpa gateway`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from sherpa_py.cli.base import Command
from sherpa_py.cli.client import global_option
from sherpa_py.cli.gateway_flags import GATEWAY_FLAGS
from sherpa_py.cli.server import exit_to_try_again
from sherpa_py.gateway.servers import ServerList
from sherpa_py.support import endpoint
from sherpa_py.support.endpoint import Setting, flag_named

if TYPE_CHECKING:
    from sherpa_py.gateway.settings import GatewaySettings


@click.command(
    cls=Command,
    params=list(GATEWAY_FLAGS),
    examples=[
        "sherpa gateway --bind-port 8080",
        "sherpa gateway --bind-addr 0.0.0.0 --processes 4 --addr http://10.0.0.1:8000,http://10.0.0.2:8000",
    ],
)
def gateway(**flags: Any) -> None:
    """Run a proxy that wakes sleeping groups, and counts their requests.

    It serves the groups whose policy has sherpa_http_host. It finds the servers by --addr, which may list
    several with commas, and Nomad through its own variables, such as NOMAD_ADDR.
    """
    # Imported here, so that `sherpa --help` and shell completion stay quick.
    from sherpa_py.gateway.run import run
    from sherpa_py.server.logs import configure_logs
    from sherpa_py.settings.model import LogOptions

    configure_logs(
        LogOptions(flags["log_level"], flags["log_format"], flags["log_use_color"], flags["log_enable_dev"])
    )
    with exit_to_try_again():
        run(_settings(flags, os.environ), os.environ)


def _settings(flags: Mapping[str, Any], environ: Mapping[str, str]) -> "GatewaySettings":
    from sherpa_py.gateway.settings import GatewayLimits, GatewaySettings
    from sherpa_py.nomad.settings import nomad_settings

    certificate = Setting("--tls-cert-path", flags["tls_cert_path"])
    key = Setting("--tls-cert-key-path", flags["tls_cert_key_path"])
    token = endpoint.variable(environ, "SHERPA_API_TOKEN")
    return GatewaySettings(
        host=flags["bind_addr"],
        port=flags["bind_port"],
        tls=endpoint.server_tls(certificate, key),
        trusted_proxies=flags["trusted_proxies"],
        processes=flags["processes"],
        limits=GatewayLimits(
            connections=flags["max_connections"],
            held=flags["max_held"],
            held_per_route=flags["max_held_per_route"],
            header_timeout=flags["header_timeout"],
            client_timeout=flags["client_timeout"],
            stop_delay=flags["stop_delay"],
            stop_timeout=flags["stop_timeout"],
        ),
        servers=_servers(flag_named("addr-file", flags["addr_file"])),
        token=endpoint.secret(token, flag_named("api-token-file", flags["api_token_file"])),
        nomad=nomad_settings(environ),
    )


def _servers(file: Setting) -> ServerList:
    ca = global_option("client-ca-path")
    identity = (global_option("client-cert-path"), global_option("client-cert-key-path"))
    tls = endpoint.client_tls("https:", ca, identity=identity)
    return ServerList(global_option("addr"), file, "https" if ca.value else "http", tls)
