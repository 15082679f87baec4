"""The times at which a check, or a whole policy, applies."""

from msgspec import Struct

from sherpa_py.support.cronexpr import latest_match
from sherpa_py.support.text import duration, quoted


class Hours(Struct, frozen=True):
    """A recurring period, which includes its start and not its finish. Its crons are cronexpr's, in UTC."""

    start: str
    end: str | None = None
    lasts: float = 0  # in place of an end

    def hold(self, now: float) -> bool:
        """Whether `now` lies within a period."""
        minute = int(now // 60)
        began = latest_match(self.start, minute)
        if self.end:
            return began > latest_match(self.end, minute)
        return now < began + self.lasts

    def __str__(self) -> str:
        finish = f"until {quoted(self.end)}" if self.end else f"for {duration(self.lasts)}"
        return f"from {quoted(self.start)} {finish}, in UTC"
