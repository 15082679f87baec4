"""Nomad's own environment variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from sherpa_py.support.endpoint import Endpoint, address, client_tls, flag, secret, variable

ALL_NAMESPACES = "*"


@dataclass(frozen=True)
class NomadSettings:
    endpoint: Endpoint
    namespace: str = "default"
    region: str | None = None

    @property
    def home(self) -> str:
        """The namespace that is meant when none is named."""
        return "default" if self.namespace == ALL_NAMESPACES else self.namespace

    def watches(self, namespace: str) -> bool:
        return self.namespace in (namespace, ALL_NAMESPACES)


def nomad_settings(environ: Mapping[str, str]) -> NomadSettings:
    get = partial(variable, environ)
    url, headers = address(get("NOMAD_ADDR"), "http://127.0.0.1:4646")
    if token := secret(get("NOMAD_TOKEN")):
        headers["X-Nomad-Token"] = token
    tls = client_tls(
        url,
        get("NOMAD_CACERT"),
        get("NOMAD_CAPATH"),
        (get("NOMAD_CLIENT_CERT"), get("NOMAD_CLIENT_KEY")),
        verify=not flag(get("NOMAD_SKIP_VERIFY"), False),
    )
    endpoint = Endpoint(url, headers, tls, get("NOMAD_TLS_SERVER_NAME").value if tls else None)
    return NomadSettings(endpoint, get("NOMAD_NAMESPACE").value or "default", get("NOMAD_REGION").value)
