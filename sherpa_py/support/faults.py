"""Lets a reader go on after a fault, so that its user sees every mistake at once."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

MOST_FAULTS = 50
MORE_FAULTS = "more faults are not shown"


def one_error(messages: Iterable[str]) -> ValueError:
    """An error whose text has all the messages. `messages_of` gives them back, to show each by itself."""
    kept = list(dict.fromkeys(messages))
    if len(kept) > MOST_FAULTS + 1:
        kept[MOST_FAULTS:] = [MORE_FAULTS]
    error = ValueError("; ".join(kept))
    for message in kept:
        error.add_note(message)
    return error


def messages_of(error: Exception) -> list[str]:
    return getattr(error, "__notes__", [str(error)])


class Faults:
    """The faults that have been found so far."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        self.messages.append(message)

    @contextmanager
    def noted(self, caught: type[Exception] = ValueError) -> Iterator[None]:
        """An error in the block ends only the block."""
        try:
            yield
        except caught as error:
            self.messages += messages_of(error)

    def value(self, read: Callable[[], T], otherwise: T) -> T:
        """What `read` returns, or `otherwise` after noting its ValueError."""
        with self.noted():
            return read()
        return otherwise

    def raise_any(self) -> None:
        if self.messages:
            raise one_error(self.messages)
