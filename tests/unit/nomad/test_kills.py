"""Kills for memory as a real agent told of them, and the fake's likeness to those."""

import asyncio
import json
import time
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from devcluster.jobs import group, job, task
from sherpa_py.model.sizes import Kill, killed_in_words
from sherpa_py.nomad import wire
from sherpa_py.nomad.feeds import changes_in
from tests.support.fake_nomad import FakeNomad

RECORDED = json.loads((Path(__file__).parents[2] / "data" / "kills.json").read_text())


def placement_of(stub):
    return msgspec.json.decode(json.dumps(stub), type=wire.Alloc).ours()


def test_a_replaced_allocations_stub_tells_of_each_kill():
    stub = RECORDED["Exec"]
    placement = placement_of(stub)
    times = [e["Time"] / 1e9 for e in stub["TaskStates"]["app"]["Events"] if e["Type"] == "Terminated"]
    assert len(times) == 2
    assert placement.has_ended
    assert placement.kills.kills == tuple(Kill("app", stub["ID"], at, 137, 32, 32) for at in times)
    assert placement.kills.create_index == stub["CreateIndex"]


def test_the_stream_tells_of_the_same_kill_as_a_listing():
    frame = msgspec.json.decode(json.dumps(RECORDED["Frame"]), type=wire.Frame)
    (streamed,) = changes_in(frame, whole=False, on_nodes=False)
    listed = placement_of(RECORDED["Exec"]).kills
    assert streamed.kills == replace(listed, kills=listed.kills[:1])


@pytest.mark.parametrize("name", ["Sigkill", "RawExec"])
def test_the_exit_code_137_alone_is_no_kill_for_memory(name):
    assert '"exit_code": "137"' in json.dumps(RECORDED[name])
    assert placement_of(RECORDED[name]).kills is None


def story_of(allocation):
    """What Sherpa reads of an allocation's end, without times and IDs."""
    state = allocation["TaskStates"]["app"]
    events = [
        (event["Type"], event["Details"].get("oom_killed"), event["Details"].get("exit_code"))
        for event in state["Events"]
    ]
    first_end = [kind for kind, _, _ in events].index("Terminated")
    statuses = (allocation["ClientStatus"], allocation["DesiredStatus"], state["State"])
    told = placement_of(allocation).kills
    kills = [replace(kill, allocation="", time=0) for kill in told.kills] if told else []
    return statuses, bool(allocation["NextAllocation"]), events[first_end:], kills


@pytest.mark.looptime
@pytest.mark.parametrize(("name", "oom"), [("Exec", True), ("Sigkill", False)])
async def test_the_fake_kills_as_a_real_agent_does(name, oom):
    nomad = FakeNomad(time.time)
    nomad.sized = True
    (victim,) = nomad.of(nomad.run(job("shop", group(tasks=[task(memory=32)]))))
    nomad.kill(victim, oom=oom, delay=1)
    assert victim["ClientStatus"] == RECORDED["Frame"]["Events"][0]["Payload"]["Allocation"]["ClientStatus"]
    await asyncio.sleep(2)
    nomad.kill(victim, then="replace", oom=oom, delay=1)
    await asyncio.sleep(2)
    assert story_of(victim) == story_of(RECORDED[name])


def test_a_task_with_no_limit_is_not_said_to_have_one():
    words = killed_in_words(Kill("app", "a" * 36, 0, 137, 256, 256, unlimited=True), 3000)
    assert words.endswith("exit code 137 and no limit but its node's; its last reading was 3,000 MiB")
