"""Jobs that sleep, and a stand-in for Prometheus that says whether each group is busy."""

import json
import time
from itertools import cycle
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from devcluster.jobs import SECOND, Spec, group, job, policy, task
from devcluster.prometheus import no_target_is_down
from devcluster.proxy import Reply, Request, Server

LOW = 0
STEADY = 50
HIGH = 100
# A client that is killed as a deployment starts may never report an allocation's health. Nomad then keeps the
# job locked until the progress deadline, and the default of ten minutes would outlast the harness's patience.
_DEADLINES = {"HealthyDeadline": 40 * SECOND, "ProgressDeadline": 45 * SECOND}

BREAKAGES = ("down", "hanging", "partial", "negative", "garbage")
TOTAL = "total"  # the job that follows a target query
_NO_HISTORY = b'{"status": "success", "data": {"resultType": "matrix", "result": []}}'


def _scalar(value: object, **more: object) -> bytes:
    data = {"resultType": "scalar", "result": [time.time(), str(value)]}
    return json.dumps({"status": "success", "data": data, **more}).encode()


_GARBAGE = (
    b"",
    b"0",
    b"<html>Sign in</html>",
    b"[" * 100_000,
    _scalar(LOW)[:-2],
    *map(_scalar, ("NaN", "-Inf", "-1e999", "", None)),
    b'{"status": "success", "data": {"resultType": "vector", "result": []}}',
)


class Gauges(Server):
    """A query is the name of a level. Set `broken` to one of `BREAKAGES`."""

    def __init__(self) -> None:
        super().__init__(self._answer)
        self.levels: dict[str, int] = {}
        self.broken: str | None = None
        self.env = {"SHERPA_METRIC_PROVIDER_PROMETHEUS_ADDR": self.url}
        self._garbage = cycle(_GARBAGE)

    def _answer(self, request: Request) -> Reply | None:
        if request.path.endswith("/query_range"):
            return Reply(body=_NO_HISTORY)
        query = parse_qs(urlsplit(request.target).query)["query"][0]
        match self.broken:
            case "down":
                return None
            case "hanging":
                while self.broken and not self.closing.wait(0.1):
                    pass
                return None
            case "partial":
                return Reply(body=_scalar(LOW, warnings=["a store is away"]))
            case "negative" if query.startswith(TOTAL):  # a threshold's value may well be below zero
                return Reply(body=_scalar(-1))
            case "garbage":
                return Reply(body=next(self._garbage))
        return no_target_is_down(request) or Reply(body=_scalar(self.levels.get(query, STEADY)))


def following_a_total() -> dict[str, object]:
    """Keys for `gauged_job` that put a target in the place of its checks. `HIGH` asks for ten."""
    return {"external_checks": None, "target_query": f"{TOTAL}:web", "target_query_value": HIGH // 10}


def needing(spec: Spec, dependency: Path) -> Spec:
    """Its allocations fail at their start unless the file exists, and its deployments soon give up."""
    for each in spec["TaskGroups"]:
        each["Tasks"] = [task("/bin/sh", "-c", 'test -e "$0" && exec sleep 86400', dependency)]
        each["RestartPolicy"] = {"Attempts": 0, "Mode": "fail"}
        each["Update"] |= {
            "MinHealthyTime": 4 * SECOND,  # A starved client takes seconds to notice that a task has ended.
            "HealthyDeadline": 11 * SECOND,
            "ProgressDeadline": 13 * SECOND,
        }
    return spec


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
        given = {"external_checks": json.dumps(checks), "warmup": 0, "scale_in_delay": 0}
        given |= {"restore_count": False, **keys}  # a restore may rightly break into a cooldown
        meta = policy(**{key: value for key, value in given.items() if value is not None})
        return group(name, count, meta, Update=_DEADLINES if deploys else {"MaxParallel": 0})

    return job(job_id, *(gauged(*item) for item in counts.items()), Meta={"release": str(release)})
