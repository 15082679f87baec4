"""How to reach Nomad, and which of its namespaces to watch."""

import re
import shlex
import ssl
from collections.abc import Mapping
from dataclasses import dataclass

from sherpa_py.settings.model import NomadOptions
from sherpa_py.support import endpoint
from sherpa_py.support.endpoint import SOCKET_URL, Endpoint, Setting, SettingError
from sherpa_py.support.text import quoted

ALL_NAMESPACES = "*"


@dataclass(frozen=True)
class NomadSettings:
    endpoint: Endpoint
    namespaces: tuple[str, ...] = ("default",)
    region: str | None = None
    allocation: str | None = None  # the one that Sherpa runs in
    by_policies: bool = False  # jobs are found through their scaling policies, which needs no list-jobs

    @property
    def namespace(self) -> str:
        return ",".join(self.namespaces)

    @property
    def home(self) -> str:
        """The namespace that is meant when none is named."""
        return _home_among(self.namespaces)

    @property
    def listed(self) -> tuple[str, ...]:
        """What to ask Nomad for, one call each: it takes one namespace, or all."""
        return (ALL_NAMESPACES,) if ALL_NAMESPACES in self.namespaces else self.namespaces

    def watches(self, namespace: str) -> bool:
        return namespace in self.namespaces or ALL_NAMESPACES in self.namespaces

    def to_watch(self, namespace: str, with_the_others: bool = True) -> str:
        """What to do to have one more namespace watched. The example names those that are watched now."""
        setting = "-nomad-namespace" if self.by_policies else "NOMAD_NAMESPACE"
        wanted = shlex.quote(f"{self.namespace},{namespace}")
        change = f"set {setting}={wanted}" if with_the_others else f"add {quoted(namespace)} to {setting}"
        return f"{change} for the server, give its Nomad token rights there, and restart it"


def nomad_settings(environ: Mapping[str, str]) -> NomadSettings:
    """The settings that Nomad's own variables give. Raises SettingError."""
    return checked_nomad(NomadOptions.from_variables(environ))


def checked_nomad(options: NomadOptions, by_policies: bool = False) -> NomadSettings:
    """Checks the options, and loads the token and certificates that they name. Raises SettingError."""
    return NomadSettings(
        endpoint=_endpoint(options),
        namespaces=_namespaces(options.namespace),
        region=options.region.value,
        allocation=options.allocation.value,
        by_policies=by_policies,
    )


def home_namespace(options: NomadOptions) -> str:
    """`NomadSettings.home`, for a command that may never call Nomad, and so checks no other option."""
    return _home_among(_namespaces(options.namespace))


def tls_without_certificate(options: NomadOptions, own: Endpoint) -> ssl.SSLContext | None:
    """A context that trusts what Sherpa's own calls to Nomad trust, and shows no client certificate."""
    if not options.client_cert.value:
        return own.tls
    return _tls(options, own.url, identity=None)


def _endpoint(options: NomadOptions) -> Endpoint:
    socket = endpoint.socket_path(options.address)
    url, headers = (SOCKET_URL, {}) if socket else endpoint.address(options.address, "127.0.0.1:4646")
    headers = headers or endpoint.basic_auth(options.http_auth.value)
    if token := endpoint.secret(options.token, options.token_file):
        headers["X-Nomad-Token"] = token
    tls = _tls(options, url, identity=(options.client_cert, options.client_key))
    server_name = options.tls_server_name.value if tls else None
    return Endpoint(url, headers, tls, server_name, socket)


def _tls(options: NomadOptions, url: str, identity: tuple[Setting, Setting] | None) -> ssl.SSLContext | None:
    verify = not endpoint.flag(options.skip_verify, False)
    return endpoint.client_tls(url, options.ca_cert, options.ca_path, identity, verify)


def _home_among(namespaces: tuple[str, ...]) -> str:
    return "default" if namespaces[0] == ALL_NAMESPACES else namespaces[0]


def _namespaces(setting: Setting) -> tuple[str, ...]:
    typed = (setting.value or "default").replace(",", " ").split()
    names = tuple(dict.fromkeys(typed))
    if not names or not all(re.fullmatch(r"\*|[\w.-]+", name, re.ASCII) for name in names):
        raise SettingError(
            f"{setting.name} is {quoted(setting.value)}; write names with commas between them and no "
            "quotes, such as shop,search, or * for all"
        )
    return names
