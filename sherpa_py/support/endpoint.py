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
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from sherpa_py.support import values
from sherpa_py.support.renewal import Renewed, RenewedTls, Secret
from sherpa_py.support.text import quoted, scrubbed

T = TypeVar("T")
Headers = dict[str, str | Secret]

# HTTP needs a URL even on a Unix socket. This one can lead nowhere else.
SOCKET_URL = "http://socket.invalid"
LONGEST_SOCKET_PATH = 107


class SettingError(Exception):
    """A flag or variable that can't be used. The message names it."""


class NotYetError(SettingError):
    """The setting may be right, and its file or port not ready, so a later start may work."""


class Setting(NamedTuple):
    """A value, with the name under which the user gave it or could have. It is None if it is not set."""

    name: str
    value: str | None = None


class Named(NamedTuple, Generic[T]):
    """Like a `Setting`, for a value that is always set and need not be text."""

    name: str
    value: T


def variable(environ: Mapping[str, str], name: str) -> Setting:
    return Setting(name, environ.get(name, "").strip() or None)


def variable_of(flag_name: str) -> str:
    return f"SHERPA_{flag_name.upper().replace('-', '_')}"


def flag_named(name: str, value: str | None = None) -> Setting:
    """The value of one of Sherpa's flags, named as the flag and its variable."""
    return Setting(f"--{name} ({variable_of(name)})", (value or "").strip() or None)


@dataclass(frozen=True)
class Endpoint:
    """A service's address, with the headers and the TLS context that each call to it takes."""

    url: str  # never holds credentials
    headers: Mapping[str, str | Secret] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    socket: str | None = None  # the path of a Unix socket, which then takes every call

    @property
    def shown(self) -> str:
        return f"unix://{self.socket}" if self.socket else self.url

    def headers_now(self) -> dict[str, str]:
        """The headers, with each secret's value of the moment."""
        return {name: held.value if isinstance(held, Secret) else held for name, held in self.headers.items()}

    def scrub(self, text: str) -> str:
        """A reply or an error as one short line, without our secrets."""
        sent = [*self.headers_now().values()]
        for held in self.headers.values():
            if isinstance(held, Secret):
                sent += tuple(held.past)  # a copy, since a reload may add to it in another thread
        # The secret is the last word, after any scheme such as "Bearer".
        return scrubbed((value.split()[-1] for value in sent if value.split()), text)

    def unreachable(self, error: BaseException) -> str:
        """Words a failure to connect. Libraries wrap the cause several times; the innermost says it best."""
        for _ in range(10):
            wrapped = (error.__cause__, error.__context__, getattr(error, "reason", None), *error.args)
            inner = next((one for one in wrapped if isinstance(one, Exception)), None)
            if inner is None:
                break
            error = inner
        cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        return f"can't reach {self.shown}: {self.scrub(cause)}"


def address(setting: Setting, default: str = "", scheme: str = "http") -> tuple[str, Headers]:
    """Splits an address into a URL without credentials, and a header that carries those."""
    typed = setting.value or default
    url = typed if "://" in typed else f"{scheme}://{typed}"
    if not _is_http_url(url):
        without_credentials = re.sub(r"(?<![^/])[^/]*@", "", typed)
        raise SettingError(
            f"{setting.name} is {quoted(without_credentials)}; write an address such as http://127.0.0.1:8000"
        )
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}", basic_auth(unquote(credentials))


def _is_http_url(url: str) -> bool:
    """Whether this is an http or https URL in ASCII, with a host, no query and no port that can't be one."""
    if not re.fullmatch(r"[!-~]+", url):
        return False
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or parts.query:
        return False
    return bool(parts.hostname) and port != 0


def socket_path(setting: Setting) -> str | None:
    """The path in a `unix://` address, or None for any other kind of address."""
    if not setting.value or not setting.value.lower().startswith("unix:"):
        return None
    path = setting.value[len("unix://") :]
    shown = f"{setting.name} is {quoted(setting.value, 300)}"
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
    """Reads a setting that is true or false."""
    try:
        return values.boolean(setting.value) if setting.value else default
    except ValueError as error:
        raise SettingError(f"{setting.name} is {quoted(setting.value)}; {error}") from None


def secret(given: Setting, file: Setting | None = None, prefix: str = "") -> Secret | None:
    """A token from a setting or, failing that, from a file. Errors never show it."""
    if file is None or not file.value:
        return _given_secret(given, prefix)
    if given.value:
        return _given_secret(given, prefix, caution=f"{given.name} is set, so {file.name} is not read")
    return Secret(file.name, [file.value], lambda: prefix + _token_in(file))


def _given_secret(given: Setting, prefix: str, caution: str = "") -> Secret | None:
    token = given.value
    if not token:
        return None
    return Secret(given.name, [], lambda: prefix + _token(given.name, token), caution)


def _token_in(file: Setting) -> str:
    token = _read(file).decode("utf-8-sig", "replace").strip()
    if not token:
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
    """The context for calls to `url`, or None for plain HTTP.

    Paths are checked even then, since a wrong one is a mistake either way.
    """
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
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context

    trusted = ca if ca.value else ca_folder
    context = _following([trusted, *(identity or ())], load)
    return context if secure else None


def hashicorp_tls(url: str, environ: Mapping[str, str], tool: str, verify: bool) -> ssl.SSLContext | None:
    """The context that a HashiCorp tool's own variables describe, such as CONSUL_CACERT."""
    names = ("CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY")
    ca, ca_folder, cert, key = (variable(environ, f"{tool}_{name}") for name in names)
    return client_tls(url, ca, ca_folder, (cert, key), verify)


def server_tls(cert: Setting, key: Setting) -> ssl.SSLContext | None:
    """The context to serve HTTPS with, or None if neither file is set."""

    def load() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _load_identity(context, cert, key)
        return context

    return _following([cert, key], load) if cert.value or key.value else None


def _following(files: list[Setting | None], load: Callable[[], ssl.SSLContext]) -> ssl.SSLContext:
    """A context that is loaded again whenever one of these files changes."""
    paths = {file.name: file.value for file in files if file and file.value}
    return RenewedTls.of(Renewed(", ".join(paths), list(paths.values()), load))


def _files_in(folder: Setting) -> list[Path]:
    """OpenSSL wants hashed names in a folder; HashiCorp's tools read every file."""
    if files := sorted(path for path in Path(folder.value or "").rglob("*") if path.is_file()):
        return files
    raise NotYetError(f"{folder.name} is {quoted(folder.value, 300)}: no files are in there")


def _trust(context: ssl.SSLContext, name: str, files: list[Path]) -> None:
    for file in files:
        is_empty = not _read(Setting(name, str(file))).strip()
        fault = NotYetError if is_empty else SettingError  # An empty file may be about to be written.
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
