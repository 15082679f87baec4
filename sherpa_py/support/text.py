"""Wording that messages share."""

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice, pairwise
from math import floor, isfinite, log10

AS_WRITTEN = 15  # significant digits that give back a number as its author wrote it
_ALL_DIGITS = 17  # that tell any two floats apart


def printable(text: str) -> str:
    """Spell out control characters, so that users' text can't steer a terminal."""
    if text.isprintable():
        return text
    return "".join(
        character if _harmless(character, before) else character.encode("unicode_escape").decode()
        for before, character in pairwise(f" {text}")
    )


def _harmless(character: str, before: str) -> bool:
    if character.isprintable() or character == "\u3000":  # Japanese has a space of its own.
        return True
    # Persian and emoji need joiners, which only hide in Latin text.
    is_joiner = character in "\u200c\u200d"
    needs_joiners = before > "\u058f" and before.isprintable()
    return is_joiner and needs_joiners


def scrubbed(secrets: Iterable[str], text: str) -> str:
    """Returns the text as one short line, with the secrets hidden."""
    # The longest secret goes first, since one may be part of another.
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "<hidden>")
    one_line = " ".join(text.split())
    return printable(one_line[:400])


def quoted(value: object, limit: int = 80) -> str:
    text = str(value)
    ellipsis = "…" if len(text) > limit else ""
    return f'"{printable(text[:limit])}{ellipsis}"'


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """A suggestion to append to a message, or nothing."""
    best = nearest(word, known, cutoff)
    return "" if best is None else f"; did you mean {quoted(best)}?"


def nearest(word: str, known: Iterable[str], cutoff: float) -> str | None:
    """The known name that is most like the word, unless their likeness, from 0 to 1, is under the cutoff."""
    # difflib is slow enough for many mistakes to stall a server, so it only vets the best candidate.
    word = word[:60].lower()
    typed = _letters(word)

    def likeness(name: str) -> tuple[float, str]:
        letters = _letters(name[:60])
        return len(typed & letters) / (len(typed) + len(letters)), name

    best = max(islice(known, 1000), key=likeness, default=None)
    if best is None:
        return None
    if cutoff and difflib.SequenceMatcher(None, best[:60].lower(), word).ratio() < cutoff:
        return None
    return best


@lru_cache(maxsize=2048)
def _letters(word: str) -> frozenset[str]:
    """Returns a word's letters, and its pairs of neighbouring letters."""
    padded = f" {word.lower()} "
    return frozenset((*padded, *map("".join, pairwise(padded))))


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def figure(value: float, *beside: float, digits: int = 3, decimals: int = 0) -> str:
    """Writes a number with its whole part, and with `digits` significant digits if it has that many.

    It gets more where it would otherwise seem to equal, or be on the wrong side of, a number `beside` it.
    Zeros at the end are left out, apart from the first `decimals`.
    """
    for tried in range(digits, _ALL_DIGITS):
        text = _with_digits(value, tried, decimals)
        if all(_side(float(text), other) == _side(value, other) for other in beside):
            return text
    return _with_digits(value, _ALL_DIGITS, decimals)


def _side(value: float, other: float) -> int:
    return (value > other) - (value < other)


def _with_digits(value: float, digits: int, decimals: int) -> str:
    if not value or not isfinite(value):
        return f"{value or 0:.{decimals}f}"
    magnitude = floor(log10(abs(value)))
    if not -9 <= magnitude < AS_WRITTEN:
        return f"{value:.{digits}g}"
    places = max(digits - 1 - magnitude, decimals)
    whole, _, fraction = f"{value:.{places}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals, "0")
    return f"{whole}.{fraction}" if fraction else whole


def percentage(value: float, *beside: float) -> str:
    """Writes 95.2 as `95%`, and 0.004 as `0.004%`. `beside` is as for `figure`."""
    return f"{figure(value, *beside, digits=2)}%"


def duration(seconds: float) -> str:
    """Writes 90 seconds as `1m30s`."""
    rest = round(seconds)
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, rest = divmod(rest, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"


def moment(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def day(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d")


def sentence(clause: str) -> str:
    """Gives a clause a capital and a full stop. A key that opens it keeps its letter case."""
    opens_with_a_key = "_" in clause.partition(" ")[0]
    first_letter = clause[:1] if opens_with_a_key else clause[:1].upper()
    full_stop = "" if clause.endswith((".", "?")) else "."
    return f"{first_letter}{clause[1:]}{full_stop}"
