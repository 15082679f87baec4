"""The calls that dispatch a parameterized job, and that list its children.

Sherpa numbers the children that it dispatches from a job. The number is the call's idempotency token, so
Nomad makes each number's child once, whoever asks and however often. The number is in the child's ID too, so
any server can read off the list which number comes next. A call that a lost leader still has in flight thus
has the same token as its successor's first.
"""

import re
from collections.abc import Callable, Collection, Coroutine
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from sherpa_py.model.children import Child, ChildState
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.resizing import Call

# Nomad checks the token, and then finds no such job.
PROBE_PATH = "job/sherpa-acl-check/dispatch"
PROBE_PASSED = "parameterized job not found"

BATCH_LENGTH = 8
_OURS = re.compile(rf"sherpa-(?P<number>[0-9]{{1,15}})-(?P<batch>[0-9a-f]{{{BATCH_LENGTH}}})-")
# What Nomad answers, with a 500, before it has written anything.
_BEFORE_THE_WRITE = re.compile(
    r"parameterized job|is stopped|required meta keys|No cluster leader|No path to region"
)

# Reads every page of a list, given its name, shape, the conversion of an item, and the query.
Pages = Callable[[str, type[list[Any]], Callable[[Any], Any], dict[str, str]], Coroutine[Any, Any, list[Any]]]


class Dispatched(NamedTuple):
    eval_id: str
    is_new: bool  # otherwise an earlier call has made the child of that number


class _Counts(Struct, gc=False):
    Queued: int = 0
    Complete: int = 0


class _ChildSummary(Struct, gc=False):
    Summary: dict[str, _Counts] | None = None


class _ChildStub(Struct):
    ID: str
    ParentID: str
    Status: str
    CreateIndex: int
    ModifyIndex: int
    Stop: bool = False
    SubmitTime: int = 0
    JobSummary: _ChildSummary | None = None

    def ours(self, places: int) -> Child:
        named = _OURS.match(self.ID.removeprefix(_prefix(self.ParentID)))
        number = int(named["number"]) if named else 0
        batch = named["batch"] if named else ""
        submitted_at = self.SubmitTime / 1e9
        state = self._state(places)
        return Child(self.ID, state, submitted_at, self.CreateIndex, self.ModifyIndex, number, batch)

    def _state(self, places: int) -> ChildState:
        summary = self.JobSummary or _ChildSummary()
        groups = (summary.Summary or {}).values()
        if self.Status != "dead":
            if any(group.Queued for group in groups):
                return ChildState.UNPLACED
            return ChildState.RUNNING if self.Status == "running" else ChildState.PENDING
        if self.Stop:
            return ChildState.STOPPED
        # Failures don't tell, since a place may have been rescheduled with success.
        completed = sum(group.Complete for group in groups)
        return ChildState.SUCCEEDED if completed >= places else ChildState.FAILED


class _DispatchReply(Struct):
    DispatchedJobID: str
    EvalID: str = ""


class DispatchCalls:
    """Its methods raise NomadError."""

    def __init__(self, call: Call, pages: Pages) -> None:
        self._call = call
        self._pages = pages

    async def children(
        self, job: JobKey, ended: Collection[int] | None = None, places: int = 1
    ) -> list[Child]:
        """All that Nomad still has. With `ended`, only the active ones and those that have these numbers.

        Nomad keeps a child for hours after it has ended, so a busy job has thousands. One has succeeded
        if it has completed `places` allocations.
        """
        query = {"namespace": job.namespace, "prefix": _prefix(job.job), "per_page": "500"}
        if ended is not None:
            query["filter"] = 'Status != "dead"'
        if ended:
            numbers = "|".join(map(str, sorted(ended)))
            query["filter"] += f' or ID matches "/dispatch-sherpa-({numbers})-"'
        stubs: list[_ChildStub] = await self._pages("jobs", list[_ChildStub], lambda stub: stub, query)
        return [stub.ours(places) for stub in stubs if stub.ParentID == job.job]

    async def dispatch(self, job: JobKey, number: int, batch: str, guard: Callable[[], None]) -> Dispatched:
        """Makes the child of this number, unless there is one. `guard` runs last thing before the call."""
        path = f"job/{quote(job.job, safe='')}/dispatch"
        query = {"namespace": job.namespace, "idempotency_token": f"sherpa-{number}"}
        name = f"sherpa-{number}-{batch}"
        try:
            reply, _ = await self._call(
                "dispatch", path, _DispatchReply, query, {"IdPrefixTemplate": name}, guard
            )
        except NomadError as error:
            raise _as_a_refusal(error) from None
        return Dispatched(reply.EvalID, is_new=reply.DispatchedJobID.startswith(_prefix(job.job) + name))

    async def may_dispatch(self, namespace: str) -> bool:
        """Whether the token may list children there, and dispatch."""
        try:
            await self.children(JobKey(namespace, "sherpa-acl-check"))
            await self._call("dispatch_probe", PROBE_PATH, dict, {"namespace": namespace}, {})
        except NomadError as error:
            if error.status == 403:
                return False
            if PROBE_PASSED not in str(error):
                raise
        return True


def _prefix(parent: str) -> str:
    return f"{parent}/dispatch-"


def _as_a_refusal(error: NomadError) -> NomadError:
    """Gives a status of 400 to an error that is known to have changed nothing, and words a lacking right."""
    if error.status == 403 and "Permission denied" in str(error):
        return NomadError("Nomad answered 403: Permission denied; NOMAD_TOKEN needs dispatch-job", 403)
    if error.status and _BEFORE_THE_WRITE.search(str(error)):
        return NomadError(str(error), 400)
    return error
