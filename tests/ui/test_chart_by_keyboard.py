"""A chart's ranges and points, reached with no pointer."""

import re
import time

from playwright.sync_api import expect

from devcluster.jobs import group, job, policy
from sherpa_py.support.text import moment
from tests.support.histories import daily_slots, import_history


def test_a_range_is_chosen_and_its_points_are_read_by_keyboard(namespace, deploy, serve, visit, tmp_path):
    slots = daily_slots(time.time(), days=3)
    storage = {"SHERPA_STORAGE_PATH": str(tmp_path / "state.db"), "NOMAD_NAMESPACE": namespace}
    import_history(storage, slots, tmp_path)
    deploy(job("shop", group("web", 1, policy(min_count=1, target_cpu_percentage=70))))
    sherpa = serve("--ui", **storage)
    sherpa.wait_for_evaluations("shop", 2)
    page = visit(sherpa, "/ui/group?job=shop", timezone_id="UTC")
    page.get_by_role("link", name="7d").press("Enter")
    expect(page.get_by_role("link", name="7d")).to_have_attribute("aria-current", "true")
    expect(page.locator(".usage .tip")).to_have_count(100)

    page.get_by_role("link", name="14d").focus()
    page.keyboard.press("Tab")
    expect(page.locator(".panel.usage")).to_be_focused()
    reading = page.locator("#reading")
    page.keyboard.press("Home")
    expect(reading).to_contain_text(moment(slots[0].start))
    expect(reading).to_have_text(re.compile(r"count .+, CPU \d+%, memory \d+%, steady"))
    first = reading.text_content()
    page.keyboard.press("ArrowRight")
    expect(reading).not_to_have_text(first)

    # A refresh keeps the focus and the place.
    updated = page.locator("#updated").text_content()
    expect(page.locator("#updated")).not_to_have_text(updated)
    page.keyboard.press("ArrowLeft")
    expect(reading).to_contain_text(moment(slots[0].start))
