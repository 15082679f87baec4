from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devcluster.jobs import group, job, policy
from sherpa_py.doctor.regions import check_regions
from sherpa_py.kinds.group.decide.federation import Counts, Federation, Gone, Regions
from sherpa_py.kinds.group.decide.regions import region_floor, take_note
from sherpa_py.model.limits import Limit, Rank, bounds_of
from sherpa_py.nomad.calls import read_job
from sherpa_py.policy.parse import from_json, from_meta

WEIGHTS = st.integers(1, 9) | st.decimals(Decimal("0.1"), 100, places=1).map(float)
# Each region's weight, count, room below its max, and the turn in which it is lost.
REGIONS = st.lists(
    st.tuples(WEIGHTS, st.integers(0, 40), st.just(1000) | st.integers(0, 20), st.integers(1, 5)),
    min_size=2,
    max_size=6,
)


@given(REGIONS)
def test_the_shares_cover_the_losses_unless_a_max_stops_them_and_pass_them_by_less_than_one_each(drawn):
    weights, counts, room, lost_in = (
        dict(zip("abcdef", column, strict=False)) for column in zip(*drawn, strict=True)
    )
    most = {name: counts[name] + room[name] for name in counts}
    regions, ledgers, total = Regions(weights, 30, 600), {}, sum(counts.values())
    for turn in range(5):
        left = [name for name in counts if lost_in[name] > turn]
        # Twice over, and one after the other, so that each sees the shares that the others have taken.
        for home in left * 2:
            seen = {name: Counts(n, n, n) if name in left else Gone("") for name, n in counts.items()}
            own = seen.pop(home)
            ledgers[home] = take_note(regions, Federation(home, seen), own, ledgers.get(home), turn)
            limits = region_floor(regions, home, ledgers[home])
            counts[home] = max(counts[home], bounds_of(Limit(Rank.POLICY, "", 0, most[home]), *limits).floor)
        running = sum(counts[name] for name in left)
        assert all(counts[name] <= most[name] for name in left)
        assert running >= total or not left or any(counts[name] == most[name] for name in left)
        assert running - total < len(left) or not left


@pytest.mark.parametrize(
    "typed",
    [
        "east=2, west=1, north=0.5",
        " east = 2,west,north=.5, ",
        "east=2.0; west=1; north=0.50",
        "east=2\r\nwest\r\nnorth=0.5\r\n",
        "east=2,\N{NO-BREAK SPACE}west, north=0.5",
        ["east=2", "west", "north=0.5"],
        {"east": 2, "west": None, "north": 0.5},
    ],
)
def test_a_list_reads_the_same_however_it_is_typed(typed):
    parsed = from_json({"Enabled": True, "Regions": typed})
    assert parsed.spec.regions == Regions({"east": 2, "west": 1, "north": 0.5}, 30, 600)
    assert parsed.document["Regions"] == "east=2, west=1, north=0.5"
    assert from_json(parsed.document).spec == parsed.spec


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"regions": "east west"}, "not one region's name and weight"),
        ({"regions": "east=2 west=1"}, "not one region's name and weight"),
        ({"regions": "east:2, west:1"}, "not one region's name and weight"),
        ({"regions": "east&stale, west"}, "not one region's name and weight"),
        ({"regions": "x" * 129}, "not one region's name and weight"),
        ({"regions": "east=1,5, west=1"}, "decimals with a point"),
        ({"regions": "east, west, east=2"}, '"east" is named twice'),
        ({"regions": "east=0, west"}, 'the weight of "east" must be'),
        ({"regions": "east=-1, west"}, 'the weight of "east" must be'),
        ({"regions": "east=, west"}, 'the weight of "east" must be'),
        ({"regions": "east=nan, west"}, 'the weight of "east" must be'),
        ({"regions": ",".join(f"r{n}" for n in range(33))}, "33 regions, and the limit is 32"),
        ({"regions": "east, west", "region_hold": 0}, "would never be taken"),
        ({"regions": "east, west", "region_share_query": "true"}, "sherpa_target_query"),
        ({"target_query": "q", "target_query_value": 1, "region_share_query": "true"}, "sherpa_regions"),
    ],
)
def test_a_bad_list_makes_the_policy_invalid_and_says_why(keys, said):
    parsed = from_meta(policy(**keys))
    assert parsed.spec is None
    assert said in parsed.problem


async def test_doctor_faults_a_list_without_this_region():
    meta = policy(regions="est, west")
    shop = read_job(job("shop", group(meta=meta), Region="east"))
    (result,) = await check_regions(None, {shop.key.group("web"): from_meta(meta).spec}, {shop.key: shop})
    assert result.level == "fault"
    assert (
        'does not name this region, "east", so it takes no share; is it misspelt as "est"?' in result.finding
    )
