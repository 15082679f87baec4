"""A policy as its author wrote it. A record keeps this, so that `sherpa replay --set` can read it anew."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from sherpa_py.model.policy import Written
from sherpa_py.policy.keys import BY_NAME, KEYS
from sherpa_py.support.hiding import Hider
from sherpa_py.support.text import printable

_JSON_FIELDS = {*(key.in_json.lower() for key in KEYS), "scaletozero", "schedules"}


class WrittenKeys(Written, frozen=True):
    """Sherpa's own keys, in a group's meta or as JSON."""

    syntax: Literal["meta", "json"]
    settings: Mapping[str, Any]

    def masked(self, hider: Hider) -> "WrittenKeys":
        """What is no key of ours has no effect, and may hold anything."""
        known = {typed: raw for typed, raw in self.settings.items() if self._is_known(typed)}
        return replace(self, settings=known)

    def unknown_keys(self) -> list[str]:
        """The fields of a JSON policy that have no effect."""
        if self.syntax != "json":
            return []
        given = (typed for typed, raw in self.settings.items() if raw is not None)
        return [printable(typed) for typed in given if not self._is_known(typed)]

    def _is_known(self, typed: str) -> bool:
        if self.syntax == "json":
            return typed.strip().lower() in _JSON_FIELDS
        return is_our_key(typed)


def bare_name(typed: str) -> str:
    """A key of a meta or of a `sherpa` block, in lower case and without its prefix."""
    return typed.strip().lower().removeprefix("sherpa_")


def is_our_key(typed: str) -> bool:
    name = bare_name(typed)
    return name in BY_NAME or name.startswith("schedule_")
