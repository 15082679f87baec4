"""Three regions, each with its own Sherpa, in virtual time. The interval is 10 s."""

import asyncio

import pytest
from structlog.testing import capture_logs

from sherpa_py.kinds.group.decide.logic import GroupLogic
from sherpa_py.kinds.group.decide.stored import GroupCheckpoint
from sherpa_py.store.checkpoints import read_checkpoint
from tests.support.fake_nomad import use
from tests.support.regions import Region
from tests.support.virtual import WEB

pytestmark = pytest.mark.looptime

COUNTS = {"east": 2, "west": 1, "north": 3}
IN_TIME = 30 + 2 * 10
SHARED = {"target_query": "total", "target_query_value": 10, "region_share_query": "true", "min_count": 1}


@pytest.fixture
async def regions():
    with capture_logs() as logs:
        federation = {}
        federation |= {name: Region(name, federation, logs) for name in COUNTS}
        yield tuple(federation.values())
        for region in federation.values():
            await region.stop()
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not [line for line in logs if line.get("exc_info")]


async def begin(regions, /, **keys):
    for region in regions:
        region.deploy(COUNTS[region.name], **keys)
    for region in regions:
        await region.start(interval=10)
    await asyncio.sleep(30)


def sent(*regions):
    return [region.nomad.counts() for region in regions]


def floor(region):
    return region.term.report(WEB).bounds.floor


def told(region):
    return [reason for kind, reason, _ in region.notes.sent if kind == "region"]


async def change_leader(region):
    await region.stop()
    await region.start(interval=10)


@pytest.mark.parametrize("fate", ["killed", "frozen"])
@pytest.mark.parametrize("phase", [0, 6])
async def test_the_others_take_their_shares_in_time_and_once_and_give_them_back(regions, fate, phase):
    east, west, north = regions
    await begin(regions)
    await asyncio.sleep(phase)
    north.become(fate)
    await asyncio.sleep(30)
    assert (sent(east, west), east.peers()) == ([[], []], {"west": "up", "north": "out_of_reach"})
    await asyncio.sleep(IN_TIME - 30)
    assert sent(east, west) == [[4], [2]]
    await asyncio.sleep(60)
    assert east.peers() == {"west": "up", "north": "lost"}
    assert 'The region "north" is lost, with 3 allocations' in east.findings()["region_lost"]
    assert 'the floor set by a share of the capacity lost in "north"' in east.sentence()
    north.become("up")
    await asyncio.sleep(60)
    assert sent(*regions) == [[4, 2], [2, 1], []]
    assert (told(east), told(north), east.findings()) == (["lost", "up"], [], {})
    assert not [note for note in east.notes.sent if note[0] == "stuck"]


@pytest.mark.parametrize("after", [22, 60])
async def test_a_new_leader_goes_on_with_the_wait_and_the_hold(regions, after):
    east, _, north = regions
    await begin(regions)
    north.become("killed")
    await asyncio.sleep(after)
    await change_leader(east)
    await asyncio.sleep(max(IN_TIME - after, 20))
    assert sent(east) == [[4]]
    await asyncio.sleep(500)
    await change_leader(east)
    await asyncio.sleep(20)
    assert (sent(east), floor(east)) == ([[4]], 4)
    await asyncio.sleep(90)
    await change_leader(east)
    await asyncio.sleep(90)
    assert (sent(east), east.peers()["north"]) == ([[4, 2]], "lost")
    lines = GroupLogic().details(east.term.report(WEB))["Regions"]
    assert lines[-1] == "The hold has ended, so the group's own readings decide."


@pytest.mark.parametrize("gap", [0, 20, 100, 620])
async def test_a_second_loss_adds_what_is_missing_and_no_share_twice(regions, gap):
    east, west, north = regions
    await begin(regions)
    north.become("killed")
    await asyncio.sleep(gap)
    west.become("frozen")
    await asyncio.sleep(IN_TIME + 100)
    assert (max(*sent(east)), floor(east)) == (6, 6)
    north.become("up")
    await asyncio.sleep(30)
    assert floor(east) == 3


