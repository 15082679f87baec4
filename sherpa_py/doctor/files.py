"""Reads the policies in any kind of file, for `sherpa policy validate` and the simulator."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.doctor.config import check_agent_config, is_agent_config
from sherpa_py.doctor.hcl_jobs import parse_job
from sherpa_py.doctor.job_variables import JobVariables
from sherpa_py.doctor.queries import with_queries_checked
from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Fault, Parsed, Resolved
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy import parse
from sherpa_py.policy.autoscaler.documents import Placed, by_target, told_apart
from sherpa_py.policy.autoscaler.model import NO_CONFIG, Dialect
from sherpa_py.policy.autoscaler.sources import Blocks
from sherpa_py.policy.confinement import confined
from sherpa_py.policy.defaults.merging import disagreements, merged
from sherpa_py.policy.defaults.selector import Selector
from sherpa_py.policy.defaults.source import Defaults
from sherpa_py.policy.files import PolicyFile, read_policy_file
from sherpa_py.policy.jobs import Job
from sherpa_py.policy.resizing import never_resized
from sherpa_py.policy.resolver import MetaPolicies, Resolver, overflow_target, targets_of
from sherpa_py.policy.waking import cannot_wake
from sherpa_py.scaling.spec import CountSpec
from sherpa_py.support import values
from sherpa_py.support.faults import messages_of
from sherpa_py.support.files import decoded, read_bytes
from sherpa_py.support.text import quoted

NO_DEFAULTS = Defaults()
_JSON_OPENING = re.compile(r"\{(?!\{)|\[")  # two braces open a template
_JOB = re.compile(r'^[ \t]*job[ \t]+["\w]', re.MULTILINE)
_POLICY_FILE = re.compile(r"^[ \t]*(scaling|policy|defaults)\b", re.MULTILINE)
_BLOCK_POLICY = re.compile(r'\bstrategy[ \t]+"|\bsherpa[ \t]*\{|"strategy"\s*:|"sherpa"\s*:\s*[\[{]')
_BOUNDS_ALONE = (
    "it has bounds alone, so only requests move the count; add a target, a threshold or a schedule"
)


class _Group(NamedTuple):
    """A task group. A name that the file does not give is empty, and may be any."""

    job: str
    name: str

    def may_be(self, other: "_Group") -> bool:
        return all(mine == theirs or not mine or not theirs for mine, theirs in zip(self, other, strict=True))


@dataclass
class Found:
    """The policies in a file, by group or by their own names. A lone policy's name is empty."""

    policies: dict[str, Parsed]
    noun: str = "group"  # none, where the messages have their places
    namespace: str | None = None  # of the job that holds them, if one does
    placed: Sequence[Placed] = ()  # as a policy folder would hold them
    job: str = ""  # that holds them, if one does
    whole: PolicyFile | None = None  # as a policy folder would hold it
    overridden: dict[str, Parsed] = field(default_factory=dict)  # in `scaling` blocks, by the groups' metas

    def group_of(self, name: str) -> "_Group":
        """Which group a policy is for, as far as the file says."""
        for one in self.placed:
            if one.key and name in (one.name, one.where):
                return _Group(one.key.job, one.key.group)
        return _Group(self.job, name)

    def check_queries(self, config: AgentConfig) -> None:
        """Holds the policies' queries against the config's sources."""
        namespaces: dict[str, str | None] = dict.fromkeys(self.policies, self.namespace)
        for one in self.placed:
            name = one.where if one.where in self.policies else one.name
            namespaces[name] = one.key.namespace if one.key else None
        self.policies = {
            name: with_queries_checked(one, config, namespaces[name]) for name, one in self.policies.items()
        }
        self.overridden = {
            name: with_queries_checked(one, config, self.namespace) for name, one in self.overridden.items()
        }

    def confine(self) -> None:
        """Refuses what a job's policies read outside its namespace, as a server does by default."""
        if self.namespace:
            self.policies = {name: confined(one, self.namespace) for name, one in self.policies.items()}
            self.overridden = {name: confined(one, self.namespace) for name, one in self.overridden.items()}


