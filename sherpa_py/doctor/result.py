from typing import NamedTuple

OK, WARNING, FAULT = "ok", "warning", "fault"


class Result(NamedTuple):
    level: str
    subject: str
    finding: str
    fix: str = ""


def permission(subject: str, what: str, allowed: bool, fix: str) -> Result:
    finding = f"the token may {'' if allowed else 'not '}{what}"
    return Result(OK, subject, finding) if allowed else Result(FAULT, subject, finding, fix)
