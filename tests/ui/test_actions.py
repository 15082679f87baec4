"""Pausing, pinning and scaling from the pages."""

import re
from datetime import datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from devcluster.jobs import NO_DEPLOYMENTS, group, job, parameterized, policy
from devcluster.process import wait_until
from tests.support.browsing import LOWEST_CONTRAST, PHONE, act, fill_in, refreshed, submit
from tests.support.empty_pool import folder_with_a_pool

WEB = "/ui/group?job=shop&group=web"
BOUNDS_ALONE = policy(min_count=0, max_count=2, cooldown=0)


def idle(name, group_name="web"):
    return job(name, group(group_name, 0, BOUNDS_ALONE, Update=NO_DEPLOYMENTS))


def trail(sherpa):
    entries = reversed(sherpa.get("/v1/audit")["Entries"])
    return [(entry["Action"], entry["Job"], entry["Group"], entry["Reason"]) for entry in entries]


@pytest.fixture
def sherpa(nomad, namespace, serve):
    nomad.run(idle("shop"), namespace)
    started = serve("--ui")
    started.wait_for_reason("shop", "steady")
    return started


def test_each_pause_shows_and_is_ended_by_itself(sherpa, namespace, visit):
    page = visit(sherpa, WEB)
    whole = f'the namespace "{namespace}"'
    assert act(page, "Pause scaling", For="15 minutes", Reason="own") == 'Paused the group "shop:web".'
    act(page, "Pause scaling", What_to_pause=whole, For="Until someone ends it", Reason="freeze")
    expect(page.locator(".override")).to_have_text([re.compile('"own"'), re.compile('"freeze"')])
    own, wide = (pause["Override"] for pause in sherpa.status("shop")["Pauses"])
    assert (own["Until"] - own["Since"], wide["Until"]) == (900, None)

    page.goto("/ui")
    expect(page.get_by_role("row", name="shop:web")).to_contain_text(re.compile('group is paused .+"own"'))
    act(page, f"Unpause {whole}", Reason="thaw")
    act(page, "Pause scaling", What_to_pause="everything", Reason="outage")
    expect(page.locator(".override")).to_have_text([re.compile("Scaling of everything is paused")])

    page.goto(WEB)
    assert act(page, "Unpause the group", Reason="done").endswith("A wider pause still covers it.")
    assert trail(sherpa) == [
        ("pause", "shop", "web", "own"),
        ("pause", "", "", "freeze"),
        ("unpause", "", "", "thaw"),
        ("pause", "", "", "outage"),
        ("unpause", "shop", "web", "done"),
    ]


def test_a_refusal_shows_in_the_form_which_can_then_be_corrected(sherpa, visit):
    page = visit(sherpa, WEB, failing_loads=True)
    assert act(page, "Pin the", Min=2, Max=0, Reason="sale") == "Min 2 is above Max 0."
    form = page.get_by_role("dialog")
    form.get_by_label("Min", exact=True).fill("")
    submit(form)
    expect(page.locator(".override")).to_contain_text("The group is pinned to at most 0 until")
    assert "will break job group maximum" in act(page, "Scale", Reason="more")
    form.get_by_role("button", name="Cancel").click()

    fill_in(page, re.compile("^Pin"), Reason="again")
    expect(form.get_by_label("Max", exact=True)).to_have_value("0")
    sherpa.stop()
    submit(form)
    expect(form.get_by_role("alert")).to_contain_text("may or may not have been done")


def test_the_keyboard_alone_pauses_and_a_refresh_leaves_the_form_as_it_is(sherpa, visit):
    page = visit(sherpa)
    button = page.get_by_role("button", name="Pause scaling")
    form = page.get_by_role("dialog")
    page.get_by_role("link", name="Events").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(form).to_be_visible()
    refreshed(page)
    page.keyboard.press("Escape")
    expect(button).to_be_focused()

    page.keyboard.press("Space")
    for key in ("ArrowDown", "Tab", "ArrowDown", "Tab"):  # everything, for 4 hours
        page.keyboard.press(key)
    page.keyboard.type("a/")
    sherpa.call("POST", "/v1/pin/shop", {"Max": 1})
    expect(page.locator("main")).to_contain_text("pinned to at most 1")
    page.keyboard.type("b\n")
    expect(page.locator("#outcome")).to_have_text("Paused everything.")
    expect(page.locator("#outcome")).to_be_focused()
    pause = sherpa.status("shop")["Pause"]
    assert (pause["Reason"], pause["Until"] - pause["Since"]) == ("a/b", 4 * 3600)


