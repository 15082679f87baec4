"""A policy file that is broken or half written never removes capacity."""

import textwrap

import pytest

from sherpa_py.model.reasons import Reason
from tests.support.blocks import check, scaling, shop
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime

POLICY = """
scaling "%(job)s" {
  enabled = true
  type    = "horizontal"
  min     = 3
  max     = 5
  policy {
    cooldown = "1s"
    check "need" {
      source = "prometheus"
      query  = "need"
      strategy "pass-through" {}
    }
    target "nomad-target" {
      Job   = "%(job)s"
      Group = "web"
    }
  }
}
"""
HEADING, OTHER, SHOP = "# The shop's policies\n", POLICY % {"job": "other"}, POLICY % {"job": "shop"}
WHOLE = HEADING + OTHER + SHOP
JOB = shop(scaling(check("need", "pass-through"), cooldown="1s"), count=3)


@pytest.fixture
async def agent(world, tmp_path, no_threads):
    """The job's own block would take the group from 3 to 1."""

    world.queries["need"] = 1

    async def run(text, folder=tmp_path):
        if not world.engine:
            world.nomad.run(JOB)
        if text is not None:
            (tmp_path / "shop.hcl").write_text(text)
        await world.run_for(120, block_policies=True, policy_dir=folder and str(folder))

    return run


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "cut", ["", HEADING, HEADING + OTHER, WHOLE[:-30], WHOLE.rstrip()[:-1]], ids=lambda cut: str(len(cut))
)
async def test_a_file_that_is_cut_short_keeps_the_count(world, agent, cut, restart):
    await agent(WHOLE)
    if restart:
        await world.stop()
    await agent(cut)
    assert world.nomad.counts() == []
    assert "policy_file" in world.findings() or "earlier policies hold" in world.problems()[0]
    await agent(WHOLE)
    assert (world.nomad.counts(), world.findings()) == ([], {})


async def test_a_file_that_was_never_whole_holds_scale_ins_and_not_scale_outs(world, agent):
    await agent(WHOLE.rstrip()[:-1])
    assert (world.nomad.counts(), world.reason()) == ([], Reason.AT_MIN)
    assert "shop.hcl can't be read" in world.findings()["policy_file"]
    world.queries["need"] = 4
    await agent(None)
    assert world.nomad.counts() == [4]


@pytest.mark.parametrize("folder", [None, "/no/such/folder"])
async def test_a_restart_without_the_folder_keeps_the_count(world, agent, folder):
    await agent(WHOLE)
    await world.stop()
    await agent(None, folder)
    assert (world.nomad.counts(), list(world.findings())) == ([], ["policy_file"])


async def test_a_policy_that_is_switched_off_hands_the_group_over(world, agent):
    await agent(WHOLE)
    await agent(OTHER + SHOP.replace("enabled = true", "enabled = false"))
    assert world.nomad.counts() == [1]
    await agent(OTHER)
    assert world.findings() == {}


async def test_a_file_that_is_deleted_hands_the_group_over(world, agent, tmp_path):
    await agent(WHOLE)
    (tmp_path / "shop.hcl").unlink()
    await agent(None)
    assert (world.nomad.counts(), world.findings()) == ([1], {})


@pytest.mark.parametrize(("text", "counts"), [(HEADING, []), (textwrap.indent(WHOLE, "# "), [1])])
async def test_a_file_with_only_a_heading_is_cut_short_and_one_commented_out_is_not(
    world, agent, text, counts
):
    await agent(text)
    assert world.nomad.counts() == counts


async def test_a_job_that_is_purged_and_run_again_still_knows_its_file(world, agent):
    await agent(WHOLE)
    await agent(HEADING + OTHER)
    world.nomad.purge(WEB.job_key)
    await agent(None)
    world.nomad.run(JOB)
    await agent(None)
    assert (world.nomad.counts(), list(world.findings())) == ([], ["policy_file"])
