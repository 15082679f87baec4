"""Reading the files that commands are given."""

import sys
from pathlib import Path

from sherpa_py.cli.base import Failure


def read_file(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise Failure(f"can't read {path}: {error.strerror}") from None
