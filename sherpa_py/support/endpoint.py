"""Where a service is and how to talk to it, checked at the start.

Tokens and TLS contexts that come from files follow those files: see renewal.py.
"""

import base64
import os
import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from sherpa_py.support import values
from sherpa_py.support.renewal import Renewed, RenewedTls, Secret
from sherpa_py.support.text import quoted, scrubbed

Headers = dict[str, str | Secret]

# HTTP needs a URL even on a Unix socket. This one can lead nowhere else.
SOCKET_URL = "http://socket.invalid"
LONGEST_SOCKET_PATH = 107


class SettingError(Exception):
    """A flag or variable that can't be used. The message names it."""


class NotYetError(SettingError):
    """The setting may be right, and its file or port not ready, so a later start may work."""


class Setting(NamedTuple):
    name: str
    value: str | None = None


def variable(environ: Mapping[str, str], name: str) -> Setting:
    return Setting(name, environ.get(name, "").strip() or None)


def variable_of(flag_name: str) -> str:
    return f"SHERPA_{flag_name.upper().replace('-', '_')}"


def flag_named(name: str, value: str | None = None) -> Setting:
    """The value of one of Sherpa's flags, named as the flag and its variable."""
    return Setting(f"--{name} ({variable_of(name)})", (value or "").strip() or None)


def flag_setting(flags: Mapping[str, Any], name: str) -> Setting:
    return Setting(f"--{name} ({variable_of(name)})", (flags[name.replace("-", "_")] or "").strip() or None)


@dataclass(frozen=True)
class Endpoint:
    url: str  # never holds credentials
    headers: Mapping[str, str | Secret] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    socket: str | None = None  # the path of a Unix socket, which then takes every call

    @property
    def shown(self) -> str:
        return f"unix://{self.socket}" if self.socket else self.url

    def headers_now(self) -> dict[str, str]:
        return {name: v if isinstance(v, str) else v.value for name, v in self.headers.items()}

    def scrub(self, text: str) -> str:
        """A reply or an error as one short line, without our secrets."""
        sent = [*self.headers_now().values()]
        sent += (past for v in self.headers.values() if isinstance(v, Secret) for past in tuple(v.past))
        return scrubbed((word for value in sent for word in value.split()[-1:]), text)

    def unreachable(self, error: BaseException) -> str:
        """Client libraries wrap the cause several times; the innermost error says it best."""
        for _ in range(10):
            wrapped = (error.__cause__, error.__context__, getattr(error, "reason", None), *error.args)
            inner = next((e for e in wrapped if isinstance(e, Exception)), None)
            if inner is None:
                break
            error = inner
        cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        return f"can't reach {self.shown}: {self.scrub(cause)}"


def address(setting: Setting, default: str = "", scheme: str = "http") -> tuple[str, Headers]:
    """A URL without its credentials, and those as a header."""
    raw = setting.value or default
    shown = quoted(re.sub(r"(?<![^/])[^/]*@", "", raw))
    try:
        parts = urlsplit(raw if "://" in raw else f"{scheme}://{raw}")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", raw) or parts.query:
        raise SettingError(f"{setting.name} is {shown}; write an address such as http://127.0.0.1:8000")
    credentials, _, host = parts.netloc.rpartition("@")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}", basic_auth(unquote(credentials))


def socket_path(setting: Setting) -> str | None:
    """None unless the address is a Unix socket's."""
    if not setting.value or not setting.value.lower().startswith("unix:"):
        return None
    path, shown = setting.value[len("unix://") :], f"{setting.name} is {quoted(setting.value, 300)}"
    if not setting.value.lower().startswith("unix:///") or "${" in path:
        raise SettingError(f"{shown}; write the socket's whole path, as in unix:///secrets/api.sock")
    if len(os.fsencode(path)) > LONGEST_SOCKET_PATH:
        raise SettingError(
            f"{shown}, and a socket's path can have {LONGEST_SOCKET_PATH} bytes at most; for a Nomad task, "
            "shorten its name or its client's alloc_dir"
        )
    return path


def basic_auth(credentials: str | None) -> Headers:
    if not credentials:
        return {}
    pair = credentials if ":" in credentials else f"{credentials}:"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode(errors='surrogateescape')).decode()}"}


