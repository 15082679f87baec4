"""Puts a pool's replacements into words: those under way, those that wait, and those that can't be made."""

from collections.abc import Iterator

from sherpa_py.kinds.pool.decide.assessment import Assessment
from sherpa_py.kinds.pool.decide.explanation import ScopedFinding, ScopedText, name_all, name_some
from sherpa_py.kinds.pool.decide.replaceable import OldNodes, Saving
from sherpa_py.kinds.pool.decide.replacement import is_pausing, why_none_begins
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.support.text import figure, moment, quoted

_AT_CEILING = "the pool is at its ceiling, so no new node can be ordered first"


def replacement_findings(
    assessment: Assessment, stored: StoredPool, old: OldNodes
) -> Iterator[ScopedFinding]:
    failed = stored.failed_replacement
    if failed and is_pausing(failed, assessment.now):
        text = f"A replacement failed, as {failed.why}. The next try is at {moment(failed.retry_at)}."
        yield ScopedFinding("replacement_failed", ScopedText(text))
    nodes = assessment.seen.cluster.nodes
    if old.kept:
        node_id, why = next(iter(old.kept.items()))
        what = f"{name_some([nodes[node_id].name for node_id in old.kept])} can't be replaced at max_node_age"
        text = f"{what}. {quoted(nodes[node_id].name)} must stay: {why.text}."
        yield ScopedFinding("too_old", ScopedText(text, why.work), f"{what}.")
    elif old.replaceable and not stored.replacement and _is_at_ceiling(assessment):
        names = name_some([node.name for node in old.replaceable])
        yield ScopedFinding(
            "too_old", ScopedText(f"{names} can't be replaced at max_node_age: {_AT_CEILING}.")
        )


def replacement_lines(
    assessment: Assessment, stored: StoredPool, old: OldNodes, saving: Saving | None
) -> Iterator[str]:
    nodes = assessment.seen.cluster.nodes

    def names_of(node_ids: tuple[str, ...]) -> str:
        return name_all([nodes[node_id].name for node_id in node_ids if node_id in nodes])

    if replacement := stored.replacement:
        cause = "for age" if replacement.for_age else "to save money"
        what = f"Replacing {names_of(replacement.nodes)} {cause}"
        if replacement.onto:
            yield f"{what}: the work moves to {names_of(replacement.onto)}."
        else:
            yield f"{what}: the pool {quoted(replacement.supplier)} must first add a node."
        return
    if old.replaceable:
        why = _AT_CEILING if _is_at_ceiling(assessment) else why_none_begins(assessment)
        yield f"Over max_node_age: {name_all([node.name for node in old.replaceable])}{_but(why)}."
    if saving:
        what = f"The work of {name_all([node.name for node in saving.nodes])} would fit on one node"
        gain = (
            f"of the pool {quoted(saving.supplier.name)}, and save {figure(saving.amount, digits=4)} an hour"
        )
        why = why_none_begins(assessment) or "that must stay so for unneeded_for, while neither pool changes"
        yield f"{what} {gain}{_but(why)}."


def _is_at_ceiling(assessment: Assessment) -> bool:
    return assessment.count >= assessment.bounds.ceiling and not assessment.survey.stored.removals_under_way()


def _but(why: str) -> str:
    return f", but {why}" if why else ""
