"""Jobs that sleep, and a stand-in for Prometheus that says whether each group is busy."""

import json
import time
from urllib.parse import parse_qs, urlsplit

from devcluster.jobs import SECOND, Spec, group, job, policy
from devcluster.proxy import Reply, Request, Server

LOW, STEADY, HIGH = 0, 50, 100
# A client that is killed as a deployment starts may never report an allocation's health. Nomad then keeps the
# job locked until the progress deadline, and the default of ten minutes would outlast the harness's patience.
_DEADLINES = {"HealthyDeadline": 40 * SECOND, "ProgressDeadline": 45 * SECOND}


class Gauges(Server):
    """A query is the name of a level."""

    def __init__(self) -> None:
        super().__init__(self._answer)
        self.levels: dict[str, int] = {}
        self.env = {"SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR": self.url}

    def _answer(self, request: Request) -> Reply:
        level = self.levels.get(parse_qs(urlsplit(request.target).query)["query"][0], STEADY)
        data = {"resultType": "scalar", "result": [time.time(), str(level)]}
        return Reply(body=json.dumps({"status": "success", "data": data}).encode())


def gauged_job(
    job_id: str, counts: dict[str, int], release: int = 0, deploys: bool = False, **keys: object
) -> Spec:
    """Each group follows the level `<job>:<group>`. `keys` are further keys of the groups' policies."""

    def gauged(name: str, count: int) -> Spec:
        check = {"Enabled": True, "Query": f"{job_id}:{name}"}
        checks = {
            "high": check
            | {"ComparisonOperator": "greater-than", "ComparisonValue": 70, "Action": "scale-out"},
            "low": check | {"ComparisonOperator": "less-than", "ComparisonValue": 30, "Action": "scale-in"},
        }
        meta = policy(external_checks=json.dumps(checks), warmup=0, scale_in_delay=0, **keys)
        return group(name, count, meta, Update=_DEADLINES if deploys else {"MaxParallel": 0})

    return job(job_id, *(gauged(*item) for item in counts.items()), Meta={"release": str(release)})