async def test_a_loss_after_the_hold_is_measured_from_the_counts_of_that_time(regions):
    east, west, north = regions
    await begin(regions)
    north.become("killed")
    await asyncio.sleep(700)
    west.become("killed")
    await asyncio.sleep(IN_TIME)
    assert sent(east) == [[4, 2, 3]]


async def test_growth_on_a_regions_own_readings_counts_towards_its_share(regions):
    east, _, north = regions
    await begin(regions, scale_out_count=3)
    north.become("killed")
    await asyncio.sleep(15)
    east.nomad.usage = lambda allocation: use(90 if east.nomad.count() == 2 else 50)
    await asyncio.sleep(100)
    assert (sent(east), floor(east)) == ([[5]], 4)


async def test_what_a_peer_grew_by_itself_is_lost_with_it(regions):
    east, west, north = regions
    await begin(regions, scale_out_count=3)
    north.become("killed")
    await asyncio.sleep(60)
    west.nomad.usage = lambda allocation: use(90 if west.nomad.count() == 2 else 50)
    await asyncio.sleep(60)
    west.become("killed")
    await asyncio.sleep(IN_TIME)
    assert sent(east, west) == [[4, 9], [2, 5]]


async def test_a_region_that_comes_and_goes_adds_its_share_once(regions):
    east, west, north = regions
    await begin(regions, scale_in_delay="1h")
    for fate in ("killed", "up") * 4:
        north.become(fate)
        await asyncio.sleep(60)
    assert sent(east, west) == [[4], [2]]


@pytest.mark.parametrize("fate", ["killed", "frozen"])
async def test_our_own_outage_is_nobodys_loss(regions, fate):
    east, _, north = regions
    await begin(regions)
    east.become(fate)
    await asyncio.sleep(200)
    assert east.peers() == {"west": "unknown", "north": "unknown"}
    north.become("killed")
    east.become("up")
    await asyncio.sleep(29)
    assert (sent(east), told(east)) == ([[]], [])
    await asyncio.sleep(40)
    assert told(east) == ["lost"]


async def test_a_stopped_job_is_lost_at_once_and_the_floor_falls_as_it_runs_again(regions):
    east, west, north = regions
    await begin(regions)
    north.deploy(3, stop=True)
    await asyncio.sleep(15)
    assert sent(east, west) == [[4], [2]]
    allocations = north.nomad.of(north.deploy(3))
    for allocation in allocations:
        north.nomad.update(allocation, ClientStatus="pending")
    floors = []
    for allocation in allocations:
        north.nomad.update(allocation, ClientStatus="running")
        await asyncio.sleep(15)
        floors.append(floor(east))
    assert (floors, told(east)) == ([4, 3, 2], ["lost", "short", "up"])


async def test_unplaced_allocations_are_shared_out_until_they_are_placed(regions):
    east, _, north = regions
    await begin(regions)
    north.nomad.room = 3
    north.deploy(9)
    await asyncio.sleep(100)
    assert (sent(*regions), east.peers()["north"]) == ([[6], [3], []], "short")
    north.nomad.make_room()
    await asyncio.sleep(30)
    assert sent(*regions) == [[6, 2], [3, 1], []]


async def test_regions_without_room_do_not_bid_each_other_up(regions):
    east, west, north = regions
    await begin(regions)
    east.nomad.room, north.nomad.room = 2, 3
    north.deploy(9)
    await asyncio.sleep(400)
    # West ends up with all six, and nobody answers the shortage that east's share caused.
    assert sent(*regions) == [[6], [3, 7], []]
    west.nomad.room = 7
    north.nomad.make_room()
    await asyncio.sleep(400)
    assert [region.nomad.count() for region in regions] == [2, 1, 9]


async def test_a_share_stops_at_the_max(regions):
    east, _, north = regions
    await begin(regions, max_count=3)
    north.become("killed")
    await asyncio.sleep(100)
    assert sent(east) == [[3]]


