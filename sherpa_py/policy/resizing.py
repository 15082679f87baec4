"""The keys that let Sherpa resize a group's tasks, and what stands in their way."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.policy import BlockMark, Fault, Origin, Parsed
from sherpa_py.model.sizes import RESOURCES, ResizePolicy, Resource
from sherpa_py.policy.schedule import read_window
from sherpa_py.scaling.spec import Signal
from sherpa_py.support import values

_MODES = ("off", "up", "both")
_MEGAHERTZ = {"mhz": 1, "ghz": 1000}
_MEBIBYTES = {"mib": 1, "mb": 1, "gib": 1024, "gb": 1024}  # Nomad's own MB are MiB too.
_LEAST_MEMORY = 10  # that Nomad takes
_LARGEST = 10**8


class Resizing(NamedTuple):
    """How far Sherpa may resize a group's tasks by itself, or the faults that keep it from doing so."""

    policy: ResizePolicy | None = None
    faults: tuple[Fault, ...] = ()
    origin: Origin | None = None  # of the keys
    blocks: tuple[BlockMark, ...] = ()  # the `defaults` blocks that give it keys


def read_mode(raw: object) -> str:
    word = str(raw).strip().lower()
    if word in ("", "false", "no"):
        return "off"
    if word not in _MODES:
        raise ValueError("write up to let sizes only rise, both to let them fall too, or off")
    return word


def _amount_reader(units: Mapping[str, int], least: int, fix: str) -> Callable[[object], int | None]:
    """Makes a reader of a whole amount, which may be followed by one of the units."""

    def read(raw: object) -> int | None:
        typed = str(raw).strip().lower()
        if typed in ("", "off"):
            return None
        unit = next((unit for unit in units if typed.endswith(unit)), "")
        digits = typed.removesuffix(unit).strip()
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits):
            raise ValueError("the point could mark thousands or decimals; leave it out")
        amount = values.number(digits, fix) * units.get(unit, 1)
        if not least <= amount <= _LARGEST:
            raise ValueError(fix)
        if not unit and not amount.is_integer():
            raise ValueError(fix)
        return round(amount)

    return read


read_cpu = _amount_reader(_MEGAHERTZ, 1, "write whole MHz above 0, such as 500")
read_memory = _amount_reader(_MEBIBYTES, _LEAST_MEMORY, f"write whole MiB from {_LEAST_MEMORY}, such as 512")


def read_window_text(raw: object) -> str | None:
    """Checks a window, and keeps it as it was written."""
    source = values.text(raw)
    if source.lower() in ("", "off"):
        return None
    return read_window(source).source


def measured_against(spec: GroupSpec, task: str | None) -> dict[Resource, str]:
    """Returns the resources of a task that the policy measures against, each with a setting that does."""
    reads_this_task = spec.task in (None, task)
    found: dict[Resource, str] = {}
    for rule in spec.rules:
        if rule.signal.own and not reads_this_task:
            continue
        for resource in RESOURCES:
            if _is_a_share_of(rule.signal, resource):
                found.setdefault(resource, rule.key or rule.title)
    if spec.busy_above and reads_this_task:
        found.setdefault("cpu", "the percentage for a busy allocation")
    return found


def _is_a_share_of(signal: Signal, resource: Resource) -> bool:
    if not signal.own:
        return f"allocs_{resource}_allocated" in signal.query  # Nomad's own metric for the reservation
    if signal.figure:
        return signal.figure.endswith(f"{resource}-allocated")
    return signal.query == resource


def never_resized(parsed: Parsed) -> Iterator[str]:
    """Warns of each resource that a policy asks to resize, and that its own rules hold in place."""
    spec = parsed.spec_as(GroupSpec)
    if not parsed.resize or not spec:
        return
    for resource, setting in measured_against(spec, spec.task).items():
        name = "CPU" if resource == "cpu" else "memory"
        apart_from = ", except after a kill for memory" if resource == "memory" else ""
        yield (
            f"{name} will never be resized{apart_from}, since {setting} measures its use "
            "against what is reserved"
        )
