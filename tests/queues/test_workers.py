"""Every kind of queue, with a real Nomad, a real Sherpa server and real workers."""

import json
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy, task
from devcluster.process import wait_until
from tests.queues.worker import Work
from tests.support.blocks import check, scaling

ROOT = Path(__file__).parents[2]
KINDS = {
    path.stem: import_module(f"tests.queues.kinds.{path.stem}").QUEUE
    for path in sorted(Path(__file__).with_name("kinds").glob("*.py"))
}
FAULTS = [(kind, fault) for kind in KINDS for fault in (*KINDS[kind].causes, "hang")]
NO_ANSWER = "gave no answer within"


@pytest.fixture
def queue(kind, started, name):
    queue = started(KINDS[kind])
    queue.create(name)
    return queue


def following(queue, name, each):
    """The meta of a group that has one allocation for `each` messages, and that scales in without delay."""
    return policy(
        min_count=0,
        max_count=2,
        warmup=0,
        scale_in_delay=1,
        target_query=queue.query(name),
        target_query_source=queue.driver,
        target_query_value=each,
    )


def messages(number):
    return [f"m{index}" for index in range(number)]


@pytest.mark.parametrize("kind", KINDS)
def test_workers_wake_for_a_backlog_and_stop_once_every_message_is_handled(
    queue, name, deploy, serve_with, tmp_path
):
    work = Work(tmp_path / "work")
    worker = task(*queue.worker_command(name, work.folder), memory=256)
    worker["Env"] = {"PYTHONPATH": str(ROOT), **queue.environment()}
    workers = deploy(job("work", group("web", 0, following(queue, name, 1), [worker], Update=NO_DEPLOYMENTS)))
    sherpa = serve_with(queue.block(), **queue.environment())
    sherpa.wait_for_evaluations("work", 1)
    assert workers.count() == 0

    queue.put(name, messages(2))
    # The first of these may have read the queue before the messages came.
    sherpa.wait_for_evaluations("work", 2)
    assert workers.count() == 2

    # Nothing is waiting now, so only the work in flight keeps the workers.
    wait_until(lambda: len(work.taken()) == 2, "the workers to take both messages")
    sherpa.wait_for_evaluations("work", 4)
    assert workers.counts_sent() == [2]
    assert work.handled() == set()

    queue.put(name, messages(20)[2:])
    work.release()
    workers.wait_for_count(0)
    assert work.handled() == set(messages(20))


@contextmanager
def suffering(queue, name, fault):
    begin, end = {
        "stopped": (queue.stop, queue.start),
        "wrong_password": (queue.change_password, queue.restore_password),
        "missing": (lambda: queue.delete(name), lambda: queue.create(name)),
        "hang": (queue.hang, queue.resume),
    }[fault]
    begin()
    try:
        yield
    finally:
        end()


@pytest.mark.parametrize(("kind", "fault"), FAULTS)
def test_a_fault_is_unknown_with_its_cause_scales_nothing_in_and_passes(
    queue, name, fault, deploy, serve_with
):
    queue.put(name, messages(1))
    workers = deploy(job("work", group("web", 0, following(queue, name, 2), Update=NO_DEPLOYMENTS)))
    sherpa = serve_with(queue.block(), **queue.environment())
    workers.wait_for_count(1)
    cause = queue.causes.get(fault, NO_ANSWER)

    with suffering(queue, name, fault):
        wait_until(lambda: cause in sherpa.status("work")["Summary"], f"the cause {cause!r}")
        # Either wait is longer than the delay of a scale-in.
        sherpa.wait_for_evaluations("work", 1 if fault == "hang" else 3)
        status = sherpa.status("work")
        assert status["Reason"] == "no_data"
        assert workers.counts_sent() == [1]

    queue.delete(name)
    queue.create(name)
    workers.wait_for_count(0)
    assert queue.secret() not in sherpa.log + json.dumps(status)


@pytest.mark.parametrize("kind", KINDS)
def test_a_scaling_blocks_check_and_an_external_check_read_the_queue(queue, name, deploy, serve_with):
    query = queue.query(name)
    backlog = check("backlog", "pass-through", source=queue.driver, query=query)
    block = scaling(backlog, low=0, high=5, evaluation_interval="1s", cooldown="1s")
    external = {
        "Enabled": True,
        "Source": queue.driver,
        "Query": query,
        "ComparisonOperator": "greater-than",
        "ComparisonValue": 2,
        "Action": "scale-out",
    }
    meta = policy(min_count=0, max_count=1, external_checks=json.dumps({"long": external}))
    by_block = deploy(job("block", group("web", 0, Scaling=block, Update=NO_DEPLOYMENTS)))
    by_check = deploy(job("check", group("web", 0, meta, Update=NO_DEPLOYMENTS)))
    queue.put(name, messages(3))

    serve_with(queue.block(), "--policy-engine-nomad-scaling-enabled", **queue.environment())

    by_block.wait_for_count(3)
    by_check.wait_for_count(1)
    assert by_check.scalings()[0]["Meta"]["long-value"] == "3.00"
