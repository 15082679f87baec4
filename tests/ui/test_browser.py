import re
import signal
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from devcluster.jobs import group, job, policy, task
from devcluster.process import wait_until
from tests.support.browsing import LOWEST_CONTRAST

MARKUP = "<img src=x>\"'&amp;"
ODD_JOB, ODD_GROUP = f"team/api:v2?a=b#{MARKUP.replace(' ', '/')}", "<b>веб 网</b>" + "w" * 60
IDLE = policy(enabled="false")
INVALID = policy(max_count="one")
WATCHED = policy(min_count=1, warmup=0, cooldown=0, scale_out_memory_percentage_threshold=90)


def names(page):
    return page.locator("tbody th a")


@pytest.fixture
def fleet(nomad, namespace, serve):
    """A server with 60 groups that run nothing, and an invalid one that would sort last."""
    nomad.run(job("bulk", *(group(f"g{number:02}", 0, IDLE) for number in range(60))), namespace)
    nomad.run(job("typo", group("web", 0, INVALID)), namespace)
    sherpa = serve("--ui")
    sherpa.wait_for_reason("typo", "invalid_policy")
    sherpa.wait_for_reason("bulk", "disabled", "g59")
    return sherpa


@pytest.fixture
def odd(nomad, namespace, deploy, serve):
    """A server whose every piece of users' text is awkward, with a group that has been scaled."""
    nomad.run(job("typo", group("web", 0, policy(max_count=MARKUP))), namespace)
    deploy(job(ODD_JOB, group(ODD_GROUP, 1, WATCHED)))
    sherpa = serve("--ui")
    sherpa.wait_for_reason(ODD_JOB, "steady", ODD_GROUP)
    scope = f"{quote(ODD_JOB, safe='')}/{quote(ODD_GROUP, safe='')}"
    sherpa.call("POST", f"/v1/scale/out/{scope}", {"Meta": {MARKUP: MARKUP * 9}})
    sherpa.call("POST", f"/v1/pin/{scope}", {"Min": 1, "Max": 3, "Reason": MARKUP})
    sherpa.call("POST", f"/v1/pause/{scope}", {"Reason": MARKUP})
    sherpa.wait_for_reason(ODD_JOB, "paused", ODD_GROUP)
    return sherpa


def test_trouble_comes_first_and_search_reaches_beyond_the_page(fleet, visit):
    page = visit(fleet, "/")
    expect(names(page)).to_have_count(50)
    expect(names(page).first).to_have_text("typo:web")
    page.get_by_role("link", name="Next").click()
    expect(names(page)).to_have_count(11)

    page.get_by_role("searchbox").fill("G07 bulk")
    expect(names(page)).to_have_text(["bulk:g07"])
    page.reload()
    expect(names(page)).to_have_text(["bulk:g07"])
    page.get_by_role("searchbox").fill("invalid_policy")
    expect(names(page)).to_have_text(["typo:web"])
    page.get_by_role("searchbox").fill("nothing like it")
    expect(page.get_by_text("No group matches")).to_be_visible()
    page.get_by_role("link", name="Show all groups").click()
    page.get_by_role("link", name="Trouble 1").click()
    expect(names(page)).to_have_text(["typo:web"])


def test_search_works_without_the_script(fleet, visit):
    page = visit(fleet, java_script_enabled=False)
    page.get_by_role("searchbox").fill("g59")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["bulk:g59"])


def test_the_keyboard_alone_reaches_a_group(fleet, visit):
    page = visit(fleet)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    page.keyboard.type("/g42")
    expect(page.get_by_role("searchbox")).to_have_value("g42")
    expect(names(page)).to_have_text(["bulk:g42"])
    for _ in range(5):  # past the four filters
        page.keyboard.press("Tab")
    expect(names(page)).to_be_focused()
    expect(names(page)).to_have_css("outline-style", "solid")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("bulk:g42")


def test_a_refresh_keeps_typed_text_focus_and_scroll(fleet, visit, nomad, namespace):
    page = visit(fleet)
    box = page.get_by_role("searchbox")
    box.press_sequentially("blk")
    box.press("ArrowLeft")
    box.press("ArrowLeft")
    fleet.call("POST", "/v1/pause", {"Reason": "an incident"})
    expect(page.get_by_text("Scaling of everything is paused")).to_be_visible()
    page.keyboard.type("u")
    expect(box).to_have_value("bulk")
    expect(names(page).first).to_have_text("bulk:g00")

    link = page.get_by_role("link", name="bulk:g30")
    link.focus()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0
    fleet.call("POST", "/v1/pause", {"Reason": "another incident"})
    expect(page.get_by_text("another incident")).to_be_attached()
    assert page.evaluate("scrollY") == scrolled

    groups = (group(f"g{number:02}", 0, INVALID if number == 30 else IDLE) for number in range(60))
    nomad.run(job("bulk", *groups), namespace)
    expect(names(page).first).to_have_text("bulk:g30")
    expect(names(page)).to_have_text([f"bulk:g{n:02}" for n in (30, *range(30), *range(31, 50))])
    expect(link).to_be_focused()


