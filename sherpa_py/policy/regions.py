"""Reading the list of regions that run a group, with their weights."""

import re

from sherpa_py.policy.checks import whole
from sherpa_py.support import values
from sherpa_py.support.text import quoted

MOST_REGIONS = 32
LEAST_WEIGHT = 0.001
MOST_WEIGHT = 1_000_000
_EXAMPLE = "write them as in 'east=2, west=1, north'"
_NAME = re.compile(r"\w[\w.-]{0,127}")


def read_regions(raw: object) -> str | None:
    """Returns the regions as the one text that the API shows. JSON may give a list or an object too."""
    if isinstance(raw, dict):
        _check_number(len(raw))
        raw = [name if weight is None else f"{name}={weight}" for name, weight in raw.items()]
    if isinstance(raw, list):
        _check_number(len(raw))
        raw = ",".join(map(values.text, raw))
    typed = values.text(raw)
    if typed.lower() == "off":
        return None
    return ", ".join(f"{name}={whole(weight)}" for name, weight in weights_of(typed).items()) or None


def weights_of(typed: str) -> dict[str, float]:
    if re.search(r"=\s*\d+,\d+\s*(?:[,;]|$)", typed):
        raise ValueError("a comma parts regions, so write a weight's decimals with a point")
    parts = [part.strip() for part in re.split(r"[,;\n]", typed) if part.strip()]
    _check_number(len(parts))
    weights: dict[str, float] = {}
    for part in parts:
        name, equals, weight = map(str.strip, part.partition("="))
        if not _NAME.fullmatch(name) or "=" in weight:
            raise ValueError(f"{quoted(part)} is not one region's name and weight; {_EXAMPLE}")
        if name in weights:
            raise ValueError(f"the region {quoted(name)} is named twice; keep one")
        fix = f"the weight of {quoted(name)} must be a number from {LEAST_WEIGHT} to {MOST_WEIGHT}"
        weights[name] = values.between(LEAST_WEIGHT, MOST_WEIGHT, weight, fix) if equals else 1.0
    return weights


def _check_number(regions: int) -> None:
    if regions > MOST_REGIONS:
        raise ValueError(f"it names {regions:,} regions, and the limit is {MOST_REGIONS}; remove some")
