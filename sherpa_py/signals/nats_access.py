"""The servers and credentials of a `nats` block. What it leaves out comes from the NATS CLI's variables."""

import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.signals.access import LOGIN_KEYS, TLS_KEYS, text_in, text_secret, values_of
from sherpa_py.signals.service import NoHostError
from sherpa_py.support.endpoint import NotYetError, Setting, SettingError, client_tls, flag, variable
from sherpa_py.support.renewal import Secret
from sherpa_py.support.text import scrubbed

DEFAULT_PORT = 4222

_CREDENTIAL_KEYS = (*LOGIN_KEYS, "token", "token_file", "nkey_seed", "nkey_seed_file", "creds_file")
ACCESS_KEYS = ("address", *_CREDENTIAL_KEYS, *TLS_KEYS, "tls_first")
_VARIABLES = {
    "address": "NATS_URL",
    "username": "NATS_USER",
    "password": "NATS_PASSWORD",
    "token": "NATS_TOKEN",
    "nkey_seed_file": "NATS_NKEY",
    "creds_file": "NATS_CREDS",
    "ca_cert": "NATS_CA",
    "client_cert": "NATS_CERT",
    "client_key": "NATS_KEY",
}
_SEED = re.compile(r"\bSU[A-Z2-7]{56}\b")
_JWT = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]+")


class _NatsAddress(NamedTuple):
    url: str  # without credentials
    user: str
    password: str


@dataclass(frozen=True)
class NatsAccess:
    urls: tuple[str, ...]
    tls: ssl.SSLContext | None
    tls_first: bool
    user: str
    password: Secret | None = field(repr=False)
    token: Secret | None = field(repr=False)
    seed: Secret | None = field(repr=False)
    jwt: Secret | None = field(repr=False)  # It goes with the seed.

    def scrub(self, text: str) -> str:
        return scrubbed(values_of(self.password, self.token, self.seed, self.jwt), text)


def access_of(block: Plugin, environ: Mapping[str, str]) -> NatsAccess:
    """Raises SettingError."""
    given = _settings(block, environ)
    typed = (given["address"].value or "").strip(", ").split(",")
    addresses = [_address(Setting(given["address"].name, one.strip())) for one in typed]
    logins = {(address.user, address.password) for address in addresses if address.user}
    if len(logins) > 1:
        raise SettingError(f"{given['address'].name} has different credentials for its servers; give one set")
    if logins:
        _fill_in(given, *logins.pop())
    user = given["username"].value or ""
    password = text_secret(given["password"], given["password_file"])
    token = text_secret(given["token"], given["token_file"])
    seed, jwt = _seed_and_jwt(given)
    if sum(map(bool, (password, token, seed))) > 1:
        raise SettingError(f"{block.place}: a password, a token and an nkey exclude each other; keep one")
    if bool(user) != bool(password):
        raise SettingError(f"{block.place}: username goes with password or password_file; set both")
    urls = tuple(address.url for address in addresses)
    tls_first = flag(given["tls_first"], False)
    return NatsAccess(urls, _tls(given, urls, tls_first), tls_first, user, password, token, seed, jwt)


def _settings(block: Plugin, environ: Mapping[str, str]) -> dict[str, Setting]:
    """A block that has any credentials takes none from variables, which may be for another server."""
    given = {key: block.setting(key) for key in ACCESS_KEYS}
    in_address = "@" in (given["address"].value or "")
    has_credentials = in_address or any(given[key].value for key in _CREDENTIAL_KEYS)
    for key, name in _VARIABLES.items():
        is_settled = key in block.config or (has_credentials and key in _CREDENTIAL_KEYS)
        from_variable = variable(environ, name)
        if from_variable.value and not is_settled:
            given[key] = from_variable
    return given


def _address(setting: Setting) -> _NatsAddress:
    """No message repeats the address, since a mistake may put its password anywhere in it."""
    typed = setting.value or ""
    form = "write one such as nats://127.0.0.1:4222 or tls://…, and percent-encode a password in it"
    try:
        parts = urlsplit(typed if "://" in typed else f"nats://{typed}")
        port = parts.port or DEFAULT_PORT
    except ValueError:
        raise SettingError(f"{setting.name} is not an address; {form}") from None
    has_more = bool(parts.path.strip("/") or parts.query or parts.fragment)
    if parts.scheme not in ("nats", "tls") or has_more:
        raise SettingError(f"{setting.name} is not an address of NATS; {form}")
    host = parts.hostname
    if not host:
        raise NoHostError(f"{setting.name} names no host; {form}")
    if not re.fullmatch(r"[\w.:-]+", host):
        raise SettingError(f"{setting.name} is not an address; {form}")
    if ":" in host:
        host = f"[{host}]"
    url = f"{parts.scheme}://{host}:{port}"
    return _NatsAddress(url, unquote(parts.username or ""), unquote(parts.password or ""))


def _fill_in(given: dict[str, Setting], user: str, password: str) -> None:
    """Adds an address's credentials where no key gives them. To NATS, a user alone is a token."""
    name = given["address"].name
    has_password = bool(given["password"].value or given["password_file"].value)
    if not password and not has_password:
        if not given["token"].value and not given["token_file"].value:
            given["token"] = Setting(name, user)
        return
    if not given["username"].value:
        given["username"] = Setting(name, user)
    if not has_password:
        given["password"] = Setting(name, password)


def _seed_and_jwt(given: Mapping[str, Setting]) -> tuple[Secret | None, Secret | None]:
    sources = [given[key] for key in ("creds_file", "nkey_seed_file", "nkey_seed") if given[key].value]
    if not sources:
        return None, None
    if len(sources) > 1:
        raise SettingError(f"{sources[0].name} and {sources[1].name} exclude each other; keep one")
    (source,) = sources
    is_file = source is not given["nkey_seed"]
    seed = _found_in(source, is_file, _SEED, "a user's nkey seed, which begins with SU")
    if source is not given["creds_file"]:
        return seed, None
    return seed, _found_in(source, is_file, _JWT, "a user's JWT, as a .creds file does")


def _found_in(setting: Setting, is_file: bool, pattern: re.Pattern[str], what: str) -> Secret:
    value = setting.value or ""
    fault: Callable[[str], SettingError] = NotYetError if is_file else SettingError

    def load() -> str:
        found = pattern.search(text_in(setting) if is_file else value)
        if not found:
            raise fault(f"{setting.name} does not hold {what}")
        return found[0]

    if is_file and _SEED.search(value):
        # The message for a missing file would show it.
        raise SettingError(f"{setting.name} holds a seed; give the path of its file")
    return Secret(setting.name, [value] if is_file else [], load)


def _tls(given: Mapping[str, Setting], urls: tuple[str, ...], tls_first: bool) -> ssl.SSLContext | None:
    """As with the NATS CLI, any key for TLS makes it a must, whatever the address's scheme."""
    verify = not flag(given["skip_verify"], False)
    identity = (given["client_cert"], given["client_key"])
    has_a_file = any(setting.value for setting in (given["ca_cert"], *identity))
    has_the_scheme = any(url.startswith("tls:") for url in urls)
    secure = any((has_a_file, has_the_scheme, tls_first, not verify))
    return client_tls("https" if secure else "http", given["ca_cert"], None, identity, verify)
