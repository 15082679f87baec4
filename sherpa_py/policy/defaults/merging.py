"""Lays a group's own keys over those of its selectors, and reads the result as one policy.

The group's keys win, one by one. A selector's key also gives way where it would contradict one of them, or
would have no use in this group. What is left goes through the parser of a group's meta, with each key spelt
together with its place, so every fault and remedy says where to look.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.policy import FROM_META, SAVE_THE_FILE, Fault, Origin, Parsed, Written
from sherpa_py.policy import parse
from sherpa_py.policy.defaults.selector import Given, Selector
from sherpa_py.policy.keys import BY_NAME, Key
from sherpa_py.policy.pitfalls import ADJUSTING, OF_SIZES
from sherpa_py.policy.written import bare_name, is_our_key
from sherpa_py.support.hiding import Hider
from sherpa_py.support.text import printable, quoted

SOURCE = "defaults"
_SAVE_OR_RUN = f"{SAVE_THE_FILE}; for a key in {FROM_META.place}, {FROM_META.to_change}"
_LEAVE_OUT = "leave the group out with an except block, and save the file"

# Each of these keys has no use without the other, which a group may or may not add.
_NEEDS = {
    **ADJUSTING,
    **dict.fromkeys((*parse.NEEDING_A_HOST, "http_port"), "http_host"),
    **dict.fromkeys(("target_query_value", "wake_above"), "target_query"),
    **dict.fromkeys(OF_SIZES - {"resize"}, "resize"),
    "max_count_query_source": "max_count_query",
    "overflow_job": "overflow_group",
    "region_share_query": "regions",
}
_FORECAST_TARGETS = ("target_cpu_percentage", "target_query", "target_concurrency")
_RESOURCES = ("cpu", "memory")
# In each pair, the first must not be above the second.
_RANGES = (("min_count", "max_count"), *((f"resize_min_{r}", f"resize_max_{r}") for r in _RESOURCES))


class WrittenLayers(Written, frozen=True):
    """A group's own keys, and those that its selectors give it."""

    own: Mapping[str, str]  # as its meta has them
    given: Mapping[str, Given]  # by bare name
    native_max: int | None = None  # of the group's `scaling` block

    def masked(self, hider: Hider) -> "WrittenLayers":
        """What is no key of ours has no effect, and may hold anything."""
        return replace(self, own={typed: raw for typed, raw in self.own.items() if is_our_key(typed)})


def merged(selectors: Sequence[Selector], own: Mapping[str, str], native_max: int | None) -> Parsed:
    """The policy of a group with these selectors, of which there is at least one, and these own keys."""
    given: dict[str, Given] = {}
    for selector in selectors:
        for name, value in selector.keys.items():
            given.setdefault(name, value)
    parsed = read_layers(WrittenLayers(own, given, native_max))
    # Where the group has a key of its own, it doesn't matter what the selectors say.
    own_names = set(map(bare_name, own))
    faults = tuple(fault for name, fault in disagreements(selectors) if name not in own_names)
    if faults and parsed.present:
        parsed = parsed.made_invalid(faults)
    elif faults:
        parsed = replace(parsed, resize=None, resize_faults=faults)
    return replace(parsed, blocks=tuple(selector.mark for selector in selectors))


def disagreements(selectors: Sequence[Selector]) -> Iterator[tuple[str, Fault]]:
    """Each key to which two of the selectors give different values, with the fault that names both."""
    first: dict[str, Given] = {}
    reported = set()
    for selector in selectors:
        for name, second in selector.keys.items():
            one = first.setdefault(name, second)
            agree = one.text == second.text or _value(name, one.text) == _value(name, second.text)
            if agree or name in reported:
                continue
            reported.add(name)
            message = (
                f"{printable(name)} is {quoted(one.text)} in {one.block}, and {quoted(second.text)} in "
                f"{second.block}; make them agree, or leave the group out of one with an except block"
            )
            yield name, Fault(f"{printable(name)} in {one.block} or {second.block}", message)


