"""Puts a pool's survey into words: its findings, and its sections of `explain`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf
from operator import itemgetter

from sherpa_py.kinds.pool.decide.explanation import (
    MOST_LINES_OF_QUEUE,
    PoolExplanation,
    QueuedGroup,
    ScopedFinding,
    ScopedText,
    StayingNode,
    name_all,
    name_some,
    unreadable_groups,
)
from sherpa_py.kinds.pool.decide.growth import GrowthPlan
from sherpa_py.kinds.pool.decide.observation import PoolObservation
from sherpa_py.kinds.pool.decide.plan_wording import cost_of, pool_lines, why_elsewhere, why_here
from sherpa_py.kinds.pool.decide.removal import DRAIN_RESPITE
from sherpa_py.kinds.pool.decide.stored import Stage, StoredPool
from sherpa_py.kinds.pool.decide.survey import PoolSurvey
from sherpa_py.kinds.pool.decide.template import NodeTemplate
from sherpa_py.model.decision import Finding
from sherpa_py.support.text import duration, moment, plural, quoted

_STAGES = {
    Stage.CLOSE: "Being made ineligible",
    Stage.DRAIN: "Being drained",
    Stage.GONE: "Removed, and not yet down in Nomad",
    Stage.UNDO: "Being put back",
}


def explain_pool(
    seen: PoolObservation,
    survey: PoolSurvey,
    stored: StoredPool,
    now: float,
    more_troubles: Iterable[ScopedFinding] = (),
    why_removable_stay: str = "",
) -> PoolExplanation:
    """`stored` is the state after the decision, which may have begun or called off removals."""
    for_anyone = [
        *_launch_findings(seen, survey),
        *_set_aside_findings(stored),
        *_matching_findings(seen, survey),
        *_node_down_findings(survey),
        *_reach_findings(seen, survey),
    ]
    troubles = (
        *_never_fits(survey.growth),
        *(ScopedFinding(finding.kind, ScopedText(finding.sentence)) for finding in for_anyone),
        *_drain_undone(stored, now),
        *more_troubles,
    )
    staying = {
        node_id: why for node_id, why in survey.candidates.staying.items() if node_id not in stored.leaving
    }
    return PoolExplanation(
        troubles=troubles,
        nodes=tuple(_node_lines(seen, survey, stored, why_removable_stay)),
        staying=tuple(StayingNode(seen.cluster.nodes[node_id].name, why) for node_id, why in staying.items()),
        queue=tuple(_queued_groups(seen, survey)),
        removal=tuple(_removal_lines(stored)),
        pools=tuple(pool_lines(survey.suppliers)),
        cost=cost_of(survey.suppliers[0]) if survey.suppliers else None,
    )


def findings(seen: PoolObservation, survey: PoolSurvey, now: float) -> Iterator[Finding]:
    """Returns the findings that need no decision, for a reader who may know of every job."""
    return explain_pool(seen, survey, survey.stored, now).findings(unreadable=())


def _never_fits(growth: GrowthPlan) -> Iterator[ScopedFinding]:
    if not growth.hopeless:
        return
    first, *rest = growth.hopeless
    name = first.work.name
    others = f" The same goes for {plural(len(rest), 'other group')}." if rest else ""
    sentence = ScopedText(f"No node is ordered for {name_some([name])}: {first.why}.{others}", name)
    yield ScopedFinding("never_fits", sentence, f"No node is ordered for {unreadable_groups(1)}.{others}")


def _launch_findings(seen: PoolObservation, survey: PoolSurvey) -> Iterator[Finding]:
    inventory = survey.inventory
    launch_error = seen.machines.launch_error
    lacks_instances = survey.stored.short_since is not None or survey.growth.new_nodes
    if launch_error and lacks_instances:
        yield Finding("launch_failed", f"The provider could not launch an instance: {launch_error}.")
    if inventory.overdue:
        yield Finding("not_joined", f"No node has joined in time for {name_some(inventory.overdue)}.")
    elif inventory.unlisted:
        yield Finding(
            "not_joined", f"The provider has not launched {plural(inventory.unlisted, 'instance')} in time."
        )


def _set_aside_findings(stored: StoredPool) -> Iterator[Finding]:
    if set_aside := stored.set_aside:
        what = f"The pool is set aside until {moment(set_aside.until)}, as {set_aside.why}"
        yield Finding("set_aside", f"{what}. It gets only the work that no other pool can take.")


def _matching_findings(seen: PoolObservation, survey: PoolSurvey) -> Iterator[Finding]:
    inventory = survey.inventory
    if inventory.unmatched:
        key = quoted(seen.id_key) if seen.id_key else "name"
        what = f"No single instance matches {name_some([node.name for node in inventory.unmatched])} by {key}"
        yield Finding(
            "unmatched", f"{what}; check node_id_key. Such nodes stay, and no instance is replaced."
        )
    elif inventory.astray:
        what = f"{name_some(inventory.astray)} joined Nomad outside the pool"
        yield Finding("unmatched", f"{what}; check the pool's selector.")
    elif inventory.doubted:
        lookalike = quoted(survey.stored.lookalikes[inventory.doubted[0]], 200)
        what = f"{name_some(inventory.doubted)} may have joined as another node, such as {lookalike}"
        yield Finding("unmatched", f"{what}; check node_id_key and the pool's selector. Such instances stay.")


def _node_down_findings(survey: PoolSurvey) -> Iterator[Finding]:
    inventory = survey.inventory
    if inventory.disconnected:
        what = f"Nomad has long had no word from {name_some([node.name for node in inventory.disconnected])}"
        yield Finding("node_down", f"{what}. A disconnected node is never ended.")
    if inventory.lost:
        fate = "whose instance stays until the pool is at its ceiling and needs the place"
        if survey.fit and survey.fit.longest_down < inf:
            fate = f"whose instance is ended after {duration(survey.fit.longest_down)}, once it is replaced"
        if set(inventory.lost) <= set(survey.stored.kept):
            fate = "which stays, as it is ineligible or has keep_node"
        yield Finding("node_down", f"Nomad has lost the node of {name_some(inventory.lost)}, {fate}.")


def _reach_findings(seen: PoolObservation, survey: PoolSurvey) -> Iterator[Finding]:
    """Yields what puts nodes out of this pool's reach: another pool's selector, or a token's rights."""
    shared = [node for node in survey.inventory.nodes if node.id in seen.others]
    if shared:
        pools = name_some(sorted({seen.others[node.id] for node in shared}))
        nodes = name_some([node.name for node in shared])
        yield Finding("overlap", f"The pool {pools} selects {nodes} too, so neither removes it.")
    if seen.cluster.hidden:
        yield Finding("hidden_work", f"No node is removed: {seen.cluster.hidden}.")


