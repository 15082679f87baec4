"""One file of the policy folder, which holds `scaling` blocks, `defaults` blocks or both."""

import re
from collections.abc import Collection
from typing import NamedTuple

from sherpa_py.model.policy import BlockMark
from sherpa_py.policy.autoscaler import model
from sherpa_py.policy.autoscaler.documents import Placed, faults_of, from_file
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.defaults import reading
from sherpa_py.policy.defaults.selector import Selector
from sherpa_py.support.faults import Faults, one_error
from sherpa_py.support.files import decoded
from sherpa_py.support.hcl import Block, UnreadSettingsError, read_blocks
from sherpa_py.support.text import quoted

_LABELLED = {**model.LABELLED, **reading.LABELLED}
_DEFAULTS_NAMED = re.compile(r'\bdefaults\s+\\?"([^"\\\n]*)')  # In JSON, a comment's quotes are escaped.


class PolicyFile(NamedTuple):
    policies: list[Placed]
    selectors: list[Selector]
    length: int  # in blocks
    names: frozenset[str]  # of its `defaults` blocks, and of those that are commented out


def read_policy_file(data: bytes, name: str, dialect: Dialect) -> PolicyFile:
    """Raises ValueError with the place and the fix."""
    if not data.strip():  # as a failed copy leaves it
        raise ValueError(f"{name}: it is empty; fill it or delete it")
    try:
        whole = read_blocks(data, name, _LABELLED)
    except UnreadSettingsError as error:
        of_the_rest = Faults()
        with of_the_rest.noted():
            of_the_rest.messages += faults_of(_blocks_in(error.rest, dialect)[0])
        raise error.with_those_of_the_rest(of_the_rest.messages) from None
    policies, selectors = _blocks_in(whole, dialect)
    text = decoded(data)
    names = frozenset((*_DEFAULTS_NAMED.findall(text), *(selector.mark.name for selector in selectors)))
    has_or_had_a_block = policies or names or re.search(r'scaling\s+"', text)
    if not has_or_had_a_block:  # as a copy leaves it that stopped in the heading
        raise ValueError(f"{name}: it holds no policy; fill it or delete it")
    return PolicyFile(policies, selectors, len(whole.blocks), names)


def _blocks_in(file: Block, dialect: Dialect) -> tuple[list[Placed], list[Selector]]:
    """A `scaling` block's faults stay with its target. Any other raises ValueError, which has those too."""
    policies = from_file(file, dialect)
    faults = Faults()
    faults.messages += _misplaced(file)
    selectors: list[Selector] = []
    with faults.noted():
        selectors = reading.selectors_in(file)
    if faults.messages:
        raise one_error([*faults.messages, *faults_of(policies)])
    return policies, selectors


def _misplaced(file: Block) -> list[str]:
    strays = [(file.place_of(name), name) for name in file.settings]
    others = [block for block in file.blocks if block.kind not in ("scaling", "defaults")]
    strays += ((block.place or file.place, block.kind) for block in others)
    fix = 'a policy file holds only scaling "NAME" { … } and defaults "NAME" { … }; put the policy inside one'
    # With no such block, all that it holds is one mistake.
    named = strays if len(others) < len(file.blocks) else strays[:1]
    return [f"{place}: {quoted(name)} is out of place: {fix}" for place, name in named]


def ends_before(mark: BlockMark, file: PolicyFile) -> bool:
    """Whether a block has gone as it would if its file were cut short, which leaves the file valid.

    One that is commented out, renamed, or taken from the middle was meant to go.
    """
    return file.length <= mark.position and mark.name not in file.names


def check_is_whole(
    name: str, file: PolicyFile, earlier: PolicyFile | None, folder: Collection[PolicyFile]
) -> None:
    """Raises ValueError if the file seems to be its earlier version, cut short."""
    for selector in earlier.selectors if earlier else ():
        if selector.keys and ends_before(selector.mark, file) and not _has_moved(selector, folder):
            block = f"defaults {quoted(selector.mark.name)}"
            fix = to_mend_a_cut(selector.mark)
            raise ValueError(f"{name}: it now ends before {block}, as if it were cut short; {fix}")


def _has_moved(selector: Selector, folder: Collection[PolicyFile]) -> bool:
    """Its name alone does not tell, since another file may use that for other jobs or other keys."""
    namesakes = (one for file in folder for one in file.selectors if one.mark.name == selector.mark.name)
    return any(
        one.matches == selector.matches and one.keys.keys() >= selector.keys.keys() for one in namesakes
    )


def to_mend_a_cut(mark: BlockMark) -> str:
    is_json = mark.file.lower().endswith(".json")
    to_confirm = "keep it with no keys" if is_json else f"add the comment # defaults {quoted(mark.name)}"
    return f"mend it, or if the block is meant to go, {to_confirm}"


def seems_to_hold_defaults(data: bytes) -> bool:
    """For a file that can't be read."""
    return b"defaults" in data.replace(b"\0", b"")  # UTF-16 has a zero beside each letter.
