"""The answers that one evaluation has from the metric sources."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from sherpa_py.model.decision import Finding
from sherpa_py.model.readings import Answer, Qualified, Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.plugins import advised
from sherpa_py.signals.sources import Sources, has_targets, read_qualified


class QueryReadings:
    def __init__(self, sources: Sources, count: Callable[[], int | None]) -> None:
        """`count` gives the target's count, which a strategy plugin is told."""
        self.answers: dict[Signal, Answer] = {}
        self._sources = sources
        self._count = count
        self._replies: dict[Signal, Qualified] = {}
        self._estimated: list[Signal] = []
        self._targets_checked = False

    @property
    def estimated(self) -> bool:
        return any(reply.estimated for reply in self._replies.values())

    @property
    def targets_left_out(self) -> tuple[str, ...]:
        """Why the sources no longer wait for some of their targets."""
        return tuple(dict.fromkeys(reply.left_out for reply in self._replies.values() if reply.left_out))

    @property
    def cautions(self) -> tuple[Finding, ...]:
        """Why some answers may not mean what they seem to."""
        return tuple(dict.fromkeys(reply.caution for reply in self._replies.values() if reply.caution))

    @property
    def unchecked(self) -> list[Signal]:
        """The signals with an answer that a target which is down could have made too low."""
        if self._targets_checked:
            return []
        return [
            signal
            for signal, answer in self.answers.items()
            if has_targets(self._sources.get(signal.source)) and not isinstance(answer, Unknown)
        ]

    async def read(self, signals: Sequence[Signal]) -> None:
        await self._read(signals, careful=False)
        self._estimated = [signal for signal in signals if self._replies[signal].estimated]

    async def read_in_full(self) -> None:
        """Replaces the estimates. The caller has had its turn in the budget for stats calls."""
        if self._estimated:
            await self._read(self._estimated, careful=True)

    async def check_targets(self) -> None:
        """Makes a lower bound of each answer that lacks a target."""
        unchecked = self.unchecked
        self._targets_checked = True
        await self._read(unchecked, careful=True)

    async def _read(self, signals: Sequence[Signal], careful: bool) -> None:
        asked = [replace(signal, careful=True) for signal in signals] if careful else signals
        replies = await asyncio.gather(*(read_qualified(self._sources, signal) for signal in asked))
        self._replies.update(zip(signals, replies, strict=True))
        answers = {signal: self._replies[signal].answer for signal in signals}
        count = self._count()
        if count is not None and any(signal.question for signal in signals):
            answers = await advised(self._sources, answers, count)
        self.answers = {**self.answers, **answers}  # A decision's inputs may hold the old ones.
