"""What a pool removes, and what it puts back, through the whole engine in virtual time."""

import asyncio

import pytest
from msgspec.structs import replace

from sherpa_py.control import commands
from sherpa_py.kinds.providers import ProviderError
from sherpa_py.model.limits import Override
from sherpa_py.model.nodes import Constraint, Demands
from sherpa_py.model.reasons import Reason
from sherpa_py.nomad.model import NomadError
from sherpa_py.store.local import MemoryStore
from tests.support.fake_pool import FIT, WORKERS, at_percent, failing, pool_policy, until, work

pytestmark = pytest.mark.looptime
QUICK = FIT % 'unneeded_for = "30s"\n allow_disruption = true'
BIG, SMALL = work("big", 100, 5000), work("small", 100, 1000)


def two_nodes(pool, load=SMALL, **more):
    """Returns the one whose work fits on the other."""
    pool.set_policy(pool_policy(QUICK, "node_purge = true"))
    pool.add(BIG)
    return pool.add(load, **more)


async def test_an_unneeded_node_waits_and_then_goes_in_order(world, pool):
    name = two_nodes(pool)
    await world.run_for(25)
    assert (world.reason(WORKERS), pool.writes) == (Reason.SCALE_IN_DELAY, [])
    await world.run_for(100)
    assert pool.writes == [f"{step} {name}" for step in ("close", "drain", "remove", "purge")]
    assert (pool.killed, len(pool.of(SMALL))) == ([], 1)


async def test_empty_nodes_go_together_and_busy_ones_singly(world, pool):
    pool.set_policy(pool_policy(QUICK, least=1))
    for number in range(3):
        pool.add(work(f"job-{number}", 100, 1000))
    pool.add(), pool.add()
    await world.run_for(300)
    assert [len(call.split()) - 1 for call in pool.calls("remove")] == [2, 1, 1]
    assert not pool.killed and all(node.eligible for node in pool.nodes.values())


def constrained(*constraint):
    return work("small", 100, 1000, demands=Demands("workers", constraints=(Constraint(*constraint),)))


@pytest.mark.parametrize(
    ("load", "node", "cause"),
    [
        (work("small", 2000, 100), {}, "50% of it or more is reserved"),
        (work("small", 100, 4000), {}, "has no room elsewhere"),
        (work("small", 100, 100, kind="batch"), {}, "it runs batch work"),
        (replace(BIG, shape=replace(SMALL.shape, apart_from=BIG.job), count=2), {}, "has no room elsewhere"),
        (constrained("${meta.disk}", "=", "ssd"), {"facts": {"meta.disk": "ssd"}}, "has no room elsewhere"),
        (constrained("${node.unique.name}", "regexp", "i-"), {}, "only Nomad can judge the constraint"),
        (work("small", 100, 100, unjudged=("the device",)), {}, "needs the device"),
        (replace(SMALL, version=1), {}, "does not run its job's latest version"),
        (replace(SMALL, keeps_node=True), {}, "has keep_node"),
        (SMALL, {"keep": True}, "its meta has keep_node"),
        (SMALL, {"eligible": False}, "someone else made it ineligible"),
    ],
)
async def test_a_node_stays_and_explain_says_why(world, pool, load, node, cause):
    name = two_nodes(pool, load, **node)
    await world.run_for(80)
    assert pool.writes == []
    lines = [line for section in world.explain(WORKERS)["Explanation"] for line in section["Sentences"]]
    assert any(f'"{name}"' in line and cause in line for line in lines), lines


async def test_nodes_that_cannot_go_do_not_hide_one_that_can(world, pool, monkeypatch):
    monkeypatch.setattr("sherpa_py.kinds.pool.decide.candidates.MOST_EFFORT", 1)
    name = two_nodes(pool)
    for number in range(3):
        pinned = Constraint("${node.unique.name}", "regexp", "i-")
        pool.add(work(f"stuck-{number}", 10, 10, demands=Demands("workers", constraints=(pinned,))))
    await world.run_for(150)
    assert pool.calls("remove") == [f"remove {name}"]


async def test_a_regular_expression_holds_on_a_node_with_the_same_value(world, pool):
    name = two_nodes(pool, constrained("${node.datacenter}", "regexp", "(dc+)+1"))
    await world.run_for(100)
    assert pool.calls("remove") == [f"remove {name}"]


@pytest.mark.parametrize("cause", ["protected", "unready", "hidden_work", "overlap"])
async def test_nothing_is_removed_that_is_not_surely_ours_to_remove(world, pool, cause):
    name = two_nodes(pool)
    pool.told = {"protected": {"protected": {name}}, "unready": {"unready": "a refresh runs"}}.get(cause, {})
    pool.hidden = "the token lacks read-job" if cause == "hidden_work" else ""
    if cause == "overlap":
        pool.set_policy(pool_policy(QUICK) + pool_policy(QUICK, name="twin"))
    await world.run_for(100)
    assert pool.writes == []
    assert pool.told or cause in world.findings(WORKERS)


