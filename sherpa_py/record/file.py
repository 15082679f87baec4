"""A record as a file: one JSON object, which opens with what a person or a program needs to tell it apart."""

import json
import re
from enum import StrEnum, auto

import msgspec
from msgspec import Raw, Struct

from sherpa_py import __version__
from sherpa_py.model.decision import Evaluation
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Override, Pause
from sherpa_py.model.policy import Resolved
from sherpa_py.model.report import Span
from sherpa_py.support.text import quoted

LARGEST_RECORD_MIB = 100  # as the server writes it
LARGEST_FILE_MIB = 256  # UTF-16 doubles a record
_VERSION = re.compile(r'"SherpaRecord"\s*:\s*"([^"]{1,80})"')
_HOW_TO_SAVE = "save one with `sherpa explain JOB --record > FILE`"


class Occasion(StrEnum):
    """Why a record was made."""

    ACTION = auto()
    CHANGE = auto()  # of reason
    LATEST = auto()  # somebody asked for the latest decision


class Recorded(Struct, frozen=True):
    """A decision with all that it saw, and what else `explain` put it into words from."""

    key: TargetKey
    evaluation: Evaluation
    policy: Resolved
    pauses: tuple[Pause, ...]
    pin: Override | None
    since: float
    blocked: Span | None
    time_of_day: float


class RecordFile(Struct, frozen=True):
    SherpaRecord: str  # the version that wrote it
    Kind: str
    Occasion: Occasion
    EventID: str | None  # of an action
    Explanation: dict[str, list[str]]  # the sentences of each section, as the server put them
    Content: Raw  # a `Recorded`, as values.py writes it


def read_record_file(data: bytes) -> RecordFile:
    """Raises ValueError with the cause and the fix."""
    text = data.decode(json.detect_encoding(data), "replace")
    if not text.strip():
        raise ValueError(f"it is empty; {_HOW_TO_SAVE}")
    found = _VERSION.search(text)
    if not found:
        raise ValueError(f"it is not the record of a decision; {_HOW_TO_SAVE}")
    version = found[1]
    if version != __version__:
        fix = "replay it with the version that wrote it"
        raise ValueError(f"it is a record of Sherpa {quoted(version)}, and this is {__version__}; {fix}")
    try:
        return msgspec.json.decode(text, type=RecordFile)
    except RecursionError:
        raise ValueError("it is nested too deeply to be a record; save it again") from None
    except msgspec.DecodeError as error:
        cause = "it is cut short" if "truncated" in str(error) else f"it is damaged ({error})"
        raise ValueError(f"{cause}; save it again") from None