def flag(setting: Setting, default: bool) -> bool:
    try:
        return values.boolean(setting.value) if setting.value else default
    except ValueError as error:
        raise SettingError(f"{setting.name} is {quoted(setting.value)}; {error}") from None


def secret(given: Setting, file: Setting | None = None, prefix: str = "") -> Secret | None:
    """A token from a setting or, failing that, from a file. Errors never show it."""
    if token := given.value:
        unused = f"{given.name} is set, so {file.name} is not read" if file and file.value else ""
        return Secret(given.name, [], lambda: prefix + _token(given.name, token), unused)
    if file and file.value:
        return Secret(file.name, [file.value], lambda: prefix + _token_in(file))
    return None


def _token_in(file: Setting) -> str:
    if not (token := _read(file).decode("utf-8-sig", "replace").strip()):
        raise NotYetError(f"{file.name} is {quoted(file.value, 300)}, which is empty")
    return _token(file.name, token)


def _token(name: str, token: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise SettingError(f"{name} holds a space or a character that a token can't have")
    return token


def _read(setting: Setting) -> bytes:
    try:
        return Path(setting.value or "").read_bytes()
    except OSError as error:
        raise NotYetError(f"{setting.name} is {quoted(setting.value, 300)}: {error.strerror}") from None


def client_tls(
    url: str,
    ca: Setting,
    ca_folder: Setting | None = None,
    identity: tuple[Setting, Setting] | None = None,
    verify: bool = True,
) -> ssl.SSLContext | None:
    """None for plain HTTP. Paths are checked even then, since a wrong one is a mistake either way."""
    secure = url.startswith("https")

    def load() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if ca.value:
            _trust(context, ca.name, [Path(ca.value)])
        elif ca_folder and ca_folder.value:
            _trust(context, ca_folder.name, _files_in(ca_folder))
        elif secure:
            context.load_default_certs()
        if identity:
            _load_identity(context, *identity)
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    context = _following([ca if ca.value else ca_folder, *(identity or ())], load)
    return context if secure else None


def hashicorp_tls(url: str, environ: Mapping[str, str], tool: str, verify: bool) -> ssl.SSLContext | None:
    """From the variables that Nomad and Consul name alike, such as NOMAD_CACERT and CONSUL_CACERT."""
    names = ("CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY")
    ca, ca_folder, cert, key = (variable(environ, f"{tool}_{name}") for name in names)
    return client_tls(url, ca, ca_folder, (cert, key), verify)


def server_tls(cert: Setting, key: Setting) -> ssl.SSLContext | None:
    def load() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _load_identity(context, cert, key)
        return context

    return _following([cert, key], load) if cert.value or key.value else None


def _following(files: list[Setting | None], load: Callable[[], ssl.SSLContext]) -> ssl.SSLContext:
    paths = {file.name: file.value for file in files if file and file.value}
    return RenewedTls.of(Renewed(", ".join(paths), list(paths.values()), load))


def _files_in(folder: Setting) -> list[Path]:
    """OpenSSL wants hashed names in a folder; HashiCorp's tools read every file."""
    if files := sorted(path for path in Path(folder.value or "").rglob("*") if path.is_file()):
        return files
    raise NotYetError(f"{folder.name} is {quoted(folder.value, 300)}: no files are in there")


def _trust(context: ssl.SSLContext, name: str, files: list[Path]) -> None:
    for file in files:
        fault = SettingError if _read(Setting(name, str(file))).strip() else NotYetError
        try:
            context.load_verify_locations(file)
        except ssl.SSLError:
            raise fault(f"{name}: {quoted(file, 300)} holds no PEM certificate") from None


def _load_identity(context: ssl.SSLContext, cert: Setting, key: Setting) -> None:
    if not cert.value and not key.value:
        return
    if not cert.value or not key.value:
        raise SettingError(f"{cert.name} and {key.name} go together; set both")
    for setting in (cert, key):
        _read(setting)
    try:
        context.load_cert_chain(cert.value, key.value, password="")
    except ssl.SSLError:
        # Whatever renews them writes one before the other.
        raise NotYetError(
            f"{cert.name} and {key.name} are not a PEM certificate and its unencrypted key"
        ) from None
