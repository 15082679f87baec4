"""History outlasts its leader, stays within its size, and feeds the chart, the report and the simulator."""

import asyncio
import json

import msgspec
import pytest

from devcluster.jobs import group, job, policy
from sherpa_py.model.history import DAY, HOUR, Slot
from sherpa_py.model.keys import TargetKey
from sherpa_py.policy.parse import from_json
from sherpa_py.reporting import history_size
from sherpa_py.simulate.recorded import recorded
from sherpa_py.store.backend import StoreError
from tests.support.fake_nomad import use
from tests.support.histories import daily_slots, stored_history
from tests.support.pages import open_page, words_of
from tests.support.virtual import WEB, standard

pytestmark = pytest.mark.looptime
QUIETLY = {"sizes": False}


async def get(world, address):
    return json.loads((await open_page(world, address)).body)


async def report_of(world, since="14d"):
    (row,) = (await get(world, f"/v1/report?since={since}"))["Groups"]
    return row


def keys_under(world, prefix):
    return [key for key in world.store.values if key.startswith(prefix)]


async def climb_to_the_max(world):
    """Ten minutes at 1, and then an overload that takes it to 3."""
    world.shop(1, standard(max_count=3, cooldown=60))
    await world.run_for(600, **QUIETLY)
    world.nomad.usage = lambda allocation: use(95)
    await world.run_for(1200)


async def test_the_report_adds_up_what_nomad_ran(world):
    began = world.now()
    await climb_to_the_max(world)
    scaled = [event.seconds for event in world.term.store.events.values()]
    row = await report_of(world)
    used = (world.now() - began) + sum(world.now() - time for time in scaled)
    assert (row["Peak"], row["ScaleOuts"], row["ScaleIns"]) == (3, 2, 0)
    assert row["UsedHours"] * HOUR == pytest.approx(used, abs=15)
    assert row["FixedHours"] * HOUR == pytest.approx(3 * row["CoveredSeconds"], abs=1)
    assert row["SecondsAtMax"] == pytest.approx(world.now() - max(scaled), abs=1)
    assert (await report_of(world, "5m"))["UsedHours"] == pytest.approx(0.25, abs=0.001)


async def test_a_shutdown_loses_nothing_and_a_crash_at_most_a_minute(world):
    await climb_to_the_max(world)
    before = await report_of(world)
    await world.engine.finish()
    await world.stop()
    await asyncio.sleep(HOUR)
    await world.start(**QUIETLY)
    after = await report_of(world)
    assert after["CoveredSeconds"] == pytest.approx(before["CoveredSeconds"], abs=1)
    assert after["ScaleOuts"] == 2

    await world.run_for(595)
    before = await report_of(world)
    await world.stop()
    await world.start(**QUIETLY)
    assert 0 < before["CoveredSeconds"] - (await report_of(world))["CoveredSeconds"] <= 70
    page = await open_page(world, "/ui/group?job=shop")
    assert "for 1h: it was not evaluated" in page.text
    assert 'class="stuck" data-at' in page.text


async def test_a_crash_between_a_fold_and_the_clearing_of_the_journal_counts_nothing_twice(world):
    await climb_to_the_max(world)
    await world.stop()
    journal = {key: world.store.values[key] for key in keys_under(world, "ext/journal/")}
    await world.run_for(1800, **QUIETLY)
    assert keys_under(world, "ext/history/") and not journal.keys() & world.store.values.keys()
    before = await report_of(world)
    await world.engine.finish()
    await world.stop()
    world.store.values |= journal
    await world.start(**QUIETLY)
    after = await report_of(world)
    assert (after["ScaleOuts"], after["UsedHours"]) == (2, pytest.approx(before["UsedHours"], abs=0.001))


async def test_what_happened_while_the_store_failed_is_stored_afterwards(world, monkeypatch):
    world.shop(2)
    await world.run_for(100, **QUIETLY)

    async def refuse(changes):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(world.store, "write", refuse)
        await world.run_for(600)
        assert "The disk is full." in world.problems()
    await world.run_for(130)
    assert world.problems() == []
    await world.stop()
    await world.start(**QUIETLY)
    assert (await report_of(world))["CoveredSeconds"] > 750


async def test_a_value_that_cannot_be_read_is_reported_and_harms_no_other(world):
    key, value = stored_history(WEB, daily_slots(world.now(), 1))
    broken = msgspec.json.encode(json.loads(value) | {"Rows": "AAAA"})
    world.store.values |= {key: broken, "ext/journal/%40journal/7/*": b'{"Targets": "AAAA"}'}
    world.shop(2)
    await world.run_for(200, **QUIETLY)
    assert (await report_of(world))["Peak"] == 2
    assert len([problem for problem in world.problems() if "can't be read" in problem]) == 2
    assert world.store.values[key] == broken and "ext/journal/%40journal/8/*" in world.store.values


