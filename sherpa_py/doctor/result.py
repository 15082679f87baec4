from typing import NamedTuple

OK, WARNING, FAULT = "ok", "warning", "fault"


class Result(NamedTuple):
    level: str
    subject: str
    finding: str
    fix: str = ""
