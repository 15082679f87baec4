"""The keys of an `apm` block that say how to get in: TLS, and a user with a password."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.support.endpoint import NotYetError, Setting, SettingError, client_tls, flag
from sherpa_py.support.renewal import Secret
from sherpa_py.support.text import quoted

TLS_KEYS = ("ca_cert", "client_cert", "client_key", "skip_verify")
LOGIN_KEYS = ("username", "password", "password_file")


def tls_of(block: Plugin, secure: bool) -> ssl.SSLContext | None:
    """The context that a block's `TLS_KEYS` describe, which follows their files. None if not `secure`."""
    identity = (block.setting("client_cert"), block.setting("client_key"))
    verify = not flag(block.setting("skip_verify"), False)
    return client_tls("https" if secure else "http", block.setting("ca_cert"), None, identity, verify)


def asks_for_tls(block: Plugin) -> bool:
    """Whether a block sets a key that makes sense only with TLS."""
    has_a_file = any(block.setting(key).value for key in ("ca_cert", "client_cert", "client_key"))
    return has_a_file or flag(block.setting("skip_verify"), False)


def refuse_unused_tls(block: Plugin, scheme: str) -> None:
    """For an address without TLS. Whoever names a CA must not have the password sent in the clear."""
    if asks_for_tls(block):
        raise SettingError(f"{block.place}: it has keys for TLS, so its address must begin with {scheme}://")


def text_secret(given: Setting, file: Setting) -> Secret | None:
    """A secret from a setting or, failing that, from a file. Unlike a token, it may hold any text."""
    text = given.value
    if text:
        caution = f"{given.name} is set, so {file.name} is not read" if file.value else ""
        return Secret(given.name, [], lambda: text, caution)
    if file.value:
        return Secret(file.name, [file.value], lambda: text_in(file))
    return None


def text_in(file: Setting) -> str:
    """A file's text, without the space around it. Raises NotYetError."""
    shown = f"{file.name} is {quoted(file.value, 300)}"
    try:
        text = Path(file.value or "").read_text("utf-8-sig").strip()
    except OSError as error:
        raise NotYetError(f"{shown}: {error.strerror}") from None
    except UnicodeError:
        raise SettingError(f"{shown}, which is not UTF-8; save it as that") from None
    if not text:
        raise NotYetError(f"{shown}, which is empty")
    return text


def values_of(*secrets: Secret | None) -> list[str]:
    """The present and past values of these secrets, which no message may show."""
    return [value for secret in secrets if secret for value in (secret.value, *tuple(secret.past))]


@dataclass(frozen=True)
class Login:
    user: str = ""
    password: Secret | None = field(default=None, repr=False)


def login_of(block: Plugin, user: str = "", password: str = "") -> Login:
    """What a block's `LOGIN_KEYS` say. They win over the user and password given, such as an address's."""
    secret = text_secret(block.setting("password"), block.setting("password_file"))
    if secret is None and password:
        secret = Secret(f"{block.place}: address", [], lambda: password)
    return Login(block.setting("username").value or user, secret)
