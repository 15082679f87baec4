"""A Redis queue that dispatched children work off, while one leader after another is killed."""

import re
import signal

import pytest

from benchmarks.faults.cluster import Cluster
from benchmarks.faults.wires import Step
from devcluster.jobs import parameterized, policy, task
from devcluster.process import wait_until
from tests.support.sources import apm

MESSAGES = [str(number) for number in range(200)]
EACH = 4
MOST = 5
# A child takes a few messages, one by one, and ends.
CHILD = """
for turn in $(seq {each}); do
  message=$({cli} LMOVE {queue} {queue}:working LEFT RIGHT)
  [ -n "$message" ] || exit 0
  {cli} RPUSH {queue}:handled $message
  {cli} LREM {queue}:working 1 $message
done
"""


def render(redis, queue):
    cli = f"{redis.cli_program} -h 127.0.0.1 -p {redis.port}"
    script = CHILD.format(each=EACH, cli=cli, queue=queue)
    child = task("/bin/sh", "-c", script) | {"Env": {"REDISCLI_AUTH": redis.password}}
    backlog = {"target_query": f"{queue} + {queue}:working", "target_query_source": "redis"}
    return parameterized("render", policy(max_count=MOST, target_query_value=EACH, **backlog), [child])


def most_at_once(children):
    """By Nomad's own indexes: a child that has ended was last changed when it ended."""
    starts = [child["CreateIndex"] for child in children]
    return max(sum(one["CreateIndex"] <= start < one["ModifyIndex"] for one in children) for start in starts)


@pytest.mark.parametrize("store", ["nomad", "consul"])
def test_every_message_is_handled_and_no_child_is_dispatched_twice_with_a_kill_at_each_step(
    stack, launch, nomad, consul, namespace, consul_path, redis, name, tmp_path, store
):
    config = tmp_path / "sources.hcl"
    config.write_text(apm("redis", address=redis.address, password=redis.password))
    cluster = Cluster(stack, launch, nomad, consul if store == "consul" else None, namespace, consul_path)
    redis.call("RPUSH", name, *MESSAGES)
    nomad.run(render(redis, name), namespace)

    in_flight = None
    for step in Step:
        trap = cluster.set_trap(step, "render")
        cluster.add(SHERPA_CONFIG=str(config))
        cluster.caught_by(trap).sherpa.stop(signal.SIGKILL)
        if in_flight:  # The last leader's call arrives only now, after its successor's.
            in_flight.let_go()
            assert in_flight.answered.wait(30) and in_flight.reply.status == 200
        in_flight = trap if step is Step.CALL_SENT else None
        if not in_flight:
            trap.drop()
    last = cluster.add(SHERPA_CONFIG=str(config))

    def all_children():
        children = nomad.get("/v1/jobs", namespace=namespace, prefix="render/")
        have_ended = all(child["Status"] == "dead" for child in children)
        is_empty = redis.call("EXISTS", name, f"{name}:working") == "0"
        return children if have_ended and is_empty and not cluster.intents() else None

    wait_until(last.in_office, "a leader")
    wait_until(all_children, "the queue to be worked off", 240)
    last.sherpa.wait_for_evaluations("render", 2, "@dispatch")
    children = wait_until(all_children, "the last children to end")

    assert sorted(redis.call("LRANGE", f"{name}:handled", 0, -1).split(), key=int) == MESSAGES
    assert most_at_once(children) == MOST
    numbers = sorted(int(re.search(r"sherpa-(\d+)-", child["ID"])[1]) for child in children)
    assert numbers == list(range(1, len(children) + 1))
    events = last.sherpa.get("/v1/explain/render")["Groups"][0]["Events"]
    completed = [event for event in events if event["Status"] == "Completed"]
    assert sum(event["Details"]["Count"] for event in completed) == len(children)
