"""Wording that messages share."""

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice, pairwise


def printable(text: str) -> str:
    """Spell out control characters, so that users' text can't steer a terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if _harmless(c, before) else c.encode("unicode_escape").decode()
        for before, c in pairwise(f" {text}")
    )


def _harmless(character: str, before: str) -> bool:
    """Japanese has a space of its own. Persian and emoji need joiners, which only hide in Latin text."""
    joins = character in "\u200c\u200d" and before > "\u058f" and before.isprintable()
    return character.isprintable() or character == "\u3000" or joins


def scrubbed(secrets: Iterable[str], text: str) -> str:
    """As one short line. The longest secret goes first, since one may be part of another."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "<hidden>")
    return printable(" ".join(text.split())[:400])


def quoted(value: object, limit: int = 80) -> str:
    text = str(value)
    return f'"{printable(text[:limit])}{"…" if len(text) > limit else ""}"'


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """A suggestion to append to a message, or nothing."""
    # difflib is slow enough for many mistakes to stall a server, so it only vets the best candidate.
    word = word[:60].lower()
    typed = _letters(word)

    def shared(name: str) -> tuple[float, str]:
        letters = _letters(name[:60])
        return len(typed & letters) / (len(typed) + len(letters)), name

    best = max(islice(known, 1000), key=shared, default=None)
    if best is None or (cutoff and difflib.SequenceMatcher(None, best[:60].lower(), word).ratio() < cutoff):
        return ""
    return f"; did you mean {quoted(best)}?"


@lru_cache(maxsize=2048)
def _letters(word: str) -> frozenset[str]:
    """Alone, and in pairs."""
    padded = f" {word.lower()} "
    return frozenset((*padded, *map("".join, pairwise(padded))))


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


def sentence(clause: str) -> str:
    """A key that opens the clause keeps its letter case."""
    first = clause[:1] if "_" in clause.partition(" ")[0] else clause[:1].upper()
    return f"{first}{clause[1:]}{'' if clause.endswith(('.', '?')) else '.'}"