@dataclass
class CheckedFile:
    """What `validate` has to say about one file."""

    file: str
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # worth knowing, though nothing is wrong with the file
    placed: Sequence[Placed] = ()
    whole: PolicyFile | None = None  # as a policy folder would hold it
    claims: list[tuple[str, str]] = field(default_factory=list)  # each host, with the group that claims it
    never_woken: dict[str, _Group] = field(default_factory=dict)  # by the warning that says so
    overflows: list[tuple[_Group, _Group]] = field(default_factory=list)  # from one group to another

    @property
    def selectors(self) -> list[Selector]:
        return self.whole.selectors if self.whole else []

    def add(self, found: Found, strict: bool = False) -> None:
        """Takes over the faults and warnings of the file's policies."""
        self.placed = found.placed
        self.whole = found.whole
        for name, parsed in found.policies.items():
            where = f"{found.noun} {quoted(name)}: " if name and found.noun else ""
            for fault in dict.fromkeys((*parsed.faults, *parsed.resize_faults)):
                self.refuse(where + fault.message)
            for fault in found.overridden.get(name, Parsed()).faults:
                self.refuse(f"{where}in the scaling block that its meta overrides: {fault.message}")
            for warning in (*parsed.warnings, *never_resized(parsed)):
                self.warn(where + warning)
            group = found.group_of(name)
            for pitfall in cannot_wake(parsed):
                self.warn(f"{where or _title(found, name)}{pitfall.warning}")
                self.never_woken[self.warnings[-1]] = group
            spec = parsed.to_check_as(GroupSpec)
            if spec and spec.http:
                self.claims += ((host, name) for host in spec.http.hosts)
            if spec and spec.overflow_to:
                job, other = spec.overflow_to
                self.overflows.append((group, _Group(job or group.job, other)))
            if strict and _has_bounds_alone(parsed):
                self.warn(where + _BOUNDS_ALONE)
        has_a_policy = any(parsed.present or parsed.resize_is_set for parsed in found.policies.values())
        if not has_a_policy and not self.selectors and not self.warnings:
            self.warnings.append(f"no {found.noun or 'block'} has a policy")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """What keeps the file from being read becomes its faults."""
        try:
            yield
        except OSError as error:
            self.refuse(f"can't read it: {error.strerror}")
        except ValueError as error:
            for message in messages_of(error):
                self.refuse(message)

    def warn(self, message: str) -> None:
        self.warnings.append(self.without_file_name(message))

    def refuse(self, message: str) -> None:
        self.faults.append(self.without_file_name(message))

    def without_file_name(self, message: str) -> str:
        """Takes the file's name off the start of a message, since that name already opens the line."""
        if not message.startswith(f"{self.file}:"):
            return message
        rest = message.removeprefix(f"{self.file}:")
        return f"line {rest}" if rest[:1].isdecimal() else rest.lstrip()


def _title(found: Found, name: str) -> str:
    is_a_scaling_block = any(name in (one.name, one.where) for one in found.placed)
    return f"scaling {quoted(name)}: " if is_a_scaling_block else ""


def _is_enabled(parsed: Parsed) -> bool:
    return parsed.spec is not None and parsed.spec.enabled


def _has_bounds_alone(parsed: Parsed) -> bool:
    spec = parsed.spec_as(CountSpec)
    if not spec or not spec.enabled:
        return False
    return not spec.rules and not spec.schedules and not spec.can_scale_in


def check_file(
    file: str,
    strict: bool = False,
    config: AgentConfig | None = None,
    cross_namespace: bool = False,
    variables: JobVariables | None = None,
    defaults: Defaults = NO_DEFAULTS,
) -> CheckedFile:
    """Checks a policy, a job or an agent's config. A file that can't be read has that as its fault."""
    checked = CheckedFile(file)
    with checked.reading():
        data = read_bytes(file)
        if data.strip() and is_agent_config(data, file):
            for warning in check_agent_config(data, file):
                checked.warn(warning)
        else:
            found = policies_in(data, file, config.dialect if config else NO_CONFIG, variables, defaults)
            if config:
                found.check_queries(config)
            if not cross_namespace:
                found.confine()
            checked.add(found, strict)
            excuse_overflow_groups([checked])
    return checked


