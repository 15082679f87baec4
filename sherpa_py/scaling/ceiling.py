"""A ceiling that a query sets, such as a database's connections or a pool of licences.

It only stops growth. So its limit is never under the present count, and it yields to the policy's own floors.
While the query is unknown, its last known value holds. Until it has had one, the count does not grow.
"""

import zlib
from collections.abc import Iterator, Mapping
from math import isnan

from msgspec import Struct

from sherpa_py.model.decision import Finding
from sherpa_py.model.limits import Limit, Rank
from sherpa_py.model.readings import Answer, AtLeast, Unknown
from sherpa_py.scaling.spec import CountSpec, Signal
from sherpa_py.scaling.votes import NOT_QUERIED
from sherpa_py.support.text import figure, quoted, sentence
from sherpa_py.support.values import MAX_COUNT

Answers = Mapping[Signal, Answer]


class KnownCeiling(Struct, frozen=True, rename="pascal"):
    """The last value that the query gave. It is stored, so that it holds under a new leader too."""

    count: int
    query: int  # a checksum, since the value says nothing of another query


def latest_known(spec: CountSpec, answers: Answers, before: KnownCeiling | None) -> KnownCeiling | None:
    """The query's answer, or else what it gave before."""
    signal = spec.ceiling_query
    if not signal:
        return None
    checksum = zlib.crc32(f"{signal.source} {signal.query}".encode(errors="replace"))
    value = _value(signal, answers)
    if not isinstance(value, Unknown):
        return KnownCeiling(int(min(max(value, 0), MAX_COUNT)), checksum)
    return before if before and before.query == checksum else None


def limits(spec: CountSpec, known: KnownCeiling | None, count: int) -> list[Limit]:
    if not spec.ceiling_query:
        return []
    key = spec.key_for("ceiling_query")
    if not known:
        return [Limit(Rank.QUERY, f"{key} (no value yet)", ceiling=count)]
    if known.count < count:
        return [Limit(Rank.QUERY, f"{key} (at {known.count}, but it only stops growth)", ceiling=count)]
    return [Limit(Rank.QUERY, key, ceiling=known.count)]


def findings(spec: CountSpec, answers: Answers, known: KnownCeiling | None) -> Iterator[Finding]:
    if not spec.ceiling_query:
        return
    value = _value(spec.ceiling_query, answers)
    if isinstance(value, Unknown):
        effect = f"its last value, {known.count}, holds" if known else "the count does not grow"
        key = spec.key_for("ceiling_query")
        yield Finding("ceiling_unknown", sentence(f"{key} is unknown ({value.cause}), so {effect}"))


def readings(spec: CountSpec, answers: Answers) -> Iterator[str]:
    """The query's line among the readings in `explain`."""
    signal = spec.ceiling_query
    if not signal:
        return
    value = _value(signal, answers)
    shown = "unknown" if isinstance(value, Unknown) else figure(value, digits=6)
    yield f"The query for the ceiling, {quoted(signal.query, 200)}, is {shown}."


def _value(signal: Signal, answers: Answers) -> float | Unknown:
    answer = answers.get(signal, NOT_QUERIED)
    if isinstance(answer, AtLeast):  # What it lacks may be taken from the ceiling as well as added to it.
        return Unknown(f"its answer is partial: {answer.cause}")
    if isinstance(answer, Unknown):
        return answer
    if isinstance(answer, int | float) and not isnan(answer):
        return answer
    return Unknown("its answer is not one number")
