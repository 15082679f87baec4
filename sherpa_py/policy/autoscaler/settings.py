"""Takes a block's settings one by one, and gathers every fault with its place."""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from msgspec.structs import replace

from sherpa_py.model.pitfalls import Pitfall, unknown_key
from sherpa_py.model.policy import Fault, Parsed
from sherpa_py.policy import sizes
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.fit import FIT_KEYS
from sherpa_py.policy.pools import FIT_KEY_FIX
from sherpa_py.support import values
from sherpa_py.support.faults import MORE_FAULTS, MOST_FAULTS, messages_of
from sherpa_py.support.hcl import Block, as_text
from sherpa_py.support.text import quoted

T = TypeVar("T")


def duration(raw: object) -> float:
    # Go's durations need a unit, and a bare 5 may as well mean minutes as seconds.
    if re.fullmatch(r"[\d.]*[1-9][\d.]*", as_text(raw).strip()[: values.LONGEST_NUMBER]):
        raise ValueError('write a unit too, as in "30s" or "5m"')
    return values.seconds(raw)


class Reader:
    """Gathers the faults and warnings of one policy while its blocks are read.

    nomad-autoscaler refuses an unknown key in a file and ignores one in a job. `strict` is for a file.
    """

    def __init__(self, dialect: Dialect, strict: bool) -> None:
        self.dialect = dialect
        self.strict = strict
        self.faults: list[Fault] = []
        self.warnings: list[str] = []
        self.pitfalls: list[Pitfall] = []  # those of the warnings that are trouble

    def fault(self, block: Block, key: str, message: str) -> None:
        self.faults.append(Fault(key, placed(block, key, message)))

    def warn(self, block: Block, key: str, message: str) -> None:
        self.warnings.append(placed(block, key, message))

    def pitfall(self, block: Block, key: str, pitfall: Pitfall) -> None:
        self.warn(block, key, pitfall.warning)
        self.pitfalls.append(pitfall)

    def take(self, block: Block, key: str, read: Callable[[Any], T], default: T) -> T:
        """Reads one setting. Returns the default if it is absent or empty, or after noting a fault in it."""
        raw = block.settings.get(key, "")
        try:
            return default if raw == "" else read(raw)
        except ValueError as error:
            for message in messages_of(error):
                self.fault(block, key, f"{key} = {quoted(as_text(raw))}: {message}")
            return default

    def one(self, block: Block, kind: str) -> Block | None:
        found = block.all(kind)
        if len(found) > 1:
            self.fault(block, kind, f"it has {len(found)} {kind} blocks; keep one")
        return found[0] if found else None

    def expect(
        self, block: Block, settings: Collection[str], blocks: Collection[str] = (), lenient: bool = False
    ) -> None:
        """Reports whatever the block holds besides these settings and kinds of block.

        `lenient` is for a plugin's settings, where nomad-autoscaler ignores a key even in a file.
        """
        for kind in blocks:
            if kind in block.settings:
                self.fault(block, kind, f"{kind} must be a block; write {kind} {{ … }} with no =")
        unknown = [key for key in block.settings if key not in settings and key not in blocks]
        unknown += (inner.kind for inner in block.blocks if inner.kind not in blocks)
        is_fault = self.strict and not lenient
        for key in sorted(unknown)[: self._room(is_fault)]:  # Nomad returns them in any order
            found = unknown_key(f"{quoted(key)} is not a key here", key, [*settings, *blocks], cutoff=0.5)
            if key in FIT_KEYS and self.strict:  # Only a file can hold a pool's policy.
                found = replace(found, hint=f"; {FIT_KEY_FIX}")
            if is_fault:
                self.fault(block, key, found.warning)
            else:
                self.pitfall(block, key, found)

    def _room(self, for_faults: bool) -> int:
        """How many more unknown keys to report. One always is, however many messages came before it."""
        if for_faults:
            return max(MOST_FAULTS + 1 - len(self.faults), 1)
        return max(sizes.MOST_MESSAGES + 1 - len(self.warnings), 1)

    def invalid(self) -> Parsed:
        faults = self.faults[:MOST_FAULTS]
        if len(self.faults) > MOST_FAULTS:
            faults.append(Fault("policy", MORE_FAULTS))
        return Parsed(None, tuple(faults), tuple(sizes.first_few(self.warnings)))


def placed(block: Block, key: str, message: str) -> str:
    return ": ".join(filter(None, (block.place_of(key), block.title, message)))
