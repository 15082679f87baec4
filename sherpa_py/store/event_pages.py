"""How holds and others' scalings are stored: many to a page, since a whole fleet may have one at once."""

from msgspec import Struct

from sherpa_py.model.account import Account
from sherpa_py.model.keys import TargetKey

_PAGES = "@pages"  # in place of a namespace, in a page's name


class NotedEvent(Struct, frozen=True, rename="pascal", omit_defaults=True):
    """Something that Sherpa saw and did not do: a scaling by others, or a long hold."""

    target: TargetKey
    id: str
    time: float  # of a hold, when it began
    account: Account
    counts: tuple[int, int] | None = None  # of a scaling, before and after; a hold has none
    ended: float | None = None  # of a hold that is over

    @property
    def is_hold(self) -> bool:
        return self.counts is None

    @property
    def goes_on(self) -> bool:
        return self.is_hold and self.ended is None


class EventPage(Struct, frozen=True, rename="pascal"):
    written: float
    events: tuple[NotedEvent, ...]


def page_name(page_id: str) -> tuple[str, ...]:
    return _PAGES, page_id, ""
