"""The one gate that every scale call and drain call passes."""

from sherpa_py.decide.reasons import Reason
from sherpa_py.engine.facts import Facts
from sherpa_py.policy.model import GroupKey
from sherpa_py.store.backend import Backend, NotLeaderError


class BlockedError(Exception):
    """A write did not happen, or its outcome is not known."""

    def __init__(self, reason: Reason, detail: str = "", sent: bool = False) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.sent = sent  # Nomad was asked


class Gate:
    def __init__(self, backend: Backend, facts: Facts) -> None:
        self.closed = False  # the server is stopping, or this term is over
        self._backend = backend
        self._facts = facts

    def check_lease(self) -> None:
        """Runs in the thread that makes the call, as the last thing before it."""
        if not self._backend.leads():
            raise NotLeaderError

    def check_open(self) -> None:
        if self.closed:
            raise NotLeaderError
        self.check_lease()

    def check(self, key: GroupKey, undoing: bool = False) -> None:
        """Calling off a drain is `undoing`: a group's pause or dry run asks for that, and can't forbid it."""
        self.check_open()
        if not undoing and self._facts.pause(key):
            raise BlockedError(Reason.PAUSED)
        policy = self._facts.source(key).parsed.policy
        if self._facts.settings.dry_run or (not undoing and policy and policy.dry_run):
            raise BlockedError(Reason.DRY_RUN)
