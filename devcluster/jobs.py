"""Job specifications, and a real load for them to share."""

import os
import sys
from pathlib import Path
from typing import Any

from devcluster.nomad import TOTAL_MHZ

SECOND = 10**9
# A new raw_exec task reports 0% CPU, with fresh timestamps, for about 10 s.
WARMUP = "12s"
NO_DEPLOYMENTS = {"MaxParallel": 0}
NO_RESTARTS = {"Attempts": 0, "Mode": "fail"}
PYTHON = os.path.realpath(sys.executable)

Spec = dict[str, Any]


def task(
    command: str = "/bin/sleep", *args: object, name: str = "app", cpu: int = 100, memory: int = 64
) -> Spec:
    return {
        "Name": name,
        "Driver": "raw_exec",
        "Config": {"command": command, "args": [str(arg) for arg in args or ["86400"]]},
        "Resources": {"CPU": cpu, "MemoryMB": memory},
        "LogConfig": {"Disabled": True},
        "KillTimeout": SECOND,
    }


GREEDY_PROGRAMS = ("/bin/sh", "/bin/sleep", "/bin/dd")


def greedy_task(needs: int, memory: int, after: int = 3) -> Spec:
    """A task that takes `needs` MiB `after` some seconds, and keeps running if it gets them.

    Its agent needs `exec_programs=GREEDY_PROGRAMS`, since raw_exec reports no kill for memory.
    """
    script = f"sleep {after}; dd if=/dev/zero of=/dev/null bs={needs}M count=1 && exec sleep 86400"
    return task("/bin/sh", "-c", script, memory=memory) | {"Driver": "exec"}


class Load:
    """CPU work that a group's allocations split evenly. A demand of 1 fills one allocation's reservation."""

    def __init__(self, folder: Path, demand: float = 0, reservation: float = 0.06) -> None:
        """`reservation` is a fraction of a core. Nomad measures in hundredths of one."""
        (folder / "alive").mkdir(parents=True)
        self._folder = folder
        self._reservation = reservation
        self.set(demand)

    def set(self, demand: float) -> None:
        (self._folder / "next").write_text(str(demand))
        (self._folder / "next").replace(self._folder / "demand")

    def task(self) -> Spec:
        mhz = round(self._reservation * TOTAL_MHZ / (os.cpu_count() or 1))
        script = Path(__file__).with_name("workload.py")
        return task(PYTHON, "-IS", script, self._folder, self._reservation, cpu=mhz)


def oversized_task(folder: Path) -> Spec:
    """A task that reserves about ten times what it uses, if its group has two allocations."""
    spec = Load(folder, demand=0.2, reservation=0.2).task()
    spec["Resources"]["MemoryMB"] = 128
    return spec


def policy(**keys: object) -> dict[str, str]:
    """Meta for an enabled policy."""
    return {f"sherpa_{name}": str(value) for name, value in {"enabled": "true", **keys}.items()}


def rescheduled_after(seconds: int) -> Spec:
    """A group's `ReschedulePolicy`. Nomad takes no less than 5 s."""
    return {"Delay": seconds * SECOND, "DelayFunction": "constant", "Unlimited": True}


def group(
    name: str = "web",
    count: int = 1,
    meta: dict[str, str] | None = None,
    tasks: list[Spec] | None = None,
    **more: Any,
) -> Spec:
    """Its deployments end as soon as its tasks run."""
    update = {"MaxParallel": 10, "MinHealthyTime": SECOND // 5, "HealthCheck": "task_states"}
    update |= more.pop("Update", {})
    return {
        "Name": name,
        "Count": count,
        "Meta": meta,
        "Tasks": tasks or [task()],
        "Update": update,
        "EphemeralDisk": {"SizeMB": 110},
        **more,
    }


def web_service(job_id: str, count: int, meta: dict[str, str] | None, **of_its_task: Any) -> Spec:
    """A job that runs web_app.py on the port "http"."""
    app = task(PYTHON, "-IS", Path(__file__).with_name("web_app.py")) | of_its_task
    networks = [{"DynamicPorts": [{"Label": "http"}]}]
    return job(job_id, group("web", count, meta, [app], Networks=networks))


def parameterized(
    job_id: str, meta: dict[str, str] | None, tasks: list[Spec] | None = None, **more: Any
) -> Spec:
    """A batch job that can be dispatched. A child that fails is not tried again."""
    once = {"RestartPolicy": NO_RESTARTS, "ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}
    work = group("work", 1, meta, tasks, **once) | {"Update": None}
    return job(job_id, work, Type="batch", ParameterizedJob={}) | more


def job(job_id: str, *groups: Spec, **more: Any) -> Spec:
    return {"ID": job_id, "Name": job_id, "Type": "service", "TaskGroups": list(groups), **more}
