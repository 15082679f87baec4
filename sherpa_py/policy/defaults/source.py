"""The folder's `defaults` blocks, as a source of policies."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import BlockMark, Fault, Origin, Parsed, Resolved, refused
from sherpa_py.policy import sizes
from sherpa_py.policy.defaults.merging import SOURCE, merged, origin_of
from sherpa_py.policy.defaults.selector import Selector, title_of
from sherpa_py.policy.files import PolicyFile, ends_before, to_mend_a_cut
from sherpa_py.policy.jobs import Group, Job, with_bounds_outside_its_block
from sherpa_py.policy.kept_meta import LONGEST_VALUE, MOST_CHARACTERS
from sherpa_py.policy.pitfalls import OF_SIZES
from sherpa_py.policy.strays import is_switched_off
from sherpa_py.policy.written import bare_name
from sherpa_py.support.text import printable

_FOR_RESIZING = {*OF_SIZES, "dry_run"}
_LARGEST_SHARED = 4096  # characters of own keys; the cache outlasts a job, and must not hold large ones


class _Selection(NamedTuple):
    """What the selectors make of one job, by group."""

    matching: Mapping[str, tuple[Selector, ...]]
    policies: Mapping[str, Parsed]


_NOTHING = _Selection({}, {})


class Defaults:
    origin = Origin(
        SOURCE, "came from a defaults block", "a defaults block", "save the file", "remove it there"
    )

    def __init__(self, reads_own_keys: bool = True, reads_blocks: bool = False) -> None:
        """`reads_blocks` is whether the policies in jobs' `scaling` blocks are Sherpa's to run."""
        self.selectors: tuple[Selector, ...] = ()
        self.unread_file: str | None = None  # that has never been read, and seems to hold a defaults block
        self.reads_own_keys = reads_own_keys
        self._reads_blocks = reads_blocks
        self._files: Mapping[str, PolicyFile | None] | None = None
        self._version = object()  # of the selectors

    def hold(self, files: Mapping[str, PolicyFile | None] | None, unread_file: str | None = None) -> bool:
        """Returns whether the selectors have changed.

        `files` is by name, with None for one that has never been read. It is None if no folder is read.
        """
        self._files = files
        self.unread_file = unread_file
        selectors = tuple(selector for file in (files or {}).values() if file for selector in file.selectors)
        if selectors == self.selectors:
            return False
        self.selectors = selectors
        self._version = object()
        return True

    def named(self) -> Iterable[TargetKey]:
        return ()

    def find(self, key: TargetKey, job: Job | None) -> Parsed | None:
        return self.of_job(job).get(key.group) if job else None

    def of_job(self, job: Job) -> Mapping[str, Parsed]:
        """By group."""
        return self._selection(job).policies

    def matching(self, job: Job, group: str) -> tuple[Selector, ...]:
        return self._selection(job).matching.get(group, ())

    def why_left_alone(self, job: Job, name: str) -> str:
        """Why the blocks that match a group don't have it scaled."""
        group = job.groups[name]
        if job.stopped:
            return "the job is stopped"
        if job.type != "service":
            return f"it is a {job.type} job"
        if has_opted_out(job, group):
            return "it opts out"
        if group.block:
            return "it has a policy in its scaling block"
        return "nothing sets enabled to true"

    def notes_without_a_policy(self, job: Job, name: str) -> tuple[str, ...]:
        """What `explain` says of the blocks, for a group that has no policy."""
        if not self.selectors:
            return ()
        if selectors := self.matching(job, name):
            return (f"it is matched by {selectors[0].title}, but {self.why_left_alone(job, name)}",)
        return ("no defaults block in the policy folder matches it",)

    def _selection(self, job: Job) -> _Selection:
        """It is worked out once for each version of the job and of the selectors."""
        if not self.selectors:
            return _NOTHING
        selection: _Selection | None = job.selected.get(self._version)
        if selection is None:
            selection = self._select(job)
            job.selected.clear()
            job.selected[self._version] = selection
        return selection

    def _select(self, job: Job) -> _Selection:
        matching = {}
        for name in job.groups:
            if selectors := tuple(one for one in self.selectors if one.keys and one.covers(job, name)):
                matching[name] = selectors
        if not matching:
            return _NOTHING
        if job.stopped or job.type not in ("service", "system"):
            return _Selection(matching, {})
        metas = [group.meta for group in job.groups.values() if group.meta]
        too_large = sizes.excess(metas, sizes.JOB) if metas and self.reads_own_keys else None
        policies = {}
        for name, selectors in matching.items():
            group = job.groups[name]
            if in_effect := self._in_effect(job, name, selectors):
                problem = too_large or _too_large_to_match(job, name, selectors)
                policies[name] = self._policy(group, in_effect, problem)
        return _Selection(matching, policies)

    def _own_keys(self, group: Group) -> Mapping[str, str]:
        return group.meta if self.reads_own_keys else {}

    def _in_effect(self, job: Job, name: str, selectors: tuple[Selector, ...]) -> tuple[Selector, ...]:
        """Of the selectors that match a group, what it takes."""
        group = job.groups[name]
        own = self._own_keys(group)
        is_a_service = job.type == "service"
        if "enabled" in map(bare_name, own):
            # One that opts out may keep keys that are valid only together with the selectors'.
            needs_them = not has_opted_out(job, group) or job.meta_policies[name].faults
            return selectors if is_a_service and needs_them else ()
        if has_opted_out(job, group):
            return ()
        has_a_policy = any("enabled" in selector.keys for selector in selectors)
        is_for_another_autoscaler = group.block is not None and not self._reads_blocks
        if has_a_policy and is_a_service and not is_for_another_autoscaler:
            return selectors
        return _for_resizing(selectors, own)

    def _policy(self, group: Group, selectors: tuple[Selector, ...], too_large: str | None) -> Parsed:
        if too_large:
            return _refused(too_large, selectors)
        native_max = group.native_bounds[1] if group.native_bounds else None
        own = tuple(self._own_keys(group).items())
        is_small = sum(len(typed) + len(raw) for typed, raw in own) <= _LARGEST_SHARED
        merge = _merged_once if is_small else _merged
        try:
            parsed = merge(selectors, own, native_max)
        except Exception as error:  # a fault of ours must stay with the group whose text found it
            return _refused(f"Sherpa failed to read it ({type(error).__name__}); report this", selectors)
        return _with_its_strays(parsed, group, selectors) if self.reads_own_keys else parsed

    def unless_cut_off(self, policy: Resolved, job: Job, marks: Sequence[BlockMark]) -> Resolved:
        """Returns the same policy, made invalid if it lacks a block that it had, and nobody meant that.

        A running server keeps a broken file's earlier blocks. One that starts has only the stored `marks`.
        """
        for mark in marks:
            if doubt := self._doubt(mark, job):
                fault = Fault(printable(mark.file), f"it had keys from {title_of(mark)}, but {doubt}")
                parsed = replace(policy.parsed.made_invalid([fault]), blocks=tuple(marks))
                return replace(policy, parsed=parsed, origin=self.origin, pitfalls=())
        return policy

    def _doubt(self, mark: BlockMark, job: Job) -> str | None:
        if self._files is None:
            return "no policy folder can be read now; give the server a --policy-dir, if only an empty one"
        if mark.file not in self._files:
            return None  # The file was deleted.
        file = self._files[mark.file]
        if not file:
            return "that file can't be read; mend it or delete it"
        if ends_before(mark, file) and not self._has_moved(mark, job):
            return f"that file now ends before the block, as if it were cut short; {to_mend_a_cut(mark)}"
        return None

    def _has_moved(self, mark: BlockMark, job: Job) -> bool:
        """Another file may use the same name for other jobs."""
        return any(one.mark.name == mark.name for name in job.groups for one in self.matching(job, name))


