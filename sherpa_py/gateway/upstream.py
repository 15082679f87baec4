"""One allocation as a gateway sees it: whether it is ready, its requests, and the connections to it."""

import asyncio
import contextlib
import errno
from collections import deque
from collections.abc import Callable
from time import monotonic
from urllib.parse import quote

import structlog

from sherpa_py.gateway.dialing import AT_ONCE, Dialer
from sherpa_py.gateway.heads import MalformedError, ResponseHead, read_head
from sherpa_py.gateway.wire import Wire, WireEndedError
from sherpa_py.model.gateways import Backend, HttpSettings
from sherpa_py.support.tasks import wait_for

log = structlog.get_logger()

# All of these are in seconds.
# We must be the one to close a kept connection, or a request may cross the application's close. The least
# patient of the common servers, gunicorn, closes after 2 s.
KEPT_FOR = 1
PROBE_TIMEOUT = 5
QUICKEST_PROBES = 0.025
SLOWEST_PROBES = 1
SET_ASIDE_FOR = 5
WARN_AFTER = 20
WARN_EVERY = 600
# A port forwarder, such as Docker's, accepts a connection and closes it if nothing listens behind it.
STAYS_OPEN_FOR = 0.02

MOST_FAILURES = 3
_OUR_OWN_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Upstream:
    def __init__(
        self,
        backend: Backend,
        settings: HttpSettings,
        is_wanted: asyncio.Event,
        on_change: Callable[[], None],
    ) -> None:
        """`is_wanted` is set while requests are held. `on_change` is called when `is_ready` has changed."""
        self.backend = backend
        self.settings = settings
        self.in_flight = 0  # with the quiet requests
        self.is_ready = False
        self.lasting_problem = ""  # why it has not been ready for a long time
        self.is_usable = False  # its site gives it new requests
        self.started_at = 0.0  # of its latest task, or 0 if that is not known
        self.last_turn = 0
        self.was_ready = False  # at some time
        self.failures = 0  # of requests, in a row
        self.is_set_aside = False  # it gets a request only if every other is set aside too
        self._is_retired = False
        self._is_wanted = is_wanted
        self._on_change = on_change
        self._dialer = Dialer(backend.address, backend.port)
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._kept: deque[tuple[float, Wire]] = deque()  # each with its time; the latest comes last
        self._probing: asyncio.Task[None] | None = None

    def kept_connection(self) -> Wire | None:
        while self._kept:
            kept_at, wire = self._kept.pop()
            is_sound = not wire.has_ended and not wire.buffer
            if is_sound and monotonic() - kept_at < KEPT_FOR:
                return wire
            wire.transport.abort()
        return None

    async def new_connection(self) -> Wire | None:
        """Returns None if the request should go elsewhere."""
        async with self._turns:
            if not self.is_usable:
                return None
            try:
                wire = self.kept_connection() or await self._dialer.dial()
            except OSError as error:
                if error.errno in _OUR_OWN_SHORTAGES:
                    await asyncio.sleep(0.1)
                else:
                    self.distrust(str(error))
                return None
        if not self.is_usable:
            wire.transport.abort()
            return None
        return wire

    def keep(self, wire: Wire) -> None:
        if self.is_usable:
            self._kept.append((monotonic(), wire))
        else:
            wire.transport.abort()

    def close_kept(self, older_than: float = 0) -> None:
        now = monotonic()
        while self._kept and now - self._kept[0][0] >= older_than:
            _, wire = self._kept.popleft()
            wire.transport.abort()

    def note_failure(self) -> None:
        """One that fails at once always has the fewest requests in flight, and would get nearly all."""
        self.probe()
        self.failures += 1
        if self.failures >= MOST_FAILURES and not self.is_set_aside:
            self.is_set_aside = True
            asyncio.get_running_loop().call_later(SET_ASIDE_FOR, setattr, self, "is_set_aside", False)

    def distrust(self, cause: str) -> None:
        """Takes it for not ready, until a probe passes."""
        self._note_probe(cause)
        self.probe()

    def probe(self) -> None:
        """Probes it until it passes. If it is ready, it stays so unless a probe fails."""
        if not self._probing and not self._is_retired:
            self._probing = asyncio.create_task(self._probe_until_ready(), name="probe")

    def retire(self) -> None:
        """It has stopped, or is no longer the route's. Its requests in flight go on."""
        self._is_retired = True
        self.is_usable = False
        self.close_kept()
        if self._probing:
            self._probing.cancel()

    async def _probe_until_ready(self) -> None:
        began = monotonic()
        warn_at = began + WARN_AFTER
        while problem := await self._problem():
            self._note_probe(problem)
            if monotonic() > began + WARN_AFTER:
                self.lasting_problem = problem
            if monotonic() > warn_at:
                warn_at = monotonic() + WARN_EVERY
                log.warning("an allocation is not ready", **self._names, error=problem)
            await asyncio.sleep(QUICKEST_PROBES)
            # With nobody waiting, the probes slow down as the wait grows.
            await wait_for(self._is_wanted, min((monotonic() - began) / 10, SLOWEST_PROBES))
        self._probing = None
        self.lasting_problem = ""
        self._note_probe("")

    @property
    def _names(self) -> dict[str, str]:
        return {"route": self.settings.hosts[0], "allocation": self.backend.allocation}

    def _note_probe(self, problem: str) -> None:
        if self.is_ready == (not problem):
            return
        self.is_ready = not problem
        self.was_ready |= self.is_ready
        if problem:
            log.info("an allocation is no longer ready", **self._names, error=problem)
        else:
            log.debug("an allocation is ready", **self._names)
        self._on_change()

    async def _problem(self) -> str:
        """Why it is not ready, or nothing if it is."""
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                wire = await self._dialer.dial()
                try:
                    return await (self._ask(wire) if self.settings.ready_path else _see_it_stay_open(wire))
                finally:
                    wire.transport.abort()
        except WireEndedError:
            return "it closed the connection without a response"
        except (OSError, MalformedError) as error:
            return str(error) or "it gave no response in time"

    async def _ask(self, wire: Wire) -> str:
        path = quote(self.settings.ready_path, safe="/?&=%:@!$'()*+,;")
        fields = f"Host: {self.settings.hosts[0]}\r\nUser-Agent: sherpa-gateway\r\nConnection: close\r\n"
        wire.write(f"GET {path} HTTP/1.1\r\n{fields}\r\n".encode())
        status = 100
        while status < 200:
            status = ResponseHead(await read_head(wire), b"GET").status
        # Closing with the body unread would put an error in the application's log.
        with contextlib.suppress(TimeoutError, WireEndedError):
            async with asyncio.timeout(STAYS_OPEN_FOR):
                while True:
                    wire.take(len(wire.buffer))
                    await wire.more()
        return "" if status < 400 else f"its ready path answered {status}"


async def _see_it_stay_open(wire: Wire) -> str:
    await asyncio.sleep(STAYS_OPEN_FOR)
    return "it closed the connection at once" if wire.has_ended else ""
