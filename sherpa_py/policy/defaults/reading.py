"""From a file's `defaults` blocks to selectors.

A block need not be a whole policy, since a group's meta or another block may add to it. So each of its keys
is checked by itself here, and the keys are held against each other once they are merged for a group.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from msgspec.structs import replace

from sherpa_py.model.policy import BlockMark
from sherpa_py.policy import parse, sizes
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from sherpa_py.policy.autoscaler.settings import Reader
from sherpa_py.policy.defaults.matching import Globs, Match, globs
from sherpa_py.policy.defaults.selector import Given, Selector, title_of
from sherpa_py.policy.keys import BY_NAME
from sherpa_py.policy.written import bare_name, is_our_key
from sherpa_py.support.faults import messages_of, one_error
from sherpa_py.support.hcl import Block, as_text
from sherpa_py.support.text import did_you_mean, printable, quoted

# The kinds of block that a `defaults` block adds to a policy file, and how many labels each has.
LABELLED = {"defaults": 1, "match": 0, "except": 0}
MOST_BLOCKS = 500  # in a whole folder
MOST_PATTERNS = 200  # in one block
LONGEST_PATTERN = 256

_NAMES = ("namespace", "job", "group")
_MATCH_EXAMPLE = 'such as match { job = "api-*" }, or job = "*" for every job'
_LIKE_A_REGEX = re.compile(r"^\^|\$$|\.[*+]|\||\[.+\]|\{.*,.*\}|\\")


def selectors_in(file: Block) -> list[Selector]:
    """Raises ValueError with every fault. One fault makes the whole file unfit to use."""
    blocks = file.all("defaults")
    if len(blocks) > MOST_BLOCKS:
        raise ValueError(f"{file.place}: {too_many(len(blocks))}")
    reader = Reader(NO_CONFIG, strict=True)
    names = Counter(block.label for block in blocks)
    selectors = []
    for position, block in enumerate(file.blocks):
        if block.kind != "defaults":
            continue
        if len(block.labels) != 1 or not block.label.strip():
            reader.fault(block, "defaults", 'give it one name, as in defaults "web-tier" { … }')
        elif names[block.label] > 1:
            reader.fault(block, "defaults", "another block of this file has that name; rename one")
        selectors.append(
            _selector(reader, block, BlockMark(PurePath(file.place).name, block.label, position))
        )
    if reader.faults:
        raise one_error(fault.message for fault in reader.faults)
    return selectors


def too_many(number: int) -> str:
    return f"that makes {number:,} defaults blocks, and a folder's limit is {MOST_BLOCKS}; join some"


def _selector(reader: Reader, block: Block, mark: BlockMark) -> Selector:
    reader.warnings = []
    block = _with_its_name_in_each_place(block)
    _expect_only_blocks(reader, block)
    if not block.all("match"):
        reader.fault(block, "match", f"add a match block, {_MATCH_EXAMPLE}")
    conditions = _ConditionReader(reader)
    matches = tuple(map(conditions.read, block.all("match")))
    exceptions = tuple(map(conditions.read, block.all("except")))
    if conditions.patterns > MOST_PATTERNS:
        problem = f"it has {conditions.patterns:,} patterns, and the limit is {MOST_PATTERNS}"
        reader.fault(block, "match", f"{problem}; match by a glob, or by a key in the jobs' meta")
    ours = reader.one(block, "sherpa")
    if not ours:
        reader.fault(block, "sherpa", "add a sherpa block, with the keys to give")
    texts = _keys(reader, ours) if ours else {}
    place = f"{block.title} at {printable(block.place)}"
    keys = {name: Given(text, title_of(mark), place) for name, text in texts.items()}
    return Selector(mark, matches, exceptions, keys, tuple(reader.warnings))


def _with_its_name_in_each_place(block: Block) -> Block:
    """JSON gives no line numbers, so a message about an inner block must say which block it is in."""
    named = f"{block.place}: {block.title}"
    inner = (replace(one, place=named) if one.place == block.place else one for one in block.blocks)
    return replace(block, blocks=tuple(inner))


def _expect_only_blocks(reader: Reader, block: Block) -> None:
    misplaced = {name: "sherpa" for name in block.settings if is_our_key(name)}
    misplaced |= {name: "match" for name in block.settings if name in _NAMES}
    for name, home in misplaced.items():
        reader.fault(block, name, f"{quoted(name)} is out of place; move it into the {home} block")
    reader.expect(block, misplaced, ("match", "except", "sherpa"))


class _ConditionReader:
    """Reads the `match` and `except` blocks of one selector, and counts their patterns."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.patterns = 0

    def read(self, block: Block) -> Match:
        reader = self._reader
        is_a_setting = "meta" in block.settings  # HCL has two ways to write it.
        reader.expect(block, (*_NAMES, "meta"), () if is_a_setting else ("meta",))
        names = {
            name: self._globs(block, name, raw) for name, raw in block.settings.items() if name in _NAMES
        }
        meta = {key: self._globs(block, f"meta {quoted(key)}", raw) for key, raw in self._meta(block).items()}
        if not names and not meta:
            reader.fault(block, block.kind, f"it has no condition; write one, {_MATCH_EXAMPLE}")
        return Match(**names, meta=tuple((key, meta[key]) for key in sorted(meta)))

    def _meta(self, block: Block) -> dict[str, object]:
        written = block.settings.get("meta", [])
        parts = [*written] if isinstance(written, list) else [written]
        for inner in block.all("meta"):
            self._reader.expect(inner, inner.settings)
            parts.append(inner.settings)
        is_written = "meta" in block.settings or bool(parts)
        is_one_map = len(parts) == 1 and isinstance(parts[0], dict) and bool(parts[0])
        if is_written and not is_one_map:
            self._reader.fault(block, "meta", 'write meta once, with its keys, as in meta = { tier = "web" }')
        return parts[0] if is_one_map else {}

    def _globs(self, block: Block, name: str, raw: object) -> Globs:
        items = raw if isinstance(raw, list) else [raw]
        self.patterns += len(items)
        try:
            patterns = [_pattern(item) for item in items[:MOST_PATTERNS]]
            if not patterns:
                raise ValueError("the list is empty; fill it")
        except ValueError as error:
            self._reader.fault(block, name, f"{name}: {error}")
            return globs([""])
        for pattern in filter(_LIKE_A_REGEX.search, patterns):
            note = "only * and ? are special, so the rest is matched as text; for several names, write a list"
            self._reader.warn(block, name, f"{name} = {quoted(pattern)}: {note}")
        return globs(patterns if self.patterns <= MOST_PATTERNS else [""])


