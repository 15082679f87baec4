"""Three real federated regions, each with a Sherpa of its own where the test needs one."""

import signal
import time
import uuid
from contextlib import ExitStack

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy, task
from devcluster.process import wait_until
from devcluster.regions import Region
from devcluster.sherpa import run_cli
from sherpa_py.kinds.group.decide.federation import Counts
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.regions import RegionCalls
from sherpa_py.nomad.settings import nomad_settings

COUNTS = {"east": 2, "west": 1, "north": 3}
RIGHTS = 'namespace "*" { capabilities = ["list-jobs", "read-job", "scale-job"] }'
# Idle tasks always ask for less, so each count is at its floor.
IDLE = {"scale_in_cpu_percentage_threshold": 50, "scale_in_count": 10, "scale_in_delay": 0, "cooldown": 0}


@pytest.fixture(scope="module")
def federation(folders):
    with ExitStack() as stack:
        east = stack.enter_context(Region(folders("east"), "east"))
        others = {name: stack.enter_context(Region(folders(name), name, east)) for name in ("west", "north")}
        yield {"east": east, **others}


@pytest.fixture
def regions(federation):
    """All up and in touch, with no jobs."""
    for region in federation.values():
        for peer in federation.values():
            region.wait_for_peer(peer)
    yield federation
    for region in federation.values():
        region.send(signal.SIGCONT)
        if not region.running:
            region.start()
    for region in federation.values():
        region.purge_all("*")


def run_shop(regions, listed="east=2, west=1, north=3"):
    name, shops = f"shop-{uuid.uuid4().hex[:8]}", {}
    for region, count in COUNTS.items():
        meta = policy(min_count=count, warmup=0, regions=listed, region_lost_after=5, **IDLE)
        shops[region] = regions[region].run(job(name, group("web", count, meta, Update=NO_DEPLOYMENTS)))
    return {region: shop.wait_until_settled() for region, shop in shops.items()}


def wait_for_peers(sherpa, **states):
    series = [f'peer="{name}",state="{state}"' for name, state in states.items()]
    wait_until(lambda: all(one in sherpa.metrics() for one in series), f"the peers to be {states}")


def wait_for_scaling(shop, count):
    """Nomad records the event a moment after the count."""
    wait_until(lambda: shop.counts_sent()[-1:] == [count], f"{shop.nomad.region} to be scaled to {count}")


def report(what, began, *shops):
    took = [round(shop.scalings()[-1]["Time"] / 1e9 - began, 1) for shop in shops]
    print(f"{what}: the shares were taken after {took} s")


def test_a_killed_and_a_frozen_region_are_made_up_for_once_and_across_leaders(regions, launch, in_consul):
    shops, token = run_shop(regions), regions["east"].create_global_token(RIGHTS)
    east, west = shops["east"], shops["west"]
    env = {name: region.client_env | {"NOMAD_TOKEN": token} for name, region in regions.items()}
    first, in_west = launch(env["east"] | in_consul), launch(env["west"])
    wait_for_peers(first, west="up", north="up")
    wait_for_peers(in_west, east="up", north="up")
    second = launch(env["east"] | in_consul)

    regions["north"].stop(signal.SIGKILL)
    began = time.time()
    wait_for_scaling(east, 4)
    wait_for_scaling(west, 2)
    report("killed", began, east, west)
    explained = first.cli("explain", east.id).stdout
    assert 'The region "north" is lost, with 3 allocations' in " ".join(explained.split())

    first.stop()
    wait_until(second.leads, "the standby to lead")
    wait_for_peers(second, west="up", north="lost")
    second.wait_for_evaluations(east.id, 2)
    assert (east.counts_sent(), second.status(east.id)["Min"]) == ([4], 4)

    regions["west"].send(signal.SIGSTOP)
    began = time.time()
    wait_for_scaling(east, 6)
    report("then frozen", began, east)
    second.wait_for_evaluations(east.id, 2)
    assert (east.counts_sent(), second.status(east.id)["Min"]) == ([4, 6], 6)

    regions["west"].send(signal.SIGCONT)
    wait_for_scaling(east, 4)
    regions["north"].start()
    wait_for_scaling(east, 2)
    wait_for_scaling(west, 1)
    wait_for_peers(second, west="up", north="up")
    # West's own Nomad was frozen, so it took nobody for lost. Each region only ever came down after its rise.
    assert (max(west.counts_sent()), shops["north"].counts_sent()) == (2, [])
    assert east.counts_sent()[1:] == sorted(east.counts_sent()[1:], reverse=True)

    sent = len(east.counts_sent()), len(west.counts_sent())
    wait_for_peers(in_west, east="up", north="up")
    regions["north"].send(signal.SIGSTOP)
    began = time.time()
    wait_for_scaling(east, 4)
    wait_for_scaling(west, 2)
    report("frozen", began, east, west)
    regions["north"].send(signal.SIGCONT)
    wait_for_scaling(east, 2)
    wait_for_scaling(west, 1)
    assert (east.counts_sent()[sent[0] :], west.counts_sent()[sent[1] :]) == ([4, 2], [2, 1])


def test_a_local_token_and_a_misspelt_region_are_trouble_with_their_causes(regions, launch):
    east = run_shop(regions, "east, west, nroth")["east"]
    env = regions["east"].client_env | {"NOMAD_TOKEN": regions["east"].create_token(RIGHTS)}
    sherpa = launch(env)
    wait_for_peers(sherpa, west="unusable", nroth="unusable")
    row, doctor = sherpa.status(east.id), run_cli("doctor", "--storage-path", sherpa.folder / "none", env=env)
    for said in (" ".join(row["Findings"]), " ".join(doctor.stdout.split())):
        assert "403" in said and "must be a global token" in said and 'did you mean "north"?' in said
    assert (row["Trouble"], row["Min"], east.counts_sent(), doctor.returncode != 0) == (True, 2, [], True)

    env["NOMAD_TOKEN"] = regions["east"].create_global_token(RIGHTS)
    doctor = ("doctor", "--storage-path", sherpa.folder / "none")
    wait_until(
        lambda: "it is up, and runs 1 group" in run_cli(*doctor, env=env).stdout, "a clean bill for west"
    )


async def test_a_peers_unplaced_allocations_and_its_stop_show_as_the_fake_has_them(regions):
    huge = group("big", 2, tasks=[task(memory=10**6)], Update=NO_DEPLOYMENTS)
    shop = regions["north"].run(job("a/b", group("web", 1, Update=NO_DEPLOYMENTS), huge))
    wait_until(shop.running, "an allocation to run")
    calls = RegionCalls(nomad_settings(regions["east"].client_env | {"NOMAD_TOKEN": regions["east"].token}))
    try:
        counts = await calls.counts("north", JobKey("default", shop.id))
        assert counts == {"web": Counts(1, 1, 1), "big": Counts(2, 0, 0)}
        (before,) = await calls.jobs("north", "default", "a/b")
        shop.stop()
        (after,) = await calls.jobs("north", "default", "a/b")
        assert (before.Stop, after.Stop, await calls.jobs("west", "default", "a/b")) == (False, True, [])
    finally:
        calls.close()
