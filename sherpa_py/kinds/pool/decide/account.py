"""What a decision has to say of a pool, kept so that each reader can be told only what they may know.

A pool's nodes run the jobs of every namespace. So any text that tells of a job is a `Cause` that names its
group, and for a reader who may not read that namespace, such groups are counted instead. A decision's own
sentence, and so its events, never tell of a job.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from sherpa_py.model.decision import Finding
from sherpa_py.support.text import plural, quoted

NAMED = 3
LINES = 20


class Cause(NamedTuple):
    text: str
    work: str = ""  # the group that the text tells of, as namespace/job:group

    @property
    def namespace(self) -> str:
        return self.work.partition("/")[0]


class Trouble(NamedTuple):
    kind: str
    cause: Cause
    unnamed: str = ""  # the sentence for a reader who may not know of the cause's group


class Account(Struct, frozen=True):
    troubles: Sequence[Trouble] = ()
    nodes: Sequence[str] = ()
    staying: Sequence[tuple[str, Cause]] = ()  # each with the node's name
    queue: Sequence[tuple[int, Cause]] = ()  # each with the number of allocations
    removal: Sequence[str] = ()

    def namespaces(self) -> set[str]:
        """Those of the groups that it tells of."""
        causes = [trouble.cause for trouble in self.troubles]
        causes += (cause for _, cause in (*self.staying, *self.queue))
        return {cause.namespace for cause in causes if cause.work}

    def findings(self, unreadable: Collection[str]) -> Iterator[Finding]:
        for kind, cause, unnamed in self.troubles:
            yield Finding(kind, unnamed if cause.namespace in unreadable else cause.text)

    def sections(self, unreadable: Collection[str]) -> dict[str, list[str]]:
        return {
            "Nodes": [*self.nodes, *self._staying(unreadable)],
            "Queued work": self._queue(unreadable),
            "Removal": list(self.removal),
        }

    def _staying(self, unreadable: Collection[str]) -> list[str]:
        by_cause = defaultdict(list)
        hidden = {}
        for node, cause in self.staying:
            if cause.namespace in unreadable:
                hidden[node] = cause.work
            else:
                by_cause[cause.text].append(node)
        lines = [f"{listed(nodes)} must stay: {why}." for why, nodes in list(by_cause.items())[:LINES]]
        if hidden:
            lines.append(f"{listed(list(hidden))} must stay, for {unnamed(len({*hidden.values()}))}.")
        return lines

    def _queue(self, unreadable: Collection[str]) -> list[str]:
        lines = [cause.text for _, cause in self.queue if cause.namespace not in unreadable][: 2 * LINES]
        hidden = [queued for queued, cause in self.queue if cause.namespace in unreadable]
        if hidden:
            lines.append(f"{plural(sum(hidden), 'allocation')} queued in {unnamed(len(hidden))}.")
        return lines


def unnamed(groups: int) -> str:
    return f"{plural(groups, 'group')} that your token may not read"


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name, 200) for name in names[:NAMED])
    return f"{shown} and {len(names) - NAMED} more" if len(names) > NAMED else shown
