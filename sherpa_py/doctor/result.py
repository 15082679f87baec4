"""What a check of `sherpa doctor` finds."""

from typing import NamedTuple

OK = "ok"
WARNING = "warning"
FAULT = "fault"


class Result(NamedTuple):
    """One line of the report: what was checked, what was found, and what to do about it."""

    level: str
    subject: str
    finding: str
    fix: str = ""


def permission(subject: str, what: str, allowed: bool, fix: str) -> Result:
    """The result of asking whether a token may do `what`."""
    if allowed:
        return Result(OK, subject, f"the token may {what}")
    return Result(FAULT, subject, f"the token may not {what}", fix)
