"""One of each reply from a real agent, for the stand-in to copy. Run this module to record them again."""

import json
import tempfile
from pathlib import Path
from typing import Any

from devcluster.jobs import WARMUP, Spec, group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import HttpProcess, wait_until

FILE = Path(__file__).with_name("recording.json")
TOPICS = ("Job", "Deployment", "Allocation", "Evaluation")
_ATTRIBUTES = ("kernel.name", "nomad.version", "driver.raw_exec")  # The rest are about the machine.


def job_id(number: int) -> str:
    return f"job-{number:04}"


def measured_job(number: int, count: int, tasks: list[Spec] | None = None) -> Spec:
    """It has all four thresholds, and rests at its minimum until its load rises."""
    meta = policy(
        min_count=count,
        max_count=count + 1,
        warmup=WARMUP,
        scale_out_cpu_percentage_threshold=70,
        scale_in_cpu_percentage_threshold=30,
        scale_out_memory_percentage_threshold=70,
        scale_in_memory_percentage_threshold=30,
    )
    return job(job_id(number), group("web", count, meta, tasks))


def record(nomad: HttpProcess, namespace: str = "default") -> dict[str, Any]:
    """Reads the first job, which must have settled, and scales it out by one."""

    def get(path: str, **params: str) -> Any:
        return nomad.get(path, namespace=namespace, **params)

    path = f"/v1/job/{job_id(0)}"
    replies = {
        "job": get(path),
        "job_stub": get("/v1/jobs")[0],
        "allocation_stub": get("/v1/allocations", resources="true")[0],
        "deployment": get("/v1/deployments")[0],
    }
    node = get(f"/v1/node/{replies['allocation_stub']['NodeID']}")
    replies |= {
        "summary": get(f"{path}/summary"),
        "namespace": next(each for each in get("/v1/namespaces") if each["Name"] == "default"),
        "node_stub": get("/v1/nodes")[0],
        "node": node | {"Attributes": {name: node["Attributes"][name] for name in _ATTRIBUTES}},
    }
    stats = f"/v1/client/allocation/{replies['allocation_stub']['ID']}/stats"
    replies["stats"] = wait_until(lambda: (r := get(stats))["Tasks"] and r, "a sample")

    params = {"namespace": namespace, "topic": TOPICS}
    plain = {"Accept-Encoding": "identity"}
    with nomad.request("GET", "/v1/event/stream", params=params, headers=plain, stream=True) as stream:
        count = replies["job"]["TaskGroups"][0]["Count"] + 1
        body = {"Count": count, "Target": {"Group": "web"}, "Message": "m", "Meta": {"a": "b"}}
        replies["scale"] = nomad.call("POST", f"{path}/scale", body, namespace=namespace)
        events: dict[str, Any] = {}
        for line in stream.iter_lines(chunk_size=1):
            for event in json.loads(line).get("Events", ()):
                thing = event["Payload"][event["Topic"]]
                settled = thing.get("DeploymentStatus") or thing.get("Status") == "successful"
                is_scheduled = thing.get("QueuedAllocations") and thing.get("TriggeredBy") == "job-register"
                if event["Type"] == "JobRegistered" or settled or is_scheduled:
                    events[f"{event['Topic'].lower()}_event"] = event
            if len(events) == len(TOPICS):
                break
    return replies | events | {"scale_status": get(f"{path}/scale")}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sherpa-") as folder, Nomad(Path(folder) / "node-0000") as agent:
        agent.run(measured_job(0, 1)).wait_until_settled()
        lines = [f"{json.dumps(name)}: {json.dumps(reply)}" for name, reply in sorted(record(agent).items())]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
