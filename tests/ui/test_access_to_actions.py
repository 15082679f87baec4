"""The pages' actions under each kind of access, and from another site.

Every request stays on loopback. A stranger's passes a proxy there, which says that it has forwarded it.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import pytest
from playwright.sync_api import expect

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.nomad import Nomad
from devcluster.proxy import Proxy, Reply, Server
from tests.support.browsing import act

WEB = "/ui/group?job=shop&group=web"
SHOP = job("shop", group("web", 0, policy(min_count=0, max_count=2, cooldown=0), Update=NO_DEPLOYMENTS))
TOKEN = "a-token-that-is-long-enough"


class Access(NamedTuple):
    sherpa: Any
    door: Any  # the server that the browser opens
    who: str  # in the audit trail
    fields: Mapping[str, str] = MappingProxyType({})  # that each form asks for
    password: str | None = None

    def open(self, visit, path=WEB, **options):
        if self.password:
            options["http_credentials"] = {"username": "anyone", "password": self.password}
        return visit(self.door, path, failing_loads=True, **options)

    def trail(self):
        return self.sherpa.get("/v1/audit")["Entries"][::-1]


@pytest.fixture(scope="module")
def guarded(folders):
    with Nomad(folders("acl"), acl=True) as nomad:
        yield nomad


@pytest.fixture
def proxied(stack):
    def put_in_front(sherpa):
        proxy = stack.enter_context(Proxy(sherpa.url))

        def forward(request):
            request.headers["X-Forwarded-For"] = "127.0.0.1"
            return proxy.forward(request)

        proxy.answer = forward
        return proxy

    return put_in_front


@pytest.fixture
def start(nomad, namespace, serve):
    def with_the_shop(*flags, **env):
        nomad.run(SHOP, namespace)
        sherpa = serve("--ui", *flags, **env)
        sherpa.http.headers["Authorization"] = f"Bearer {TOKEN}"
        sherpa.wait_for_reason("shop", "steady")
        return sherpa

    return with_the_shop


@pytest.fixture
def loopback(start):
    sherpa = start()
    return Access(sherpa, sherpa, "anonymous")


@pytest.fixture
def anonymous_writes(start, proxied):
    sherpa = start("--api-allow-anonymous-writes")
    return Access(sherpa, proxied(sherpa), "anonymous")


@pytest.fixture
def api_token(start):
    sherpa = start(SHERPA_API_TOKEN=TOKEN)
    return Access(sherpa, sherpa, "the API token", {"API_token": TOKEN}, TOKEN)


@pytest.fixture
def open_reads(start, proxied):
    sherpa = start("--api-protect-reads=false", SHERPA_API_TOKEN=TOKEN)
    return Access(sherpa, proxied(sherpa), "the API token", {"API_token": TOKEN})


@pytest.fixture
def nomad_token(guarded, launch):
    """The server watches `ours` and `theirs`, and the token may read and scale in the first."""
    for name in ("ours", "theirs"):
        guarded.create_namespace(name)
        guarded.run(SHOP, name)
    management = guarded.http.headers["X-Nomad-Token"]
    env = guarded.client_env | {"NOMAD_TOKEN": management, "NOMAD_NAMESPACE": "ours,theirs"}
    sherpa = launch(env, "--ui", "--api-auth=nomad")
    sherpa.http.headers["X-Nomad-Token"] = management
    sherpa.wait_for_reason("shop", "steady")
    token = guarded.create_token('namespace "ours" { capabilities = ["read-job", "scale-job"] }')
    accessor = guarded.request("GET", "/v1/acl/token/self", headers={"X-Nomad-Token": token}).json()
    yield Access(sherpa, sherpa, accessor["AccessorID"], {"Nomad_token": token}, token)
    for name in ("ours", "theirs"):
        guarded.purge_all(name)


@pytest.fixture(params=["loopback", "anonymous_writes", "api_token", "open_reads", "nomad_token"])
def access(request):
    return request.getfixturevalue(request.param)


def test_whoever_may_write_can_do_everything_and_is_on_the_trail(access, visit):
    page = access.open(visit)
    said = [
        act(page, "Pause scaling", Reason="1", **access.fields),
        act(page, "Unpause", Reason="2"),  # The page still has the token.
        act(page, "Pin the", Max=1, Reason="3"),
        act(page, "Unpin", Reason="4"),
        act(page, "Scale", By=2, Reason="5"),
    ]
    assert [text.split()[0] for text in said] == ["Paused", "Ended", "Pinned", "Unpinned", "Scaled"], said
    expect(page.locator(".tiles dd").first).to_have_text("2")
    trail = access.trail()
    actions = [(entry["Action"], entry["Reason"]) for entry in trail]
    assert actions == [("pause", "1"), ("unpause", "2"), ("pin", "3"), ("unpin", "4"), ("scale", "5")]
    assert all(access.who in entry["Who"] for entry in trail)
    assert page.evaluate("[localStorage.length, sessionStorage.length]") == [0, 0]


def test_another_site_can_neither_act_nor_frame_a_page(access, visit, stack):
    """The browser has given its password, and the other site even knows the token."""
    url = access.door.url
    html = f'<form method="post" action="{url}/v1/pause/shop"><button>Win</button></form>'
    other = stack.enter_context(Server(lambda _: Reply(200, html.encode(), {"Content-Type": "text/html"})))
    page = access.open(visit, others=[other]).context.new_page()  # A new page may log the browser's refusals.
    page.goto(other.url)

    calls = """async ([url, token]) => {
      const post = (options) => fetch(url, { method: "POST", credentials: "include", ...options });
      const headers = { Authorization: `Bearer ${token}` };
      const all = [post({ mode: "no-cors" }), post({}), post({ headers })];
      return (await Promise.allSettled(all)).map((each) => each.value?.ok ?? false);
    }"""
    token = next(iter(access.fields.values()), "none")
    for route in ("pause/shop", "scale/out/shop/web?count=1"):
        assert page.evaluate(calls, [f"{url}/v1/{route}", token]) == [False] * 3

    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.evaluate(
            "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))", url + WEB
        )

    with page.expect_response(f"{url}/v1/pause/shop") as posted:
        page.get_by_role("button").click()
    assert posted.value.status == 403
    expect(page.locator("body")).to_contain_text("from another site is refused")
    assert access.trail() == []


def test_a_stranger_reads_and_is_told_why_it_may_not_act(loopback, proxied, visit):
    page = visit(proxied(loopback.sherpa), WEB, failing_loads=True)
    assert act(page, "Pause scaling", Reason="x").startswith("Writes are accepted from loopback only")
    assert loopback.trail() == []


def test_with_no_token_a_name_that_any_site_could_have_may_not_act(anonymous_writes, visit):
    door = anonymous_writes.door
    door.url = door.url.replace("127.0.0.1", "site.localhost")
    page = anonymous_writes.open(visit)
    assert "open the server by its IP address" in act(page, "Pause scaling", Reason="x")
    assert anonymous_writes.trail() == []


@pytest.mark.parametrize(("token", "refusal"), [("wrong", "is missing or wrong"), ("“x”", "Copy it again")])
def test_the_browsers_password_does_not_make_up_for_a_wrong_token(api_token, visit, token, refusal):
    assert refusal in act(api_token.open(visit), "Pause scaling", Reason="x", API_token=token)
    assert api_token.trail() == []


def test_a_nomad_token_pauses_its_own_namespace_and_learns_of_no_other(nomad_token, guarded, visit):
    nomad_token.sherpa.call("POST", "/v1/namespace/theirs/pause")
    page = nomad_token.open(visit, "/ui")
    reader = guarded.create_token('namespace "ours" { policy = "read" }')
    assert "lacks scale-job" in act(page, "Pause the namespace", Reason="x", Nomad_token=reader)
    page.keyboard.press("Escape")
    said = act(page, "Pause the namespace", Reason="x", **nomad_token.fields)
    assert said == 'Paused the namespace "ours".'
    expect(page.locator(".override")).to_have_count(1)
    assert "theirs" not in page.content()