def has_opted_out(job: Job, group: Group) -> bool:
    """In a job's meta the key makes no policy, but whoever writes it there means to be left alone."""
    says_so_itself = "enabled" in map(bare_name, group.meta)
    return is_switched_off(group.meta) if says_so_itself else job.opts_out


def _too_large_to_match(job: Job, group: str, selectors: Sequence[Selector]) -> str | None:
    for selector in selectors:
        if not selector.surely_covers(job, group):
            return (
                f"Sherpa can't tell whether {selector.title} is for it, since it matches only values of up "
                f"to {LONGEST_VALUE} characters, in the first {MOST_CHARACTERS:,} of a meta; shorten the meta"
            )
    return None


def _refused(problem: str, selectors: Sequence[Selector]) -> Parsed:
    marks = tuple(selector.mark for selector in selectors)
    return replace(refused(problem), origin=origin_of(selectors, has_own_keys=True), blocks=marks)


def _for_resizing(selectors: Sequence[Selector], own: Mapping[str, str]) -> tuple[Selector, ...]:
    """What the selectors give a group whose count they leave alone."""
    if any(selector.is_off for selector in selectors):
        return ()
    narrowed = tuple(filter(None, map(_only_for_resizing, selectors)))
    resizes = "resize" in map(bare_name, own) or any("resize" in selector.keys for selector in narrowed)
    return narrowed if resizes else ()


@lru_cache(maxsize=1024)
def _only_for_resizing(selector: Selector) -> Selector | None:
    narrowed = selector.with_only(_FOR_RESIZING)
    return narrowed if narrowed.keys else None


def _merged(
    selectors: tuple[Selector, ...], own: tuple[tuple[str, str], ...], native_max: int | None
) -> Parsed:
    return replace(merged(selectors, dict(own), native_max), origin=origin_of(selectors, bool(own)))


# Groups with the same selectors and the same own keys share a policy, and so its memory.
_merged_once = lru_cache(maxsize=1024)(_merged)


def _with_its_strays(parsed: Parsed, group: Group, selectors: Sequence[Selector]) -> Parsed:
    """Adds what is amiss in the job itself, as a policy in its meta would have it."""
    parsed = with_bounds_outside_its_block(parsed, group)
    if not group.strays.warnings:
        return parsed
    return replace(
        parsed,
        strays=parsed.strays + group.strays.warnings,
        stray_pitfalls=parsed.stray_pitfalls + group.strays.pitfalls,
        origin=origin_of(selectors, has_own_keys=True),
    )
