"""A spread of readings in a few numbers, from which a high percentile can be read."""

from bisect import bisect_left
from functools import lru_cache

from msgspec import Struct

MOST_VALUES = 16
_NEGLIGIBLE = 50  # MHz. Readings far below this are not worth telling apart.


@lru_cache(maxsize=8192)
def shared(number: int) -> int:
    """Returns one object for equal numbers. Otherwise its numbers would be most of a model's memory."""
    return number


class Tally(Struct, omit_defaults=True, gc=False):
    """Readings in rising order, each with a weight. When there are too many, the most alike become one."""

    values: list[int] = []
    weights: list[int] = []

    def __post_init__(self) -> None:
        if len(self.values) != len(self.weights) or min(self.weights, default=1) < 1:
            raise ValueError("each value needs a weight above 0")
        self.values = list(map(shared, self.values))

    def add(self, value: int, weight: int) -> None:
        """Call `shrink` afterwards."""
        place = bisect_left(self.values, value)
        if place < len(self.values) and self.values[place] == value:
            self.weights[place] += weight
            return
        self.values.insert(place, shared(value))
        self.weights.insert(place, weight)

    def highest_after(self, spared: float) -> int:
        """Returns the highest value once that much weight is left out from the top, or 0 if none is left."""
        place = self._place_after(spared)
        return 0 if place is None else self.values[place]

    def keep_top(self, spared: float) -> None:
        """Forgets the values below `highest_after(spared)`, which further readings can only raise."""
        place = self._place_after(spared)
        if place:
            del self.values[:place]
            del self.weights[:place]

    def shrink(self) -> None:
        while len(self.values) > MOST_VALUES:
            place = min(range(len(self.values) - 1), key=self._error_of_joining)
            low, high = self.values[place : place + 2]
            low_weight, high_weight = self.weights[place : place + 2]
            weight = low_weight + high_weight
            mean = (low * low_weight + high * high_weight) / weight
            self.values[place : place + 2] = [shared(round(mean))]
            self.weights[place : place + 2] = [weight]

    def _place_after(self, spared: float) -> int | None:
        for place in reversed(range(len(self.values))):
            spared -= self.weights[place]
            if spared < 0:
                return place
        return None

    def _error_of_joining(self, place: int) -> float:
        """Ward's measure for a value and the next, on the share by which they differ."""
        high = self.values[place + 1]
        difference = (high - self.values[place]) / (high + _NEGLIGIBLE)
        return difference * difference / (1 / self.weights[place] + 1 / self.weights[place + 1])
