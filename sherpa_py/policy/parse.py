"""Reading a policy from group meta or JSON, and writing it as JSON.

Each syntax hands its keys to a `_Reader`, which notes a fault and goes on, so that a user sees every mistake
at once. `_Reader.finish` then fills in the defaults that depend on other keys, holds the keys against each
other, and compiles the `Spec`. Messages spell each key as the user's own syntax does.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

from msgspec import structs

from sherpa_py.compat.sherpa_0_4.zeros import is_zero
from sherpa_py.model.pitfalls import IGNORED_KEY, Pitfall, unknown_key, warnings_of
from sherpa_py.model.policy import Fault, Parsed, refused
from sherpa_py.policy import sizes
from sherpa_py.policy.checks import whole
from sherpa_py.policy.compile import compile_policy, compile_resize, spelling
from sherpa_py.policy.keys import BY_NAME, DEFAULT_COOLDOWN, KEYS, TARGET_SCALE_IN_DELAY, Key, Policy
from sherpa_py.policy.pitfalls import OF_SIZES, idle_resize_keys, pitfalls_in
from sherpa_py.policy.schedule import read_schedule
from sherpa_py.policy.written import WrittenKeys, bare_name
from sherpa_py.scaling.spec import Rule
from sherpa_py.support import values
from sherpa_py.support.faults import messages_of
from sherpa_py.support.text import quoted

_PREFIX = "sherpa_"
_SCHEDULE = "sherpa_schedule_"
_IN_JSON = {key.in_json.lower(): key for key in KEYS}
_JSON_FIELDS = (*(key.in_json for key in KEYS), "ScaleToZero", "Schedules")
_ALWAYS_WRITTEN = ("enabled", "cooldown", "min_count", "max_count", "scale_out_count", "scale_in_count")
NEEDING_A_HOST = (
    "http_ready_path",
    "http_wait",
    "http_quiet_paths",
    "http_quiet_agents",
    "idle_after",
    "target_concurrency",
)
_NOT_SWITCHED_ON = Pitfall(
    IGNORED_KEY, "the group has sherpa_ keys but no policy", 'add sherpa_enabled = "true"'
)

_IN_META_AS = attrgetter("in_meta")
_IN_JSON_AS = attrgetter("in_json")
_BARE = attrgetter("name")
BARE_SPELLING = spelling(_BARE)


class _Reader:
    """Gathers one policy's values and every fault in them."""

    def __init__(self, spell: Callable[[Key], str]) -> None:
        self.spell = spell
        self.given: dict[str, Any] = {}
        self.schedules: dict[str, Any] = {}
        self.unreadable: set[str] = set()
        self.faults: list[Fault] = []
        self.warnings: list[str] = []
        self.pitfalls: list[Pitfall] = []  # those of the warnings that are trouble

    def read(
        self, into: dict[str, Any], name: str, typed: str, raw: object, reader: Callable[..., Any]
    ) -> None:
        """Puts the value under `name`, or notes a fault for the key that messages call `typed`."""
        try:
            value = reader(raw)
            if into.setdefault(name, value) != value:
                raise ValueError("the key is given twice, in different letter case; keep one")
        except ValueError as error:
            self.unreadable.add(name)
            shown = "" if isinstance(raw, dict | list) else f" = {quoted(raw)}"
            self.faults += (Fault(typed, f"{typed}{shown}: {message}") for message in messages_of(error))

    def read_keys(self, settings: Mapping[str, object], prefix: str) -> None:
        """Reads the keys of a meta or of a `sherpa` block. Messages spell them with the `prefix`."""
        unknown = []
        for typed, raw in settings.items():
            name = bare_name(typed)
            label = name.removeprefix("schedule_")
            if key := BY_NAME.get(name):
                self.read(self.given, name, prefix + name, raw, key.read)
            elif name.startswith("schedule_") and label:
                self.read(self.schedules, label, prefix + name, raw, partial(read_schedule, label))
            else:
                unknown.append(typed)
        self.ignore(unknown, "key", [prefix + name for name in (*BY_NAME, "schedule_<name>")])

    def read_json_schedules(self, raw: object) -> None:
        if not isinstance(raw, dict):
            self.faults.append(Fault("Schedules", "Schedules must be an object that maps names to text"))
            return
        for label, source in raw.items():
            if source is not None:
                where = f"Schedules[{quoted(label)}]"
                self.read(self.schedules, label, where, source, partial(read_schedule, label))

    def ignore(self, names: Collection[str], noun: str, known: Collection[str]) -> None:
        first = islice(names, sizes.MOST_MESSAGES + 1)
        unknown = [unknown_key(f"{quoted(name)} is not a policy {noun}", name, known) for name in first]
        self.pitfalls += unknown
        self.warnings += sizes.first_few(warnings_of(unknown))

    def finish(self, written: WrittenKeys | None = None, checks: Sequence[Rule] = ()) -> Parsed:
        policy = self._with_defaults()
        self._note_conflicts(policy)
        spec = compile_policy(policy, self.spell)
        if self.faults:
            partly_read = Parsed(spec, (), tuple(self.warnings), resize_is_set=self._sets_resize)
            return partly_read.made_invalid(self.faults)
        parsed = Parsed(
            spec,
            (),
            (*self.warnings, *self._doubts(policy)),
            to_json(policy),
            pitfalls=tuple(self.pitfalls),
            written=written,
            resize=compile_resize(policy) if policy.enabled else None,
            resize_is_set=self._sets_resize,
        )
        with_checks = structs.replace(spec, rules=(*spec.rules, *checks))
        return parsed.with_pitfalls(pitfalls_in(policy, with_checks, self.given, self._spelt))

    def finish_without_policy(self) -> Parsed:
        """Ends a meta that lacks `sherpa_enabled`. Only the keys for resizing take effect in it."""
        names = {*self.given, *self.unreadable}
        only_resizes = bool(names & OF_SIZES) and not self.schedules and names <= {*OF_SIZES, "dry_run"}
        parsed = Parsed(warnings=tuple(self.warnings), pitfalls=tuple(self.pitfalls))
        if not only_resizes:
            parsed = parsed.with_pitfalls([_NOT_SWITCHED_ON])
        if not names & OF_SIZES:
            return parsed
        parsed = parsed.with_pitfalls(idle_resize_keys(names, self._spelt))
        if only_resizes:  # These keys count beside any other source's policy, and so do their mistakes.
            parsed = Parsed(strays=parsed.warnings, stray_pitfalls=parsed.pitfalls)
        policy = self._with_defaults()
        self._note_conflicts(policy)
        keys_in_effect = [BY_NAME[name] for name in (*OF_SIZES, "dry_run")]
        in_effect = {*map(self.spell, keys_in_effect), *map(_IN_META_AS, keys_in_effect)}
        faults = tuple(fault for fault in self.faults if fault.key in in_effect)
        return structs.replace(
            parsed,
            resize=None if faults else compile_resize(policy),
            resize_is_set=self._sets_resize,
            resize_faults=faults,
        )

    def _spelt(self, name: str) -> str:
        return self.spell(BY_NAME[name])

    @property
    def _sets_resize(self) -> bool:
        return "resize" in self.given or "resize" in self.unreadable

    def _with_defaults(self) -> Policy:
        schedules = tuple(schedule for _, schedule in sorted(self.schedules.items()))
        policy = Policy(**self.given, schedules=schedules)
        if "cooldown" not in self.given:
            policy = replace(policy, cooldown=_default_cooldown(policy))
        if policy.has_targets and "scale_in_delay" not in self.given:
            policy = replace(policy, scale_in_delay=TARGET_SCALE_IN_DELAY)
        return policy

    def _note_conflicts(self, policy: Policy) -> None:
        """A key that could not be read has its default here, so a conflict with it would be a false one."""
        for names, fix in _conflicts(policy):
            if not self.unreadable.intersection(names):
                shown = " and ".join(self._show(policy, name) for name in names)
                self.faults.append(Fault(self.spell(BY_NAME[names[0]]), f"{shown}: {fix}"))
        if not self.unreadable & {"min_count", "max_count"}:
            self.faults += _schedule_conflicts(policy)

    def _show(self, policy: Policy, name: str) -> str:
        value = getattr(policy, name)
        spelled = self.spell(BY_NAME[name])
        if value is None:
            return f"no {spelled}"
        shown = quoted(value) if isinstance(value, str) else whole(value)
        origin = "" if name in self.given else " (the default)"
        return f"{spelled} = {shown}{origin}"

    def _doubts(self, policy: Policy) -> Iterator[str]:
        """Warns of a policy that is off by default, and of percentages that look like fractions."""
        if "enabled" not in self.given:
            idle = "resized" if compile_resize(policy) else "scaled"
            yield f"nothing is {idle} while the policy is off; set {self._spelt('enabled')} to true"
        for key in KEYS:
            value = getattr(policy, key.name)
            looks_like_a_fraction = "percentage" in key.name and value and value < 1
            if looks_like_a_fraction:
                meant = f"{value * 100:g}"
                yield f"{self.spell(key)} = {value:g} is under one percent; {meant}% is {meant}"


