"""The address, headers and credentials of a source behind HTTP, as its `apm` block gives them."""

import base64
import re
from urllib.parse import unquote

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.signals.access import refuse_unused_tls, text_in, tls_of
from sherpa_py.signals.remote import Parameters, located
from sherpa_py.support.endpoint import Endpoint, Headers, Setting, SettingError, secret
from sherpa_py.support.renewal import Secret

TOKEN_KEYS = ("token", "token_file")

_PASSWORD_WITH_A_DELIMITER = re.compile(r"[^/?#@\[:]*:(?!\d+[/?])[^/?#@]*[/?#].*@")
_LOGIN_IN_AN_ADDRESS = re.compile(r"(?:\w+://)?(?P<user>[^/?#:]*):?(?P<password>[^/?#]*)@")
_OURS = ("content-length", "content-type", "transfer-encoding", "connection")


def endpoint_of(block: Plugin, headers: Headers) -> tuple[Endpoint, Parameters]:
    """Where a block's calls go. The credentials in its address count unless `headers` has others."""
    address = block.setting("address")
    if _PASSWORD_WITH_A_DELIMITER.match((address.value or "").split("://", 1)[-1]):
        # A part of it would be taken for a port, and be shown in the message about that.
        raise SettingError(f"{address.name} has a /, ? or # in its password; write it as %2F, %3F or %23")
    url, credentials, parameters = located(address)
    secure = url.startswith("https")
    if not secure:
        refuse_unused_tls(block, "https")
    if "authorization" not in map(str.lower, headers):
        headers = headers | credentials
    return Endpoint(url, headers, tls_of(block, secure)), parameters


def authorization(block: Plugin, user: Setting, password: Setting, password_file: Setting) -> Headers:
    """The header for a block's bearer token or for this user, if it has either. It follows their files.

    If only the user or only the password is given, the other is the address's.
    """
    token = secret(block.setting("token"), block.setting("token_file"), "Bearer ")
    has_password = bool(password.value or password_file.value)
    if token and (user.value or has_password):
        raise SettingError(f"{block.place}: a token and a user's password exclude each other; keep one")
    if token:
        return {"Authorization": token}
    if not user.value and not has_password:
        return {}
    in_address = _LOGIN_IN_AN_ADDRESS.match(block.setting("address").value or "")
    if in_address and not user.value:
        user = user._replace(value=unquote(in_address["user"]))
    if in_address and not has_password:
        password = password._replace(value=unquote(in_address["password"]))
    if not user.value:
        raise SettingError(f"{user.name} is missing; a password needs it")
    return {"Authorization": _basic(user.value, password, password_file)}


def _basic(user: str, password: Setting, file: Setting) -> Secret:
    def header(text: str) -> str:
        pair = f"{user}:{text}".encode(errors="surrogateescape")
        return f"Basic {base64.b64encode(pair).decode()}"

    if file.value and not password.value:
        return Secret(file.name, [file.value], lambda: header(text_in(file)))
    caution = f"{password.name} is set, so {file.name} is not read" if file.value else ""
    return Secret(password.name, [], lambda: header(password.value or ""), caution)


def add_header(headers: Headers, name: str, value: str, setting: str) -> None:
    """Adds a header that the user has set, or raises SettingError.

    A malformed one is not repeated in the message: with its colon forgotten, the name holds the secret.
    """
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]+", value):
        raise SettingError(f"{setting} needs a name without spaces and a value, in ASCII and on one line")
    if name.lower() in _OURS:
        raise SettingError(f"{setting} can't set {name}, which Sherpa sets itself; remove it")
    if name.lower() in map(str.lower, headers):
        raise SettingError(f"{setting} sets {name} a second time; give it once")
    headers[name] = value