def origin_of(selectors: Sequence[Selector], has_own_keys: bool) -> Origin:
    place = " and ".join(selector.title for selector in selectors)
    if has_own_keys:
        return Origin(
            SOURCE, f"comes from {place}, and from {FROM_META.place}", place, _SAVE_OR_RUN, _LEAVE_OUT
        )
    return Origin(SOURCE, f"comes from {place}", place, SAVE_THE_FILE, _LEAVE_OUT)


def read_layers(written: WrittenLayers) -> Parsed:
    merge = _Merge(written)
    spelling = merge.spelling()
    parsed = parse.from_meta(merge.meta(), spell=spelling)
    parsed = replace(parsed, faults=tuple(map(merge.placed, parsed.faults)))
    spec = parsed.spec_as(GroupSpec)
    if spec:
        spec = replace(spec, min_is_unwritten=merge.lacks("min_count"), max_is_unwritten=merge.has_no_max)
        bounds = {"MinCount": spec.min_is_unwritten, "MaxCount": spec.max_is_unwritten}
        unwritten = tuple(name for name in bounds if bounds[name])
        parsed = replace(parsed, spec=spec, written=written, unwritten_bounds=unwritten)
    own_keys = tuple(spelling.of(bare_name(typed)) for typed in written.own if is_our_key(typed))
    trusted = tuple(merge.given_queries())
    return replace(parsed, notes=tuple(merge.notes()), own_keys=own_keys, trusted_queries=trusted)


def _value(name: str, text: str) -> Any:
    """None if it is off or can't be read. The parser reports the latter."""
    try:
        return parse.value_of(name, text)
    except ValueError:
        return None


class _Spelling(Struct, frozen=True):
    """Spells each key with its place."""

    places: tuple[tuple[str, str], ...]  # by bare name
    home: str  # the block in which to write a key that nobody has written

    def __call__(self, key: Key) -> str:
        return self.of(key.name)

    def of(self, name: str) -> str:
        place = next((place for written, place in self.places if written == name), self.home)
        prefix = "sherpa_" if place == FROM_META.place else ""
        return f"{prefix}{name} in {place}"


