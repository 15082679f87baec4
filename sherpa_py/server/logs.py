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

from sherpa_py.compat.sherpa_0_4.wording import ZEROLOG_LEVELS, as_zerolog
from sherpa_py.server.stderr import QueuedStderr
from sherpa_py.settings.model import LogOptions
from sherpa_py.support.text import printable


def configure_logs(options: LogOptions) -> QueuedStderr:
    """Sends the log through a queue.

    It replaces `sys.stderr` too, since a warning or a last error could block on it as well as a log line.
    """
    # If it is closed, something must hold its number, or a socket would get it.
    descriptor = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_RDONLY)
    processors = _processors(options, os.isatty(descriptor))
    renderer = structlog.BoundLogger(structlog.ReturnLogger(), processors, {})
    stderr = QueuedStderr(
        descriptor, lambda lines: renderer.warning("the log could not be written", dropped=lines)
    )
    sys.stderr = io.TextIOWrapper(stderr, "utf-8", "backslashreplace", line_buffering=True)
    atexit.register(stderr.finish)
    level = ZEROLOG_LEVELS.get(options.level, options.level)
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forwarder()], force=True)
    return stderr


def _processors(options: LogOptions, on_a_terminal: bool) -> list[Processor]:
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    if options.source_lines:
        processors.append(CallsiteParameterAdder([CallsiteParameter.FILENAME, CallsiteParameter.LINENO]))
    for_a_human = on_a_terminal if options.format == "auto" else options.format == "human"
    if for_a_human:
        console = structlog.dev.ConsoleRenderer(colors=options.colour, timestamp_key="time")
        return [*processors, _made_printable, console]
    return [*processors, as_zerolog, structlog.processors.JSONRenderer()]


def _made_printable(logger: Any, method: str, line: EventDict) -> EventDict:
    """Escapes control characters, which users' text may hold. A traceback keeps its line breaks."""
    for name, value in line.items():
        if isinstance(value, str) and name != "exception":
            line[name] = printable(value)
    return line


class _Forwarder(logging.Handler):
    """Logs libraries' records, without their exceptions' text, which may quote a request's headers."""

    def emit(self, record: logging.LogRecord) -> None:
        error_type = record.exc_info[0] if record.exc_info else None
        error = error_type.__name__ if error_type else None
        level = logging.WARNING if record.name == "asyncio" else logging.DEBUG
        first_line = record.getMessage().partition("\n")[0]
        structlog.get_logger().log(level, first_line, source=record.name, error=error)
