"""What a decision has to say of a pool, kept so that each reader can be told only what they may know.

A pool's nodes run the jobs of every namespace. So any text that may tell of a job is a `ScopedText` that
names its group, and for a reader who may not read that namespace, such groups are counted instead. A
decision's own sentence, and so its events, never tell of a job.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.model.decision import Finding
from sherpa_py.support.text import plural, quoted

MOST_NAMES = 3  # in one sentence
MOST_LINES_OF_QUEUE = 40


class ScopedText(NamedTuple):
    """A text that only a reader of its group's namespace may see. With no group, anyone may."""

    text: str
    work: str = ""  # the group that the text tells of, as namespace/job:group

    @property
    def namespace(self) -> str:
        return self.work.partition("/")[0]

    @property
    def job(self) -> str:
        return self.work.partition("/")[2].rpartition(":")[0]


class ScopedFinding(NamedTuple):
    kind: str
    sentence: ScopedText
    unnamed: str = ""  # the sentence for a reader who may not know of the group


class StayingNode(NamedTuple):
    name: str
    why: ScopedText


class QueuedGroup(NamedTuple):
    allocations: int
    sentence: ScopedText


class PoolExplanation(Struct, frozen=True):
    """A pool's findings and its sections of `explain`, before it is known who reads them."""

    troubles: tuple[ScopedFinding, ...] = ()
    nodes: tuple[str, ...] = ()
    staying: tuple[StayingNode, ...] = ()
    queue: tuple[QueuedGroup, ...] = ()
    removal: tuple[str, ...] = ()
    replacement: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    cost: float | None = None  # an hour

    def namespaces(self) -> set[str]:
        """Returns the namespaces of the groups that it tells of."""
        texts = [trouble.sentence for trouble in self.troubles]
        texts += [node.why for node in self.staying]
        texts += [group.sentence for group in self.queue]
        return {text.namespace for text in texts if text.work}

    def findings(self, unreadable: Collection[str]) -> Iterator[Finding]:
        for trouble in self.troubles:
            if trouble.sentence.namespace in unreadable:
                yield Finding(trouble.kind, trouble.unnamed)
            else:
                yield Finding(trouble.kind, trouble.sentence.text)

    def sections(self, unreadable: Collection[str]) -> dict[str, list[str]]:
        return {
            "Nodes": [*self.nodes, *self._staying_lines(unreadable)],
            "Queued work": self._queue_lines(unreadable),
            "Removal": list(self.removal),
            "Replacement": list(self.replacement),
            "Pools": list(self.pools),
        }

    def _staying_lines(self, unreadable: Collection[str]) -> list[str]:
        nodes_by_cause = defaultdict(list)
        hidden_work_by_node = {}
        for node in self.staying:
            if node.why.namespace in unreadable:
                hidden_work_by_node[node.name] = node.why.work
            else:
                nodes_by_cause[node.why.text].append(node.name)
        lines = [f"{name_all(nodes)} must stay: {why}." for why, nodes in nodes_by_cause.items()]
        if hidden_work_by_node:
            groups = unreadable_groups(len(set(hidden_work_by_node.values())))
            lines.append(f"{name_all(list(hidden_work_by_node))} must stay, for {groups}.")
        return lines

    def _queue_lines(self, unreadable: Collection[str]) -> list[str]:
        shown = [group for group in self.queue if group.sentence.namespace not in unreadable]
        hidden = [group for group in self.queue if group.sentence.namespace in unreadable]
        lines = [group.sentence.text for group in shown[:MOST_LINES_OF_QUEUE]]
        if hidden:
            allocations = plural(sum(group.allocations for group in hidden), "allocation")
            lines.append(f"{allocations} queued in {unreadable_groups(len(hidden))}.")
        return lines


def unreadable_groups(number: int) -> str:
    return f"{plural(number, 'group')} that your token may not read"


def name_all(names: Sequence[str]) -> str:
    return ", ".join([quoted(name, 200) for name in names])


def name_some(names: Sequence[str]) -> str:
    """Quotes the first few names, and counts the rest."""
    shown = name_all(names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        return f"{shown} and {len(names) - MOST_NAMES} more"
    return shown