def _default_cooldown(policy: Policy) -> int:
    has_thresholds = any(getattr(policy, name) for name in BY_NAME if "_threshold" in name)
    takes_fixed_steps = policy.enabled_checks or has_thresholds
    needs_none = policy.has_targets or policy.http_host
    return 0 if needs_none and not takes_fixed_steps else DEFAULT_COOLDOWN


def _conflicts(policy: Policy) -> Iterator[tuple[tuple[str, str], str]]:
    """Yields the names of each two keys that contradict each other, with the fix."""
    if policy.min_count > policy.max_count:
        yield ("min_count", "max_count"), "the min is above the max; lower it or raise the max"
    for resource in ("cpu", "memory"):
        names = (f"scale_in_{resource}_percentage_threshold", f"scale_out_{resource}_percentage_threshold")
        low, high = (getattr(policy, name) for name in names)
        both_set = low and high
        if both_set and low >= high:
            yield names, "the scale-in threshold must be below the scale-out threshold"
        names = (f"resize_min_{resource}", f"resize_max_{resource}")
        low, high = (getattr(policy, name) for name in names)
        both_set = low and high
        if both_set and low > high:
            yield names, "the min is above the max; lower it or raise the max"
    if bool(policy.target_query) != bool(policy.target_query_value):
        yield ("target_query", "target_query_value"), "set both or neither"
    if policy.max_count_query_source and not policy.max_count_query:
        yield ("max_count_query_source", "max_count_query"), "set the query too, or remove its source"
    if policy.wake_above and not policy.target_query:
        yield ("wake_above", "target_query"), "it applies to a target query; set one, or remove it"
    if bool(policy.http_host) != bool(policy.http_port):
        yield ("http_host", "http_port"), "set both or neither"
    for name in NEEDING_A_HOST:
        if not policy.http_host and getattr(policy, name) != BY_NAME[name].default:
            yield (name, "http_host"), "it applies to the requests at a gateway; set a host, or remove it"
    has_load_target = policy.target_cpu_percentage or policy.target_query or policy.target_concurrency
    if policy.forecast and not has_load_target:
        yield ("forecast", "target_cpu_percentage"), "a forecast needs a CPU target or a target query"
    if policy.overflow_job and not policy.overflow_group:
        yield ("overflow_job", "overflow_group"), "name the group too"
    for needed in ("regions", "target_query"):
        if policy.region_share_query and not getattr(policy, needed):
            yield ("region_share_query", needed), "a shared query needs both"
    if policy.regions and not policy.region_hold:
        yield ("region_hold", "regions"), "a lost region's share would never be taken; write 1s or more"