class _Merge:
    """Works out which of the selectors' keys apply to one group, and why each of the others does not."""

    def __init__(self, written: WrittenLayers) -> None:
        self._written = written
        self._own = {bare_name(typed): raw for typed, raw in written.own.items() if is_our_key(typed)}
        self._given = {name: value for name, value in written.given.items() if name not in self._own}
        self._implied: dict[str, str] = {}  # values that follow from others
        self._remarks: list[str] = []
        self._give_way_to_own_rules()
        self._give_way_to_own_bounds()
        self._drop_what_has_no_use()
        if not self.lacks("enabled"):
            self._fit_unwritten_bounds()

    def lacks(self, name: str) -> bool:
        return name not in self._own and name not in self._given

    @property
    def has_no_max(self) -> bool:
        return self.lacks("max_count") and not self._written.native_max

    def _value(self, name: str) -> Any:
        if name in self._own:
            return _value(name, self._own[name])
        return _value(name, self._given[name].text) if name in self._given else None

    def _leave_out(self, name: str, why: str) -> None:
        self._remarks.append(f"{name} in {self._given.pop(name).block} is left out, since {why}")

    def _give_way_to_own_rules(self) -> None:
        """A target and thresholds are two ways to scale on one resource, and the group's way wins.

        A threshold for scaling in is no such way by itself, since nothing would be left to scale out.
        """
        for resource in _RESOURCES:
            target = f"target_{resource}_percentage"
            high = f"scale_out_{resource}_percentage_threshold"
            low = f"scale_in_{resource}_percentage_threshold"
            for own, given in ((target, high), (target, low), (high, target)):
                if own in self._own and self._value(own) and given in self._given:
                    self._leave_out(given, f"the group has sherpa_{own}")

    def _give_way_to_own_bounds(self) -> None:
        for low, high in _RANGES:
            least = self._value(low)
            most = self._value(high)
            if not least or not most or least <= most:
                continue
            for own, given in ((low, high), (high, low)):
                if own in self._own and given in self._given:
                    count = str(self._value(own))
                    self._implied[given] = count
                    block = self._given[given].block
                    self._remarks.append(
                        f"{given} in {block} gives way to the group's sherpa_{own}, and is {count}"
                    )

    def _drop_what_has_no_use(self) -> None:
        for name in list(self._given):
            needed = _NEEDS.get(name)
            if needed and not self._value(needed):
                self._leave_out(name, f"it has no use without {needed}")
        if "forecast" in self._given and not any(map(self._value, _FORECAST_TARGETS)):
            self._leave_out("forecast", "it has no use without a CPU target or a target query")

    def _fit_unwritten_bounds(self) -> None:
        """The default of one bound must not contradict the other, which somebody wrote."""
        if self.lacks("max_count"):
            most = self._written.native_max or BY_NAME["max_count"].default
            self._implied["max_count"] = str(max(most, self._value("min_count") or 0))
        if self.lacks("min_count"):
            most = self._value("max_count") or self._written.native_max
            least = BY_NAME["min_count"].default
            self._implied["min_count"] = str(min(least, most or least))

    def meta(self) -> dict[str, str]:
        texts = {name: value.text for name, value in self._given.items()} | self._implied
        return {**{f"sherpa_{name}": text for name, text in texts.items()}, **self._written.own}

    def spelling(self) -> _Spelling:
        places = {name: value.block for name, value in self._given.items()}
        places |= dict.fromkeys(self._own, FROM_META.place)
        given = self._written.given
        home = given.get("enabled") or next(iter(given.values()), None)
        return _Spelling(tuple(places.items()), home.block if home else FROM_META.place)

    def placed(self, fault: Fault) -> Fault:
        """Names the places in a schedule's fault, since the parser spells neither it nor the bounds."""
        name = bare_name(fault.key)
        if not name.startswith("schedule_") or not self._value(name):
            return fault
        schedule, least, most = map(self.spelling().of, (name, "min_count", "max_count"))
        return Fault(schedule, f"{fault.message} (see {schedule}, {least} and {most})")

    def given_queries(self) -> Iterator[str]:
        """The queries that the operator wrote, and not the job's owner."""
        for name in ("target_query", "max_count_query"):
            if name in self._given:
                yield self._value(name) or ""
        if "external_checks" in self._given:
            checks = self._value("external_checks") or ()
            yield from (check.query.strip() for check in checks if check.enabled)

    def notes(self) -> Iterator[str]:
        """Where each value came from."""
        by_block: dict[str, list[str]] = {}
        for name, value in self._given.items():
            if name not in self._implied:
                by_block.setdefault(value.place, []).append(_shown(name, value.text))
        for place, settings in by_block.items():
            yield f"from {place}: {', '.join(settings)}"
        if self._own:
            yield f"from {FROM_META.place}: {', '.join(map(self._shown_own, self._own))}"
        yield from self._remarks
        yield from self._notes_of_defaults()

    def _shown_own(self, name: str) -> str:
        shown = _shown(f"sherpa_{name}", self._own[name])
        replaced = self._written.given.get(name)
        return (
            f"{shown} (in place of {_as_typed(replaced.text)} from {replaced.block})" if replaced else shown
        )

    def _notes_of_defaults(self) -> Iterator[str]:
        if self.lacks("enabled"):
            return
        if self.lacks("min_count"):
            least = self._implied["min_count"]
            yield f"by default: min_count = {least}, which stops a scale-in, and raises no smaller group"
        if self.has_no_max:
            most = self._implied["max_count"]
            yield f"by default: max_count = {most}, or the highest count that the group has had, if higher"
        elif self.lacks("max_count"):
            yield f"from the job's scaling block: max_count = {self._implied['max_count']}"
        yield "every other key has its default"


def _shown(name: str, text: str) -> str:
    return f"{printable(name)} = {_as_typed(text)}"


def _as_typed(text: str) -> str:
    is_bare = text in ("true", "false") or text.replace(".", "", 1).isdecimal()
    return text if is_bare else quoted(text)
