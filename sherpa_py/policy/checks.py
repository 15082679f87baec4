"""External checks: a Prometheus query, compared with a value."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from msgspec import Struct

from sherpa_py.policy.sizes import MOST_CHECKS
from sherpa_py.scaling.spec import ALLOCATIONS
from sherpa_py.support import values
from sherpa_py.support.faults import MOST_FAULTS, one_error
from sherpa_py.support.text import did_you_mean, quoted


class ExternalCheck(Struct, frozen=True):
    name: str
    enabled: bool
    query: str
    greater: bool
    value: float
    scales_out: bool
    source: str = ""  # a metric source's label, in place of the Prometheus that flags set up

    def to_json(self) -> dict[str, Any]:
        return {
            "Enabled": self.enabled,
            "Provider": "prometheus",
            "Query": self.query,
            "ComparisonOperator": "greater-than" if self.greater else "less-than",
            "ComparisonValue": whole(self.value),
            "Action": "scale-out" if self.scales_out else "scale-in",
            **({"Source": self.source} if self.source else {}),
        }


def whole(value: float) -> float:
    """Returns a whole number as an int. Sherpa 0.4.2's client decodes integers, and fails on `70.0`."""
    return int(value) if value == int(value) and abs(value) < 2**53 else value


def one_of(choices: tuple[str, ...], raw: object) -> str:
    word = str(raw).strip().lower().replace("_", "-").replace(" ", "-")
    if word not in choices:
        raise ValueError(f"write {' or '.join(choices)}")
    return word


def _query(raw: object) -> str:
    query = values.text(raw) if raw else ""
    if not query:
        raise ValueError("write a PromQL query")
    return query


source_label = values.only(
    values.text, lambda label: label != ALLOCATIONS, "that name is reserved; give the source another label"
)

# Each field's reader, and what stands for it when it is left out.
_FIELDS: dict[str, tuple[Callable[[object], Any], object]] = {
    "Enabled": (values.boolean, False),
    "Provider": (partial(one_of, ("prometheus",)), "prometheus"),
    "Query": (_query, ""),
    "ComparisonOperator": (partial(one_of, ("greater-than", "less-than")), ""),
    "ComparisonValue": (values.number, ""),
    "Action": (partial(one_of, ("scale-in", "scale-out")), ""),
    "Source": (source_label, ""),
}


def read_checks(raw: object) -> tuple[ExternalCheck, ...]:
    document = values.json_document(values.text(raw)) if isinstance(raw, str) else raw
    document = _unwrapped(document)
    if not isinstance(document, dict):
        raise ValueError("write a JSON object that maps names to checks")
    if len(document) > MOST_CHECKS:
        raise ValueError(f"it has {len(document):,} checks, and the limit is {MOST_CHECKS}; remove some")
    faults: list[str] = []
    checks = []
    for name in sorted(document):
        if len(faults) > MOST_FAULTS + 1:
            break
        checks.append(_read_check(name, document[name], faults))
    if faults:
        raise one_error(faults)
    return tuple(check for check in checks if check)


def _unwrapped(document: object) -> object:
    """Returns what is inside `{"ExternalChecks": …}`, and any other document as it is."""
    if not isinstance(document, dict) or list(values.folded(document)) != ["externalchecks"]:
        return document
    inner = next(iter(document.values())) or {}
    # A lone check may itself be called "ExternalChecks".
    is_a_check = isinstance(inner, dict) and isinstance(values.folded(inner).get("query"), str)
    return document if is_a_check else inner


def _read_check(name: str, document: object, faults: list[str]) -> ExternalCheck | None:
    """Adds what is wrong with the check to `faults`. Returns None if a field can't be read."""
    where = f"check {quoted(name)}"
    if not isinstance(document, dict):
        faults.append(f"{where} must be an object with {', '.join(_FIELDS)}")
        return None
    given = values.folded(document)
    read = {}
    missing = [field for field in _FIELDS if field.lower() not in given and field != "Source"]
    for field, (reader, default) in _FIELDS.items():
        raw = given.pop(field.lower(), None)
        try:
            read[field] = reader(default if raw is None else raw)
        except ValueError as error:
            shown = "missing" if raw is None else quoted(raw)
            faults.append(f"{where}: {field} is {shown}: {error}")
    # Other fields are ignored, as in Sherpa 0.4.2, unless one looks like a field that is missing.
    if missing:
        hints = {field: did_you_mean(field, missing, 0.7) for field in islice(given, len(_FIELDS))}
        faults += [f"{where}: {quoted(field)} is unknown{hint}" for field, hint in hints.items() if hint]
    if len(read) < len(_FIELDS):
        return None
    return ExternalCheck(
        name,
        enabled=read["Enabled"],
        query=read["Query"],
        greater=read["ComparisonOperator"] == "greater-than",
        value=read["ComparisonValue"],
        scales_out=read["Action"] == "scale-out",
        source=read["Source"],
    )
