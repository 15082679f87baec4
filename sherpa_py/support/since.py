"""How far to look back, as `--since` and the routes' `since` take it."""

import re
from datetime import UTC, datetime

from sherpa_py.support import values
from sherpa_py.support.text import moment

_FIX = "write how far to look back, such as 90m, 7d or 2w, or a time, such as 2027-01-15 08:00"
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WEEKS = re.compile(r"(\d{1,3}) ?(w|weeks?)", re.IGNORECASE)


def seconds_back(raw: object, now: float) -> float:
    """Reads a duration, or a time in the past. A time without a zone is in UTC, as the commands print it."""
    typed = values.text(str(raw))
    if _DATE.match(typed):
        return _seconds_from(typed, now)
    if weeks := _WEEKS.fullmatch(typed):
        typed = f"{7 * int(weeks[1])}d"
    try:
        seconds = values.seconds(typed)
    except ValueError:
        raise ValueError(_FIX) from None
    if seconds < 1:
        raise ValueError(f"that is less than a second; {_FIX}")
    return seconds


def _seconds_from(typed: str, now: float) -> float:
    try:
        time = datetime.fromisoformat(typed.upper().removesuffix("UTC").strip())
    except ValueError:
        raise ValueError(_FIX) from None
    seconds = now - time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if seconds < 1:
        raise ValueError(f"that has yet to come, since it is now {moment(now)}")
    return min(seconds, values.MAX_SECONDS)