def test_a_form_follows_the_lead_to_another_server(nomad, namespace, serve, in_consul, visit):
    nomad.run(idle("shop"), namespace)
    first = serve("--ui", **in_consul)
    wait_until(first.leads, "a leader")
    first.wait_for_reason("shop", "steady")
    second = serve("--ui", **in_consul)
    page = visit(second, WEB, others=[first], failing_loads=True)
    assert act(page, "Pause scaling", Reason="by a standby") == 'Paused the group "shop:web".'

    form = fill_in(page, "Pin the", Max=1, For="1 day", Reason="half typed")
    first.stop()
    wait_until(second.leads, "the standby to lead")
    second.wait_for_reason("shop", "paused")
    first.start()
    expect(page.locator("#stale")).to_contain_text("Another server leads now")
    submit(form)
    expect(page).to_have_url(second.url + WEB)
    expect(form.get_by_role("alert")).to_contain_text("nothing has been done yet")
    assert second.status("shop")["Pin"] is None
    submit(form)
    expect(page.locator("#outcome")).to_have_text('Pinned the group "shop:web".')
    pin = second.status("shop")["Pin"]
    assert (pin["Max"], pin["Reason"], pin["Until"] - pin["Since"]) == (1, "half typed", 86400)


def test_each_kind_is_offered_what_applies_to_it(nomad, namespace, serve, visit, tmp_path):
    nomad.run(parameterized("render", policy(target_query="backlog", target_query_value=10)), namespace)
    nomad.run(job("shop", group("web", 0, {"sherpa_resize": "auto"})), namespace)
    sherpa = serve("--ui", "--policy-dir", str(folder_with_a_pool(tmp_path)))
    page = visit(sherpa)
    for name, group_name, verbs in (
        ("workers", "nodes", ["Pause…", "Pin…"]),
        ("render", "@dispatch", ["Pause…", "Pin…"]),
        ("shop", "@sizes", ["Pause…"]),
    ):
        sherpa.wait_for_evaluations(name, 0, group_name)
        page.goto(f"/ui/group?{urlencode({'job': name, 'group': group_name})}")
        expect(page.locator(".heading button")).to_have_text(verbs)
        act(page, "Pause scaling", Reason="why not")
        assert sherpa.status(name, group_name)["Pause"]["Reason"] == "why not"
        act(page, "Unpause", Reason="enough")
        assert sherpa.status(name, group_name)["Pause"] is None
        if "Pin…" in verbs:
            act(page, "Pin the", Max=0, Reason="none")
            assert sherpa.status(name, group_name)["Pinned"]

    page.goto("/ui")
    act(page, "Pause scaling", What_to_pause="all pools", Reason="the cloud is down")
    assert [row["Job"] for row in sherpa.get("/v1/status")["Groups"] if row["Pause"]] == ["workers"]


def test_an_awkward_name_reaches_its_own_group_or_none(nomad, namespace, sherpa, visit):
    name, group_name = "a/b?c#'\"<img>%2F", "веб <b>'"
    nomad.run(idle(name, group_name), namespace)
    nomad.run(idle("dots", "."), namespace)
    sherpa.wait_for_reason(name, "steady", group_name)
    sherpa.wait_for_reason("dots", "steady", ".")
    page = visit(sherpa, f"/ui/group?{urlencode({'job': name})}")
    assert group_name in act(page, "Pause scaling", Reason="<img src=x> & ü")
    expect(page.locator(".override")).to_contain_text("<img src=x> & ü")
    page.goto("/ui/group?job=dots&group=.")
    assert "Use the command line" in act(page, "Pause scaling", Reason="not the whole job")
    assert trail(sherpa) == [("pause", name, group_name, "<img src=x> & ü")]


def test_the_forms_are_legible_in_both_themes_and_fit_a_phone(sherpa, visit):
    page = visit(sherpa, WEB, failing_loads=True, **PHONE)
    act(page, "Pause scaling", Reason="w" * 200)
    expect(page.locator(".override")).to_be_visible()
    assert "paused" in act(page, "Scale", Reason="refused")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, theme
    too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.tagName)"
    assert page.locator("html, dialog, .override").evaluate_all(too_wide) == []


def test_times_are_in_the_browsers_zone(sherpa, visit):
    until = sherpa.call("POST", "/v1/pause/shop", {"For": "3h"})["Until"]
    sherpa.wait_for_reason("shop", "paused")
    there = f"{datetime.fromtimestamp(until, ZoneInfo('Asia/Tokyo')):%F %T} JST"
    page = visit(sherpa, timezone_id="Asia/Tokyo")
    expect(page.get_by_role("row", name="shop:web")).to_contain_text(f"paused until {there}")
    expect(page.locator("footer")).to_contain_text("Asia/Tokyo")
    for path in ("/ui", "/ui/events", "/ui/sizes", WEB):
        page.goto(path)
        expect(page.locator("#updated")).to_contain_text("JST")
        expect(page.locator("body")).not_to_contain_text("UTC")
    expect(page.locator(".explanation")).to_contain_text(there)
