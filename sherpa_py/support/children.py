"""What a program that we run is told, and what may be repeated of its answers."""

import os
import re
from collections.abc import Mapping

from sherpa_py.support.text import scrubbed

_OUR_SETTINGS = ("SHERPA_", "NOMAD_TOKEN", "CONSUL_HTTP_", "NOMAD_HTTP_AUTH", "NOTIFY_SOCKET", "WATCHDOG_")
_SECRET = re.compile("token|secret|passw|key|auth|credentials", re.IGNORECASE)
_SHORTEST_SECRET = 4


def child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_OUR_SETTINGS)}


def without_secrets(text: str, *settings: Mapping[str, str]) -> str:
    """Returns the text as one short line, without the values of settings whose names suggest a secret."""
    secrets = []
    for given in settings:
        secrets += [value.strip() for name, value in given.items() if _SECRET.search(name)]
    return scrubbed((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), text)
