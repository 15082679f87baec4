"""Finds the keys in a job that are meant for Sherpa, and that it does not read.

Such a key is in the job's or a task's meta, or is spelt so that it lacks the prefix `sherpa_`. None is ever
applied, because a guess must not change how a group scales. A job's meta is also its owner's, for any other
purpose, so a key counts only where its meaning is clear.
"""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from sherpa_py.model.pitfalls import IGNORED_KEY, MISPLACED_KEY, Pitfall, warnings_of
from sherpa_py.policy import sizes
from sherpa_py.policy.keys import BY_NAME
from sherpa_py.policy.parse import sherpa_keys
from sherpa_py.support import values
from sherpa_py.support.text import quoted

Meta = Mapping[str, str]

JOBS_META = "the job's meta"
_LONGEST_KEY = 80
_BY_LETTERS = {name.replace("_", ""): key.in_meta for name, key in BY_NAME.items()}
_SCHEDULE = re.compile(r"sherpa[\W_]*schedule[\W_]+(.+)")
_FIRST_WORD = re.compile(r"([a-z]{5,7})[\W_]+(.+)")
# Without the prefix, the first are clearly ours anywhere, and the second beside other keys of ours.
_ONLY_OURS = re.compile(r"sherpa_(scale_.*_threshold|target_.*_percentage)")
_LIKELY_OURS = re.compile(r"sherpa_((min|max)_count|cooldown|external_checks|(max_)?scale_.*|target_query.*)")


class Strays(NamedTuple):
    """Warnings of keys that are not read. Those that would change a policy are pitfalls too."""

    warnings: tuple[str, ...] = ()
    pitfalls: tuple[Pitfall, ...] = ()


NONE = Strays()


class OtherMeta(NamedTuple):
    """The keys for Sherpa in a meta that is no group's."""

    warnings: tuple[str, ...]
    pitfalls: Mapping[str, Pitfall]  # by the policy key that is meant


def other_meta(meta: Meta | None, place: str) -> OtherMeta | None:
    """Looks through the meta of a job or a task, which messages call `place`."""
    if not meta:
        return None
    prefixed = set(sherpa_keys(meta))
    meant = {typed: _meant(typed, beside_ours=False) for typed in sorted(meta)}
    ours = [typed for typed in meant if meant[typed] or typed in prefixed]
    found = {typed: _misplaced(typed, meant[typed], place) for typed in ours[: sizes.MOST_MESSAGES + 1]}
    warnings = tuple(sizes.first_few(warnings_of(found.values())))
    if is_switched_off(meta):
        return OtherMeta(warnings, {})
    return OtherMeta(warnings, {meant[typed]: found[typed] for typed in found if meant[typed]})


def strays_of(meta: Meta, others: list[OtherMeta | None]) -> Strays:
    """The stray keys of the group that has this meta. `others` are its job's and its tasks'."""
    given = values.folded({typed: meta[typed] for typed in sherpa_keys(meta)})
    pitfalls = list(islice(_misspelt(meta, given), sizes.MOST_MESSAGES))
    warnings = list(warnings_of(pitfalls))
    for other in filter(None, others):
        warnings += other.warnings
        # In Nomad too, a group's own key takes the place of its job's.
        pitfalls += (pitfall for key, pitfall in other.pitfalls.items() if key not in given)
    return Strays(tuple(warnings), tuple(pitfalls)) if warnings else NONE


def _misspelt(meta: Meta, given: Meta) -> Iterator[Pitfall]:
    """`given` holds the keys that have the prefix. The policy's own reader warns of those."""
    for typed in sorted(meta):
        if typed.strip().lower() in given:
            continue
        key = _meant(typed, beside_ours=bool(given))
        if key and key not in given:
            problem = f"{quoted(typed)} is not a policy key"
            fix = f"rename {quoted(typed)} to {quoted(key)}"
            yield Pitfall(IGNORED_KEY, problem, fix, f"; did you mean {quoted(key)}?")


def _misplaced(typed: str, key: str, place: str) -> Pitfall:
    is_misspelt = key and key != typed.strip().lower()
    renamed = f", as {quoted(key)}" if is_misspelt else ""
    problem = f"{quoted(typed)} is in {place}, where it has no effect"
    fix = f"move the policy's keys from {place} to the group's meta"
    return Pitfall(MISPLACED_KEY, problem, fix, f"; move it to the group's meta{renamed}")


def without_the_opt_out(warnings: tuple[str, ...]) -> tuple[str, ...]:
    """For a group that has no policy, as `sherpa_enabled = "false"` in its job's meta asks."""
    of_the_key = _misplaced("sherpa_enabled", "sherpa_enabled", JOBS_META).warning
    return tuple(warning for warning in warnings if warning.lower() != of_the_key)


def is_switched_off(meta: Meta) -> bool:
    try:
        return not values.boolean(values.folded(meta).get("sherpa_enabled", True))
    except ValueError:
        return False


def _meant(typed: str, beside_ours: bool) -> str:
    """The policy key that a meta's key stands for, or nothing if it may be anybody's."""
    if len(typed) > _LONGEST_KEY:
        return ""
    return _key_like(typed.strip().lower(), beside_ours)


@lru_cache(maxsize=1024)
def _key_like(typed: str, beside_ours: bool) -> str:
    if schedule := _SCHEDULE.fullmatch(typed):
        return f"sherpa_schedule_{schedule[1]}"
    letters = _letters(typed)
    if letters.startswith("sherpa"):
        return _BY_LETTERS.get(letters.removeprefix("sherpa"), "")
    if key := _BY_LETTERS.get(letters):
        clear = _ONLY_OURS.fullmatch(key) or (beside_ours and _LIKELY_OURS.fullmatch(key))
        return key if clear else ""
    return _after_a_mistyped_prefix(typed)


def _after_a_mistyped_prefix(typed: str) -> str:
    words = _FIRST_WORD.fullmatch(typed)
    if not words or _letters(words[2]) not in _BY_LETTERS:
        return ""
    is_like_sherpa = SequenceMatcher(None, words[1], "sherpa").ratio() > 0.8
    return _BY_LETTERS[_letters(words[2])] if is_like_sherpa else ""


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
