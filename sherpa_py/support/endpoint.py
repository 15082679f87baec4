"""Where a service is and how to talk to it, checked once at the start."""

import base64
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from sherpa_py.support import values
from sherpa_py.support.text import printable, quoted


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


def flag_setting(flags: Mapping[str, Any], name: str) -> Setting:
    return Setting(f"--{name} ({variable_of(name)})", (flags[name.replace("-", "_")] or "").strip() or None)


@dataclass(frozen=True)
class Endpoint:
    url: str  # never holds credentials
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    server_name: str | None = None

    def scrub(self, text: str) -> str:
        """A reply or an error as one short line, without our secrets."""
        for secret in self.headers.values():
            text = text.replace(secret.split()[-1], "<hidden>")
        return printable(" ".join(text.split())[:400])

    def unreachable(self, error: BaseException) -> str:
        """Client libraries wrap the cause several times; the innermost error says it best."""
        for _ in range(10):
            wrapped = (error.__cause__, error.__context__, getattr(error, "reason", None), *error.args)
            inner = next((e for e in wrapped if isinstance(e, Exception)), None)
            if inner is None:
                break
            error = inner
        cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        return f"can't reach {self.url}: {self.scrub(cause)}"


def address(setting: Setting, default: str = "", scheme: str = "http") -> tuple[str, dict[str, str]]:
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


def basic_auth(credentials: str | None) -> dict[str, str]:
    if not credentials:
        return {}
    pair = credentials if ":" in credentials else f"{credentials}:"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode(errors='surrogateescape')).decode()}"}


def flag(setting: Setting, default: bool) -> bool:
    try:
        return values.boolean(setting.value) if setting.value else default
    except ValueError as error:
        raise SettingError(f"{setting.name} is {quoted(setting.value)}; {error}") from None


def secret(given: Setting, file: Setting | None = None) -> str | None:
    """A token from a setting or, failing that, from a file. Errors never show it."""
    name, token = given
    if not token and file and file.value:
        name, token = file.name, _read(file).decode("utf-8-sig", "replace").strip()
        if not token:
            raise NotYetError(f"{name} is {quoted(file.value, 300)}, which is empty")
    if token and not re.fullmatch(r"[!-~]+", token):
        raise SettingError(f"{name} holds a space or a character that a token can't have")
    return token or None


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
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca.value:
        _trust(context, ca.name, [Path(ca.value)])
    elif ca_folder and ca_folder.value:
        # OpenSSL wants hashed names in a folder; HashiCorp's tools read every file.
        files = sorted(path for path in Path(ca_folder.value).rglob("*") if path.is_file())
        if not files:
            raise NotYetError(f"{ca_folder.name} is {quoted(ca_folder.value, 300)}: no files are in there")
        _trust(context, ca_folder.name, files)
    elif url.startswith("https"):
        context.load_default_certs()
    if identity:
        load_identity(context, *identity)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context if url.startswith("https") else None


def _trust(context: ssl.SSLContext, name: str, files: list[Path]) -> None:
    for file in files:
        fault = SettingError if _read(Setting(name, str(file))).strip() else NotYetError
        try:
            context.load_verify_locations(file)
        except ssl.SSLError:
            raise fault(f"{name}: {quoted(file, 300)} holds no PEM certificate") from None


def load_identity(context: ssl.SSLContext, cert: Setting, key: Setting) -> None:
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
