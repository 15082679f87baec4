"""Posts notifications to a webhook, in JSON that Slack accepts too. A slow receiver delays nothing else."""

import asyncio
import contextlib
import html
from email.utils import mktime_tz, parsedate_tz

import aiohttp
import structlog

from sherpa_py.model.keys import TargetKey
from sherpa_py.support.tasks import Clock, backoff, monotonic
from sherpa_py.support.text import printable

log = structlog.get_logger()

QUEUE_LENGTH = 500
ATTEMPTS = 3
TIMEOUT = 10
LONGEST_RETRY_AFTER = 300


class Notifier:
    """Queues notifications and posts them in order. The URL is often a secret, so it is never logged."""

    def __init__(self, session: aiohttp.ClientSession, url: str | None, now: Clock) -> None:
        self.dropped = 0
        self._session = session
        self._url = url
        self._now = now
        self._quiet_until = 0.0
        self._queue: asyncio.Queue[dict[str, object]] = asyncio.Queue(QUEUE_LENGTH)

    def send(self, kind: str, sentence: str, key: TargetKey | None = None, reason: str | None = None) -> None:
        if not self._url:
            return
        text = printable(f"{key.label} in {key.namespace}: {sentence}" if key else sentence)
        # Slack reads <…> as a mention or a link.
        message: dict[str, object] = {
            "text": html.escape(text, quote=False),
            "kind": kind,
            "time": self._now(),
        }
        if key:
            message |= {**key._asdict(), "reason": reason}
        try:
            self._queue.put_nowait(message)
        except asyncio.QueueFull:
            self.dropped += 1

    async def run(self) -> None:
        while True:
            message = await self._queue.get()
            problem = await self._deliver(message)
            if problem:
                self.dropped += 1
                log.warning("a notification was not delivered", error=problem)

    async def _deliver(self, message: dict[str, object]) -> str | None:
        """Posts a message, up to `ATTEMPTS` times. Returns what went wrong the last time, if anything did."""
        for attempt in range(1, ATTEMPTS + 1):
            problem, worth_retrying = await self._post(message)
            if not worth_retrying or attempt == ATTEMPTS:
                break
            await asyncio.sleep(backoff(attempt, 10))
        return problem

    async def _post(self, message: dict[str, object]) -> tuple[str | None, bool]:
        """Posts a message once. Returns what went wrong, if anything did, and whether to try again."""
        assert self._url
        await asyncio.sleep(max(self._quiet_until - monotonic(), 0))
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                self._session.post(self._url, json=message, allow_redirects=False) as response,
            ):
                status = response.status
        except TimeoutError:
            return "no answer in time", False  # it may have arrived, and must not arrive twice
        except (aiohttp.ClientError, OSError) as error:
            return type(error).__name__, True
        busy = status == 429 or status >= 500
        if busy:
            # Retry-After speaks for the receiver, so it holds for the next notification too.
            asked = self._seconds_to_wait(response.headers.get("Retry-After", ""))
            self._quiet_until = monotonic() + min(asked, LONGEST_RETRY_AFTER)
        problem = None if status < 300 else f"the receiver answered {status}"
        return problem, busy

    def _seconds_to_wait(self, retry_after: str) -> float:
        """Reads a Retry-After header, which holds a date or seconds. Anything else asks for no wait."""
        with contextlib.suppress(ValueError, OverflowError):
            date = parsedate_tz(retry_after)
            seconds = mktime_tz(date) - self._now() if date else float(retry_after)
            return max(0, seconds)
        return 0