def refuse_clashes(files: Sequence[CheckedFile]) -> None:
    """Adds a fault where files of one folder are for the same target, as a server that read it would."""
    folders: dict[Path, dict[str, CheckedFile]] = {}
    for checked in files:
        path = Path(checked.file).absolute()
        folders.setdefault(path.parent, {})[path.name] = checked  # a file that is named twice is one
    for folder in folders.values():
        owners = [checked for checked in folder.values() for _ in checked.placed]
        placed = told_apart(policy for checked in folder.values() for policy in checked.placed)
        held = by_target(placed)
        for checked, policy in zip(owners, placed, strict=True):
            if not policy.key or not _is_enabled(policy.parsed):
                continue
            clash = checked.without_file_name(held[policy.key].problem)
            if clash and clash not in checked.faults:
                checked.refuse(clash)
        _refuse_disagreements(list(folder.values()))


def _refuse_disagreements(folder: Sequence[CheckedFile]) -> None:
    """Blocks with the same conditions are for the same groups, which needs no cluster to tell."""
    alike: dict[Hashable, dict[Selector, CheckedFile]] = {}
    for checked in folder:
        for selector in checked.selectors:
            alike.setdefault((selector.matches, selector.exceptions), {})[selector] = checked
    for owners in alike.values():
        for name, fault in disagreements(list(owners)):
            concerned = (checked for selector, checked in owners.items() if name in selector.keys)
            for checked in concerned:
                if fault.message not in checked.faults:
                    checked.refuse(fault.message)


def excuse_overflow_groups(files: Sequence[CheckedFile]) -> None:
    """Takes back the warning that nothing wakes a group, where another in these files overflows to it."""
    overflows = [overflow for checked in files for overflow in checked.overflows]
    for checked in files:
        for warning, group in checked.never_woken.items():
            is_woken = any(source is not group and group.may_be(target) for source, target in overflows)
            if is_woken and warning in checked.warnings:
                checked.warnings.remove(warning)


def refuse_shared_hosts(files: Sequence[CheckedFile]) -> None:
    """Adds a fault where a host is claimed a second time, in these files."""
    first: dict[str, tuple[Path, str]] = {}
    for checked in files:
        for host, group in checked.claims:
            claimant = (Path(checked.file).absolute(), group)
            file, other = first.setdefault(host, claimant)
            if (file, other) != claimant:
                checked.refuse(f"{quoted(host)} is claimed by {quoted(other)} in {file.name} too; keep one")


def policies_in(
    data: bytes,
    file: str,
    dialect: Dialect = NO_CONFIG,
    variables: JobVariables | None = None,
    defaults: Defaults = NO_DEFAULTS,
) -> Found:
    """Reads the policies in a file. Raises ValueError. A job in HCL is parsed by the Nomad at NOMAD_ADDR."""
    text = decoded(data).strip()
    if not text:
        raise ValueError("the file is empty")
    if _JSON_OPENING.match(text) or file.lower().endswith(".json"):
        return _of_json(data, file, dialect, defaults)
    if _POLICY_FILE.search(text) and not _JOB.search(text):
        return _of_policy_file(data, file, dialect)
    return _of_job(parse_job(decoded(data), variables), dialect, defaults)


def _of_json(data: bytes, file: str, dialect: Dialect, defaults: Defaults) -> Found:
    document = values.json_document(data)
    for kind in ("scaling", "defaults"):
        blocks = document.get(kind) if isinstance(document, dict) else None
        # A group may have that name too, but its policy holds more than blocks.
        if isinstance(blocks, list) or parse.holds_groups(blocks):
            return _of_policy_file(data, file, dialect)
    return policies_of(document, dialect, defaults)


