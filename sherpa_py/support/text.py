"""Wording that messages share."""

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Spell out control characters, so that users' text can't steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(value: object, limit: int = 80) -> str:
    text = str(value)
    return f'"{printable(text[:limit])}{"…" if len(text) > limit else ""}"'


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """A suggestion to append to a message, or nothing."""
    by_folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:200].lower(), by_folded, n=1, cutoff=cutoff)
    return f"; did you mean {quoted(by_folded[close[0]])}?" if close else ""


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """`90` as `1m30s`."""
    rest, parts = round(seconds), []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, rest = divmod(rest, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
