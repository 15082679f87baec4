"""Reports to the leader, and does what it replies. model/gateways.py has the rules."""

import asyncio
import secrets
import socket
from math import inf
from time import monotonic

import structlog

from sherpa_py.gateway.following import Follower
from sherpa_py.gateway.leader import LeaderCalls, NoLeaderError
from sherpa_py.gateway.settings import GatewaySettings
from sherpa_py.gateway.sites import Sites
from sherpa_py.model.gateways import DRAIN_LASTS, REPORT_EVERY, GatewayReply, GatewayReport
from sherpa_py.support.tasks import wait_for

log = structlog.get_logger()

# All of these are in seconds.
REPLY_TIMEOUT = 2
FIRST_REPLY_TIMEOUT = 5  # The leader stores the gateway's ID first, and sends all routes.
SHORTEST_GAP = 0.02  # between reports
RETRY_AFTER = 0.25  # once every server has been tried
WARN_EVERY = 60
GOODBYE_TIMEOUT = 3


class Link:
    def __init__(self, settings: GatewaySettings, sites: Sites, follower: Follower) -> None:
        self.id = secrets.token_hex(8)
        self._name = f"{socket.gethostname()}:{settings.port}"
        self._calls = LeaderCalls(settings, self.id)
        self._sites = sites
        self._follower = follower
        self._sequence = 0
        self._table = ""
        self._leader = ""  # as the log last named it
        self._replied_at = monotonic()
        self._warned_at = -inf

    async def run(self) -> None:
        while True:
            began = monotonic()
            if not await self._report_to_any_server():
                await asyncio.sleep(RETRY_AFTER)
                continue
            await asyncio.sleep(SHORTEST_GAP)
            await wait_for(self._sites.has_news, began + REPORT_EVERY - monotonic())

    async def say_goodbye(self) -> None:
        """Call it once `run` has ended, and no request is left."""
        try:
            async with asyncio.timeout(GOODBYE_TIMEOUT):
                await self._report_to_any_server(leaving=True)
        except TimeoutError:
            log.warning("no leader took the last report in time")
        finally:
            await self._calls.close()

    async def _report_to_any_server(self, leaving: bool = False) -> bool:
        problems = []
        for _ in range(self._calls.places):
            try:
                await self._report(leaving)
            except NoLeaderError as error:
                problems.append(str(error))
                self._sites.heed_drains(monotonic() - self._replied_at < DRAIN_LASTS)
            else:
                return True
        self._sites.commons.is_linked = False
        self._leader = ""
        if monotonic() - self._warned_at > WARN_EVERY:
            self._warned_at = monotonic()
            log.warning(
                "no leader answers, so no group can be woken", error="; ".join(dict.fromkeys(problems))
            )
        return False

    async def _report(self, leaving: bool) -> None:
        sites = self._sites
        sites.has_news.clear()
        self._sequence += 1
        report = GatewayReport(
            self._name,
            self._sequence,
            self._table,
            sites.loads(),
            sites.drained(),
            sites.unready(),
            self._follower.problem[:500],
            leaving,
        )
        changes = sites.changes()
        reply = await self._calls.post(report, REPLY_TIMEOUT if self._table else FIRST_REPLY_TIMEOUT)
        sites.note_heard(changes)
        if not leaving:
            self._note_contact()
            self._obey(report, reply)

    def _note_contact(self) -> None:
        self._replied_at = monotonic()
        self._warned_at = -inf
        self._sites.commons.is_linked = True
        if self._leader != self._calls.leader:
            self._leader = self._calls.leader
            log.info("reporting to the leader", leader=self._leader)

    def _obey(self, report: GatewayReport, reply: GatewayReply) -> None:
        sites = self._sites
        if reply.routes is not None:
            self._table = reply.table
            sites.set_routes(reply.routes)
            self._follower.note_routes()
        sites.heed_drains(True)
        self._follower.defer_to_the_leader()
        for site in sites:
            site.note_obstacle(reply.obstacles.get(site.route.name))
        if sites.drained().items() - report.drained.items():
            sites.has_news.set()
