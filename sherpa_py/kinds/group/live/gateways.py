"""The gateways, as the leader knows them from their reports.

Every gateway that has been sent routes is in the store. So a new leader knows whose reports it lacks, and
takes their requests for unknown until each has reported, said goodbye, or been silent for `GONE_AFTER`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import structlog

from sherpa_py.kinds.group.decide.stored import StoredGateway
from sherpa_py.kinds.group.decide.traffic import Traffic
from sherpa_py.kinds.group.decide.urgency import STOPPED, calls_for_a_decision, obstacle_in
from sherpa_py.kinds.group.live.routes import Routes
from sherpa_py.kinds.services import Services
from sherpa_py.model.allocations import Phase
from sherpa_py.model.decision import Evaluation
from sherpa_py.model.gateways import GONE_AFTER, SILENT_AFTER, GatewayReply, GatewayReport, Obstacle
from sherpa_py.model.keys import TargetKey
from sherpa_py.scaling.spec import GATEWAYS
from sherpa_py.store.schema import Name
from sherpa_py.store.tables import Edit
from sherpa_py.support.text import duration, plural, quoted

log = structlog.get_logger()

MOST_GATEWAYS = 1000


class TooManyGatewaysError(Exception):
    """No further gateway is taken on."""


@dataclass
class KnownGateway:
    name: str
    heard_at: float  # or when this leader began to wait for it
    report: GatewayReport | None = None


class Gateways:
    def __init__(self, services: Services, routes: Routes) -> None:
        self._services = services
        self._store = services.store
        self._now = services.now
        self._routes = routes
        self._watched_since = self._now()
        self._known = {
            gateway_id: KnownGateway(stored.name, self._now())
            for (_, gateway_id, _), stored in self._store.gateways.items()
        }
        self._last_request_at: dict[TargetKey, float] = {}
        self._latest: dict[TargetKey, Evaluation] = {}

    def present(self) -> dict[str, KnownGateway]:
        """By ID, those that have not been gone for too long."""
        since = self._now() - GONE_AFTER
        return {each: known for each, known in list(self._known.items()) if known.heard_at > since}

    def is_silent(self, gateway: KnownGateway) -> bool:
        return self._now() - gateway.heard_at > SILENT_AFTER

    # Reports

    async def answer(self, gateway_id: str, report: GatewayReport) -> GatewayReply:
        """Raises StoreError or TooManyGatewaysError."""
        name = _name_in_the_store(gateway_id)
        if report.leaving:
            self._note(gateway_id, report)
            await self._store.write(self._store.gateways.drop(name))
            self._known.pop(gateway_id, None)
            log.info("a gateway has left", gateway=report.name)
            return GatewayReply(report.table)
        if name not in self._store.gateways:
            if len(self._store.gateways) >= MOST_GATEWAYS:
                raise TooManyGatewaysError
            await self._store.write(self._store.gateways.put(name, StoredGateway(report.name)))
            log.info("a gateway has joined", gateway=report.name)
        self._note(gateway_id, report)
        if not self._routes.is_settled:
            return GatewayReply(report.table)
        version, routes = self._routes.table()
        return GatewayReply(
            version, None if version == report.table else routes, dict(self._obstacles(report))
        )

    def _note(self, gateway_id: str, report: GatewayReport) -> None:
        now = self._now()
        before = self._known.get(gateway_id)
        if before and before.report and before.report.sequence >= report.sequence:
            return
        if not self.present():
            self._watched_since = now
        self._known[gateway_id] = KnownGateway(report.name, now, report)
        concerned = set()
        for host, load in report.loads.items():
            key = self._routes.holders.get(host)
            if key:
                self._last_request_at[key] = max(self._last_request_at.get(key, -inf), now - load.idle_for)
                concerned.add(key)
        if report.drained:
            concerned.update(key for key in self._latest if self._routes.draining(key))
        for key in concerned:
            if calls_for_a_decision(self._latest.get(key), self.traffic(key)):
                self._services.inbox.put(key.job_key)

    def _obstacles(self, report: GatewayReport) -> Iterator[tuple[str, Obstacle]]:
        for host in report.loads:
            key = self._routes.holders.get(host)
            if not key:
                continue
            job = self._services.cache.job(key.job_key)
            obstacle = obstacle_in(self._latest[key]) if key in self._latest else None
            if job and job.stopped:  # It has no policy in its meta, and so no evaluation.
                obstacle = STOPPED
            if obstacle:
                yield host, obstacle

    # What a group's evaluation needs

    def traffic(self, key: TargetKey) -> Traffic:
        now = self._now()
        route = self._store.routes.get(key)
        gateways = self.present().values()
        reports = [each.report for each in gateways if each.report and not self.is_silent(each)]
        name = route.settings.hosts[0] if route else ""
        loads = [report.loads[name] for report in reports if name in report.loads]
        drained = [
            allocation
            for allocation, since in self._routes.draining(key).items()
            if all(report.drained.get(allocation) == since for report in reports)
        ]
        running = (one.id for one in self._services.cache.allocations(key) if one.phase is Phase.RUNNING)
        unready = {one: report.unready[one] for one in running for report in reports if one in report.unready}
        unheard = len(gateways) - len(reports)
        return Traffic(
            reporting=len(reports),
            unheard=unheard,
            silent=tuple(sorted(each.name for each in gateways if self.is_silent(each))),
            held=sum(load.held for load in loads),
            burst=sum(load.burst + load.queued for load in loads),
            mean=sum(load.mean for load in loads),
            last_request_ago=now - self._last_request_at.get(key, -inf),
            watched_for=now - max(self._watched_since, min(route.since, now)) if route else 0,
            unready=unready,
            drained=frozenset(() if unheard else drained),
        )

    def note_evaluation(self, key: TargetKey, evaluation: Evaluation) -> None:
        if key in self._store.routes:
            self._latest[key] = evaluation

    def forget(self, key: TargetKey) -> None:
        self._latest.pop(key, None)
        self._last_request_at.pop(key, None)

    # What the operator is told

    def problems(self) -> Iterator[str]:
        for gateway in self.present().values():
            if self.is_silent(gateway):
                silence = duration(self._now() - gateway.heard_at)
                yield f"the gateway {quoted(gateway.name)} has not reported for {silence}"

    def notes(self) -> Iterator[str]:
        reports = [
            each.report for each in self.present().values() if each.report and not self.is_silent(each)
        ]
        if reports:
            routes = plural(len(self._store.routes), "route")
            yield f"Requests for {routes} pass through {plural(len(reports), 'gateway')}."
        for report in reports:
            if report.nomad_problem:
                yield (
                    f"The gateway {quoted(report.name)} could not follow allocations with the servers down: "
                    f"{quoted(report.nomad_problem, 300)}."
                )

    def figures(self) -> dict[str, float]:
        gateways = self.present().values()
        return {"gateways": len(gateways), "gateways_silent": sum(map(self.is_silent, gateways))}

    def outdated(self) -> Iterator[Edit]:
        """Forgets those that have gone."""
        present = self.present()
        for gateway_id in self._known.keys() - present.keys():
            name = _name_in_the_store(gateway_id)
            if name in self._store.gateways:
                yield self._store.gateways.drop(name)
            else:
                log.warning("a gateway has gone without a goodbye", gateway=self._known.pop(gateway_id).name)


def _name_in_the_store(gateway_id: str) -> Name:
    return GATEWAYS, gateway_id, ""
