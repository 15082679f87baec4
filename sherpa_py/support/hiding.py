"""Keeps secrets out of a document that may be published, such as the record of a decision.

A hidden text becomes a stand-in like `<hidden-3>`. Within one document the same text always gets the same
stand-in, and different texts get different ones, so whatever only compares them still comes out the same.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

# By type, a function that returns a value of that type without its secrets.
Masks = Mapping[type, Callable[[Any], Any]]

SHORTEST_SECRET = 6
MOST_SECRETS = 200  # words that are looked for in every sentence

_STAND_IN = re.compile(r"<hidden-\d+>")
_WORD = re.compile(r"""[^\s"'=,;]+""")
_NAME = r"(?:token|secret|password|passwd|api[_-]?key|access[_-]?key|signature|credentials?)"
_VALUE = r"""(?!<hidden|~)[^\s"'&,;)\\]*[^\s"'&,;)\\.:]"""
# Each alternative has one group, which is the secret.
_CREDENTIAL = re.compile(
    "|".join(
        (
            r"://([^\s/@<]{1,500})@",
            rf"""{_NAME}"? ?= ?\\?["']?({_VALUE})""",
            rf"""{_NAME}": ?"({_VALUE})""",
            rf"{_NAME}: (?=\S{{0,99}}\d)({_VALUE})",
            rf"--[\w-]{{0,40}}{_NAME} ({_VALUE})",
            r"\b(?:Bearer|Basic) (?=[a-z]{0,99}[\d=])([\w.~+/=-]{7,}[\w=])",
            r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        )
    ),
    re.IGNORECASE,
)
# A quick test that spares IDs and names, which are nearly all of a document's texts, the slow search.
_MAY_HOLD_A_SECRET = re.compile(r'[\s="]|://|AKIA|ASIA')


class Hider:
    """Hands out the stand-ins of one document."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}
        self._secret_words: dict[str, re.Pattern[str]] = {}
        self._cleaned: dict[str, str] = {}

    def stand_in(self, text: str) -> str:
        """What is written in place of the text. An empty text stays empty, since that often means "unset"."""
        if not text:
            return text
        return self._stand_ins.setdefault(text, f"<hidden-{len(self._stand_ins) + 1}>")

    def secret(self, setting: str) -> str:
        """Returns the setting's stand-in, and from now on hides its words where a sentence repeats them."""
        for word in _WORD.findall(setting):
            could_be_secret = len(word) >= SHORTEST_SECRET and not word.startswith(("--", "<hidden"))
            if could_be_secret and len(self._secret_words) < MOST_SECRETS:
                self._secret_words[word] = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])")
        self._cleaned.clear()
        return self.stand_in(setting)

    def cleaned(self, text: str) -> str:
        """The text without the words of secret settings, and without what looks like a credential."""
        if not _MAY_HOLD_A_SECRET.search(text):
            return text
        if text not in self._cleaned:
            self._cleaned[text] = _CREDENTIAL.sub(self._without_credential, self._without_words(text))
        return self._cleaned[text]

    def _without_words(self, text: str) -> str:
        for word, pattern in self._secret_words.items():
            if word in text:
                text = pattern.sub(self.stand_in(word), text)
        return text

    def _without_credential(self, found: re.Match[str]) -> str:
        group = found.lastindex or 0
        before = found.string[found.start() : found.start(group)]
        after = found.string[found.end(group) : found.end()]
        return before + self.stand_in(found[group]) + after


def could_stand_for(hidden: str, text: str) -> bool:
    """Whether `hidden` is `text`, with stand-ins in place of any of its parts."""
    first, *others = _STAND_IN.split(hidden)
    if not others:
        return hidden == text
    if not text.startswith(first):
        return False
    rest = text.removeprefix(first)
    for part in others[:-1]:
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return rest.endswith(others[-1])
