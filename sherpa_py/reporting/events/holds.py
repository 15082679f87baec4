"""Makes an event of each long hold: a time in which a target could not be scaled as it should.

It looks at the latest reports now and then, so it costs an evaluation nothing. A report says when its reason
began, which gives a hold's start and its end. The event is stored while the hold goes on, so the next leader
finds it open, and goes on with it or ends it.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from sherpa_py.model.keys import TargetKey
from sherpa_py.model.reasons import TROUBLE, Reason
from sherpa_py.model.report import Report
from sherpa_py.reporting.events.accounts import account_of
from sherpa_py.reporting.events.noted import NotedEvents
from sherpa_py.store.event_pages import NotedEvent
from sherpa_py.support.tasks import breathing

LONG_IN_INTERVALS = 30
BREAK_IN_INTERVALS = 6
# The rest are in seconds.
LONG = 300  # from which a hold is an event, unless so many intervals pass sooner
LONGEST_BREAK = 60  # after which the same reason is a new hold, unless so many intervals pass sooner
LONGEST_UNSEEN = 900  # for which a hold is taken to have gone on while nobody could tell
SIGN_OF_LIFE_EVERY = 180

# The waits that a policy asks for, such as a cooldown, are not among these.
HOLDS = TROUBLE | {
    *(Reason.PAUSED, Reason.DEPLOYING, Reason.DRAINING),
    *(Reason.STARTING, Reason.BOOTING, Reason.UNREADY),
}
_UNDECIDED = (Reason.PENDING, Reason.READING)


@dataclass(slots=True)
class _Spell:
    """A target's time with one reason, which may not be long yet."""

    began: float
    seen: float  # when it was last known to go on
    ended: float | None = None
    event_id: str | None = None  # once it is long
    is_inherited: bool = False  # from an earlier leader, and not seen by this one yet


class HoldWatch:
    def __init__(
        self, noted: NotedEvents, reports: Mapping[TargetKey, Report], interval: float, term_began: float
    ) -> None:
        """`noted` must have been read."""
        self._noted = noted
        self._reports = reports
        self._long = min(LONG, LONG_IN_INTERVALS * interval)
        self._longest_break = min(LONGEST_BREAK, BREAK_IN_INTERVALS * interval)
        self._spells: dict[tuple[TargetKey, str], _Spell] = {}
        for event in sorted(noted.by_id.values(), key=lambda event: event.time):
            if event.is_hold:
                self._inherit(event, term_began)

    def _inherit(self, event: NotedEvent, term_began: float) -> None:
        last_seen = max(self._noted.written_at, event.time)
        spell = _Spell(event.time, last_seen, event.ended, event.id, is_inherited=True)
        if event.goes_on and term_began - last_seen > LONGEST_UNSEEN:
            self._set_end(spell, last_seen)
        if spell.ended is not None and term_began - spell.ended > self._longest_break:
            return
        earlier = self._spells.get((event.target, event.account.reason))
        if earlier and earlier.ended is None:  # Its end was on a page that had not been written.
            self._set_end(earlier, event.time)
        self._spells[event.target, event.account.reason] = spell

    async def look(self, now: float) -> None:
        """Brings the holds up to date with the latest reports."""
        held = [report for report in self._reports.values() if report.reason in HOLDS]
        async for report in breathing(held, 100):
            self._note_going_on(report, now)
        for name, spell in list(self._spells.items()):
            key, _ = name
            if spell.ended is None and spell.seen < now:
                self._set_end(spell, self._end_of(spell, self._reports.get(key), now))
            if spell.ended is not None and now - spell.ended > self._longest_break:
                del self._spells[name]
        is_sign_due = now - self._noted.written_at >= SIGN_OF_LIFE_EVERY
        if is_sign_due and any(spell.event_id for spell in self._spells.values()):
            self._noted.touch()

    def _note_going_on(self, report: Report, now: float) -> None:
        name = (report.key, report.reason)
        spell = self._spells.get(name)
        if not spell:
            spell = self._spells[name] = _Spell(report.since, now)
        spell.seen = now
        spell.is_inherited = False
        self._set_end(spell, None)
        if not spell.event_id and now - spell.began >= self._long:
            spell.event_id = str(uuid.uuid4())
            self._noted.put(NotedEvent(report.key, spell.event_id, spell.began, account_of(report)))

    def _end_of(self, spell: _Spell, report: Report | None, now: float) -> float | None:
        """When a spell ended that its target's report no longer shows. None if it may still go on."""
        if report and report.reason not in _UNDECIDED:
            return max(spell.seen, report.since)
        may_yet_show = report is not None or spell.is_inherited
        if may_yet_show and now - spell.seen <= LONGEST_UNSEEN:
            return None
        return spell.seen

    def _set_end(self, spell: _Spell, ended: float | None) -> None:
        if spell.ended == ended:
            return
        spell.ended = ended
        event = self._noted.by_id.get(spell.event_id or "")
        if event:
            self._noted.put(replace(event, ended=ended))
        else:
            spell.event_id = None  # It has none yet, or it has expired.
