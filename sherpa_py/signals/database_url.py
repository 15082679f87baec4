"""The URL of a database, as in `scheme://user:password@host:port/database?name=value`.

A password with a stray `/` or `?` spills into the other parts. So no message here repeats the URL, and one
that could hold such a spill is refused.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from sherpa_py.signals.service import NoHostError
from sherpa_py.support.endpoint import Setting, SettingError

_URL = re.compile(
    r"(?:(?P<scheme>[a-zA-Z0-9+]+)://)?(?:(?P<login>[^/?]*)@)?"
    r"(?P<hosts>[^/?@]*)(?P<path>/[^?@]*)?(?:\?(?P<parameters>[^=@]+=.*)?)?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>[\w.%-]*))(?::(?P<port>[0-9]{0,5}))?")
_HIGHEST_PORT = 65535


class Host(NamedTuple):
    name: str
    port: int | None

    @property
    def shown(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name


@dataclass(frozen=True)
class DatabaseUrl:
    scheme: str
    user: str
    password: str = field(repr=False)
    hosts: Sequence[Host]  # empty if it names none
    path: str
    parameters: Mapping[str, str] = field(repr=False)


def database_url(setting: Setting, schemes: Sequence[str], example: str) -> DatabaseUrl:
    """Reads a URL, which has the first of the `schemes` if it names none. Raises SettingError."""
    malformed = SettingError(
        f"{setting.name} is not an address such as {example}; in a password, write / as %2F and ? as %3F"
    )
    parts = _URL.fullmatch(setting.value or "")
    if not parts:
        raise malformed
    scheme = (parts["scheme"] or schemes[0]).lower()
    if scheme not in schemes:
        raise SettingError(f"{setting.name} must begin with {' or '.join(f'{one}://' for one in schemes)}")
    hosts = []
    for text in parts["hosts"].split(","):
        host = _HOST.fullmatch(text)
        if not host or not 0 < int(host["port"] or 1) <= _HIGHEST_PORT:
            raise malformed
        name = host["ipv6"] or unquote(host["name"])
        if name:
            hosts.append(Host(name, int(host["port"]) if host["port"] else None))
    user, _, password = (parts["login"] or "").partition(":")
    # Not parse_qsl, which would turn a password's + into a space.
    pairs = [pair.partition("=") for pair in (parts["parameters"] or "").split("&") if pair]
    parameters = {unquote(name): unquote(value) for name, _, value in pairs}
    return DatabaseUrl(
        scheme, unquote(user), unquote(password), hosts, unquote(parts["path"] or ""), parameters
    )


def no_host(setting: Setting, example: str) -> NoHostError:
    return NoHostError(f"{setting.name} names no host; write one, as in {example}")
