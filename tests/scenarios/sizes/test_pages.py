"""What the pages of sizes make of a list."""

import re

import pytest
from msgspec.structs import replace

from sherpa_py.kinds.size.decide.documents import SizeList, UsePoint
from sherpa_py.web import sizes
from tests.support.pages import open_page, words_of
from tests.support.size_lists import EVERY_VERDICT, OVERSIZED, PROVISIONAL, SWING, task_size
from tests.support.sizing import INTERVAL, resize
from tests.support.virtual import EPOCH

pytestmark = pytest.mark.looptime


@pytest.fixture
def show(world, monkeypatch):
    async def page_of(listing, address):
        async def canned(request, job=None):
            return listing

        monkeypatch.setattr(sizes, "listing", canned)
        await world.run_for(1)
        return await open_page(world, address)

    return page_of


def names(page):
    return re.findall(r"\w+:\w+/\w+", words_of(page))


async def test_the_list_has_the_totals_each_tasks_figures_and_the_swings(show):
    words = words_of(await show(EVERY_VERDICT, "/ui/sizes"))
    for said in (
        "CPU reserved 24,800 MHz 2,740 used CPU advised 3,230* MHz 21,570 less",
        "saves 436.65 a month",
        "12 allocations 2,000 → 240 uses 205 4,096 → 320 uses 270 21,120 MHz, 45,312 MiB 430.44 a month",
        "500 → 50* uses 40",
        "Provisional * ready 2027-01-16",
        "whole cores",
        "100 use unknown 64 use unknown none Too little data",
        "The stats of 3 allocations can't be read.",
        'sherpa_max_count = "24"',
    ):
        assert said in words


async def test_search_and_filters_reach_beyond_the_page_whose_size_is_fixed(show):
    tasks = [PROVISIONAL, *(task_size(f"job{number}") for number in range(10_000))]
    listing = SizeList(Tasks=tasks, Swings=[replace(SWING, Job=f"job{number}") for number in range(500)])
    page = await show(listing, "/ui/sizes")
    assert (len(names(page)), page.text.count("<pre")) == (50, 10)
    assert "And 490 more groups" in words_of(page)
    assert names(await show(listing, "/ui/sizes?page=9999")) == ["job9999:web/app"]
    assert names(await show(listing, "/ui/sizes?q=JOB9876+fits")) == ["job9876:web/app"]
    assert names(await show(listing, "/ui/sizes?show=provisional")) == ["mail:web/app"]
    assert "No task matches" in words_of(await show(listing, "/ui/sizes?show=at_risk"))


async def test_a_jobs_page_has_why_the_block_the_charts_and_the_command(show):
    charted = replace(OVERSIZED, Use=[UsePoint(EPOCH - 3600, 205, 270)])
    listing = SizeList(Tasks=[charted, task_size("shop", "cache")])
    page = await show(listing, "/ui/sizes/job?job=shop&group=web")
    assert names(page) == ["shop:web/app"]
    assert "resources {\n  cpu    = 240 # was 2000\n  memory = 320 # was 4096\n}" in page.text
    for said in ("Memory peaked at 270 MiB.", "Reserved 4,096 Advised 320", "apply --namespace default shop"):
        assert said in words_of(page)
    assert names(await show(listing, "/ui/sizes/job?job=shop")) == ["shop:web/app", "shop:cache/app"]


@pytest.mark.parametrize("address", ["/ui/sizes", "/ui/sizes/job?job=shop"])
async def test_users_text_stays_text(show, address):
    odd = "<script>\u202e"
    task = replace(OVERSIZED, Namespace=odd, Job=odd, Group=odd, Task=odd, Why=[odd])
    swing = replace(SWING, Job=odd, Group=odd, Why=odd, Meta={"a": odd})
    page = await show(SizeList(Tasks=[task], Swings=[swing], Notes=[odd]), address)
    assert "&lt;script&gt;\\u202e" in page.text
    assert "<script>" not in page.text
    assert "\u202e" not in page.text


async def test_with_sizes_off_no_page_leads_to_them_and_their_own_says_why(world):
    await world.run_for(1, sizes=False)
    assert "/ui/sizes" not in (await open_page(world, "/ui")).text
    page = await open_page(world, "/ui/sizes")
    assert (page.status, "--sizes-enabled" in words_of(page)) == (409, True)


async def test_a_groups_page_and_an_empty_fleet_lead_to_the_sizes(sizing, world):
    await world.run_for(1, sizes=True)
    assert "sherpa sizes need no policy" in words_of(await open_page(world, "/ui"))
    world.shop(2)
    await world.run_for(15)
    assert "sherpa sizes" not in words_of(await open_page(world, "/ui"))
    page = await open_page(world, "/ui/group?job=shop&group=web")
    assert "/ui/sizes/job?namespace=default&amp;job=shop&amp;group=web" in page.text


async def test_a_kill_and_its_resize_are_shown_with_no_count(sizing, world):
    sizing.run(resize("up"))
    await sizing.run_for(10 * INTERVAL)
    sizing.kill()
    await sizing.run_for(INTERVAL)
    fleet = words_of(await open_page(world, "/ui"))
    assert "shop:@sizes default no count" in fleet
    assert "sherpa sizes need no policy" in fleet
    own = await open_page(world, "/ui/group?job=shop&group=@sizes")
    assert "killed for memory" in words_of(own)
    assert "Count" not in words_of(own)
    assert '/ui/sizes/job?namespace=default&amp;job=shop"' in own.text
    events = words_of(await open_page(world, "/ui/events"))
    assert 'Done Resizing "app" in "web"' in events
    assert "sherpa_" not in events