@pytest.mark.parametrize("fault", ["ends", "hangs"])
def test_a_page_says_when_the_server_stops_answering_and_recovers(fleet, visit, fault):
    page = visit(fleet, failing_loads=True)
    fleet.stop() if fault == "ends" else fleet.send(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("The server is not answering. This page is from")
    expect(names(page)).to_have_count(50)
    fleet.start() if fault == "ends" else fleet.send(signal.SIGCONT)
    expect(page.locator("#stale")).to_be_empty()


def test_an_open_page_follows_the_lead_to_another_server(serve, in_consul, visit):
    first = serve("--ui", **in_consul)
    wait_until(first.leads, "a leader")
    second = serve("--ui", **in_consul)
    page = visit(second, "/ui/events?q=shop", others=[first], failing_loads=True)
    expect(page).to_have_url(f"{first.url}/ui/events?q=shop")
    first.stop()
    wait_until(second.leads, "the standby to lead")
    first.start()
    expect(page).to_have_url(f"{second.url}/ui/events?q=shop")


def test_an_open_page_says_where_to_go_when_its_leader_stays_down(serve, in_consul, visit):
    first = serve("--ui", **in_consul)
    wait_until(first.leads, "a leader")
    second = serve("--ui", **in_consul)
    page = visit(second, others=[first], failing_loads=True)
    first.stop()
    expect(page.get_by_role("alert")).to_contain_text("open any other Sherpa server's address")
    wait_until(second.leads, "the standby to lead")
    page.goto(second.url)
    expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")


def test_the_token_is_the_password_for_pages_and_their_refreshes(nomad, namespace, serve, visit):
    sherpa = serve("--ui", SHERPA_API_TOKEN="open-sesame")
    page = visit(sherpa, http_credentials={"username": "anyone", "password": "open-sesame"})
    expect(page.get_by_text("No group has a policy yet")).to_be_visible()
    nomad.run(job("shop", group("web", 0, IDLE)), namespace)
    expect(names(page)).to_have_text(["shop:web"])


def test_users_text_stays_text_on_every_page(odd, visit):
    page, label = visit(odd), f"{ODD_JOB}:{ODD_GROUP}"
    made = page.locator("main img, main bdi b")
    expect(page.get_by_role("row", name="typo:web")).to_contain_text(MARKUP)
    page.get_by_role("searchbox").fill(ODD_JOB)
    expect(names(page)).to_have_text([label])
    expect(made).to_have_count(0)

    names(page).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(label)
    expect(page).to_have_title(f"{label} · Sherpa")
    expect(page.locator(".notice", has_text="Pinned")).to_contain_text(MARKUP)
    expect(page.locator(".counts .mark.out")).to_have_text(re.compile("Scaling out from 1 to 2"))
    expect(made).to_have_count(0)

    page.get_by_role("link", name="This group's 1 event").click()
    expect(page.get_by_role("row", name="Out by 1")).to_contain_text(f"{MARKUP} {MARKUP * 9}")
    expect(made).to_have_count(0)
    page.get_by_role("searchbox").fill("no such event")
    expect(page.get_by_text("No event matches")).to_be_visible()


def test_the_chart_grows_by_itself(odd, visit):
    page = visit(odd, f"/ui/group?{urlencode({'job': ODD_JOB, 'group': ODD_GROUP})}")
    line = page.locator(".usage .line.memory")
    segments = line.get_attribute("d").count("L")
    wait_until(lambda: line.get_attribute("d").count("L") > segments, "a longer line")
    assert line.evaluate("path => path.getBBox().width") > 0


def test_a_cluster_without_a_policy_leads_to_a_tasks_sizes_and_their_charts(deploy, serve, visit):
    page = visit(serve("--ui"))
    page.get_by_role("main").get_by_role("link", name="Sizes").click()
    expect(page.get_by_text("No task to size")).to_be_visible()
    deploy(job(ODD_JOB, group(ODD_GROUP, 1, None, [task(memory=640)])))
    expect(page.get_by_role("row", name="Provisional")).to_be_visible(timeout=150_000)
    expect(names(page)).to_have_text([f"{ODD_JOB}:{ODD_GROUP}/app"])
    names(page).click()
    expect(page.locator(".paste").first).to_contain_text("memory = 640 # provisionally")
    expect(page.locator("main img, main bdi b")).to_have_count(0)

    cpu, memory = page.locator(".chart").all()
    expect(memory.locator(".panel")).to_have_accessible_name(re.compile("Reserved 640; Provisional"))
    memory.locator(".panel").hover()
    updated = page.locator("#updated").text_content()
    expect(page.locator("#updated")).not_to_have_text(updated)
    expect(memory.get_by_role("status")).to_have_text(re.compile(r"UTC: Memory peak \d+ MiB"))
    expect(cpu.get_by_role("status")).to_contain_text("point at the chart")


def test_every_page_is_legible_in_both_themes_and_fits_a_phone(odd, visit):
    page = visit(odd, failing_loads=True)
    asked = urlencode({"job": ODD_JOB, "group": ODD_GROUP})
    wait_until(lambda: "panel sized" in odd.request("GET", f"/ui/sizes/job?{asked}").text, "a sample")
    own_pages = [f"/ui/{name}?{asked}" for name in ("group", "events", "sizes/job")]
    for path in ("/ui", "/ui/sizes", *own_pages, f"/ui/group?{asked}x"):
        page.goto(path)
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            background = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (int(re.findall(r"\d+", background)[0]) > 128) == (theme == "light")
            assert page.evaluate(LOWEST_CONTRAST) >= 4.5, (path, theme)
        for width in (320, 900):
            page.set_viewport_size({"width": width, "height": 700})
            # A card hides what overflows it, so the page's own width would not tell.
            too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.className)"
            assert page.locator("html, .card").evaluate_all(too_wide) == [], (path, width)
