"""Each trouble clears once its remedy is followed to the letter.

These are the ones that need an injected fault or much time. tests/slow/test_remedies.py has the others, and
all whose remedies call Nomad.
"""

import json

import pytest

from devcluster.jobs import group, job, parameterized, policy, task
from sherpa_py.control import commands
from sherpa_py.kinds.dispatch.decide.spec import dispatch_key
from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.model.keys import JobKey, TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.model.readings import Unknown
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.parse import from_json
from sherpa_py.reporting.remedies import remedies
from tests.support import blocks
from tests.support.fake_nomad import use
from tests.support.fake_pool import WORKERS, pool_policy, work
from tests.support.pasting import about, command_in, commands_in, named
from tests.support.sizing import INTERVAL, SHOP_SIZES, resize
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime
pastes = pytest.mark.long  # Each command is a process.

RENDER = dispatch_key(JobKey("default", "render"))
BACKLOG = {"target_query": "backlog", "target_query_value": 10}
RESTARTS = "which restarts the group's allocations"


async def remedy_for(world, reason, key=WEB, after=60):
    await world.run_for(after)
    report = world.term.report(key)
    assert report.reason is reason
    return remedies(report)[0]


async def assert_it_clears(world, key=WEB, within=120):
    await world.run_for(within)
    report = world.term.report(key)
    assert (report.troubled, remedies(report)) == (False, []), report.summary


def spread_load(world, total, key=WEB):
    world.nomad.usage = lambda allocation: use(total / len(world.nomad.of(key.job_key)))


@pastes
@about(Reason.AT_MAX)
@pytest.mark.parametrize("name", ["shop", "-x", "it's `a` $(job)/ü\x1b"])
async def test_a_pin_lifts_the_ceiling_whatever_the_job_is_called(world, shell, reason, name):
    key = TargetKey("other", name, 'the "web" $1')
    world.nomad.run(job(name, group(key.group, 2, standard(max_count=2))), key.namespace)
    spread_load(world, 180, key)
    await shell.paste(command_in(await remedy_for(world, reason, key), "sherpa pin"))
    await assert_it_clears(world, key)


@about(Reason.AT_MAX, Reason.ABOVE_MAX)
async def test_raising_the_key_that_is_named_lifts_the_ceiling(world, reason):
    meta = standard(max_count=2 if reason is Reason.AT_MAX else 1)
    world.shop(2, meta)
    spread_load(world, 180)
    key = named(rf"raise (\w+) and run the job again, {RESTARTS}", await remedy_for(world, reason))
    world.shop(2, meta | {key: "5"})
    await assert_it_clears(world)


@pastes
@about(Reason.ABOVE_MAX)
@pytest.mark.parametrize(
    ("which", "count", "then"),
    [(0, 7, Reason.STEADY), (1, 5, Reason.AT_MAX)],
    ids=["raising", "forcing down"],
)
async def test_either_pin_ends_a_count_above_the_max(world, shell, reason, which, count, then):
    world.shop(6)
    spread_load(world, 450)
    await shell.paste(commands_in(await remedy_for(world, reason))[which])
    await world.run_for(120)
    assert (world.nomad.count(), world.reason()) == (count, then)


@pastes
@about(Reason.AT_MAX)
@pytest.mark.parametrize("verb", ["pin", "unpin"])
async def test_a_pin_that_holds_the_count_is_raised_or_ended(world, shell, reason, verb):
    world.shop(2)
    spread_load(world, 180)
    await world.start()
    await commands.set_override(world.term, WEB, Override(world.now(), reason="it's `cheap`", max=2))
    await shell.paste(command_in(await remedy_for(world, reason), f"sherpa {verb}"))
    await assert_it_clears(world)


@pastes
@pytest.mark.parametrize("most", [5, 2], ids=["below its ceiling", "at its ceiling"])
async def test_each_pause_of_an_overloaded_group_is_ended(world, shell, most):
    world.shop(2, standard(max_count=most))
    await world.start()
    for scope in WEB.scopes:
        await commands.set_override(world.term, scope, Override(world.now()))
    spread_load(world, 180)
    for command in commands_in(await remedy_for(world, Reason.PAUSED)):
        await shell.paste(command)
    await assert_it_clears(world)


@about(Reason.AT_MAX)
async def test_no_pin_is_offered_against_a_scaling_blocks_max(world, reason):
    world.queries["load"] = 3
    follow = blocks.check("load", "pass-through")
    world.nomad.run(blocks.shop(blocks.scaling(follow, high=2)))
    await world.start(block_policies=True)
    remedy = await remedy_for(world, reason)
    assert remedy == (
        "Raise max in the job's scaling block and run the job again, which restarts nothing. "
        "No pin can pass that limit."
    )
    world.nomad.run(blocks.shop(blocks.scaling(follow, high=5)))
    await assert_it_clears(world)


