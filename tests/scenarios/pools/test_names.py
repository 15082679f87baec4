"""Pools whose policies have one label, on the whole engine in virtual time."""

import asyncio

import pytest
from click.testing import CliRunner
from msgspec import json
from msgspec.structs import replace

from sherpa_py.cli.main import sherpa
from sherpa_py.control import commands
from sherpa_py.kinds.pool.decide.stored import PoolCheckpoint
from sherpa_py.model.limits import Override
from sherpa_py.model.nodes import Machines
from sherpa_py.model.pool_keys import pool_key
from sherpa_py.model.reasons import Reason
from sherpa_py.policy.autoscaler.model import NO_CONFIG
from sherpa_py.policy.files import read_policy_file
from sherpa_py.store.checkpoints import read_checkpoint
from tests.support.fake_pool import FIT, FakePool, pool_policy, without_threads, work

pytestmark = pytest.mark.looptime
SHORT = pool_key("cluster_policy")
WORKERS, GPU = pool_key("cluster_policy.command.workers"), pool_key("cluster_policy.command.gpu")


class TwoGroups(FakePool):
    """Beside the fake's own instances, the provider has a group for the node pool "gpu"."""

    gpus = 0

    def save(self, **files):
        self.files.hold(
            {name: read_policy_file(text.encode(), name, NO_CONFIG).policies for name, text in files.items()}
        )

    async def status(self, config):
        if config["node_pool"] == "gpu":
            return Machines(self.gpus, tuple(f"gpu-{number}" for number in range(self.gpus)))
        return await super().status(config)

    async def resize(self, config, to, previous):
        if config["node_pool"] == "gpu":
            self.gpus = to
        else:
            await super().resize(config, to, previous)


@pytest.fixture
def pool(world):
    with without_threads():
        yield TwoGroups(world, policy="")


def for_nodes(node_pool, least=0):
    text = pool_policy(FIT % 'unneeded_for = "30s"', name="cluster_policy", least=least)
    return text.replace('"workers"', f'"{node_pool}"')


async def names_after(world, pool, **files):
    pool.save(**files)
    await world.run_for(1)
    world.term.reconsider(None)
    await world.run_for(30)
    return set(world.term.reports)


async def test_two_files_with_one_label_each_scale_their_own_instances(world, pool):
    assert await names_after(world, pool, a=for_nodes("workers", 2), b=for_nodes("gpu", 3)) == {WORKERS, GPU}
    assert (len(pool.instances), pool.gpus) == (2, 3)
    assert (world.explain(GPU)["Kind"], world.explain()["Kind"]) == ("pool", "group")


async def test_two_files_with_one_label_for_the_same_instances_are_refused(world, pool):
    assert await names_after(world, pool, a=for_nodes("gpu", 2), b=for_nodes("gpu", 3)) == {SHORT}
    assert (world.reason(SHORT), pool.gpus) == (Reason.INVALID_POLICY, 0)


async def test_a_disabled_policy_leaves_the_label_to_the_enabled_one(world, pool):
    off = for_nodes("gpu", 3).replace("enabled = true", "enabled = false")
    assert await names_after(world, pool, a=off, b=for_nodes("workers", 2)) == {SHORT, GPU}
    assert (len(pool.instances), pool.gpus) == (2, 0)


@pytest.mark.parametrize("restart", [False, True])
async def test_a_pool_keeps_its_name_and_its_pause_as_others_come_and_go(world, pool, restart):
    async def names(**files):
        if restart:
            await world.stop()
        return await names_after(world, pool, **files)

    assert await names(b=for_nodes("workers")) == {SHORT}
    await commands.set_override(world.term, SHORT, Override(world.now()))
    assert await names(a=for_nodes("gpu", 3), b=for_nodes("workers", 2)) == {SHORT, GPU}
    assert (world.reason(SHORT), len(pool.instances), pool.gpus) == (Reason.PAUSED, 0, 3)
    broken = for_nodes("workers", 2).replace("unneeded_for", "uneeded_for")
    assert await names(a=for_nodes("gpu", 3), b=broken) == {SHORT, GPU}
    assert await names(a=for_nodes("gpu", 3), b=for_nodes("workers", 2)) == {SHORT, GPU}
    assert await names(a=for_nodes("gpu", 3)) == {GPU}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_name_passes_to_other_instances_only_once_its_removal_is_undone(world, pool, restart):
    pool.add(work("big", 100, 5000))
    leaving = pool.add(replace(work("small", 100, 1000), disruptable=True))
    pool.save(a=for_nodes("workers"))
    await world.run_for(1)
    async with asyncio.timeout(600):
        while not pool.closed():
            await asyncio.sleep(0.1)
    if restart:
        await world.stop()

    await names_after(world, pool, b=for_nodes("gpu", 3))
    await world.run_for(60)
    assert (pool.closed(), pool.calls("remove"), pool.calls("reopen")) == ([], [], [f"reopen {leaving}"])
    assert pool.gpus == 3


@pytest.mark.parametrize("gap", [0, 900])
@pytest.mark.parametrize("limits", [{"min": 0, "max": 0}, {}], ids=["pin", "pause"])
async def test_a_newcomer_inherits_no_override_that_was_set_for_other_instances(world, pool, limits, gap):
    await names_after(world, pool, a=for_nodes("gpu"))
    await commands.set_override(world.term, SHORT, Override(world.now(), **limits))
    pool.add(), pool.add()
    if gap:
        await names_after(world, pool)
        await world.run_for(gap)
        await world.stop()
    assert WORKERS in await names_after(world, pool, b=for_nodes("workers", 3))
    await world.run_for(100)
    assert pool.writes == ["resize 3"]

    # The override still holds for the instances that it was set for.
    assert await names_after(world, pool, a=for_nodes("gpu", 2), b=for_nodes("workers", 3)) == {
        SHORT,
        WORKERS,
    }
    assert pool.gpus == 0


async def test_a_record_of_the_first_release_stays_with_the_pool_of_that_label(world, pool):
    await names_after(world, pool, a=for_nodes("workers", 1))
    state = world.term.store
    before = read_checkpoint(state, SHORT, PoolCheckpoint)
    await state.write(state.checkpoints.put(SHORT, json.encode(replace(before, instances=None))))
    await world.stop()
    assert await names_after(world, pool, a=for_nodes("workers", 1)) == {SHORT}
    assert read_checkpoint(world.term.store, SHORT, PoolCheckpoint).instances == "command.workers"


@pytest.mark.parametrize(
    ("second", "node_pool", "code"),
    [("b.hcl", "gpu", 0), ("b.hcl", "workers", 1), ("staging/b.hcl", "workers", 0), ("a.hcl", "workers", 0)],
)
def test_validate_judges_the_files_of_a_folder_together(tmp_path, second, node_pool, code):
    (tmp_path / "staging").mkdir()
    (tmp_path / "a.hcl").write_text(for_nodes("workers"))
    (tmp_path / second).write_text(for_nodes(node_pool))
    result = CliRunner().invoke(
        sherpa, ["policy", "validate", str(tmp_path / "a.hcl"), str(tmp_path / second)]
    )
    assert (result.exit_code, result.output.count("are for the same target")) == (code, 2 * code)
