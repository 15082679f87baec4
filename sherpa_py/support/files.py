"""Reading the files that commands are given."""

import sys
from pathlib import Path

LARGEST_MIB = 16
# Left to choose from every code page, a detector takes a short Western file for an Asian one.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_bytes(path: str, most_mib: int = LARGEST_MIB) -> bytes:
    """Reads a file, or standard input for `-`. Raises OSError, or ValueError if it is too large."""
    most_bytes = most_mib * 2**20
    if path == "-":
        data = sys.stdin.buffer.read(most_bytes + 1)
    else:
        with Path(path).open("rb") as file:
            data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ValueError(f"it is over the limit of {most_mib} MiB; check that it is the right file")
    return data


def decoded(data: bytes) -> str:
    import chardet  # not at the top, where every command would pay for it

    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    if not encoding:
        raise ValueError("it is not a text file; save it as UTF-8 text")
    return data.decode(encoding, "replace")