@about(Reason.AT_MAX)
async def test_a_max_in_both_meta_and_a_scaling_block_is_raised_in_both(world, reason):
    meta = standard(max_count=2)
    world.shop(2, meta, Scaling={"Min": 1, "Max": 2})
    spread_load(world, 180)
    key = named(r"^Raise max in the job's scaling block .* Also raise (\w+)", await remedy_for(world, reason))
    world.shop(2, meta | {key: "5"}, Scaling={"Min": 1, "Max": 5})
    await assert_it_clears(world)


@pastes
@about(Reason.AT_MAX)
async def test_a_pin_lifts_a_pools_ceiling(world, pool, shell, reason):
    pool.set_policy(pool_policy(most=1))
    shop = work("shop", 3000, 1000, number=2)
    pool.add(shop)
    await shell.paste(command_in(await remedy_for(world, reason, WORKERS), "sherpa pin"))
    await assert_it_clears(world, WORKERS)
    assert len(pool.of(shop)) == 2


@pastes
@about(Reason.AT_MAX)
async def test_a_pin_lifts_the_ceiling_of_a_job_that_is_dispatched(world, shell, reason):
    world.queries["backlog"] = 40
    world.nomad.run(parameterized("render", policy(**BACKLOG, max_count=2)))
    remedy = await remedy_for(world, reason, RENDER)
    assert "which leaves its running children alone" in remedy
    await shell.paste(command_in(remedy, "sherpa pin"))
    await assert_it_clears(world, RENDER)


@pastes
@about(Reason.AT_MAX)
@pytest.mark.parametrize("key", [WEB, RENDER], ids=["a group", "a parameterized job"])
async def test_a_stored_policy_is_read_edited_and_written_back(world, shell, reason, key):
    world.queries["backlog"] = 40
    world.nomad.run(job("shop", group("web", 2)))
    world.nomad.run(parameterized("render", None))
    await world.start()
    written = {
        "Enabled": True,
        "MinCount": 0,
        "MaxCount": 2,
        "TargetQuery": "backlog",
        "TargetQueryValue": 10,
    }
    await commands.write_policies(
        world.term, key.job_key, {"web" if key == WEB else "work": from_json(written)}
    )
    remedy = await remedy_for(world, reason, key)
    await shell.paste(command_in(remedy, "sherpa policy read"))
    file = shell.folder / "policy.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {named(r"raise (\w+) and", remedy): 9}))
    await shell.paste(command_in(remedy, "sherpa policy write"))
    await assert_it_clears(world, key)


@pastes
@about(Reason.NOT_SCALABLE)
@pytest.mark.parametrize(
    ("spec", "key", "says"),
    [
        (job("shop", group("api")), WEB, "Give the policy to a group that the job has."),
        (job("shop", group(), Type="system"), WEB, "To drop the policy"),
        (job("shop", group(), Type="batch"), WEB, "Move the policy"),
        (parameterized("render", None, Stop=True), RENDER, "Run the job again."),
    ],
    ids=["another group", "a system job", "a batch job", "a stopped parameterized job"],
)
async def test_a_stored_policy_that_can_scale_nothing_is_deleted(world, shell, reason, spec, key, says):
    await world.start()
    written = from_json({"Enabled": True, "MinCount": 0, "TargetQuery": "backlog", "TargetQueryValue": 10})
    await commands.write_policies(world.term, key.job_key, {"web" if key == WEB else "work": written})
    world.nomad.run(spec)
    remedy = await remedy_for(world, reason, key)
    assert remedy.startswith(says)
    await shell.paste(command_in(remedy, "sherpa policy delete"))
    await assert_it_clears(world, key)


@about(Reason.NOT_SCALABLE)
async def test_a_parameterized_job_is_not_told_to_become_a_service(world, reason):
    world.queries["backlog"] = 10
    world.nomad.run(parameterized("render", policy(**BACKLOG), Periodic={"Enabled": True}))
    key = RENDER._replace(group="work")
    assert "remove its periodic block" in await remedy_for(world, reason, key)
    world.nomad.run(parameterized("render", policy(**BACKLOG)))
    await assert_it_clears(world, RENDER)
    assert not world.term.report(key).troubled


@about(Reason.NOT_SCALABLE)
async def test_a_pools_unknown_target_is_corrected(world, pool, reason):
    pool.set_policy(pool_policy().replace('target "command"', 'target "comand"'))
    remedy = await remedy_for(world, reason, WORKERS)
    assert remedy.startswith("Correct the pool's target block and save the file.")
    pool.set_policy(pool_policy())
    await assert_it_clears(world, WORKERS)


