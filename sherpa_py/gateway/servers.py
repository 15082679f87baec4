"""The Sherpa servers that a gateway is told of: by `--addr`, and by a file that may change."""

import ssl
from pathlib import Path

from sherpa_py.support import endpoint
from sherpa_py.support.endpoint import Endpoint, NotYetError, Setting
from sherpa_py.support.renewal import Renewed
from sherpa_py.support.text import quoted

DEFAULT_ADDRESS = "http://127.0.0.1:8000"


class ServerList:
    def __init__(self, given: Setting, file: Setting, scheme: str, tls: ssl.SSLContext | None) -> None:
        """`scheme` is for an address that has none. Raises SettingError."""
        self.tls = tls  # even for plain addresses, since a standby may redirect to HTTPS
        self._scheme = scheme
        self._file = file
        self._given = self._parse(given)
        self._in_the_file: list[Endpoint] = []
        if file.value:
            self._renewed = Renewed(file.name, [file.value], self._read_file)
        elif not self._given:
            self._given = [Endpoint(DEFAULT_ADDRESS)]

    def now(self) -> list[Endpoint]:
        return [*self._given, *self._in_the_file]

    def _read_file(self) -> None:
        """A file that lists nobody changes nothing, since a template renders one while the servers move."""
        try:
            text = Path(self._file.value or "").read_text("utf-8-sig", errors="replace")
        except OSError as error:
            shown = quoted(self._file.value, 300)
            raise NotYetError(f"{self._file.name} is {shown}: {error.strerror}") from None
        lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
        if servers := self._parse(Setting(f"an address in {self._file.name}", " ".join(lines))):
            self._in_the_file = servers

    def _parse(self, setting: Setting) -> list[Endpoint]:
        servers = []
        for typed in (setting.value or "").replace(",", " ").split():
            url, credentials = endpoint.address(Setting(setting.name, typed), scheme=self._scheme)
            servers.append(Endpoint(url, credentials))
        return servers
