"""Reading the files that commands are given."""

from sherpa_py.cli.base import Failure
from sherpa_py.support.files import LARGEST_MIB, read_bytes


def read_file(path: str, most_mib: int = LARGEST_MIB) -> bytes:
    try:
        return read_bytes(path, most_mib)
    except OSError as error:
        raise Failure(f"can't read {path}: {error.strerror}") from None
