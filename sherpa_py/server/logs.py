"""structlog's set-up: JSON lines for machines, or aligned text for a terminal."""

import atexit
import io
import logging
import os
import sys
from typing import Any

import structlog
from structlog.processors import CallsiteParameter, CallsiteParameterAdder
from structlog.typing import EventDict, Processor

from sherpa_py.server.stderr import QueuedStderr
from sherpa_py.support.text import printable

_ZEROLOG_LEVELS = {"trace": "debug", "fatal": "critical", "panic": "critical"}  # those that structlog lacks


def configure_logs(level: str, form: str, colour: bool, callers: bool) -> QueuedStderr:
    """Replaces `sys.stderr`, since a warning or a last error could block on it as well as a log line."""
    # If it is closed, something must hold its number, or a socket would get it.
    descriptor = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_RDONLY)
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    if callers:
        processors.append(CallsiteParameterAdder([CallsiteParameter.FILENAME, CallsiteParameter.LINENO]))
    if form == "human" or (form == "auto" and os.isatty(descriptor)):
        processors += [_for_a_terminal, structlog.dev.ConsoleRenderer(colors=colour, timestamp_key="time")]
    else:
        processors += [_as_zerolog, structlog.processors.JSONRenderer()]
    renderer = structlog.BoundLogger(structlog.ReturnLogger(), processors, {})
    stderr = QueuedStderr(descriptor, lambda n: renderer.warning("the log could not be written", dropped=n))
    sys.stderr = io.TextIOWrapper(stderr, "utf-8", "backslashreplace", line_buffering=True)
    atexit.register(stderr.finish)
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(_ZEROLOG_LEVELS.get(level, level)),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forwarder()], force=True)
    return stderr


def _as_zerolog(logger: Any, method: str, line: EventDict) -> EventDict:
    level = line.pop("level").replace("warning", "warn").replace("exception", "error")
    return {"level": level, "time": line.pop("time"), "message": line.pop("event"), **line}


def _for_a_terminal(logger: Any, method: str, line: EventDict) -> EventDict:
    return {k: printable(v) if isinstance(v, str) and k != "exception" else v for k, v in line.items()}


class _Forwarder(logging.Handler):
    """Libraries' records, without their exceptions' text, which may quote a request's headers."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else None
        level = logging.WARNING if record.name == "asyncio" else logging.DEBUG
        structlog.get_logger().log(
            level, record.getMessage().partition("\n")[0], source=record.name, error=error
        )
