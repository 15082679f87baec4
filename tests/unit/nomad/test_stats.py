"""How Nomad's stats are read. The lists of what is measured are those of Nomad's drivers."""

import json

import pytest

from devcluster.proxy import Reply, Server
from sherpa_py.model.readings import Unknown
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import nomad_settings

RAW_EXEC = ["RSS", "Swap"]
WINDOWS = ["RSS", "Usage", "Max Usage"]
CGROUPS_1 = ["RSS", "Cache", "Swap", "Usage", "Max Usage"]
OLD_CGROUPS_2 = ["Cache", "Swap", "Usage"]


async def fetch(body):
    with Server(lambda request: Reply(200, body)) as server:
        feeds = NomadFeeds(nomad_settings({"NOMAD_ADDR": server.url}))
        try:
            return await feeds.stats("id")
        finally:
            await feeds.close()


@pytest.mark.parametrize(
    ("ticks", "percent", "held", "cpu", "memory"),
    [
        (0, 0, {"RSS": 9, "Measured": RAW_EXEC}, 0, 9),
        (0, 0, {"RSS": 0, "Measured": RAW_EXEC}, "none of its processes", "no figure"),
        (300, 12.5, {"RSS": 9, "Usage": 20, "Measured": WINDOWS}, "Docker on Windows", 9),
        (300, 12.5, {"RSS": 9, "Usage": 20, "Cache": 5, "Measured": CGROUPS_1}, 300, 9),
        (300, 12.5, {"Usage": 20, "Cache": 5, "Measured": None}, 300, 15),
        (300, 12.5, {"Usage": 20, "Measured": OLD_CGROUPS_2}, 300, 20),
        (0, 0, {"Measured": CGROUPS_1}, 0, "no figure"),
        (0, 12.5, {"RSS": 9}, "cpu_total_compute", 9),
        (4.4e13, 1.8e12, {"RSS": 9, "Measured": CGROUPS_1}, "impossible", 9),
        (-300, -12.5, {"RSS": 9}, "impossible", 9),
    ],
)
async def test_a_figure_counts_unless_the_reply_shows_it_to_be_wrong(ticks, percent, held, cpu, memory):
    use = {"CpuStats": {"TotalTicks": ticks, "Percent": percent}, "MemoryStats": held}
    tasks = await fetch(json.dumps({"Tasks": {"app": {"ResourceUsage": use, "Timestamp": 1}}}).encode())
    for found, expected in ((tasks["app"].cpu, cpu), (tasks["app"].memory, memory)):
        assert expected in found.cause if isinstance(found, Unknown) else found == expected


@pytest.mark.parametrize(
    "body",
    [
        b'{"x":' + b"[" * 100_000,
        b'{"Tasks":{"app":{"Timestamp":%s}}}' % (b"9" * 400),
        b'{"Tasks":{"\xff":{}}}',
    ],
    ids=["nested", "huge", "not text"],
)
async def test_a_malformed_reply_is_a_failed_call(body):
    with pytest.raises(NomadError):
        await fetch(body)