def _drain_undone(stored: StoredPool, now: float) -> Iterator[ScopedFinding]:
    if now < stored.undone_at + DRAIN_RESPITE:
        when = f"A drain was called off at {moment(stored.undone_at)}"
        sentence = ScopedText(f"{when}: {stored.undone}.", stored.undone_work)
        yield ScopedFinding("drain_undone", sentence, f"{when}, for {unreadable_groups(1)}.")


def _queued_groups(seen: PoolObservation, survey: PoolSurvey) -> Iterator[QueuedGroup]:
    """Only the groups that `explain` has lines for get the plan's reasons, which are slow to work out."""
    growth = survey.growth
    for work, why in growth.hopeless:
        text = f"{name_some([work.name])} gets no node for {plural(work.queued, 'allocation')}: {why}."
        yield QueuedGroup(work.queued, ScopedText(text, work.name))
    for number, work in enumerate(growth.waiting):
        text = f"{name_some([work.name])} waits for room for {plural(work.queued, 'allocation')}."
        if survey.plan.queue and number < MOST_LINES_OF_QUEUE:
            text += why_here(work, survey.plan, survey.suppliers)
        yield QueuedGroup(work.queued, ScopedText(text, work.name))
    elsewhere = ((work, why_elsewhere(work, survey.plan, survey.suppliers)) for work in survey.plan.queue)
    for work, where in islice(filter(itemgetter(1), elsewhere), MOST_LINES_OF_QUEUE):
        text = f"{name_some([work.name])} goes to another pool: {where}"
        yield QueuedGroup(work.queued - survey.plan.pools_of(work)[seen.name], ScopedText(text, work.name))


def _removal_lines(stored: StoredPool) -> Iterator[str]:
    for stage, text in _STAGES.items():
        names = [removal.name for removal in stored.removals_at(stage).values()]
        if names:
            yield f"{text}: {name_all(names)}."


def _node_lines(
    seen: PoolObservation, survey: PoolSurvey, stored: StoredPool, why_removable_stay: str
) -> Iterator[str]:
    nodes = plural(len(survey.inventory.nodes), "node")
    booting = survey.inventory.booting
    instances = plural(seen.count, "instance")
    yield f"The provider is set to {instances}. The pool has {nodes}, and {booting} on the way."
    if survey.fit:
        yield _new_node_line(survey.new_node.expected)
    removable = [node for node in survey.candidates.removable if node.id not in stored.leaving]
    if removable:
        since = min(survey.watch.unneeded_since[node.id] for node in removable) if survey.fit else None
        first = f", the first since {moment(since)}" if since else ""
        but = f", but {why_removable_stay}" if why_removable_stay else ""
        yield f"{name_all([node.name for node in removable])} could go{first}{but}."


def _new_node_line(template: NodeTemplate) -> str:
    size = template.size
    free = template.free
    if not template.is_sized:
        return "The size of a new node is not known yet; node_cpu and node_memory would give it."
    line = f"A new node has {size.cpu} MHz and {size.memory} MiB; "
    line += f"system jobs leave {free.cpu} MHz and {free.memory} MiB of that."
    if devices := template.describe_devices():
        line += f" Its devices are {quoted(devices, 300)}."
    if template.max_allocations:
        line += f" It takes {plural(template.max_allocations, 'allocation')} at most."
    return line
