"""Reading the files that commands are given."""

import sys
from contextlib import nullcontext
from pathlib import Path

LARGEST_MIB = 16


def read_bytes(path: str, most_mib: int = LARGEST_MIB) -> bytes:
    """`-` is standard input. Raises OSError, or ValueError for a file that is too large."""
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
        data = file.read(most_mib * 2**20 + 1)
    if len(data) > most_mib * 2**20:
        raise ValueError(f"it is over the limit of {most_mib} MiB; check that it is the right file")
    return data
