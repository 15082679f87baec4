"""An operator's request to give a job's tasks their advised sizes.

It takes two calls. The first shows what would change. The second names the job's modify index and the changes
that the first gave, and goes through the same actuator as an automatic resize. The job's own loop then
watches the result.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from sherpa_py.control import audit
from sherpa_py.control.audit import Actor
from sherpa_py.control.commands import RefusedError, known_groups
from sherpa_py.core.actuator import CallFailedError
from sherpa_py.core.target import BlockedError
from sherpa_py.core.term import Term
from sherpa_py.kinds.size.decide.decision import MOST_TASKS
from sherpa_py.kinds.size.decide.documents import Figures, ResizePlan, TaskChange
from sherpa_py.kinds.size.decide.logic import step_for
from sherpa_py.kinds.size.decide.rows import figures_of
from sherpa_py.kinds.size.decide.spec import sizes_key
from sherpa_py.kinds.size.decide.stored import ResizeOrder
from sherpa_py.kinds.size.decide.wishes import advice_for, advised_size, has_seen_its_release
from sherpa_py.kinds.size.decide.wording import resizes_in_words, task_name
from sherpa_py.kinds.size.live.policies import SIZES_OFF
from sherpa_py.kinds.size.live.recommender import is_sized
from sherpa_py.kinds.size.live.sizes import Sizes
from sherpa_py.model.commands import sherpa_command, unpause_command
from sherpa_py.model.decision import Step
from sherpa_py.model.keys import JobKey
from sherpa_py.model.reasons import Reason
from sherpa_py.model.sizes import Resize, Size
from sherpa_py.nomad.model import NomadError
from sherpa_py.policy.jobs import Job
from sherpa_py.reporting.events.accounts import account_of_request
from sherpa_py.store.backend import StoreError
from sherpa_py.store.schema import Event

DRIFT = 0.1  # how far the advice may have moved from the plan that the operator saw
_CHANGED = "the job has changed since the plan was made, and nothing was applied; make a new plan"
_DEPLOYING = "the job is being deployed, and a resize would cancel that; try again once it has ended"


def sizes_of(term: Term) -> Sizes:
    """Raises RefusedError if the server keeps no sizes."""
    sizes = next(kind for kind in term.kinds if isinstance(kind, Sizes))
    if not sizes.services.settings.sizes:
        raise RefusedError(409, f"there is no advice on sizes, as {SIZES_OFF}")
    return sizes


def sized_job(term: Term, key: JobKey) -> Job:
    """Raises RefusedError for a job that gets no advice."""
    if not key.group("").is_in_nomad:
        raise RefusedError(409, f"it is a {term.kind(key.group('')).logic.title}, and only jobs have sizes")
    known_groups(term, key, None, takes_a_group=False)
    job = sizes_of(term).services.cache.job(key)
    if not job:
        raise RefusedError(404, "Nomad has no such job")
    if job.stopped:
        raise RefusedError(409, "the job is stopped")
    if not is_sized(job):
        raise RefusedError(
            409, f"it is a {job.type} job, and only service and system jobs get advice on sizes"
        )
    return job


async def plan(term: Term, key: JobKey, provisional: bool) -> ResizePlan:
    """Raises RefusedError."""
    sizes = sizes_of(term)
    cache = sizes.services.cache
    sized_job(term, key)
    try:
        await cache.refresh(key)
        job = sized_job(term, key)
        resizes = _advised(sizes, job, provisional)
        if not resizes:
            return ResizePlan(JobModifyIndex=job.modify_index, Changes=[])
        _check_may_go(term, job, resizes)
        rollout = await cache.rollout(cache.jobs[key], term.now())
        failed_release = rollout is not None and rollout.has_failed
        planned = await cache.nomad.resizing.plan(key, job.modify_index, resizes)
    except NomadError as error:
        raise RefusedError(
            409 if error.conflict else 503, _CHANGED if error.conflict else str(error)
        ) from None
    return ResizePlan(
        JobModifyIndex=job.modify_index,
        Changes=[
            TaskChange(each.group, each.task, figures_of(each.before), figures_of(each.after))
            for each in resizes
        ],
        Plan=planned.lines,
        Warnings=[*_doubts(sizes, job, resizes, failed_release), *planned.warnings],
    )


def _advised(sizes: Sizes, job: Job, provisional: bool) -> tuple[Resize, ...]:
    if not sizes.adviser.knows_use:
        raise RefusedError(503, "the stored history is still being read; try again in a moment")
    state = sizes.adviser.stored_state(job)
    resizes = []
    for facts in sizes.adviser.facts(job):
        advice = advice_for(facts, state.setbacks(facts.group, facts.task))
        size = advised_size(facts.size, advice, provisional)
        if size != facts.size:
            resizes.append(Resize(facts.group, facts.task, facts.size, size))
    return tuple(resizes[:MOST_TASKS])


def _check_may_go(term: Term, job: Job, resizes: Sequence[Resize]) -> None:
    cache = sizes_of(term).services.cache
    view = cache.jobs[job.key]
    if view.deploying(cache.deployment(view)):
        raise RefusedError(409, _DEPLOYING)
    keys = [sizes_key(job.key), *(job.key.group(resize.group) for resize in resizes)]
    scopes = dict.fromkeys(pause.scope for key in keys for pause in term.gate.pauses(key))
    if scopes:
        commands = " and ".join(map(unpause_command, scopes))
        raise RefusedError(409, f"the job is paused; to end that, run {commands}")


def _doubts(sizes: Sizes, job: Job, resizes: Sequence[Resize], failed_release: bool) -> list[str]:
    """What an automatic resize would have waited for."""
    doubts = []
    if failed_release:
        doubts.append("A release of the job has failed half way, and this rolls it out again.")
    if any(job.groups[resize.group].promoted_by_hand for resize in resizes):
        doubts.append("Its canaries must be promoted by hand, and it can't be scaled until then.")
    if not job.uses_deployments:
        doubts.append(
            "The job makes no deployments, so Nomad does not wait for new allocations to be healthy."
        )
    lowered = {(each.group, each.task) for each in resizes if each.after.memory < each.before.memory}
    young = [
        task_name(facts.group, facts.task)
        for facts in sizes.adviser.facts(job)
        if (facts.group, facts.task) in lowered and not has_seen_its_release(facts, sizes.services.now())
    ]
    if young:
        doubts.append(f"{young[0]} has not been sampled for a day as it is. A release may need more.")
    return doubts


@dataclass
class ApplyRequest:
    term: Term
    key: JobKey
    modify_index: int
    changes: Sequence[TaskChange] | None  # as the plan gave them; None takes the advice as it is now
    provisional: bool
    actor: Actor
    _resizes: tuple[Resize, ...] = ()

    async def apply(self) -> Event:
        """Raises RefusedError."""
        sized_job(self.term, self.key)
        target = sizes_of(self.term).target(sizes_key(self.key))
        try:
            event = await self.term.actuator.act(target, self._step)
        except BlockedError as error:
            if isinstance(error, CallFailedError):
                await self._note(f"which ended as {error.reason}")
            raise _refused(error, self.key) from None
        finally:
            target.close()
            self.term.reconsider(self.key)
        if not event:
            raise RefusedError(404, "Nomad has no such job")
        await self._note(f"event {event.ID}")
        return event

    async def _step(self) -> Step:
        """Runs in the actuator, with the job locked and freshly read."""
        job = sized_job(self.term, self.key)
        if job.modify_index != self.modify_index:
            raise RefusedError(409, _CHANGED)
        resizes = _advised(sizes_of(self.term), job, self.provisional)
        if self.changes is not None:
            resizes = _as_planned(resizes, self.changes)
        if not resizes:
            raise RefusedError(409, "no change of size is advised")
        _check_may_go(self.term, job, resizes)
        self._resizes = resizes
        meta = (
            {"reason": self.actor.hide(self.actor.reason)[: audit.LONGEST_TEXT]} if self.actor.reason else {}
        )
        step = step_for(ResizeOrder(resizes, job.version + 1, job.create_index), meta, requested=True)
        return replace(
            step, account=account_of_request(self.actor.hide(self.actor.who), meta.get("reason", ""))
        )

    async def _note(self, outcome: str) -> None:
        detail = f"{resizes_in_words(self._resizes)}, {outcome}"
        entry = self.actor.entry(self.term.now(), "resize", sizes_key(self.key), detail)
        audit.write_to_log([entry])
        with contextlib.suppress(StoreError):  # The call has been made, and the log has it.
            await self.term.store.write(*audit.edits(self.term.store, [entry]))


def _as_planned(advised: Sequence[Resize], changes: Sequence[TaskChange]) -> tuple[Resize, ...]:
    """The figures that the operator saw. They must still be close to the advice, so no others can be set."""
    by_task = {(resize.group, resize.task): resize for resize in advised}
    planned = []
    for change in changes:
        resize = by_task.pop((change.Group, change.Task), None)
        size = _size_of(change.To, resize.before) if resize else None
        if not resize or not size or not _is_close(size, resize.after):
            name = task_name(change.Group, change.Task)
            raise RefusedError(
                409, f"that is not the advice for {name} now, and nothing was applied; make a new plan"
            )
        planned.append(Resize(resize.group, resize.task, resize.before, size))
    return tuple(planned)


def _size_of(figures: Figures, before: Size) -> Size:
    return Size(
        figures.CPU or before.cpu, figures.MemoryMB or before.memory, figures.MemoryMaxMB or 0, before.cores
    )


def _is_close(planned: Size, advised: Size) -> bool:
    pairs = (
        (planned.cpu, advised.cpu),
        (planned.memory, advised.memory),
        (planned.memory_max, advised.memory_max),
    )
    return all(abs(one - other) <= DRIFT * abs(other) for one, other in pairs)


def _refused(error: BlockedError, job: JobKey) -> RefusedError:
    explain = sherpa_command("explain", job.group(""))
    refusals = {
        Reason.DEPLOYING: (409, _CHANGED),
        Reason.PAUSED: (409, f"the job has just been paused; {explain} shows the pause"),
        Reason.DRY_RUN: (409, "this is a dry run, so nothing was applied"),
        Reason.UNSETTLED: (
            503,
            f"a call's outcome is not known yet, and {explain} will tell {error.detail}".strip(),
        ),
        Reason.STORE_FAILED: (503, f"the intent can't be stored: {error.detail}"),
    }
    status, text = refusals.get(error.reason, (503, error.detail))
    return RefusedError(status, text)
