"""What the pages tell someone on call."""

import re

from playwright.sync_api import expect

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.nomad import Nomad
from devcluster.process import wait_until
from tests.support.browsing import PHONE
from tests.support.empty_pool import folder_with_a_pool

IDLE = policy(min_count=0)
OVERLOADED = policy(min_count=1, max_count=1, warmup=0, target_memory_percentage=0.001)


def names(page):
    return page.locator("tbody th a")


def test_trouble_comes_first_and_its_page_says_what_to_do(nomad, namespace, deploy, serve, visit):
    nomad.run(
        job("api", *(group(f"g{number}", 0, policy(enabled="false")) for number in range(5))), namespace
    )
    nomad.run(job("typo", group("web", 0, IDLE | {"sherpa_target_cpu": "70"})), namespace)
    deploy(job("full", group("web", 1, OVERLOADED)))
    sherpa = serve("--ui")
    sherpa.wait_for_reason("full", "at_max")
    page = visit(sherpa)
    expect(names(page)).to_have_text(["full:web", "typo:web", *(f"api:g{number}" for number in range(5))])
    page.get_by_role("link", name="typo:web").click()
    expect(page.locator(".verdict")).to_contain_text('did you mean "sherpa_target_cpu_percentage"')
    expect(page.locator(".notice", has_text="What to do")).to_contain_text('remove "sherpa_target_cpu"')
    page.goto("/ui/group?job=full&group=web")
    expect(page.locator(".notice", has_text="What to do")).to_contain_text("raise sherpa_max_count")


def test_a_stopped_job_is_not_said_to_lack_a_policy(nomad, namespace, serve, visit):
    shop, sherpa = nomad.run(job("shop", group("web", 0, IDLE)), namespace), serve("--ui")
    sherpa.wait_for_evaluations("shop", 1)
    page = visit(sherpa, "/ui/group?job=shop&group=web")
    shop.stop()
    expect(page.locator(".verdict")).to_have_text("Not scaling: the job is stopped.")
    expect(page.locator("main")).not_to_contain_text(
        re.compile("sherpa_enabled|has no policy|No history yet")
    )


def test_the_fleet_shows_pins_and_namespaces_and_search_takes_states_and_any_script(
    nomad, namespace, serve, visit
):
    persian = "می\u200cشود"
    nomad.run(job("shop", group("web", 0, IDLE), group(persian, 0, IDLE), group("東京", 0, IDLE)), namespace)
    sherpa = serve("--ui")
    sherpa.wait_for_evaluations("shop", 1)
    sherpa.call("POST", "/v1/pin/shop/web", {"Max": 3, "Reason": "the launch"})
    page = visit(sherpa)
    expect(page.locator(".heading")).to_contain_text(f"Watching the namespace {namespace}.")
    expect(page.get_by_role("row", name="shop:web")).to_contain_text(
        'pinned to at most 3 until it is resumed ("the launch")'
    )
    for typed, found in (
        ("pinned", "web"),
        ("shop\u3000東京", "東京"),
        (persian, persian),
        ("میشود", persian),
    ):
        page.get_by_role("searchbox").fill(typed)
        expect(names(page)).to_have_text([f"shop:{found}"])
        page.reload()
        expect(page.get_by_role("searchbox")).to_have_value(typed)


