"""The keys that let Sherpa resize a group's tasks, and what stands in their way."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.policy import Fault, Origin, Parsed
from sherpa_py.model.sizes import ResizePolicy, Resource
from sherpa_py.policy.schedule import read_window
from sherpa_py.scaling.spec import Rule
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


def rules_on_shares(spec: GroupSpec) -> dict[Resource, Rule]:
    """Returns a rule for each resource whose use the policy measures against the reservation."""
    found: dict[Resource, Rule] = {}
    for rule in spec.rules:
        signal = rule.signal
        is_a_share = not signal.figure or signal.figure.endswith("-allocated")
        if signal.own and is_a_share:
            found.setdefault("cpu" if signal.query == "cpu" else "memory", rule)
    return found


def never_resized(parsed: Parsed) -> Iterator[str]:
    """Warns of each resource that a policy asks to resize, and that its own rules hold in place."""
    spec = parsed.spec_as(GroupSpec)
    if not parsed.resize or not spec:
        return
    for resource, rule in rules_on_shares(spec).items():
        name = "CPU" if resource == "cpu" else "memory"
        apart_from = ", except after a kill for memory" if resource == "memory" else ""
        yield (
            f"{name} will never be resized{apart_from}, since {rule.key or rule.title} measures its use "
            "against what is reserved"
        )