def block_to_simulate(data: bytes, file: str, name: str | None) -> Parsed | None:
    """The policy that holds for a group, or has this name. None if the file has none in a `scaling` block."""
    if not data or not _BLOCK_POLICY.search(decoded(data)):
        return None
    found = policies_in(data, file)
    policies = {label: one for label, one in found.policies.items() if one.present}
    is_for_any_group = any(one.blocks for one in policies.values())  # as a `defaults` block is
    if len(policies) == 1 and (name is None or is_for_any_group):
        return next(iter(policies.values()))
    if policies and name not in policies:
        or_alone = "; with --job, give a file that has only one" if is_for_any_group else ""
        raise ValueError(
            f"choose one of its policies with --group: {', '.join(map(quoted, policies))}{or_alone}"
        )
    return policies.get(name or "")


def policies_of(document: object, dialect: Dialect = NO_CONFIG, defaults: Defaults = NO_DEFAULTS) -> Found:
    """Reads a job in Nomad's JSON, or one or several of Sherpa's policies."""
    fields = values.folded(document) if isinstance(document, dict) else {}
    for candidate in (fields.get("job"), document):
        if isinstance(candidate, dict) and "taskgroups" in values.folded(candidate):
            return _of_job(read_job(candidate), dialect, defaults)
    if isinstance(document, dict) and parse.holds_groups(document):
        return Found(parse.from_groups(document))
    return Found({"": parse.from_json(document)})


def _of_policy_file(data: bytes, file: str, dialect: Dialect) -> Found:
    """Reads a policy folder's file. Valid policies that are for the same target get that as a fault."""
    whole = read_policy_file(data, file, dialect)
    placed = told_apart(whole.policies)
    held = by_target(placed)
    policies: dict[str, Parsed] = {}
    for one in placed:
        name = one.where if one.name in policies else one.name
        for_its_target = held[one.key] if one.key else one.parsed
        clashes = one.parsed.spec and not for_its_target.spec
        policies[name] = for_its_target if clashes else one.parsed
    for selector in whole.selectors:
        name = selector.title if selector.mark.name in policies else selector.mark.name
        policies[name] = _by_itself(selector)
    return Found(policies, noun="", placed=placed, whole=whole)


def _by_itself(selector: Selector) -> Parsed:
    """What a `defaults` block gives a group that has no other key. Others may add what it lacks."""
    if "enabled" not in selector.keys:
        return Parsed(warnings=selector.warnings)
    parsed = merged([selector], {}, None)
    lacks = [f"unless a group or another block adds to it, {fault.message}" for fault in parsed.faults]
    return replace(parsed, faults=(), warnings=(*selector.warnings, *lacks, *parsed.warnings))


def _of_job(job: Job, dialect: Dialect, defaults: Defaults) -> Found:
    resolver = Resolver([MetaPolicies(), Blocks(dialect), defaults], cross_namespace=True)
    policies = {}
    overridden = {}
    for key in targets_of(job):
        policy = resolver.resolve(key, job)
        faults = [Fault("policy", fault) for fault in _faults_in_its_job(key, policy, job)]
        is_shadowed = Blocks.origin in policy.shadows
        shadowed = [f"its meta takes the place of the policy in {Blocks.origin.place}"] if is_shadowed else []
        resizing = resolver.resizing(key, job)
        name = policy.written_for or key.group
        if is_shadowed:
            overridden[name] = job.block_policies(dialect)[job.key.group(name)]
        policies[name] = replace(
            policy.parsed,
            faults=(*policy.parsed.faults, *faults),
            warnings=(*policy.warnings, *shadowed),
            resize=resizing.policy,
            resize_faults=resizing.faults,
        )
    return Found(policies, namespace=job.key.namespace, job=job.key.job, overridden=overridden)


def _faults_in_its_job(key: TargetKey, policy: Resolved, job: Job) -> Iterator[str]:
    """What is wrong with a policy, given the job that holds it."""
    spec = policy.parsed.to_check_as(GroupSpec)
    if not spec or not spec.enabled:
        return
    if policy.unscalable:
        yield f"{policy.unscalable}; remove the policy"
    target = overflow_target(key, spec)
    if not target or target.job_key != job.key:
        return
    if target == key or target.group not in job.groups:
        fix = "name another group of this job, or its job too"
        yield f"{spec.key_for('overflow_to')} = {quoted(target.group)}: {fix}"