def test_on_a_phone_labels_stay_off_the_chart_and_a_touch_reads_it(nomad, namespace, deploy, serve, visit):
    limits = {f"scale_out_{name}_percentage_threshold": 90 for name in ("cpu", "memory")}
    shop = deploy(
        job("shop", group("web", 1, policy(min_count=1, warmup=0, **limits), Update=NO_DEPLOYMENTS))
    )
    sherpa = serve("--ui")
    sherpa.wait_for_evaluations("shop", 2)
    body = {"Count": 2, "Target": {"Group": "web"}, "Message": "by hand"}
    nomad.call("POST", f"/v1/job/{shop.id}/scale", body, namespace=namespace)
    page = visit(sherpa, "/ui/group?job=shop&group=web", **PHONE)
    said = 'Someone else scaled it in Nomad from 1 to 2: "by hand"'
    expect(page.locator(".explanation")).to_contain_text(said)
    expect(page.locator(".usage .limit text:visible")).to_have_count(0)
    expect(page.locator(".thresholds li:visible")).to_have_text(["CPU out above 90%", "memory out above 90%"])
    page.locator(".usage").tap(position={"x": 2, "y": 50})
    expect(page.locator("#reading")).to_have_text(re.compile(r"UTC: count 1, CPU .+, memory"))
    page.locator(".counts .mark.other").tap()
    updated = page.locator("#updated").text_content()
    expect(page.locator("#updated")).not_to_have_text(updated)
    expect(page.locator("#reading")).to_contain_text(said)


def test_addresses_that_are_cut_short_lead_somewhere(nomad, namespace, serve, visit):
    nomad.run(job("one", group("web", 0, IDLE)), namespace)
    nomad.run(job("two", group("web", 0, IDLE), group("queue", 0, IDLE)), namespace)
    sherpa = serve("--ui")
    for name in ("one", "two"):
        sherpa.wait_for_evaluations(name, 1)
    page = visit(sherpa, "/ui/group?job=one", failing_loads=True)
    heading = page.get_by_role("heading", level=1)
    expect(heading).to_have_text("one:web")
    page.goto("/ui/group?job=two")
    page.get_by_role("link", name="two:queue").click()
    expect(heading).to_have_text("two:queue")
    page.goto("/ui/group?job=")
    expect(page.locator("#refusal")).to_have_text("The address names no job; pick a group in the fleet.")
    page.goto("/ui/events/?q=shop")
    expect(page).to_have_url(f"{sherpa.url}/ui/events?q=shop")


def test_a_nomad_token_is_the_password_and_shows_its_own_namespace(stack, folders, launch, visit):
    nomad = stack.enter_context(Nomad(folders("acl"), acl=True))
    for name in ("ours", "theirs"):
        nomad.create_namespace(name)
        nomad.run(job(name, group("web", 0, IDLE)), name)
    env = nomad.client_env | {"NOMAD_TOKEN": nomad.http.headers["X-Nomad-Token"], "NOMAD_NAMESPACE": "*"}
    sherpa, token = (
        launch(env, "--ui", "--api-auth=nomad"),
        nomad.create_token('namespace "ours" { policy = "read" }'),
    )
    wait_until(lambda: "read the fleet" in sherpa.log, "the jobs")
    page = visit(sherpa, failing_loads=True, http_credentials={"username": "", "password": token})
    expect(names(page)).to_have_text(["ours:web"])
    page.goto("/ui/group?namespace=theirs&job=theirs&group=web")
    expect(page.get_by_role("heading", level=1)).to_have_text("Not allowed")


def test_a_pool_and_a_region_have_their_place_on_the_pages(nomad, namespace, serve, visit, tmp_path):
    folder = folder_with_a_pool(tmp_path)
    nomad.run(job("shop", group("web", 0, policy(min_count=0, regions="global=1, west=1"))), namespace)
    sherpa = serve("--ui", "--policy-dir", str(folder))
    sherpa.wait_for_evaluations("workers", 1, "nodes")
    sherpa.call("POST", "/v1/pin/workers/nodes", {"Max": 0, "Reason": "the weekend"})
    page = visit(sherpa)
    expect(page.get_by_role("row", name="workers node pool")).to_contain_text("the weekend")
    page.get_by_role("link", name="workers").click()
    expect(page.locator(".explanation")).to_contain_text("The pool is pinned")
    page.goto("/ui/group?job=shop")
    expect(page.locator(".verdict")).to_contain_text('The region "west"')
    expect(page.locator(".notice", has_text="What to do")).to_contain_text("correct sherpa_regions")