async def test_a_shared_query_is_divided_among_those_that_are_up(regions):
    east, west, north = regions
    for region in regions:
        region.queries["total"] = 54.0
    await begin(regions, **SHARED)
    assert sent(*regions) == [[], [], []]

    def served(region):
        return region.term.report(WEB).evaluation.decision.why.votes[-1].value

    assert list(map(served, regions)) == [18, 9, 27]
    north.become("killed")
    await asyncio.sleep(IN_TIME)
    assert (served(east), served(west)) == (36, 18)
    await change_leader(east)
    await asyncio.sleep(700)
    assert (served(east), len(*sent(east))) == (36, 1)


@pytest.mark.parametrize(
    ("listed", "fate", "cause"),
    [
        ("east=2, west, nroth=3", "up", 'no live server in it; did you mean "north"?'),
        ("east=2, west, north=3", "killed", "connection refused"),
        ("east=2, west, north=3", "frozen", "no answer in time"),
        ("east=2, west, north=3", "forbidden", "403"),
        ("east=2, west, north=3", "up", 'it has no job "shop"'),
    ],
)
async def test_an_unusable_peer_adds_nothing_and_takes_no_share(regions, listed, fate, cause):
    east, west, north = regions
    north.become(fate)
    east.queries["total"] = west.queries["total"] = 27.0
    await begin((east, west), regions=listed, **SHARED)
    await asyncio.sleep(100)
    assert cause in east.findings()["region_unusable"]
    assert ("stuck", "region_unusable") in [note[:2] for note in east.notes.sent]
    assert (sent(east), floor(east)) == ([[]], 1)
    east.queries["total"] = 90.0
    await asyncio.sleep(15)
    assert (east.term.report(WEB).evaluation.decision.why.votes[-1].value, east.nomad.counts()[0]) == (60, 7)


async def test_a_peer_that_begins_to_refuse_is_not_lost(regions):
    east, _, north = regions
    await begin(regions)
    north.become("forbidden")
    await asyncio.sleep(100)
    assert (sent(east), east.peers()["north"]) == ([[]], "unusable")


async def test_a_list_without_this_region_takes_nothing_and_other_signals_go_on(regions):
    east, _, north = regions
    east.queries["total"] = 500.0
    await begin(regions, regions="East, west, north", **SHARED)
    north.become("killed")
    await asyncio.sleep(100)
    assert 'sherpa_regions does not name this region, "east"' in east.findings()["region_unusable"]
    assert sent(east) == [[]]
    east.nomad.usage = lambda allocation: use(90 if east.nomad.count() == 2 else 50)
    await asyncio.sleep(20)
    assert sent(east) == [[3]]


async def test_many_groups_share_one_probe_and_a_steady_state_writes_only_history(regions, monkeypatch):
    east, _, north = regions
    for region in (east, north):
        for number in range(20):
            region.deploy(1, f"shop-{number}", regions="east, north", max_count=1)
    await east.run_for(30, interval=10)
    writes = east.watch_writes(monkeypatch)

    async def calls_in_100_s():
        east.regions.made.clear()
        writes.clear()
        await asyncio.sleep(100)
        assert not writes
        assert all(east.now() - report.evaluation.time <= 10.1 for report in east.term.reports.values())
        return {call: number for (name, call), number in east.regions.made.items() if name == "north"}

    assert await calls_in_100_s() == {"jobs": pytest.approx(30, abs=1)}
    north.become("frozen")
    await asyncio.sleep(IN_TIME)
    assert len(writes) >= 20
    assert await calls_in_100_s() == {"jobs": pytest.approx(8, abs=2)}


async def test_a_policy_that_drops_its_regions_drops_the_floor_and_the_probe(regions):
    east, _, north = regions
    await begin(regions)
    north.become("killed")
    await asyncio.sleep(IN_TIME)
    east.deploy(4, min_count=2, regions="off")
    await asyncio.sleep(20)
    east.regions.made.clear()
    await asyncio.sleep(20)
    assert (east.nomad.count(), east.peers(), east.regions.made) == (2, {}, {})
    assert read_checkpoint(east.term.store, WEB, GroupCheckpoint).kept.regions is None