def _schedule_conflicts(policy: Policy) -> Iterator[Fault]:
    for schedule in policy.schedules:
        low = policy.min_count if schedule.min_count is None else schedule.min_count
        high = policy.max_count if schedule.max_count is None else schedule.max_count
        if low > high and policy.min_count <= policy.max_count:
            yield Fault(
                _SCHEDULE + schedule.name,
                f"schedule {quoted(schedule.name)} = {quoted(schedule.source)}: it would put min {low} "
                f"above max {high}; give it a min and a max that fit",
            )


def sherpa_keys(meta: Mapping[str, str] | None) -> list[str]:
    return sorted(name for name in meta or () if name.strip().lower().startswith(_PREFIX))


def value_of(name: str, raw: object) -> Any:
    """Reads one of our keys, by its bare name. Raises ValueError."""
    if name in BY_NAME:
        return BY_NAME[name].read(raw)
    return read_schedule(name.removeprefix("schedule_"), raw)


def contradictions(settings: Mapping[str, object]) -> list[str]:
    """The faults between readable keys of a partial policy, which no further key could mend."""
    reader = _Reader(_BARE)
    reader.read_keys(settings, "")
    reader.unreadable |= BY_NAME.keys() - reader.given.keys()  # so that no default is held against them
    return [fault.message for fault in reader.finish().faults]


def from_meta(
    meta: Mapping[str, str], too_large: str | None = None, spell: Callable[[Key], str] = _IN_META_AS
) -> Parsed:
    """Reads a group's meta. `too_large` is the limit that the group's job is over, if any."""
    ours = {typed: meta[typed] for typed in sherpa_keys(meta)}
    has_policy = "sherpa_enabled" in values.folded(ours)
    problem = too_large or sizes.excess([ours], sizes.POLICY)
    if problem and has_policy:
        return refused(problem)
    if problem:
        return Parsed(warnings=(problem,))
    reader = _Reader(spell)
    reader.read_keys(ours, _PREFIX)
    if has_policy:
        return reader.finish(WrittenKeys("meta", meta))
    return reader.finish_without_policy() if ours else Parsed()


def from_block(
    settings: Mapping[str, object], inherited: Mapping[str, object], checks: Sequence[Rule] = ()
) -> Parsed:
    """Reads a `sherpa` block, whose keys have no prefix.

    `inherited` gives the keys that it leaves out, and `checks` are the rules that stand beside it.
    """
    reader = _Reader(_BARE)
    reader.read_keys(settings, "")
    reader.given = {**inherited, **reader.given}
    return reader.finish(checks=checks)