async def test_a_drain_that_finds_no_room_is_undone_and_not_soon_repeated(world, pool):
    name = two_nodes(pool)
    pool.refuses = lambda load, node: node != name
    await world.run_for(600)
    assert pool.writes == [f"{step} {name}" for step in ("close", "drain", "reopen")]
    assert [allocation.node for allocation in pool.of(SMALL)] == [name]
    assert "found no room" in world.findings(WORKERS)["drain_undone"]


async def test_work_that_lands_as_a_node_is_closed_is_not_drained(world, pool):
    name = two_nodes(pool)
    pool.before = lambda call: call.startswith("close") and pool.run(work("late", 100, 4000, kind="batch"))
    await world.run_for(100)
    assert pool.writes == [f"close {name}", f"reopen {name}"]


@pytest.mark.parametrize("change", ["pause", "no policy", "a broken policy", "status fails", "a higher min"])
async def test_a_removal_is_called_off(world, pool, change):
    name = two_nodes(pool)
    await world.start()
    await until(lambda: pool.calls("drain"))
    if change == "pause":
        await commands.set_override(world.term, WORKERS, Override(world.now()))
    elif change == "status fails":
        pool.before = failing("status", ProviderError("it printed nonsense"))
    else:
        policies = {"no policy": "", "a broken policy": pool_policy(QUICK, "node_purge = 7")}
        pool.set_policy(policies.get(change, pool_policy(QUICK, least=2)))
    await world.run_for(100)
    assert (pool.writes[2:], pool.closed()) == ([f"reopen {name}"], [])
    assert (WORKERS in world.term.reports) == (change != "no policy")
    assert change != "status fails" or "provider failed: it printed nonsense" in world.sentence(WORKERS)


@pytest.mark.parametrize(
    ("verb", "error", "reason"),
    [
        ("remove", ProviderError("it broke"), Reason.PROVIDER_FAILED),
        ("remove", ProviderError("it broke", refused=True), Reason.PROVIDER_FAILED),
        ("drain", NomadError("it broke", 403), Reason.NOMAD_FAILED),
    ],
)
async def test_a_step_that_fails_leaves_no_node_closed(world, pool, verb, error, reason):
    two_nodes(pool)
    pool.before = failing(verb, error)
    await world.start()
    await until(lambda: pool.calls("reopen"))
    assert world.reason(WORKERS) is reason and "it broke" in world.sentence(WORKERS)
    await world.run_for(60 if verb == "drain" else 15)
    assert (pool.closed(), len(pool.instances)) == ([], 2)


async def test_a_node_that_is_slow_to_be_put_back_is_not_taken_for_one_that_an_operator_closed(world, pool):
    pool.set_policy(pool_policy(f'cooldown = "10s"\n{at_percent(90)}'))
    pool.add(SMALL), pool.add()

    def fail(call):
        failing("remove", ProviderError("it broke"))(call)
        failing("reopen", NomadError("it broke", 500))(call)

    pool.before = fail
    await world.run_for(200)
    pool.before = lambda call: None
    await commands.set_override(world.term, WORKERS, Override(world.now()))
    await world.run_for(30)
    assert pool.closed() == []


async def test_an_instance_that_stays_listed_for_a_while_is_removed_once(world, pool):
    name = two_nodes(pool)
    pool.told = {"instances": tuple(pool.instances)}
    await world.run_for(200)
    assert pool.writes[2:] == [f"remove {name}", f"purge {name}"]


async def test_an_instance_that_is_slow_to_end_stays_closed_after_a_later_scaling(world, pool, monkeypatch):
    monkeypatch.setattr("tests.support.fake_pool.HEARTBEAT", 200)
    name = two_nodes(pool)
    pool.told = {"instances": tuple(pool.instances)}
    await world.start()
    await until(lambda: pool.calls("remove"))
    pool.run(work("late", 100, 8000))
    await world.run_for(250)
    assert pool.writes[2:] == [f"remove {name}", "resize 2", f"purge {name}"]


async def test_a_node_whose_instance_was_only_missing_from_one_status_is_put_back(world, pool):
    name = two_nodes(pool)
    await world.start()
    await until(lambda: pool.calls("drain"))
    pool.told = {"instances": tuple(pool.instances)[:1]}
    await world.run_for(15)
    pool.told = {}
    await world.run_for(320)
    assert pool.writes[2:] == [f"reopen {name}"]


async def test_a_finished_drain_is_not_late_for_a_slow_interval(world, pool):
    name = two_nodes(pool)
    pool.set_policy(pool_policy(f'evaluation_interval = "6m"\n{QUICK}', 'node_drain_deadline = "30s"'))
    await world.start()
    for _ in range(150):
        await asyncio.sleep(10)
        pool.step()
    assert pool.writes[:3] == [f"{step} {name}" for step in ("close", "drain", "remove")]


