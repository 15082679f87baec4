"""The query of a Redis source: `jobs`, `jobs + jobs:working`, or `events group workers`."""

import re
from typing import NamedTuple

from sherpa_py.signals.present import bare
from sherpa_py.support.text import quoted

LONGEST_QUERY = 4096
MOST_KEYS = 32

_WORD_OR_SIGN = re.compile(r""""[^"]*"|'[^']*'|[^\s+,"']+|\S""")
_SIGNS = ("+", ",")
_HOW = "write a key, as in jobs; several, as in jobs + jobs:working; or a stream, as in events group workers"


class RedisQueryError(ValueError):
    """The query can't be read. The message says why, and how to write it."""


class RedisQueue(NamedTuple):
    key: str
    group: str = ""  # the consumer group, if the key is a stream


def queues_in(query: str) -> list[RedisQueue]:
    """The queues whose sum a query asks for, each of them once. Raises RedisQueryError."""
    if len(query) > LONGEST_QUERY:
        raise RedisQueryError(f"the query has over {LONGEST_QUERY} characters")
    terms: list[list[str]] = [[]]
    for word in _WORD_OR_SIGN.findall(_without_outer_quotes(query)):
        if word in _SIGNS:
            terms.append([])
        else:
            terms[-1].append(word)
    queues = list(dict.fromkeys(map(_queue, terms)))
    if len(queues) > MOST_KEYS:
        raise RedisQueryError(f"the query names {len(queues)} keys, and at most {MOST_KEYS} are read")
    return queues


def _without_outer_quotes(query: str) -> str:
    """Quotes around the whole may enclose one odd key, or a query. They are kept only for the former."""
    inner = bare(query)
    is_a_query = re.search(r"\s\+\s|,\s|\sgroup\s", inner, re.IGNORECASE)
    if is_a_query:
        return inner
    return query.strip().removesuffix(";")


def _queue(words: list[str]) -> RedisQueue:
    match words:
        case []:
            raise RedisQueryError(f"the query lacks a key; {_HOW}")
        case [key]:
            return RedisQueue(_name(key))
        case [key, keyword, group] if keyword.lower() == "group":
            return RedisQueue(_name(key), _name(group))
    raise RedisQueryError(f"{quoted(' '.join(words))} is not a key; {_HOW}")


def _name(word: str) -> str:
    if word in ('"', "'", '""', "''"):
        raise RedisQueryError("the query has a quote with no name in it")
    if word.startswith(('"', "'")):
        return word[1:-1]
    # Taken as a name, it would be a list that is always empty.
    if "*" in word:
        raise RedisQueryError(f"{quoted(word)} is a pattern; name each key, or put a name with * in quotes")
    return word
