"""A group's past use, from a real Prometheus that scrapes a real Nomad."""

import asyncio
import time

from devcluster.jobs import NO_DEPLOYMENTS, PYTHON, group, job, task
from devcluster.nomad import Nomad
from devcluster.prometheus import Prometheus
from sherpa_py.model.sizes import MIB
from tests.slow.test_past_use import read


async def test_it_reads_what_a_real_nomad_publishes(stack, folders):
    nomad = Nomad(folders("nomad"), stats=False)
    with (nomad.folder / "nomad.hcl").open("a") as config:
        config.write("telemetry {\n publish_allocation_metrics = true\n prometheus_metrics = true\n}\n")
    stack.enter_context(nomad)
    nomad.create_namespace("other")
    for namespace, mebibytes in (("default", 40), ("other", 120)):
        script = (
            f"import time\nheld = b'x' * {mebibytes * MIB}\nwhile True: sum(range(50000)); time.sleep(0.02)"
        )
        nomad.run(
            job("shop", group(tasks=[task(PYTHON, "-ISc", script, memory=200)], Update=NO_DEPLOYMENTS)),
            namespace,
        )
    server = stack.enter_context(
        Prometheus(folders("prometheus"), {"nomad": f"{nomad.url}/v1/metrics?format=prometheus"})
    )
    since = time.time()
    async with asyncio.timeout(90):
        while True:
            past = await read(server.url, "shop", since, time.time(), step=2)
            _, cpu, memory = past.get("app", [(0, 0, 0)])[-1]
            if cpu:
                break
            await asyncio.sleep(1)
    assert 40 < memory < 80
