"""Sets of list positions, each held in one integer: position n is in the set if bit n is set.

Packing asks "which of these 5,000 nodes…?" once for each queued group. With such sets, `&` and `|` answer for
all nodes at once, hundreds of times as fast as a loop over the nodes would.
"""

from collections.abc import Iterable, Iterator

Bitset = int


def bitset_of(positions: Iterable[int]) -> Bitset:
    bitset = 0
    for position in positions:
        bitset |= 1 << position
    return bitset


def positions_in(bitset: Bitset) -> Iterator[int]:
    """Yields the positions, lowest first."""
    while bitset:
        lowest_bit = bitset & -bitset
        yield lowest_bit.bit_length() - 1
        bitset ^= lowest_bit


class Amounts:
    """An amount for each position, which can tell all the positions that have at least some amount.

    This is a bit-sliced index: it keeps one set for each binary digit, of the positions whose amount has a 1
    there. A question then costs one operation for each digit, however many positions there are.
    """

    def __init__(self, largest_asked: int) -> None:
        self._largest_asked = largest_asked
        self._amounts: dict[int, int] = {}
        self._ones_by_digit: list[Bitset] = [0] * largest_asked.bit_length()  # lowest digit first

    def set(self, position: int, amount: int) -> None:
        """The amount must not be negative."""
        amount = min(amount, self._largest_asked)  # More makes no difference to any answer.
        changed_digits = amount ^ self._amounts.get(position, 0)
        if not changed_digits:
            return
        self._amounts[position] = amount
        bit = 1 << position
        for digit in range(changed_digits.bit_length()):
            if changed_digits >> digit & 1:
                self._ones_by_digit[digit] ^= bit

    def at_least(self, asked: int, among: Bitset) -> Bitset:
        """Returns those of the given positions whose amount is `asked` or more."""
        enough = among  # as far as the digits so far show; a higher digit overrules them
        for digit, ones in enumerate(self._ones_by_digit):
            if asked >> digit & 1:
                enough &= ones
            else:
                enough |= ones
        return enough & among
