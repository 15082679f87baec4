"""Reads `node_devices`, such as "nvidia/gpu=4, xilinx/fpga=1"."""

from sherpa_py.model.nodes import Devices
from sherpa_py.support import values
from sherpa_py.support.text import quoted

MOST_DEVICES = 1000  # of one name, on one node

_EXAMPLE = "nvidia/gpu=4"


def read_devices(raw: object) -> Devices:
    """The text "none" says that a new node has no devices."""
    text = values.text(raw)
    if text.lower() == "none":
        return ()
    entries = [entry.strip() for entry in text.split(",") if entry.strip()]
    if not entries:
        raise ValueError(f"it names no device; write a name and a count, such as {_EXAMPLE}, or none")
    counts: dict[str, int] = {}
    for entry in entries:
        name, count = _read_entry(entry)
        if name in counts:
            raise ValueError(f"{quoted(name)} is there twice; write it once, with the whole count")
        counts[name] = count
    return tuple(sorted(counts.items()))


def _read_entry(entry: str) -> tuple[str, int]:
    if "=" not in entry:
        raise ValueError(f"{quoted(entry)} lacks a name or a count; write both, such as {_EXAMPLE}")
    if entry.count("=") > 1:
        raise ValueError(f"{quoted(entry)} has more than one count; put a comma between devices")
    written_name, _, written_count = entry.partition("=")
    name = _read_name(written_name.strip())
    return name, _read_count(written_count, name)


def _read_name(written: str) -> str:
    """Only a model's name has spaces or slashes in it, as in nvidia/gpu/Tesla T4."""
    parts = [part.strip() for part in written.split("/", 2)]
    has_stray_space = any(len(part.split()) > 1 for part in parts[:2])
    if not all(parts) or has_stray_space:
        raise ValueError(
            f"{quoted(written)} is not a device's name; "
            f"write type, vendor/type or vendor/type/model, such as {_EXAMPLE}"
        )
    return "/".join(parts)


def _read_count(written: str, name: str) -> int:
    fault = f"the count of {quoted(name)} is not a whole number from 1 to {MOST_DEVICES}"
    error = ValueError(f"{fault}; write how many one node has")
    try:
        count = values.count(written, least=1)
    except ValueError:
        raise error from None
    if count > MOST_DEVICES:
        raise error
    return count