def from_groups(documents: Mapping[str, object]) -> dict[str, Parsed]:
    """Reads each group's JSON policy. Raises ValueError if they are too large for one job."""
    if problem := sizes.excess(documents.values(), sizes.JOB):
        raise ValueError(problem)
    return {group: from_json(document) for group, document in documents.items()}


def from_json(document: object) -> Parsed:
    if not isinstance(document, dict):
        return refused("a policy must be a JSON object")
    if problem := sizes.excess([document], sizes.POLICY):
        return refused(problem)
    reader = _Reader(_IN_JSON_AS)
    unknown = []
    extras: dict[str, Any] = {}
    for typed, raw in document.items():
        name = typed.strip().lower()
        key = _IN_JSON.get(name)
        if raw is None:
            continue
        if key:
            reader.read(reader.given, key.name, key.in_json, raw, key.read)
        elif name == "scaletozero":
            reader.read(extras, name, "ScaleToZero", raw, values.boolean)
        elif name == "schedules":
            reader.read_json_schedules(raw)
        else:
            unknown.append(typed)
    reader.ignore(unknown, "field", _JSON_FIELDS)
    if extras.get("scaletozero"):
        reader.given.setdefault("min_count", 0)
    elif "scaletozero" in extras and reader.given.get("min_count") == 0:
        reader.faults.append(Fault("MinCount", "MinCount = 0 and ScaleToZero = false disagree; remove one"))
    has_content = reader.given or reader.schedules or reader.faults
    if not has_content:
        reader.faults.append(Fault("policy", "; ".join(["the policy is empty", *reader.warnings])))
    return reader.finish(WrittenKeys("json", document))


def from_request(document: object, group: str | None) -> dict[str, Parsed]:
    """Returns the policies in a request, by group. Raises ValueError with every fault."""
    documents = _by_group(document, group)
    policies = {group: from_json(document)} if group else from_groups(documents)
    faults = []
    for name, parsed in policies.items():
        problem = parsed.problem
        # Sherpa 0.4.2's client sends an empty file as "Enabled": false.
        if not problem and not any(raw or is_zero(raw) for raw in documents[name].values()):
            problem = "the policy is empty"
        if not problem:
            continue
        faults.append(problem if group else f"group {quoted(name)}: {problem}")
    if faults:
        raise ValueError("; ".join(sizes.first_few(faults)))
    return policies


def _by_group(document: object, group: str | None) -> dict[str, Any]:
    """Returns a request's body as a map of groups to policies. Raises ValueError if its shape is wrong."""
    if not document:
        raise ValueError("the policy is empty")
    if group and holds_groups(document):
        raise ValueError("this maps group names to policies; write it for the job, without naming a group")
    if group:
        return {group: document}
    if isinstance(document, dict) and any(isinstance(value, dict) for value in document.values()):
        return document
    raise ValueError("a job's policies must map group names to policies; for one policy, name its group")


def holds_groups(document: object) -> bool:
    """Whether a JSON document maps group names to policies, as opposed to being one policy."""
    if not isinstance(document, dict) or not document:
        return False
    fields = values.folded(document)
    if fields.keys() <= {"externalchecks", "schedules"}:
        return False  # These two fields of a policy hold objects too.
    return all(isinstance(value, dict) for value in fields.values())


def to_keep(parsed: Parsed) -> dict[str, Any]:
    """A valid policy as it is stored. It keeps unknown fields' names, for the next leader to report."""
    assert parsed.document, "only valid policies are stored"
    unknown = parsed.written.unknown_keys() if isinstance(parsed.written, WrittenKeys) else []
    return {**parsed.document, **dict.fromkeys(unknown[: sizes.MOST_MESSAGES], "ignored")}


def to_json(policy: Policy) -> dict[str, Any]:
    """Writes the fields that Sherpa 0.4.2 always writes, and any other that differs from its default."""
    document: dict[str, Any] = {}
    defaults = {"scale_in_delay": TARGET_SCALE_IN_DELAY} if policy.has_targets else {}
    for key in KEYS:
        value = getattr(policy, key.name)
        is_default = value == defaults.get(key.name, key.default)
        if is_default and key.name not in _ALWAYS_WRITTEN:
            continue
        document[key.in_json] = whole(value) if isinstance(value, float) else value
    if policy.external_checks:
        document["ExternalChecks"] = {check.name: check.to_json() for check in policy.external_checks}
    if policy.schedules:
        document["Schedules"] = {schedule.name: schedule.source for schedule in policy.schedules}
    return document
