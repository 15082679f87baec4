"""Log lines and times in the form that Sherpa 0.4.2 writes, for the programs that read them."""

from collections.abc import MutableMapping
from datetime import UTC, datetime
from typing import Any

# Its log library is zerolog. These are the levels that structlog lacks, each with the nearest that it has.
ZEROLOG_LEVELS = {"trace": "debug", "fatal": "critical", "panic": "critical"}


def as_zerolog(logger: Any, method: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """A processor for structlog, which gives a line's fields and its level zerolog's names."""
    level = line.pop("level").replace("warning", "warn").replace("exception", "error")
    return {"level": level, "time": line.pop("time"), "message": line.pop("event"), **line}


def event_time(nanoseconds: int) -> str:
    """Writes an event's time as `sherpa scale status` prints it."""
    moment = datetime.fromtimestamp(nanoseconds / 1e9, UTC)
    return f"{moment:%Y-%m-%d %H:%M:%S}.{moment.microsecond // 10000:02} +0000 UTC"