async def test_a_stop_waits_for_the_provider(world, pool):
    resize = pool.resize

    async def slowly(*arguments):
        await asyncio.sleep(15)
        await resize(*arguments)

    pool.resize = slowly
    pool.run(BIG)
    await world.start()
    await until(lambda: world.term.store.intents)
    await world.engine.finish()
    assert pool.writes == ["resize 1"]


@pytest.fixture
def take_over(world, monkeypatch):
    """As agents do that share a lock, and each have a file of their own."""
    monkeypatch.setattr("sherpa_py.control.assembly.FileStore", MemoryStore)
    world.lease.shared = True

    async def take_over():
        await world.stop()
        world.store = MemoryStore()
        await world.start()

    return take_over


async def test_a_leader_without_the_last_ones_store_holds_one_cooldown(world, pool, take_over):
    pool.set_policy(pool_policy(at_percent(50)))
    pool.add(BIG)
    await world.start()
    await until(lambda: pool.writes)
    await take_over()
    pool.run(replace(BIG, count=2))
    await world.run_for(280)
    assert (world.reason(WORKERS), pool.writes) == (Reason.COOLDOWN, ["resize 2"])
    await world.run_for(40)
    assert pool.writes == ["resize 2", "resize 3"]


@pytest.mark.parametrize(("last", "then"), [("drain", "reopen"), ("remove", "purge")])
async def test_a_leader_without_the_last_ones_store_knows_its_drains(world, pool, take_over, last, then):
    name = two_nodes(pool)
    others = [pool.add(eligible=False, drained=True, last_drain=mark) for mark in ("", "x", "1000.000")]
    await world.start()
    await until(lambda: pool.calls(last))
    done = len(pool.writes)
    await take_over()
    await world.run_for(325)
    assert (pool.writes[done:], pool.closed()) == ([f"{then} {name}"], others)


async def test_a_provider_that_takes_minutes_holds_up_no_evaluation_and_is_asked_once(world, pool):
    resize, asked = pool.resize, []

    async def slowly(*arguments):
        asked.append(arguments)
        await asyncio.sleep(200)
        await resize(*arguments)

    pool.resize = slowly
    pool.run(BIG)
    await world.run_for(150)
    assert world.reason(WORKERS) is Reason.UNREADY
    assert world.now() - world.term.report(WORKERS).evaluation.time <= 10
    await world.run_for(150)
    assert (len(asked), world.term.store.latest[WORKERS].Status) == (1, "Completed")


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("verb", ["close", "drain", "remove", "purge", "resize"])
async def test_a_new_leader_takes_over_at_each_step(world, pool, verb, moment):
    name, died = two_nodes(pool), asyncio.Event()

    def die(call):
        if call.startswith(verb) and not died.is_set():
            died.set()
            for task in asyncio.all_tasks() - {test}:
                task.cancel()
            raise asyncio.CancelledError

    test = asyncio.current_task()
    setattr(pool, moment, die)
    await world.start()
    for wanted in (lambda: name not in pool.nodes, lambda: pool.of(late)):
        await until(lambda: (died.is_set() and world._running.done()) or wanted())  # noqa: B023
        if world._running.done():
            await world.stop()
            await world.start()
        await until(wanted)
        pool.run(late := work("late", 100, 8000))
    await world.run_for(100)
    assert died.is_set()
    assert (pool.calls("remove"), pool.calls("resize")) == ([f"remove {name}"], ["resize 2"])
    assert (pool.killed, pool.closed(), world.term.store.intents) == ([], [], {})
    done = [
        event.Details.Direction for event in world.term.store.events.values() if event.Status == "Completed"
    ]
    assert sorted(done) == ["in", "out"]


@pytest.mark.parametrize(
    ("pick", "gone"),
    [("least_busy", 1), ("newest_create_index", 2), ("oldest_create_index", 0), ("empty", None)],
)
async def test_a_cluster_policy_picks_its_node(world, pool, pick, gone):
    pool.set_policy(pool_policy(at_percent(50), f'node_selector_strategy = "{pick}"'))
    names = [pool.add(work(f"job-{memory}", 100, memory)) for memory in (2500, 1000, 3000)]
    await world.run_for(100)
    assert pool.calls("remove") == ([] if gone is None else [f"remove {names[gone]}"])


async def test_the_check_for_room_guards_a_cluster_policy_and_a_pin(world, pool):
    pool.set_policy(pool_policy(at_percent(95)))
    for number in range(3):
        pool.add(work(f"job-{number}", 100, 4200))
    await world.run_for(50)
    assert world.reason(WORKERS) is Reason.NODES_NEEDED
    await commands.set_override(world.term, WORKERS, Override(world.now(), max=1))
    await world.run_for(50)
    assert pool.writes == []


async def test_a_plugin_that_picks_its_own_nodes_is_never_asked_to_by_fit(world, pool):
    two_nodes(pool)
    pool.drains, pool.told = True, {"instances": None}
    await world.run_for(100)
    assert pool.writes == []
    pool.set_policy(pool_policy(at_percent(90)))
    await world.run_for(20)
    assert pool.writes == ["resize 1"]
