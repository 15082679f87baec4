"""Callers as Nomad knows them. Its verdicts are kept briefly, and its failures not at all."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sherpa_py.nomad.rights import Identity, NomadRights, Right
from sherpa_py.nomad.strangers import StrangersRights
from sherpa_py.support.tasks import monotonic

T = TypeVar("T")
VERDICT_LASTS = 10
MOST_ANSWERS = 20_000


class _Question(NamedTuple):
    expires: float
    task: asyncio.Task[Any]


class Answers:
    """Nomad's recent answers. Those who ask the same at once share one call."""

    def __init__(self, lasting: float) -> None:
        self._lasting = lasting
        self._asked: dict[Hashable, _Question] = {}  # oldest first

    def to(self, question: Hashable, ask: Callable[[], Coroutine[Any, Any, T]]) -> Awaitable[T]:
        """Returns the answer to a question, calling `ask` only if there is no recent one."""
        now = monotonic()
        self._forget_old(now)
        if question not in self._asked:
            task = asyncio.create_task(ask(), name="question to Nomad")
            self._asked[question] = _Question(now + self._lasting, task)
            task.add_done_callback(partial(self._forget_failure, question))
        # One caller who hangs up must not cancel the call for the others.
        return asyncio.shield(self._asked[question].task)

    def _forget_old(self, now: float) -> None:
        while self._asked:
            oldest = next(iter(self._asked))
            if self._asked[oldest].expires > now and len(self._asked) <= MOST_ANSWERS:
                return
            del self._asked[oldest]

    def _forget_failure(self, question: Hashable, task: asyncio.Task[Any]) -> None:
        if task.cancelled() or task.exception():
            self._asked.pop(question, None)


@dataclass(frozen=True)
class Caller:
    identity: Identity
    _verdict: Callable[[Right], Awaitable[bool]]

    async def lacks(self, rights: set[Right]) -> list[Right]:
        """Returns those of the rights that the caller does not have. Raises NomadError."""
        asked = [] if self.identity.management else sorted(rights)
        verdicts = await asyncio.gather(*map(self._verdict, asked))
        return [right for right, allowed in zip(asked, verdicts, strict=True) if not allowed]


async def _never(right: Right) -> bool:
    return False


_ANONYMOUS = Identity("anonymous")
WITHOUT_RIGHTS = Caller(_ANONYMOUS, _never)


def stranger(nomad: StrangersRights) -> Caller:
    """Stands for every caller who shows nothing, and has the rights that Nomad gives such a one."""
    answers = Answers(VERDICT_LASTS)
    return Caller(_ANONYMOUS, lambda right: answers.to(right, partial(nomad.allows, right)))


class Callers:
    def __init__(self, nomad: NomadRights) -> None:
        self._nomad = nomad
        self._answers = Answers(VERDICT_LASTS)

    async def find(self, token: str) -> Caller | None:
        """Returns the token's owner, or None if it is unknown to Nomad or has expired. Raises NomadError."""
        could_be_a_token = token and token.isascii() and token.isprintable()
        if not could_be_a_token:
            return None
        identity = await self._answers.to(token, partial(self._nomad.identify, token))
        if not identity or identity.expires <= time.time():
            return None
        return Caller(
            identity,
            lambda right: self._answers.to((token, right), partial(self._nomad.allows, token, right)),
        )