@pastes
@about(Reason.NOT_SCALABLE)
@pytest.mark.parametrize("by_hand", [True, False])
async def test_a_resize_that_needs_a_promotion_is_applied_or_left_to_nomad(
    world, sizing, shell, reason, by_hand
):
    def run(**update):
        world.nomad.run(job("shop", group("web", 2, resize("up"), Update={"Canary": 1, **update})))

    run()
    await sizing.run_for(10 * INTERVAL)
    sizing.kill()
    remedy = await remedy_for(world, reason, SHOP_SIZES)
    if by_hand:
        await shell.paste(command_in(remedy, "sherpa sizes apply"))
    else:
        assert "Set auto_promote = true" in remedy
        run(AutoPromote=True)
    await assert_it_clears(world, SHOP_SIZES, within=5 * INTERVAL)
    assert len(sizing.registrations) == 1


@about(Reason.INVALID_POLICY)
@pytest.mark.parametrize(
    ("meta", "key", "right"),
    [(standard(max_count="two"), WEB, "2"), (resize("upward"), SHOP_SIZES, "up")],
    ids=["scaling", "resizing"],
)
async def test_correcting_the_key_that_is_named_makes_a_policy_valid(world, sizing, reason, meta, key, right):
    sizing.use(50, 32)
    world.shop(2, meta)
    await world.start(sizes=True)
    faulty = named(rf"Correct (\w+), and run the job again, {RESTARTS}", await remedy_for(world, reason, key))
    world.shop(2, meta | {faulty: right})
    await assert_it_clears(world, key)


@about(Reason.NO_DATA)
@pytest.mark.parametrize(
    ("cause", "says"),
    [
        (
            "Prometheus answered 400: parse error",
            "Correct the query in TargetQuery and write the policy again",
        ),
        ("Prometheus: can't reach http://prometheus.invalid: refused", 'Bring the source "prometheus" back'),
        ("no Prometheus is configured; set it", 'Give the server the source "prometheus"'),
    ],
)
async def test_a_query_is_blamed_only_if_its_source_has_answered(world, reason, cause, says):
    world.queries["load"] = Unknown(cause)
    world.nomad.run(job("shop", group("web", 2)))
    await world.start()
    written = from_json({"Enabled": True, "TargetQuery": "load", "TargetQueryValue": 1})
    await commands.write_policies(world.term, WEB.job_key, {"web": written})
    assert (await remedy_for(world, reason)).startswith(says)


@about(Reason.MEMORY_NOT_FALLING)
async def test_removing_the_key_that_is_named_ends_scaling_on_a_fixed_heap(world, reason):
    meta = policy(min_count=1, max_count=20, target_memory_percentage=70, target_cpu_percentage=70)
    world.shop(2, meta)
    world.nomad.usage = lambda allocation: use(cpu=20, memory=90)
    del meta[
        named(rf"remove (\w+) and run the job again, {RESTARTS}", await remedy_for(world, reason, after=600))
    ]
    world.shop(world.nomad.count(), meta)
    await assert_it_clears(world)


@pastes
@about(Reason.OUT_OF_MEMORY)
@pytest.mark.parametrize(
    ("meta", "key"), [(standard(), WEB), (None, SHOP_SIZES)], ids=["scaled", "not scaled"]
)
async def test_a_task_that_was_killed_gets_the_memory_that_is_advised(
    world, sizing, shell, reason, meta, key
):
    sizing.run(meta, count=1)
    sizing.use(500, 600)
    await sizing.run_for(10 * INTERVAL)
    world.nomad.kill(world.nomad.of(WEB.job_key)[0], then="fail")
    remedy = await remedy_for(world, reason, key, after=2 * INTERVAL)
    assert f"raise memory in its resources and run the job again, {RESTARTS}" in remedy
    advice = await shell.paste(command_in(remedy, "sherpa sizes"))
    memory = int(named(r"memory = (\d+)", advice))
    world.nomad.run(job("shop", group("web", 1, meta, [task(cpu=1000, memory=memory)])), age=0)
    await assert_it_clears(world, key, within=5 * INTERVAL)


@about(Reason.ERROR)
async def test_a_fault_of_sherpas_is_in_the_log_and_is_tried_again(world, monkeypatch, reason):
    def fail(*arguments):
        raise KeyError

    world.shop(2)
    with monkeypatch.context() as patch:
        patch.setattr(GroupLogic, "decide", fail)
        assert "with the traceback from the server's log" in await remedy_for(world, reason)
    (logged,) = world.said("an evaluation failed")
    assert logged.pop("exc_info")
    await assert_it_clears(world)


@pastes
@pytest.mark.parametrize(("scope", "bounds"), [(WEB, {}), (WEB._replace(group=""), {}), (WEB, {"min": 2})])
async def test_a_pause_or_a_pin_that_has_outlived_its_job_is_ended(world, shell, scope, bounds):
    world.shop(2)
    await world.start()
    await commands.set_override(world.term, scope, Override(world.now(), **bounds))
    world.nomad.purge(WEB.job_key)
    await world.run_for(60)
    (problem,) = world.problems()
    await shell.paste(command_in(problem, "sherpa un"))
    assert world.problems() == []
