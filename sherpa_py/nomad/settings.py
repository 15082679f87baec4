"""Nomad's own environment variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from sherpa_py.support import endpoint
from sherpa_py.support.endpoint import SOCKET_URL, Endpoint, Setting, SettingError, variable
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
        return "default" if self.namespaces[0] == ALL_NAMESPACES else self.namespaces[0]

    @property
    def listed(self) -> tuple[str, ...]:
        """What to ask Nomad for, one call each: it takes one namespace, or all."""
        return (ALL_NAMESPACES,) if ALL_NAMESPACES in self.namespaces else self.namespaces

    def watches(self, namespace: str) -> bool:
        return namespace in self.namespaces or ALL_NAMESPACES in self.namespaces


def nomad_settings(environ: Mapping[str, str]) -> NomadSettings:
    get = partial(variable, environ)
    socket = endpoint.socket_path(get("NOMAD_ADDR"))
    url, headers = (SOCKET_URL, {}) if socket else endpoint.address(get("NOMAD_ADDR"), "127.0.0.1:4646")
    headers = headers or endpoint.basic_auth(get("NOMAD_HTTP_AUTH").value)
    if token := endpoint.secret(get("NOMAD_TOKEN"), get("NOMAD_TOKEN_FILE")):
        headers["X-Nomad-Token"] = token
    verify = not endpoint.flag(get("NOMAD_SKIP_VERIFY"), False)
    tls = endpoint.hashicorp_tls(url, environ, "NOMAD", verify)
    return NomadSettings(
        Endpoint(url, headers, tls, get("NOMAD_TLS_SERVER_NAME").value if tls else None, socket),
        _namespaces(get("NOMAD_NAMESPACE")),
        get("NOMAD_REGION").value,
        get("NOMAD_ALLOC_ID").value,
    )


def _namespaces(setting: Setting) -> tuple[str, ...]:
    names = tuple(dict.fromkeys((setting.value or "default").replace(",", " ").split()))
    if not names or not all(re.fullmatch(r"\*|[\w.-]+", name, re.ASCII) for name in names):
        raise SettingError(
            f"{setting.name} is {quoted(setting.value)}; write names with commas between them and no "
            "quotes, such as shop,search, or * for all"
        )
    return names
