"""Runs parts of the server inside a command, whose standard output belongs to its result."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_in_foreground(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` to its end. Of what it logs, only warnings and errors are shown, on standard error."""
    # Imported here, since it takes longer to load than a command that only calls the API takes to run.
    import structlog

    before = structlog.get_config()
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    try:
        return asyncio.run(work)  # noqa: TID251
    finally:
        structlog.configure(**before)