async def test_the_chart_has_ranges_and_the_days_before(world):
    world.store.values |= dict([stored_history(WEB, daily_slots(world.now(), 10))])
    world.shop(2)
    await world.run_for(30, **QUIETLY)
    starts = {"": "Jan 15 02:00", "1h": "Jan 15 07:00", "7d": "Jan 08 08:00", "14d": "Jan 05 08:00"}
    for name, start in (*starts.items(), ("<b>", starts[""])):
        assert f"since {start} UTC" in words_of(await open_page(world, f"/ui/group?job=shop&range={name}"))


async def test_the_simulator_replays_the_load_that_the_policy_followed(world):
    world.queries["jobs"] = 40
    world.shop(4, policy(min_count=1, target_query="jobs", target_query_value=10, target_cpu_percentage=55))
    await world.run_for(300, **QUIETLY)
    (history,) = (await get(world, "/v1/report"))["Groups"]
    (reply,) = (await get(world, "/v1/history/shop"))["Groups"]
    slots = msgspec.convert(reply["Slots"], list[Slot])
    on_cpu = recorded(slots, from_json({"TargetCPUPercentage": 70}).spec)
    assert (set(on_cpu.trace.values), on_cpu.per_allocation, on_cpu.past) == (
        {200},
        100,
        (history["Peak"], 0),
    )
    on_query = recorded(slots, from_json({"TargetQuery": "jobs", "TargetQueryValue": 5}).spec)
    assert (set(on_query.trace.values), on_query.per_allocation) == ({40}, pytest.approx(20))


async def test_allocations_that_are_warming_up_do_not_multiply_the_load(world):
    world.shop(1, policy(min_count=1, max_count=9, target_cpu_percentage=70))
    world.nomad.usage = lambda allocation: use(260)
    await world.run_for(60, **QUIETLY)
    slots = world.term.reporter.history.of(WEB)
    warming = [slot for slot in slots if slot.reason == "starting" and slot.peak_count > 1]
    assert warming and {slot.cpu_load for slot in warming} == {None}
    assert 260 in {slot.cpu_load for slot in slots}


async def test_a_purged_job_stays_in_the_report_and_its_journal_is_cleared(world):
    world.shop(2)
    await world.run_for(900, **QUIETLY)
    world.nomad.purge(WEB.job_key)
    await world.run_for(2 * HOUR)
    assert (await report_of(world))["UsedHours"] == pytest.approx(0.5, abs=0.02)
    assert keys_under(world, "ext/history/") and not keys_under(world, "ext/journal/")


async def test_a_job_that_has_been_gone_for_two_weeks_leaves_the_store(world):
    for name, days_gone in (("old", 14.1), ("recent", 13)):
        slots = daily_slots(world.now() - days_gone * DAY, 1)
        world.store.values |= dict([stored_history(("default", name, "web"), slots)])
    await world.run_for(300, **QUIETLY)
    assert (await report_of(world))["Job"] == "recent"
    assert ["recent" in key for key in keys_under(world, "ext/history/")] == [True]


async def test_a_fleet_stays_within_the_size_and_short_lived_jobs_thin_no_other(world, monkeypatch):
    monkeypatch.setattr(history_size, "BYTES_OF_PRESENT", 40_000)
    monkeypatch.setattr(history_size, "BYTES_OF_DEPARTED", 10_000)
    slots = daily_slots(world.now(), 13)
    present = [TargetKey("default", f"job{number}", "web") for number in range(5)]
    for key in present:
        world.nomad.run(job(key.job, group("web", 1, standard())))
        world.store.values |= dict([stored_history(key, slots)])
    for number in range(20):
        world.store.values |= dict([stored_history(("default", f"old{number}", "web"), slots[:500])])
    await world.run_for(3 * HOUR, interval=60, **QUIETLY)
    sizes = {name[1]: len(stored.rows) for name, stored in world.term.store.history.items()}
    assert all(3000 < sizes.pop(key.job) <= 8000 for key in present)
    assert len(sizes) == 20 and sum(sizes.values()) <= 10_000
    assert len(keys_under(world, "ext/journal/")) <= 15
    rows = {row["Job"]: row for row in (await get(world, "/v1/report?since=14d"))["Groups"]}
    used = sum(slot.count_seconds for slot in slots) / HOUR
    assert rows["job0"]["UsedHours"] == pytest.approx(used + 3, abs=0.1)
    assert rows["old0"]["ScaleOuts"] == sum(slot.scale_outs for slot in slots[:500])