def _pattern(raw: object) -> str:
    if raw is None or isinstance(raw, dict | list):
        raise ValueError('write a name or a glob such as "api-*", or a list of them')
    pattern = as_text(raw).strip()
    if not pattern:
        raise ValueError('it is empty; write a name, or "*" for any')
    if len(pattern) > LONGEST_PATTERN:
        raise ValueError(f"a pattern is over the limit of {LONGEST_PATTERN} characters; shorten it")
    return pattern


def _keys(reader: Reader, block: Block) -> dict[str, str]:
    """The keys of a `sherpa` block by their bare names, each with its value as a meta would hold it."""
    reader.expect(block, block.settings)
    texts = {typed: as_text(raw) for typed, raw in block.settings.items()}
    if problem := sizes.excess(
        [{f"sherpa_{bare_name(typed)}": texts[typed] for typed in texts}], sizes.POLICY
    ):
        reader.fault(block, "sherpa", problem)
        return {}
    if not texts:
        reader.warn(block, "sherpa", "it has no keys, so it changes nothing")
    keys: dict[str, str] = {}
    for typed, text in texts.items():
        for problem in _problems_of(typed, block.settings[typed], keys):
            reader.fault(block, typed, problem)
        keys[bare_name(typed)] = text
    readable = {name: text for name, text in keys.items() if not any(_problems_of(name, text, {}))}
    for problem in parse.contradictions(readable):
        reader.fault(block, "sherpa", problem)
    return keys


def _problems_of(typed: str, raw: object, earlier: Mapping[str, str]) -> Iterator[str]:
    name = bare_name(typed)
    if not is_our_key(name) or name == "schedule_":
        yield f"{quoted(typed)} is not a policy key{did_you_mean(name, [*BY_NAME, 'schedule_<name>'], 0)}"
        return
    if name in earlier:
        yield f"{quoted(name)} is given twice; keep one"
    if isinstance(raw, dict | list) and name != "external_checks":
        yield f"{quoted(name)}: write one value, and for several items, one text with commas"
        return
    try:
        parse.value_of(name, as_text(raw))
    except ValueError as error:
        shown = "" if isinstance(raw, dict) else f" = {quoted(as_text(raw))}"
        yield from (f"{name}{shown}: {message}" for message in messages_of(error))
