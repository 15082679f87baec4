"""A server's connections to Nomad and Consul, which can be cut, or stopped at a step of an action."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import StrEnum
from urllib.parse import unquote

from devcluster.proxy import Proxy, Reply, Request
from sherpa_py.store.schema import Layout


class Step(StrEnum):
    """At a step that ends in "sent" the request is held on its way; at the others, its reply is."""

    JOB_READ = "job-read"
    INTENT_SENT = "intent-sent"
    INTENT_STORED = "intent-stored"
    CALL_SENT = "call-sent"
    CALL_LANDED = "call-landed"
    OUTCOME_SENT = "outcome-sent"
    OUTCOME_STORED = "outcome-stored"


Moment = tuple[Step, str]  # a step, and the job that it is about
_WRITES = {
    "intents": (Step.INTENT_SENT, Step.INTENT_STORED),
    "events": (Step.OUTCOME_SENT, Step.OUTCOME_STORED),
}


def _in_variable(keys: Iterable[str]) -> list[tuple[tuple[Step, Step], str]]:
    """An outcome is two writes there: the event, then the record. The event's ID picks the one to hold."""
    names = dict(filter(None, map(Layout("").parse, keys)))
    if "intents" in names:
        return [(_WRITES["intents"], names["intents"][1])]
    if "events" in names and names["events"][3] < "8":
        return [(_WRITES["events"], names["events"][1])]
    return [(_WRITES["events"], names["latest-events"][1])] if "latest-events" in names else []


def moments(request: Request, consul_path: str) -> tuple[set[Moment], set[Moment]]:
    """What a request stands for before it is passed on, and after."""
    if request.path == "/v1/txn":
        sets = [op["KV"]["Key"] for op in json.loads(request.body) if op["KV"]["Verb"] == "set"]
        places = filter(None, (Layout("").parse(key.removeprefix(consul_path)) for key in sets))
        writes = [(_WRITES[table], name[1]) for table, name in places if table in _WRITES]
        return {(steps[0], job) for steps, job in writes}, {(steps[1], job) for steps, job in writes}
    if request.method == "PUT" and request.path.startswith("/v1/var/"):
        writes = _in_variable(json.loads(request.body)["Items"])
        return {(steps[0], job) for steps, job in writes}, {(steps[1], job) for steps, job in writes}
    job, _, route = request.path.removeprefix("/v1/job/").partition("/")
    if request.method == "POST" and route in ("scale", "dispatch"):
        return {(Step.CALL_SENT, unquote(job))}, {(Step.CALL_LANDED, unquote(job))}
    # The deployment is the last thing that is read before an action.
    return set(), {(Step.JOB_READ, unquote(job))} if route == "deployment" else set()


class Trap:
    """Holds the first message that reaches its moment, until it is let go or dropped."""

    def __init__(self, step: Step, job: str) -> None:
        self.moment = (step, job)
        self.wire: Wire | None = None  # where it sprang
        self.answered = threading.Event()  # the agent has dealt with the request
        self.reply: Reply | None = None
        self._claim = threading.Lock()
        self._decided = threading.Event()
        self._passes = True

    def springs(self, wire: "Wire", reached: set[Moment]) -> bool:
        if self.moment not in reached or not self._claim.acquire(blocking=False):
            return False
        self.wire = wire
        return True

    def passes(self) -> bool:
        self._decided.wait()
        return self._passes

    def let_go(self) -> None:
        self._decided.set()

    def drop(self) -> None:
        self._passes = False
        self._decided.set()


class Wire(Proxy):
    def __init__(
        self, upstream: str, consul_path: str, trap: Callable[[], Trap | None], job_writes: threading.Lock
    ) -> None:
        super().__init__(upstream)
        self.answer = self.carry
        self._consul_path = consul_path
        self._trap = trap
        self._job_writes = job_writes
        self._whole = threading.Event()
        self._whole.set()
        self._silent = False

    def cut(self, silent: bool = False) -> None:
        """Connections are closed, or if `silent`, left hanging."""
        self._silent = silent
        self._whole.clear()

    def mend(self) -> None:
        self._whole.set()

    def sent(self, step: Step) -> list[Request]:
        """The requests so far that stand for this step."""
        seen = list(self.requests)
        return [r for r in seen if any(step is s for s, _ in moments(r, self._consul_path)[0])]

    def carry(self, request: Request) -> Reply | None:
        if self._severed():
            return None
        before, after = moments(request, self._consul_path)
        trap = self._trap()
        held = trap if trap and trap.springs(self, before) else None
        if held and not held.passes():
            return None
        if any(step is Step.CALL_SENT for step, _ in before):
            with self._job_writes:
                reply = self.forward(request)
        else:
            reply = self.forward(request)
        if held:
            held.reply = reply
            held.answered.set()
        elif trap and reply and reply.status == 200 and trap.springs(self, after) and not trap.passes():
            return None
        if not reply or self._severed():
            return None
        return reply if isinstance(reply.body, bytes) else replace(reply, body=self._until_cut(reply.body))

    def _severed(self) -> bool:
        if self._whole.is_set():
            return False
        if self._silent:
            self._whole.wait()
        return True

    def _until_cut(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._severed():
                return
            yield chunk
