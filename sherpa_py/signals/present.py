"""What the sources share that know only a present figure, such as a queue's length, and keep no history."""

from sherpa_py.model.readings import Series, Unknown
from sherpa_py.scaling.spec import Signal


def refusal_of_offset(signal: Signal, name: str) -> Unknown | None:
    """The answer to a signal that asks for the past, or None if it asks for the present."""
    if not signal.offset:
        return None
    return Unknown(f"{name} knows only the present figure; remove query_window_offset")


def present(signal: Signal, figure: float) -> float | Series:
    """The figure in the shape that the signal asks for. A window gets it as its only point."""
    if signal.window:
        return Series((float(figure),), only_present=True)
    return float(figure)


def bare(query: str) -> str:
    """A name as it was meant: without the space, the quotes or the closing semicolon typed around it."""
    text = query.strip().removesuffix(";").strip()
    for quote in "\"'":
        inner = text[1:-1]
        if text == f"{quote}{inner}{quote}" and quote not in inner:
            return inner.strip()
    return text
